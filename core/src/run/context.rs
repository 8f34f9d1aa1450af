use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::{StreamExt, TryStreamExt};

use serde::Serialize;

use super::end::End;
use super::result::Output;
use super::state::Run;
use crate::client::{Client, JobRecord};
use crate::error::{CancelReason, Error, Interrupted, Permanent, Result};
use crate::id::JobId;
use crate::stop::Phase;
use crate::store::{JobStore, Transaction, Write};
use crate::text::named;
use crate::time::{FOREVER, system_time};

/// A handler's view of its run. Clones are cheap.
///
/// A handler need not watch for a stop: one that does not is dropped at an `.await`, and its job
/// goes back to the queue all the same. Watch for it to tidy up, or to give way sooner.
#[derive(Clone)]
pub struct Context(pub(super) Arc<Run>);

impl Context {
    pub(crate) fn new(run: Arc<Run>) -> Self {
        Self(run)
    }

    pub(crate) fn run(&self) -> &Arc<Run> {
        &self.0
    }

    /// The job's id. It is the same in every run, so it makes a good idempotency key.
    pub fn id(&self) -> JobId {
        self.0.claim.job
    }

    /// The job's kind.
    pub fn kind(&self) -> &str {
        &self.0.claim.kind
    }

    /// The job's queue.
    pub fn queue(&self) -> &str {
        &self.0.queue
    }

    /// The job's [tenant](crate::JobOptions::tenant).
    pub fn tenant(&self) -> Option<&str> {
        named(&self.0.tenant)
    }

    /// Which attempt this is, from 1. It repeats after a stop, a crash, a snooze or a wait.
    pub fn attempt(&self) -> u32 {
        self.0.attempt()
    }

    /// The attempt whose failure fails the job. It moves on when a [step](Self::step) gives attempts back.
    pub fn max_attempts(&self) -> u32 {
        self.0.options.policy.max_attempts().saturating_add(self.0.forgiven())
    }

    /// One value of the job's [metadata](crate::JobOptions::metadata).
    pub fn metadata(&self, name: &str) -> Option<&str> {
        self.0.options.metadata.get(name).map(String::as_str)
    }

    /// For a [periodic job](Client::schedule), the tick that this job is for.
    pub fn tick(&self) -> Option<SystemTime> {
        self.0.options.tick.map(system_time)
    }

    /// Reads the job's [parents](crate::JobOptions::after), in the order given, for their
    /// [outputs](JobRecord::output_of). Fails with [`Error::ParentGone`] if one has been deleted.
    /// Cancel safe.
    pub async fn parents(&self) -> Result<Vec<JobRecord>> {
        self.0.point("before it reads its parents", "").await;
        let (client, id) = (self.client(), self.id());
        let job = client.job(id).await?.ok_or(Error::NotFound(id))?;
        let read = |parent| async move {
            client.job(parent).await?.ok_or(Error::ParentGone { job: id, parent })
        };
        let reads = futures_util::stream::iter(job.parents().to_vec()).map(read).buffered(8);
        let parents = reads.try_collect().await;
        self.0.point("after it has read its parents", "").await;
        parents
    }

    /// The worker's client, for enqueueing further jobs. Those that name no
    /// [tenant](crate::JobOptions::tenant) get this job's, also through a clone of the client.
    pub fn client(&self) -> &Client {
        let client = &self.0.link.client;
        let Some(tenant) = self.tenant() else { return client };
        self.0.client.get_or_init(|| Box::new(client.passing_on(Some(tenant))))
    }

    /// For winddown's own calls, which enqueue nothing.
    pub(crate) fn workers_client(&self) -> &Client {
        &self.0.link.client
    }

    /// Its error is permanent: another attempt would repeat the job's effects to the same end.
    pub(crate) fn encode_output(&self, output: &impl Serialize) -> Output {
        Ok(self.workers_client().encode_output(output).map_err(Permanent::new)?)
    }

