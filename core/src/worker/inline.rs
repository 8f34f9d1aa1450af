//! A worker with no thread, for testkit's queue. The caller's task takes the control thread's part,
//! and drives the same [`Runs`] by the test's clock, for one run at a time. It makes each store call
//! once, so a fault of the store fails the test.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Fuse;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::sleep;

use super::builder::WorkerBuilder;
use super::lease::Lease;
use super::runs::{Host, Inbox, Runs};
use super::settings::Settings;
use crate::client::{Client, JobRecord, firing};
use crate::error::{Error, Result};
use crate::id::WorkerId;
use crate::log::Log;
use crate::run::{Clock, Points, Publisher};
use crate::state::JobState;
use crate::stop::{Event, StopCause, StopPolicy};
use crate::store::{Claim, ClaimedJob, Exchange, Next, Reply, Settlement, Want, WorkerStore};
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
    /// Whether that moves the store's clock too.
    store_skips: bool,
}

impl Inline {
    /// Builds the worker and joins the store of `queue`, which must be that of the builder's client.
    pub async fn join(
        builder: WorkerBuilder,
        queue: &Client,
        skipped: watch::Receiver<Duration>,
        store_skips: bool,
    ) -> Result<Self> {
        let (worker, store) = (builder.build()?, &queue.store);
        let own = worker.unstarted.filter(|(client, _)| Arc::ptr_eq(&client.store, store));
        let Some((client, settings)) = own else {
            let message = "the worker is on another queue; build it on this test queue's client";
            return Err(Error::Invalid(message.to_owned()));
        };
        let (info, policy) = (settings.info(), worker.policy.unwrap_or_default());
        let (id, store) = (info.id, store.join(Arc::new(info)).await?);
        Ok(Self {
            client,
            settings: Arc::new(settings),
            policy,
            id,
            store,
            number: 0,
            skipped,
            store_skips,
        })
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
        self.cancel_late().await?;
        let now = self.store.heartbeat(0).await?.now;
        for schedule in self.store.due_schedules(None, now, usize::MAX).await? {
            self.store.fire([firing(schedule, now, now)?].into()).await?;
        }
        let tick = self.store.heartbeat(0).await?.next_tick;
        let mut wait = tick.map(|tick| Duration::from_millis((tick - now).max(0).unsigned_abs()));
        for queue in Vec::from_iter(self.settings.queues.keys().cloned()) {
            let mut reply =
                self.exchange(Vec::new(), vec![Want { queue, limit: 1, ahead: 0 }]).await?;
            if let Some(job) = reply.claimed.pop() {
                return Ok(ControlFlow::Continue(job));
            }
            wait = wait.into_iter().chain(reply.next_due).min();
        }
        Ok(ControlFlow::Break(wait))
    }

    /// Claims this job, due or not, if its queue lets it. A store has no claim by id, so this also
    /// claims the jobs that are ahead of it, and hands them back as they were.
    pub async fn claim_one(&mut self, job: &JobRecord) -> Result<Option<ClaimedJob>> {
        if !self.settings.queues.contains_key(job.queue()) {
            return Ok(None);
        }
        if job.state() == JobState::Scheduled {
            self.client.reschedule(job.id(), self.client.now().await?).await?;
        }
        let (mut found, mut others) = (None, Vec::new());
        while found.is_none() {
            let want = Want { queue: job.queue().to_owned(), limit: 1, ahead: 0 };
            let mut reply = self.exchange(Vec::new(), vec![want]).await?;
            match reply.claimed.pop() {
                Some(claimed) if claimed.claim.job == job.id() => found = Some(claimed),
                Some(other) => others.push(unchanged(other.claim)),
                None if reply.next_due == Some(Duration::ZERO) => {}
                None => break,
            }
        }
        self.exchange(others, Vec::new()).await.map(|_| found)
    }

    /// Whether it has a handler for this kind.
    pub fn handles(&self, kind: &str) -> bool {
        self.settings.handlers.contains_key(kind)
    }

    async fn cancel_late(&self) -> Result<()> {
        while self.store.cancel_late(self.settings.retention.failed, 1000).await? > 0 {}
        Ok(())
    }

    async fn exchange(&mut self, settlements: Vec<Settlement>, wants: Vec<Want>) -> Result<Reply> {
        self.number += 1;
        let exchange = Exchange::builder().number(self.number).take_suspect(true);
        self.store.exchange(Arc::new(exchange.settlements(settlements).wants(wants).build())).await
    }

    /// Runs a job that this worker holds, and settles it.
    ///
    /// A stop cancels the run once it has changed its checkpoint or steps `stop_after` times. With
    /// `notice` it then has the hard stop timeout, and without it is dropped where it stands. `points` may
    /// bring such a stop too.
    pub async fn run(
        &mut self,
        job: ClaimedJob,
        mut stop_after: Option<usize>,
        mut notice: bool,
        points: Option<Arc<Points>>,
    ) -> Result<()> {
        // Each run has a stop of its own, so that the worker can go on after interrupting one.
        let shared = Arc::new(Shared::new(self.policy, Log::off()));
        let clock = Clock::test(self.skipped.clone(), self.store_skips);
        let (mut runs, mut inbox) = self.start(job, &shared, &clock, points.clone());
        // The set polls it only when it has been woken, so that no yield counts twice.
        let task = runs.tasks.pop().map(|task| match points {
            Some(_) => FuturesUnordered::from_iter([task]).collect::<()>().boxed(),
            None => task,
        });
        let mut task = task.map_or_else(Fuse::terminated, FutureExt::fuse);
        // Starts the handler, so that nothing below can come before that.
        (&mut task).now_or_never();

        let (mut messages, mut saves) = (Vec::new(), 0);
        loop {
            let now = clock.now();
            if let Some(points) = points.as_ref().filter(|points| points.is_stopping()) {
                (stop_after, notice) = (Some(0), points.notice);
            }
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
                return self.cancel_late().await;
            }
            let wait = runs.next_timer().saturating_duration_since(now);
            let reached = async {
                match &points {
                    Some(points) => points.on_reached.notified().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = &mut task => {}
                _ = inbox.recv_many(&mut messages, usize::MAX) => {}
                Ok(()) = self.skipped.changed() => {}
                () = reached => {}
                () = sleep(wait.min(HEARTBEAT)) => {}
            }
        }
    }

    /// Makes the runs of a worker that has this one job, and gives the job its slot.
    fn start(
        &self,
        job: ClaimedJob,
        shared: &Arc<Shared>,
        clock: &Clock,
        points: Option<Arc<Points>>,
    ) -> (Runs, Inbox) {
        let (client, settings, now) =
            (self.client.clone(), Arc::clone(&self.settings), clock.now());
        let host = Host::test(&job, clock.clone(), points);
        let (mut runs, inbox) =
            Runs::new(client, settings, Arc::clone(shared), Publisher::new(), host);
        shared.stop.handle(Event::Ready);
        runs.joined(Lease::Held { until: None });
        runs.accept(vec![job], now);
        runs.follow(&mut Vec::new(), now);
        (runs, inbox)
    }
}

fn unchanged(Claim { job, token, tally, history, .. }: Claim) -> Settlement {
    Settlement { job, token, next: Next::Requeue, tally, suspect: false, history }
}

impl std::fmt::Debug for Inline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inline").field("settings", &self.settings).finish_non_exhaustive()
    }
}
