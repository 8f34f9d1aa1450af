//! Sending messages to jobs, and receiving them.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use winddown_core::JobState::{Cancelled, Completed, Failed, Scheduled};
use winddown_core::{Client, Context, Error, Job, JobId, JobSpec, Recipient, Snooze, Unique};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, expect, last_error, ms, until};
use crate::link::Link;

cases![
    early_messages_are_kept_in_order_and_a_key_arrives_once,
    a_message_wakes_a_parked_job_without_a_poll,
    a_message_between_the_look_and_the_settlement_is_not_missed,
    a_timeout_stands_in_every_later_run,
    the_first_of_several_names_wins,
    a_job_is_found_by_its_unique_key_and_tenant,
    a_message_that_cannot_be_delivered_says_why,
    a_send_whose_reply_was_lost_arrives_once,
    a_message_that_does_not_decode_is_kept,
    a_loop_over_a_checkpoint_gets_no_message_twice,
];

async fn word(ctx: Context) -> Result<String> {
    ctx.receive("word", AGES).await?.context("no word came")
}

async fn output(rig: &Rig, id: JobId) -> Result<String> {
    Ok(rig.reaches(id, Completed).await?.output_of::<Probe>()?)
}

async fn early_messages_are_kept_in_order_and_a_key_arrives_once(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let send = |number: u8, key| rig.client.send(id, "item", &number).idempotency_key(key);
    ensure!(!send(1, "a").await?.is_duplicate() && send(9, "a").await?.is_duplicate());
    for _ in 0..2 {
        ensure!(!rig.client.send(id, "item", &2).await?.is_duplicate());
    }
    let _worker = rig.worker().build()?.start().await?;
    let handler = async |ctx: Context| {
        let mut items = Vec::new();
        for timeout in [AGES, AGES, AGES, AGES, Duration::ZERO] {
            items.extend(ctx.receive::<u8>("item", timeout).await?);
        }
        Ok(format!("{items:?}"))
    };
    rig.play(handler).await?;
    rig.reaches(id, Scheduled).await?;
    send(3, "b").await?;
    rig.play(handler).await?;
    ensure!(output(&rig, id).await? == "[1, 2, 2, 3]");
    ensure!(send(3, "b").await?.is_duplicate());
    Ok(())
}

async fn a_message_wakes_a_parked_job_without_a_poll(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().poll_interval(AGES).build()?.start().await?;
    rig.play(word).await?;
    rig.reaches(id, Scheduled).await?;
    Client::from(fixture.store().await?).send(id, "word", "hello").await?;
    rig.play(word).await?;
    ensure!(output(&rig, id).await? == "hello");
    expect(&rig.job(id).await?, Completed, [1, 0, 0])
}

async fn a_message_between_the_look_and_the_settlement_is_not_missed(
    fixture: &Fixture,
) -> Result<()> {
    /// Is dropped with the handler, which is after its last look and before its settlement.
    struct SendsWhenDropped(Client, JobId);
    impl Drop for SendsWhenDropped {
        fn drop(&mut self) {
            let send = self.0.send(self.1, "word", "hello").into_future();
            drop(tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(send)));
        }
    }
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let sender = SendsWhenDropped(rig.client.clone(), id);
    rig.play(async move |ctx| {
        let _sender = sender;
        word(ctx).await
    })
    .await?;
    rig.play(word).await?;
    ensure!(output(&rig, id).await? == "hello");
    Ok(())
}

async fn a_timeout_stands_in_every_later_run(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    rig.play(async |ctx| {
        ensure!(ctx.receive::<String>("word", Duration::ZERO).await?.is_none());
        ctx.client().send(ctx.id(), "word", "late").await?;
        Err(Snooze::new(Duration::ZERO).into())
    })
    .await?;
    rig.play(async |ctx| {
        let first = ctx.receive::<String>("word", AGES).await?;
        Ok(format!("{first:?} {}", word(ctx).await?))
    })
    .await?;
    ensure!(output(&rig, id).await? == "None late");
    Ok(())
}

async fn the_first_of_several_names_wins(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().build()?.start().await?;
    let handler = async |ctx: Context| {
        let mut seen = Vec::new();
        for step in ["first", "second"] {
            let message =
                ctx.receive_any(step, &["approve", "reject"], AGES).await?.context("none")?;
            seen.push(format!("{} {}", message.name(), message.decode::<u8>()?));
        }
        Ok(seen.join(", "))
    };
    rig.play(handler).await?;
    rig.reaches(id, Scheduled).await?;
    worker.stop().await;
    rig.client.send(id, "other", &0).await?;
    expect(&rig.job(id).await?, Scheduled, [0, 0, 0])?;
    for (name, number) in [("reject", 1), ("approve", 2), ("reject", 3)] {
        rig.client.send(id, name, &number).await?;
    }
    let _worker = rig.worker().build()?.start().await?;
    rig.play(handler).await?;
    ensure!(output(&rig, id).await? == "reject 1, approve 2");
    Ok(())
}

