use std::time::Duration;

use bon::Builder;

use super::admission::{Parents, UniqueKey};
use super::mail::{Caller, FollowUp};
use crate::id::{JobId, WorkerId};
use crate::job::{Due, Key};
use crate::state::{CancelCause, JobState, WaitingFor};
use crate::text::clean;
use crate::time::UnixMs;

/// For this long after a job was stored, its id is known even if it has been pruned or deleted. A
/// repeat of its enqueue therefore stores nothing. The id is forgotten by a prune after that time.
pub const REMEMBERED: Duration = Duration::from_secs(600);

/// A job to store.
#[derive(Clone, Debug, PartialEq, Builder)]
#[builder(on(String, into))]
pub struct NewJob {
    /// The id that the client made for it.
    pub id: JobId,
    /// Its queue.
    pub queue: String,
    /// The name of its handler.
    pub kind: String,
    /// Its tenant, or the empty name for none.
    #[builder(default)]
    pub tenant: String,
    /// Its arguments.
    pub args: String,
    /// Settings that only core reads, such as the attempt limit.
    pub options: Option<String>,
    /// From -1000 to 1000. Higher runs first.
    #[builder(default)]
    pub priority: i16,
    /// When it may start. Unless it waits, it is scheduled until then, and then ready.
    #[builder(default = Due::After(Duration::ZERO))]
    pub due: Due,
    /// From this time on it is [cancelled as late](super::WorkerStore::cancel_late). Until that is
    /// done it may still be claimed, and core then does not start it.
    pub start_by: Option<Due>,
    /// Whether it is claimed only for a free slot, and never [ahead](super::Want::ahead).
    #[builder(default)]
    pub never_ahead: bool,
    /// Its unique key, which is looked at first.
    pub unique: Option<UniqueKey>,
    /// The jobs that it waits for.
    pub parents: Option<Parents>,
    /// The line that it then waits in.
    pub key: Option<Key>,
    /// The job that it is a child of.
    pub caller: Option<Box<Caller>>,
    /// What follows if it does not complete.
    pub follow_up: Option<Box<FollowUp>>,
}

impl NewJob {
    /// Whether it has no unique key, parents, key, caller or follow-up, and so no bearing on another job.
    pub fn is_plain(&self) -> bool {
        self.unique.is_none()
            && self.parents.is_none()
            && self.key.is_none()
            && self.caller.is_none()
            && self.follow_up.is_none()
    }

    pub(crate) fn parent_ids(&self) -> &[JobId] {
        self.parents.as_ref().map_or(&[], |parents| &parents.ids)
    }

    /// The size of its arguments, with those of its follow-up.
    pub(crate) fn args_bytes(&self) -> usize {
        self.args.len() + self.follow_up.as_ref().map_or(0, |follow_up| follow_up.args.len())
    }

    /// Whether the two differ only in their ids, arguments and tenants, and so can be written together.
    pub fn is_like(&self, other: &Self) -> bool {
        let Self {
            id: _,
            args: _,
            tenant: _,
            queue,
            kind,
            options,
            priority,
            due,
            start_by,
            never_ahead,
            unique,
            parents,
            key,
            caller,
            follow_up,
        } = other;
        (&self.priority, &self.due, &self.queue, &self.kind) == (priority, due, queue, kind)
            && (&self.options, &self.never_ahead) == (options, never_ahead)
            && self.start_by == *start_by
            && (&self.unique, &self.parents, &self.key) == (unique, parents, key)
            && (&self.caller, &self.follow_up) == (caller, follow_up)
    }
}

/// Proof that a run owns its job.
///
/// An attempt number would not do: it repeats after an interruption, and a failover can rewind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token {
    /// The worker that claimed the job.
    pub worker: WorkerId,
    /// The number of the exchange that claimed it.
    pub exchange: i64,
}

/// How a job's runs have ended so far. Core does the counting; a new job has all zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Runs that completed or failed.
    pub attempts: i32,
    /// Runs cut short by a stop or a lost lease.
    pub interruptions: i32,
    /// Runs whose worker died.
    pub crashes: i32,
    /// Crashes since the job last advanced its checkpoint or returned.
    pub crash_streak: i32,
}

