//! Small enqueues that come at the same time, and so may share a call.

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use winddown_core::JobState::{Ready, Waiting};
use winddown_core::{Client, Error, JobId, JobSpec, Unique};

use crate::backend::Fixture;
use crate::cases::rig::{Probe, Rig, ms, soon, until};
use crate::link::Link;

cases![
    enqueues_at_once_each_get_their_own_answer,
    unique_and_chained_enqueues_at_once_each_get_their_own_answer,
    dropping_an_enqueue_strands_none_that_wait_behind_it,
    an_enqueue_that_is_not_polled_holds_up_no_other,
    enqueues_at_once_are_stored_once_through_a_broken_link,
];

async fn enqueues_at_once_each_get_their_own_answer(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let enqueue = |n| rig.client.enqueue(Probe(n)).after((n == 7).then(JobId::generate));
    let answers = soon("answers", join_all((0..600).map(|n| enqueue(n).into_future()))).await?;
    for (n, answer) in answers.into_iter().enumerate() {
        match n {
            7 => ensure!(matches!(answer, Err(Error::UnknownParent { .. })), "{answer:?}"),
            _ => ensure!(rig.job(answer?.id()).await?.args() == n.to_string()),
        }
    }
    ensure!(rig.count(Ready).await? == 599);
    Ok(())
}

async fn unique_and_chained_enqueues_at_once_each_get_their_own_answer(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let unique = |n| JobSpec::from(Probe(n)).unique(Unique::by_args());
    let call = |n: usize| {
        let first = JobSpec::from(Probe(1000 + n));
        let second = JobSpec::from(Probe(2000 + n)).after([first.id()]);
        rig.client.enqueue_many([unique(n % 10), first, second, unique(10 + n % 7)]).into_future()
    };
    let mut stored = 0;
    for (n, jobs) in (0_usize..).zip(soon("answers", try_join_all((0..100).map(call))).await??) {
        for (job, args) in jobs.iter().zip([n % 10, 1000 + n, 2000 + n, 10 + n % 7]) {
            ensure!(rig.job(job.id()).await?.args() == args.to_string());
            stored += usize::from(!job.is_duplicate());
        }
    }
    ensure!([stored, rig.count(Ready).await?, rig.count(Waiting).await?] == [217, 117, 100]);

    // This parent is left out, although its dependant comes at the same time.
    let parent = unique(0);
    let dependant = unique(52).after([parent.id()]);
    let jobs = [unique(50), unique(51), parent, dependant];
    let answers = soon("answers", join_all(jobs.map(|job| rig.client.enqueue(job).into_future())));
    let last = answers.await?.pop();
    ensure!(matches!(last, Some(Err(Error::UnknownParent { .. }))), "{last:?}");
    Ok(())
}

async fn dropping_an_enqueue_strands_none_that_wait_behind_it(fixture: &Fixture) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    let client = Client::from(link.store.clone()).with_timeout(ms(600_000));
    let mut calls: Vec<_> = (0..10).map(|n| client.enqueue(Probe(n)).into_future()).collect();
    link.delay(ms(100));
    calls.retain_mut(|call| call.now_or_never().is_none());
    calls.drain(..2);
    for enqueued in soon("the others", try_join_all(calls)).await?? {
        rig.job(enqueued.id()).await?;
    }
    Ok(())
}

async fn an_enqueue_that_is_not_polled_holds_up_no_other(fixture: &Fixture) -> Result<()> {
    let link = Link::new(fixture).await?;
    let client = Client::from(link.store.clone()).with_timeout(ms(6_000_000));
    link.delay(ms(20));
    let mut neglected = client.enqueue(Probe(0)).into_future();
    drop((&mut neglected).now_or_never());
    soon("the other", client.enqueue(Probe(1))).await??;
    Ok(())
}

async fn enqueues_at_once_are_stored_once_through_a_broken_link(fixture: &Fixture) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    let client = Client::from(link.store.clone()).with_timeout(ms(30_000));
    let caller = async |_| {
        for n in 0..10 {
            client.enqueue(Probe(n)).await?;
        }
        anyhow::Ok(())
    };
    let break_link = async {
        until("some jobs", async || Ok(rig.count(Ready).await? > 1)).await?;
        link.cut();
        link.heal();
        anyhow::Ok(())
    };
    link.delay(ms(20));
    soon("the callers", async { tokio::try_join!(try_join_all((0..20).map(caller)), break_link) })
        .await??;
    ensure!(rig.count(Ready).await? == 200);
    Ok(())
}
