//! A worker with no thread, for testkit's queue. The caller's task takes the control thread's part,
//! for one run at a time. It makes each store call once, so it suits only a store in memory.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Fuse;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::settings::Settings;
use super::{Publisher, WorkerBuilder};
use crate::job::StoredOptions;
use crate::run::{Link, Message, Run, Save};
use crate::stop::{Event, StopState};
use crate::store::{ClaimedJob, Exchange, JobStore, Reply, Want, WorkerStore};
use crate::{
    CancelReason, Client, Error, Phase, Result, StopCause, StopPolicy, WorkerId, periodic,
};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// Not part of the public API: use `winddown_testkit::TestQueue`.
pub struct Inline {
    client: Client,
    settings: Settings,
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
        Ok(Self { client, settings, policy, id, store, number: 0, skipped })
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
        for schedule in self.store.due_schedules(now, usize::MAX).await? {
            self.store.fire(Arc::new(periodic::firing(schedule, now, now)?)).await?;
        }
        let tick = self.store.heartbeat(0).await?.next_tick;
        let mut wait = tick.map(|tick| Duration::from_millis((tick - now).max(0).unsigned_abs()));
        for queue in Vec::from_iter(self.settings.queues.keys().cloned()) {
            let want =
                |exchange: &mut Exchange| exchange.wants.push(Want { queue, limit: 1, ahead: 0 });
            let mut reply = self.exchange(want).await?;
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
        stop_after: Option<usize>,
        notice: bool,
    ) -> Result<()> {
        let Some(handler) = self.settings.handlers.get(&job.claim.kind) else {
            return Err(Error::Invalid(format!("no handler takes kind {:?}", job.claim.kind)));
        };
        let mut options = StoredOptions::decode(job.claim.options.as_deref())
            .map_err(|error| Error::store("a job's options are unreadable".to_owned(), error))?;
        options.policy = options.policy.or(handler.options.stored.policy);
        let (messages, mut inbox) = mpsc::unbounded_channel();
        let mut saves = 0;
        let (busy, args) = Run::prepare(0, Arc::new(self.link(messages)), job, options);
        let run = Arc::clone(&busy.0);
        let mut limits = Limits::new(&run, self.policy, self.skipped.clone());
        let mut task = handler.task(busy, args).boxed().fuse();
        // Starts the handler, so that nothing below can come before that.
        (&mut task).now_or_never();

        loop {
            let now = limits.now();
            if stop_after.is_some_and(|after| saves >= after) && limits.cancelled_at.is_none() {
                run.link.stop.handle(Event::Cancel(StopCause::Requested));
                limits.cancel(CancelReason::Stop, now);
                limits.dropped_at = (!notice).then_some(now);
            }
            if self.store.heartbeat(0).await?.cancelled.contains(&run.claim.job) {
                limits.cancel(CancelReason::Requested, now);
            }
            let Some(wait) = limits.enforce() else { break };
            if limits.dropped_at.is_some() {
                task = Fuse::terminated();
                run.kill_children();
            }
            let handling = poll_fn(|cx| {
                let polled = task.poll_unpin(cx);
                limits.note_activity();
                polled
            });
            let message = tokio::select! {
                biased;
                () = handling => continue,
                message = inbox.recv() => message,
                Ok(()) = self.skipped.changed() => continue,
                () = sleep(wait.min(HEARTBEAT)) => continue,
            };
            let Some(Message::Save(_, save)) = message else { break };
            saves += usize::from(save.changes_work);
            self.save(save).await?;
        }
        let settlement = run.settlement(run.end());
        self.exchange(|exchange| exchange.settlements.push(settlement)).await.map(drop)
    }

    /// Each run has a stop of its own, so that the worker can go on after interrupting one.
    fn link(&self, messages: mpsc::UnboundedSender<Message>) -> Link {
        let stop = StopState::new(self.policy);
        stop.handle(Event::Ready);
        Link {
            client: self.client.clone(),
            stop,
            application: tokio::runtime::Handle::current(),
            events: Publisher::new(),
            retry_policy: self.settings.retry_policy.clone(),
            worker_name: self.settings.name(),
            retention: self.settings.retention,
            messages,
        }
    }

    async fn save(&mut self, save: Save) -> Result<()> {
        let entry = save.entry.clone();
        let reply = self.exchange(|exchange| exchange.entries.push(entry)).await?;
        let result = if reply.refusals.stale.is_empty() { Ok(()) } else { Err(Error::Stale) };
        // The handler may have stopped waiting.
        drop(save.reply.send(result));
        Ok(())
    }

    async fn exchange(&mut self, fill: impl FnOnce(&mut Exchange)) -> Result<Reply> {
        self.number += 1;
        let mut exchange = Exchange::builder().number(self.number).take_suspect(true).build();
        fill(&mut exchange);
        self.store.exchange(Arc::new(exchange)).await
    }
}

impl std::fmt::Debug for Inline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inline").field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// A run's time limits by the test's clock, counted from its start. The run itself keeps the
/// system's time, which a test cannot move.
struct Limits<'a> {
    run: &'a Run,
    policy: StopPolicy,
    began: (Instant, Duration),
    skipped: watch::Receiver<Duration>,
    /// The run's own deadline, which moves with each sign of progress.
    deadline: Option<(std::time::Instant, CancelReason)>,
    active_at: Duration,
    cancelled_at: Option<Duration>,
    dropped_at: Option<Duration>,
}

impl<'a> Limits<'a> {
    fn new(run: &'a Run, policy: StopPolicy, skipped: watch::Receiver<Duration>) -> Self {
        let (began, active_at) = ((Instant::now(), *skipped.borrow()), Duration::ZERO);
        let (deadline, cancelled_at, dropped_at) = (None, None, None);
        Self { run, policy, began, skipped, deadline, active_at, cancelled_at, dropped_at }
    }

    fn now(&self) -> Duration {
        self.began.0.elapsed().saturating_add(*self.skipped.borrow() - self.began.1)
    }

    fn note_activity(&mut self) {
        let deadline = self.run.deadline();
        if std::mem::replace(&mut self.deadline, deadline) != deadline {
            self.active_at = self.now();
        }
    }

    fn cancel(&mut self, reason: CancelReason, at: Duration) {
        self.cancelled_at.get_or_insert(at);
        self.run.cancel(reason, std::time::Instant::now() + self.policy.hard);
    }

    /// Takes the next step if it is due. Returns how long to wait, or `None` to abandon the run.
    fn enforce(&mut self) -> Option<Duration> {
        self.note_activity();
        let (now, limits) = (self.now(), self.run.options.policy);
        let stale_at = self.active_at.saturating_add(limits.progress_timeout());
        let due = match (self.cancelled_at, self.dropped_at) {
            (None, _) => stale_at.min(limits.timeout()),
            (Some(at), None) => at.saturating_add(self.policy.hard),
            (_, Some(at)) => at.saturating_add(self.policy.drop_limit()),
        };
        match (self.cancelled_at, self.dropped_at) {
            _ if now < due => return Some(due - now),
            (None, _) if due < limits.timeout() => self.cancel(CancelReason::NoProgress, due),
            (None, _) => self.cancel(CancelReason::Timeout, due),
            (Some(_), None) => self.dropped_at = Some(now),
            (_, Some(_)) if self.run.link.stop.phase() >= Phase::Cancelling => return None,
            (_, Some(_)) => return Some(HEARTBEAT),
        }
        Some(Duration::ZERO)
    }
}