async fn a_job_is_found_by_its_unique_key_and_tenant(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let keyed = || JobSpec::from(Probe(0)).unique(Unique::by_key("order 7"));
    let by_args = JobSpec::from(Probe(1)).unique(Unique::by_args());
    let jobs = rig.client.enqueue_many([keyed(), keyed().tenant("acme"), by_args]).await?;
    let by_key = || Recipient::by_key(Probe::KIND, "order 7");
    for (to, job) in
        [by_key(), by_key().tenant("acme"), Recipient::like(Probe(1))].into_iter().zip(jobs)
    {
        ensure!(rig.client.send(to, "word", &()).await?.id() == job.id());
    }
    let sent = rig.client.send(by_key().tenant("other"), "word", &()).await;
    ensure!(matches!(sent, Err(Error::NoHolder(_))), "{sent:?}");
    Ok(())
}

async fn a_message_that_cannot_be_delivered_says_why(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (id, client) = (rig.enqueue(0).await?, &rig.client);
    ensure!(matches!(client.send(JobId::generate(), "a", &()).await, Err(Error::NotFound(_))));
    ensure!(matches!(client.send(id, "", &()).await, Err(Error::Invalid(_))));
    ensure!(matches!(client.send(id, "a", &f64::NAN).await, Err(Error::Invalid(_))));
    ensure!(matches!(
        client.send(id, "a", &()).idempotency_key("\n").await,
        Err(Error::Invalid(_))
    ));
    ensure!(matches!(
        client.send(id, "a", &"x".repeat(1 << 16)).await,
        Err(Error::TooLarge { .. })
    ));
    for _ in 0..1000 {
        client.send(id, &"n".repeat(128), &()).await?;
    }
    ensure!(matches!(client.send(id, "a", &()).await, Err(Error::MailboxFull { limit: 1000, .. })));
    client.cancel(id).await?;
    ensure!(matches!(client.send(id, "a", &()).await, Err(Error::Ended { state: Cancelled, .. })));
    Ok(())
}

async fn a_send_whose_reply_was_lost_arrives_once(fixture: &Fixture) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    let (id, store) = (rig.enqueue(0).await?, fixture.store().await?);
    let client = Client::from(link.store.clone()).with_timeout(AGES);
    client.now().await?;
    let counts = async || anyhow::Ok(store.mailbox(id, &[], 0).await?.counts);
    link.delay(ms(700));
    let lose_the_reply = async {
        until("the message to arrive", async || Ok(!counts().await?.is_empty())).await?;
        link.cut();
        link.heal();
        anyhow::Ok(())
    };
    let (sent, ()) =
        tokio::try_join!(async { Ok(client.send(id, "word", &()).await?) }, lose_the_reply)?;
    ensure!(!sent.is_duplicate() && counts().await?[0].count == 1);
    Ok(())
}

async fn a_message_that_does_not_decode_is_kept(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    rig.client.send(id, "word", &7).await?;
    let _worker = rig.worker().build()?.start().await?;
    rig.play(word).await?;
    ensure!(last_error(&rig.reaches(id, Failed).await?).contains("does not decode"));
    ensure!(rig.client.retry(id).await?);
    rig.play(async |ctx| Ok(format!("{:?}", ctx.receive::<u8>("word", AGES).await?))).await?;
    ensure!(output(&rig, id).await? == "Some(7)");
    Ok(())
}

async fn a_loop_over_a_checkpoint_gets_no_message_twice(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    let _worker = rig.worker().build()?.start().await?;
    let handler = async |ctx: Context| {
        let mut sum: u8 = ctx.checkpoint().unwrap_or(0);
        while let Some(number) = ctx.receive::<u8>("add", AGES).await? {
            sum += number;
            ctx.save_checkpoint(&sum).await?;
        }
        bail!("no more came")
    };
    rig.client.send(id, "add", &1).await?;
    rig.play(handler).await?;
    rig.reaches(id, Scheduled).await?;
    rig.client.send(id, "add", &10).await?;
    rig.play(handler).await?;
    let job = rig.reaches(id, Failed).await?;
    ensure!(job.checkpoint() == Some("1") && last_error(&job).contains("receive_any"), "{job:?}");
    Ok(())
}