    /// Resolves when a stop begins, or when the run is cancelled. Return the value as the error to
    /// give way without using the soft stop timeout. Cancel safe.
    pub async fn stopping(&self) -> Interrupted {
        tokio::select! {
            biased;
            interrupted = self.cancelled() => interrupted,
            () = self.0.link.stop.reached(Phase::Draining) => Interrupted::new(CancelReason::Stop),
        }
    }

    /// Whether [`stopping`](Self::stopping) would resolve now.
    pub fn is_stopping(&self) -> bool {
        self.0.pass_point(Some(format_args!("at a call of is_stopping")));
        self.0.is_stopping() || self.0.reason().is_some()
    }

    /// Resolves when the run must end: by a stop, a timeout, a cancel or a lost lease.
    /// Return the value as the error within [`time_left`](Self::time_left). Cancel safe.
    pub async fn cancelled(&self) -> Interrupted {
        loop {
            let changed = self.0.on_cancel.notified();
            match self.0.check() {
                Ok(()) => changed.await,
                Err(interrupted) => return interrupted,
            }
        }
    }

    /// Fails if [`cancelled`](Self::cancelled) would resolve now. Blocking code calls this between
    /// pieces of work.
    pub fn check(&self) -> Result<(), Interrupted> {
        self.0.pass_point(Some(format_args!("at a call of check")));
        self.0.check()
    }

    /// Runs `future` until the run is cancelled, and then drops it and fails. It is as cancel safe
    /// as `future` is.
    pub async fn until_cancelled<F: IntoFuture>(
        &self,
        future: F,
    ) -> Result<F::Output, Interrupted> {
        tokio::select! {
            biased;
            interrupted = self.cancelled() => Err(interrupted),
            output = future => Ok(output),
        }
    }

    /// How long until the run is cancelled or, once it has been, until its future is dropped.
    /// `None` with no timeout, no stop and no [known end](crate::Stopper::stop_at). A further signal or a lost lease can shorten it.
    pub fn time_left(&self) -> Option<Duration> {
        self.0.pass_point(Some(format_args!("at a call of time_left")));
        let (run, cancel_at) = (&self.0, self.0.deadline_by(|at| at.system).map(|(at, _)| at));
        let state = run.state.lock();
        let (own, phase) = match run.reason_in(&state) {
            None => (
                cancel_at.filter(|&at| Some(at) < state.started_at.map(|at| at.system + FOREVER)),
                Phase::Cancelling,
            ),
            Some(_) => (state.drop_at.map(|at| at.system), Phase::Closing),
        };
        let deadline = own.into_iter().chain(run.link.stop.latest_entry(phase)).min();
        deadline.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Completes the job inside your transaction, so that its effects commit exactly once.
    ///
    /// With sqlx, write `.complete_in(&mut tx, &output).await`. With rusqlite, write
    /// `.complete_in(&tx, &output)` inside [`blocking`](Self::blocking). Commit soon after, and then
    /// return `Ok`. From this call on, only the transaction can complete the job. Once it has committed,
    /// the job stays completed whatever the handler returns. If it does not commit, the attempt fails
    /// even if the handler returns `Ok`.
    ///
    /// Fails with [`Error::Stale`](crate::Error::Stale) if the run no longer owns the job: do not
    /// commit then. A transaction of another backend is an [`Error::Invalid`](crate::Error::Invalid).
    pub fn complete_in<S: JobStore, X: Transaction<S>>(
        &self,
        tx: X,
        output: &impl Serialize,
    ) -> X::Reply<()> {
        tx.apply(
            self.client().store_as().and_then(|store| {
                let output = self.client().encode_output(output)?;
                // Even if the write then fails, as it does in a transaction that can only roll back.
                self.0.state.lock().completed_in_tx = true;
                Ok((store, Write::Settle(self.0.settlement(End::Completed { output }))))
            }),
            |_| Ok(()),
        )
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Context");
        fields.field("id", &self.id()).field("attempt", &self.attempt()).finish_non_exhaustive()
    }
}
