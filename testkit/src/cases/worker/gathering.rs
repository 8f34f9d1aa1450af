//! Single enqueues that come at the same time, and so may share a call.

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use winddown_core::JobState::Ready;
use winddown_core::{Client, Error, JobId};

use crate::backend::Fixture;
use crate::cases::rig::{Probe, Rig, ms, soon, until};
use crate::link::Link;

cases![
    enqueues_at_once_each_get_their_own_answer,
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