/// A worker's hold on a job, with what core needs in order to settle it.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// The job.
    pub job: JobId,
    /// The proof of ownership.
    pub token: Token,
    /// When the job was claimed.
    pub claimed_at: UnixMs,
    /// The job's kind.
    pub kind: String,
    /// The job's options.
    pub options: Option<String>,
    /// The job's tally.
    pub tally: Tally,
    /// The job's history.
    pub history: Option<String>,
}

/// A job that an exchange claimed.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimedJob {
    /// The hold on it.
    pub claim: Claim,
    /// Its queue.
    pub queue: String,
    /// Its tenant, or the empty name for none.
    pub tenant: String,
    /// Its priority.
    pub priority: i16,
    /// When it was due.
    pub due_at: UnixMs,
    /// Its [time to start by](NewJob::start_by).
    pub start_by: Option<UnixMs>,
    /// Its arguments.
    pub args: String,
    /// Its [entries](super::Entry), oldest first.
    pub journal: Vec<String>,
    /// What is wrong, if a part of it is missing or cannot be read. Core then fails the job.
    pub damage: Option<String>,
}

impl ClaimedJob {
    /// The size of its arguments, options, history and journal.
    pub fn text_bytes(&self) -> usize {
        let texts = self.journal.iter().chain(&self.claim.options).chain(&self.claim.history);
        self.args.len() + texts.map(String::len).sum::<usize>()
    }
}

/// All that the store knows of a job.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredJob {
    /// Its id.
    pub id: JobId,
    /// Its queue.
    pub queue: String,
    /// Its kind.
    pub kind: String,
    /// Its tenant, or the empty name for none.
    pub tenant: String,
    /// Its arguments.
    pub args: String,
    /// Its options.
    pub options: Option<String>,
    /// Its priority.
    pub priority: i16,
    /// Its state.
    pub state: JobState,
    /// Its tally.
    pub tally: Tally,
    /// When it was stored.
    pub created_at: UnixMs,
    /// When it was, or will be, due.
    pub due_at: UnixMs,
    /// Its [time to start by](NewJob::start_by).
    pub start_by: Option<UnixMs>,
    /// When it became final.
    pub finished_at: Option<UnixMs>,
    /// Its [entries](super::Entry), oldest first.
    pub journal: Vec<String>,
    /// What its handler returned.
    pub output: Option<String>,
    /// Its history.
    pub history: Option<String>,
    /// The worker that holds it, while it is running.
    pub worker: Option<WorkerId>,
    /// When that worker claimed it.
    pub claimed_at: Option<UnixMs>,
    /// Its key.
    pub key: Option<Key>,
    /// The parents that it was enqueued with, in that order, whether or not they are still stored.
    pub parents: Vec<JobId>,
    /// The job that it was enqueued as a child of, whether or not that is still stored.
    pub caller: Option<JobId>,
    /// Its follow-up.
    pub follow_up: Option<Box<FollowUp>>,
    /// What it waits for, while it is waiting.
    pub waiting_for: Option<WaitingFor>,
    /// Why it was cancelled or, while it is running, why it will not start again.
    pub cancel_cause: Option<CancelCause>,
    /// What is wrong, if a part of it is missing or cannot be read. That part is then empty. A job whose
    /// state is unknown reads and counts as failed, though a listing by state may miss it.
    pub damage: Option<String>,
}

impl StoredJob {
    /// The size of its texts, by which a [page](super::AdminStore::list) is cut short.
    pub fn text_bytes(&self) -> usize {
        let texts = [&self.options, &self.output, &self.history].into_iter().flatten();
        let own: usize = texts.chain(&self.journal).chain([&self.args]).map(String::len).sum();
        own + self.follow_up.as_deref().map_or(0, FollowUp::text_bytes)
    }
}

/// How many jobs of a queue are in a state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count {
    /// The queue.
    pub queue: String,
    /// The state.
    pub state: JobState,
    /// The number of jobs.
    pub jobs: u64,
}

/// Reads the [name](JobState::as_str) of a stored state. Any other text reads as failed, and comes with
/// its [damage](StoredJob::damage).
pub fn read_state(name: &str) -> (JobState, Option<String>) {
    match name.parse() {
        Ok(state) => (state, None),
        Err(_) => (JobState::Failed, Some(clean(format_args!("its state {name:?} is unknown")))),
    }
}
