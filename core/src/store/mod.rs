//! The contract between winddown and a backend. Applications do not need this module.
//!
//! Core decides what every outcome means; a backend applies fenced transitions atomically.
//! `winddown-testkit` checks each rule below.
//!
//! 1. **Only the store's clock judges** due times and leases. Times are whole Unix milliseconds.
//! 2. **Any call may be dropped, and may still happen**, even after its retry. Core puts a deadline
//!    on every call and does all the retrying. A call must not wait behind a dropped one, so a
//!    backend stops using a connection that was left in the middle of a call. However many calls are
//!    dropped, they use a bounded number of the server's sessions. A call that must wait for a connection
//!    does so in [`behind_others`], and one that must open a connection uses an [`Opener`].
//! 3. **The worker's record is the fence.** It is *live* from [`JobStore::join`] until
//!    [`WorkerStore::leave`] or [`WorkerStore::rescue`] marks it *gone*, which is for good. Only a
//!    live record can claim, even if the claim races with the marking. A gone record is deleted
//!    once it holds no job.
//! 4. **A write about a run needs that run's [`Token`].** It is applied only while the job is
//!    running under that token, and is otherwise refused as stale.
//! 5. **Text is opaque.** Arguments, options, [entries](Entry), messages, outputs and histories are JSON, stored
//!    and returned byte for byte. Names are 1 to 128 bytes of UTF-8 with no control characters.
//! 6. **Work is bounded.** A claim costs the same however many jobs it cannot take, a heartbeat the
//!    same however many jobs the worker holds, and an entry or a message the same however many
//!    came before it.
//! 7. **Every end of a job goes through one routine**, be it a settlement, a cancel, a replacement
//!    or a delete. It frees the job's [unique key](UniqueKey) and its place under its [`Key`], and
//!    *unblocks* the [dependants](Parents) and the line that waited for it, which may end more jobs.
//!    It also reports to the job's [`Caller`], cancels its children, and makes its [`FollowUp`].
//!    An unblocked job wakes the workers of its queue. It keeps its due time, unless it has a key.
//! 8. **Unblocking is bounded, and always gets done.** A call does at least the first 1,000 steps of
//!    what it sets off. A step that copies long texts, or ends a job with many parents, counts as several.
//!    A call may do none inside the application's transaction, or behind a lock that one holds.
//!    Every new exchange of a live worker does some of what is left, in whichever queue, before it
//!    claims, and gives a [`next_due`](Reply::next_due) of zero if it could have done more.
//!    Unblocking that is rejected is left for later, and fails no exchange.
//! 9. **Damage stays with its job.** A row or record that was changed or removed outside winddown
//!    fails no call, and holds up only the jobs that wait for it. A job that cannot be read whole
//!    says so in its [`damage`](StoredJob::damage). [`AdminStore::check`] finds and mends the rest.
//! 10. **A clock that is set back stalls nothing.** A lease's renewal or a rate's claim that lies in
//!     the future counts as made now. A job that was due when it was stored is ready when it is
//!     unblocked. A tenant that a limit has closed opens at most a minute late.
//! 11. **What an application's transaction leaves needs no worker.** A call that reads jobs or counts
//!     first does some of what was left, if the store takes writes just then. There is one exception. If a
//!     transaction sets off more unblocking than one call does (rule 8), the rest may wait for a worker.
//!
//! A method that takes a limit returns that many if there are that many, unless it says otherwise.
//! A store that cannot be reached is an [`Error::Unavailable`](crate::Error::Unavailable). A write
//! that is refused for what it holds, as by a constraint or a trigger, is a
//! [rejection](crate::Error::rejection), and core then looks for the job at fault. A store that
//! refuses writes still answers the calls that only read.
//!
//! The contract may change with a release, and the changelog then gives the step. Its structs are
//! exhaustive, so a field that a backend forgets is a compile error. The larger requests have
//! builders, for tests.

mod admin;
mod admission;
mod check;
mod exchange;
mod flush;
mod hint;
mod job;
mod lock_file;
mod mail;
mod migration;
mod opener;
mod pace;
mod patience;
mod race;
mod schedule;
mod tenant;
mod throughput;
mod traits;
mod transaction;
mod worker;

pub use self::admin::{Action, AdminStore, JobEdit, Kinds, Page, Query, QueueSetting, StoredQueue};
pub use self::admission::{Collision, Parents, UniqueKey};
pub use self::check::{Checked, Damage, Mend};
pub use self::exchange::{Entry, Exchange, Next, Refusals, Reply, Settlement, Want};
pub use self::flush::flush_before_exit;
pub(crate) use self::flush::flushes;
pub use self::hint::{Heard, Hint};
pub use self::job::{
    Claim, ClaimedJob, Count, NewJob, REMEMBERED, StoredJob, Tally, Token, read_state,
};
pub use self::lock_file::{FileId, LockFile, Probe};
pub use self::mail::{
    Address, Caller, Delivery, FollowUp, MAILBOX_LIMIT, Mailbox, Mark, Message, Report,
    StoredMessage,
};
pub use self::migration::{Migrator, OldWorker, Step, migrate};
pub use self::opener::Opener;
pub use self::pace::Pace;
pub use self::patience::behind_others;
pub(crate) use self::patience::try_for;
pub use self::race::first_to_succeed;
pub use self::schedule::{Firing, Schedule};
pub use self::tenant::{AHEAD_WAIT, StoredTenant, TenantSetting};
pub use self::throughput::Throughput;
pub use self::traits::{JobStore, WorkerStore};
pub use self::transaction::{Transaction, Write, Written};
pub use self::worker::{
    Audit, Expired, Heartbeat, Orphan, Request, Requests, StoredWorker, WorkerInfo,
};
pub use crate::job::{Due, Key};
pub use crate::time::{UnixMs, millis};
