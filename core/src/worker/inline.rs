//! A worker with no thread, for testkit's queue. The caller's task takes the control thread's part,
//! and drives the same [`Runs`] by the test's clock, for one run at a time. It makes each store call
//! once, so it suits only a store in memory.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Fuse;
use tokio::sync::watch;
use tokio::time::sleep;

use super::builder::WorkerBuilder;
use super::lease::Lease;
use super::runs::{Host, Inbox, Runs};
use super::settings::Settings;
use crate::client::{Client, firing};
use crate::error::{Error, Result};
use crate::id::WorkerId;
use crate::log::Log;
use crate::run::{Clock, Publisher};
use crate::stop::{Event, StopCause, StopPolicy};
use crate::store::{ClaimedJob, Exchange, JobStore, Want, WorkerStore};
use crate::supervisor::Shared;

const HEARTBEAT: Duration = Duration::from_secs(1);

/// Not part of the public API: use `winddown_testkit::TestQueue`.
pub struct Inline {
    client: Client,
    settings: Arc<Settings>,
    policy: StopPolicy,
    id: WorkerId,
    store: Box<dyn WorkerStore>,
    number: i64,
    /// How far the test has put the time ahead of tokio's.
    skipped: watch::Receiver<Duration>,
}

impl Inline {
    /// Builds the worker and joins `store`, which must be that of the builder's client.
    pub async fn join(
        builder: WorkerBuilder,
        store: &Arc<dyn JobStore>,
        skipped: watch::Receiver<Duration>,
    ) -> Result<Self> {
        let worker = builder.build()?;
        let own = worker.unstarted.filter(|(client, _)| Arc::ptr_eq(&client.store, store));
        let Some((client, settings)) = own else {
            let message = "the worker is on another queue; build it on this test queue's client";
            return Err(Error::Invalid(message.to_owned()));
        };
        let (info, policy) = (settings.info(), worker.policy.unwrap_or_default());
        let (id, store) = (info.id, store.join(Arc::new(info)).await?);
        Ok(Self { client, settings: Arc::new(settings), policy, id, store, number: 0, skipped })
    }

    /// The id under which it joined.
    pub fn id(&self) -> WorkerId {
        self.id
    }

    /// The builder's client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Enqueues the ticks that are due and claims a job, or says how long until there may be one.
    pub async fn claim(&mut self) -> Result<ControlFlow<Option<Duration>, ClaimedJob>> {
        let now = self.store.heartbeat(0).await?.now;
        for schedule in self.store.due_schedules(None, now, usize::MAX).await? {
            self.store.fire(Arc::new(firing(schedule, now, now)?)).await?;
        }
        let tick = self.store.heartbeat(0).await?.next_tick;
        let mut wait = tick.map(|tick| Duration::from_millis((tick - now).max(0).unsigned_abs()));
        for queue in Vec::from_iter(self.settings.queues.keys().cloned()) {
            self.number += 1;
            let mut exchange = Exchange::builder().number(self.number).take_suspect(true).build();
            exchange.wants.push(Want { queue, limit: 1, ahead: 0 });
            let mut reply = self.store.exchange(Arc::new(exchange)).await?;
            if let Some(job) = reply.claimed.pop() {
                return Ok(ControlFlow::Continue(job));
            }
            wait = wait.into_iter().chain(reply.next_due).min();
        }
        Ok(ControlFlow::Break(wait))
    }

    /// Runs a job that this worker holds, and settles it.
    ///
    /// A stop cancels the run once it has changed its checkpoint or steps `stop_after` times. With
    /// `notice` it then has the hard stop timeout, and without it is dropped where it stands.
    pub async fn run(
        &mut self,
        job: ClaimedJob,
        mut stop_after: Option<usize>,
        notice: bool,
    ) -> Result<()> {
        // Each run has a stop of its own, so that the worker can go on after interrupting one.
        let shared = Arc::new(Shared::new(self.policy, Log::off()));
        let clock = Clock::test(self.skipped.clone());
        let (mut runs, mut inbox) = self.start(job, &shared, &clock);
        let mut task = runs.executor.take().map_or_else(Fuse::terminated, FutureExt::fuse);
        // Starts the handler, so that nothing below can come before that.
        (&mut task).now_or_never();

        let (mut messages, mut saves) = (Vec::new(), 0);
        loop {
            let now = clock.now();
            if stop_after.take_if(|after| saves >= *after).is_some() {
                shared.stop.handle(Event::Cancel(StopCause::Requested));
                if !notice {
                    shared.stop.handle(Event::Drained);
                }
                runs.tick(now);
            }
            // After a jump in time, each timer fires at its own moment and the handler hears of it.
            while runs.next_timer() < now {
                runs.tick(runs.next_timer());
                (&mut task).now_or_never();
            }
            runs.cancel_jobs(&self.store.heartbeat(0).await?.cancelled, now);
            runs.follow(&mut messages, now);
            if let Some((exchange, sent)) = runs.next_exchange(self.number + 1) {
                self.number += 1;
                saves += sent.changes_of_work();
                let exchange = Arc::new(exchange);
                let reply = self.store.exchange(Arc::clone(&exchange)).await?;
                runs.answered((&exchange, sent), reply, Duration::ZERO, now);
                continue;
            }
            if runs.all_saved() {
                return Ok(());
            }
            let wait = runs.next_timer().saturating_duration_since(now);
            tokio::select! {
                biased;
                () = &mut task => {}
                _ = inbox.recv_many(&mut messages, usize::MAX) => {}
                Ok(()) = self.skipped.changed() => {}
                () = sleep(wait.min(HEARTBEAT)) => {}
            }
        }
    }

    /// Makes the runs of a worker that has this one job, and gives the job its slot.
    fn start(&self, job: ClaimedJob, shared: &Arc<Shared>, clock: &Clock) -> (Runs, Inbox) {
        let (client, settings, now) =
            (self.client.clone(), Arc::clone(&self.settings), clock.now());
        let host = Host::test(&job, clock.clone());
        let (mut runs, inbox) =
            Runs::new(client, settings, Arc::clone(shared), Publisher::new(), host);
        shared.stop.handle(Event::Ready);
        runs.joined(Lease::Held { until: None });
        runs.accept(vec![job], now);
        runs.follow(&mut Vec::new(), now);
        (runs, inbox)
    }
}

impl std::fmt::Debug for Inline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inline").field("settings", &self.settings).finish_non_exhaustive()
    }
}
