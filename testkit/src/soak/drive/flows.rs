//! What the soak does for its flows: enqueues them, sends their messages, and cancels or deletes some.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep, sleep_until};
use winddown_core::{Client, Error, JobId};

use super::load::IMPATIENT;
use super::state::{Soak, Weather};
use crate::link::Link;
use crate::soak::clock::now;
use crate::soak::evidence::Cancel;
use crate::soak::mix;
use crate::soak::notes::{Answer, Enqueued, Sending};
use crate::soak::plan::PATIENCE;
use crate::soak::records::Message;
use crate::soak::script::{Ending, Flow, Point};

const AGAIN: Duration = Duration::from_millis(100);

/// The world outside one flow.
struct Outside<'a> {
    soak: &'a Soak<'a>,
    /// Its link has faults.
    client: Client,
    number: usize,
    job: JobId,
}

impl Soak<'_> {
    pub(super) async fn produce_flows(&self, links: &[Link], mut rng: Rng) -> Result<()> {
        let (began, gap) = (Instant::now(), Duration::from_secs(1) / self.plan.flows_per_second);
        let due = |turn: u32| async move {
            sleep_until(began + gap * turn).await;
            turn as usize
        };
        let wanted = |&turn: &usize| {
            std::future::ready(turn < self.plan.flows || *self.weather.borrow() != Weather::Calm)
        };
        let turns = stream::iter(0..).then(due).take_while(wanted).map(Ok);
        let flow = |turn: usize| self.flow(turn, &links[turn % links.len()], rng.fork());
        // On a busy machine, the retries of more senders would become the greater part of the load.
        turns.try_for_each_concurrent(self.plan.flows_per_second as usize * 8, flow).await
    }

    async fn flow(&self, turn: usize, link: &Link, mut rng: Rng) -> Result<()> {
        // The enqueue waits out the faults, since a flow that was stored unseen would get no messages.
        let writable = self.writable.read().await;
        let (number, flow) = (self.tasks.get(), Flow::draw(turn, &mut rng));
        let drawn = mix::draw_flow(number, flow, self.plan, &mut rng);
        let job = drawn.spec.id();
        self.enqueue(&self.client, vec![drawn]).await?;
        drop(writable);
        self.evidence.borrow_mut().flows.insert(number, Enqueued::new(job, flow));
        // These may be cancelled as they end, or be waited for. If all could, few would get far.
        if flow.ends_itself() && turn % 3 == 2 {
            self.recent.borrow_mut().push_front(job);
        }

        let client = Client::from(link.store.clone()).with_timeout(IMPATIENT);
        let outside = Outside { soak: self, client, number, job };
        let senders = flow.stages.iter().enumerate().filter_map(|(stage, parts)| {
            Some(outside.send_all(stage, parts.messages?.count, rng.fork()))
        });
        let senders = try_join_all(senders);
        let operator = outside.end(flow.ending, Duration::from_millis(rng.u64(..4000)));
        tokio::try_join!(senders, operator).map(drop).with_context(|| format!("in flow {job}"))
    }
}

impl Outside<'_> {
    /// Sends each message once the one before it is acknowledged, and some of them twice.
    async fn send_all(&self, stage: usize, count: u8, mut rng: Rng) -> Result<()> {
        for index in 0..count {
            // Many come soon after the one before, when that has woken the flow and it is parked again.
            let longest = if rng.bool() { 100 } else { 1500 };
            self.soak.worse_after(Duration::from_millis(rng.u64(..longest)), Weather::Calm).await;
            let message = Message { flow: self.number, stage, index };
            if self.send(message, false).await? == Answer::Refused {
                break;
            } else if rng.u8(..3) == 0 {
                self.send(message, true).await?;
            }
        }
        Ok(())
    }

    async fn send(&self, message: Message, repeat: bool) -> Result<Answer> {
        let name = Point::Message(message.stage, 0).name();
        let send = async || {
            let sending = self.client.send(self.job, &name, &message);
            match sending.idempotency_key(message.index.to_string()).await {
                Ok(sent) if sent.is_duplicate() => Ok(Some(Answer::Duplicate)),
                Ok(_) => Ok(Some(Answer::Delivered)),
                Err(Error::Ended { .. } | Error::NotFound(_)) => Ok(Some(Answer::Refused)),
                Err(error) => Err(error),
            }
        };
        let answer = self.insist(send).await.context("could not send a message")?;
        self.note(|flow| flow.sendings.push(Sending { message, repeat, answered: now(), answer }));
        Ok(answer)
    }

    async fn end(&self, ending: Ending, after: Duration) -> Result<()> {
        if matches!(ending, Ending::Completes | Ending::Fails) {
            return Ok(());
        }
        self.soak.worse_after(after, Weather::Calm).await;
        match ending {
            Ending::Deleted => self.delete().await.context("could not delete it"),
            _ => self.cancel().await.context("could not cancel it"),
        }
    }

    async fn cancel(&self) -> Result<()> {
        let (client, job) = (&self.client, self.job);
        let seen = self.insist(async || client.job(job).await).await?.state();
        let sent = now();
        let accepted = self.insist(async || client.cancel(job).await.map(Some)).await?.then(now);
        self.soak.evidence.borrow_mut().cancels.insert(job, Cancel { seen, sent, accepted });
        Ok(())
    }

    /// A running job cannot be deleted, and the reply to a delete may be lost.
    async fn delete(&self) -> Result<()> {
        let (client, job) = (&self.client, self.job);
        let delete =
            async || Ok((client.delete(job).await? || client.job(job).await?.is_none()).then(now));
        let at = self.insist(delete).await?;
        self.note(|flow| flow.deleted = Some(at));
        Ok(())
    }

    /// Makes a call until it gives something.
    async fn insist<T>(&self, call: impl AsyncFn() -> Result<Option<T>, Error>) -> Result<T> {
        let mut deadline = Instant::now() + PATIENCE;
        loop {
            if *self.soak.weather.borrow() != Weather::Calm {
                deadline = Instant::now() + PATIENCE;
            }
            let (began, in_time) = (now(), Instant::now() < deadline);
            match call().await {
                Ok(Some(value)) => return Ok(value),
                Ok(None) => anyhow::ensure!(in_time, "it did not work once the faults were over"),
                Err(error) if in_time && self.soak.explains(&error, began) => {}
                Err(error) => return Err(error.into()),
            }
            sleep(AGAIN).await;
        }
    }

    fn note(&self, change: impl FnOnce(&mut Enqueued)) {
        self.soak.evidence.borrow_mut().flows.entry(self.number).and_modify(change);
    }
}
