//! The application's side of the queue: enqueueing and reading jobs.

// First, since the methods of `Client` are documented in this order.
mod connection;
mod enqueue;

mod admin;
mod backlogs;
mod check;
mod enqueued;
mod failure;
mod fleet;
mod gather;
mod mailbox;
mod middleware;
mod not_retried;
mod prepare;
mod reason;
mod record;
mod retrying;
mod schedule;
mod send;
mod shortcuts;
mod spec;
mod statement;
mod tenant;
mod throughput;
mod waits;
mod why;
mod why_parked;
mod words;

pub use self::admin::{Batch, Filter};
pub use self::backlogs::{TenantRecord, Tenants};
pub use self::check::Check;
pub use self::connection::Client;
pub use self::enqueue::Enqueue;
pub(crate) use self::enqueue::MAX_JOBS;
pub use self::enqueued::Enqueued;
pub use self::failure::Failure;
pub(crate) use self::failure::undone_reason;
pub(crate) use self::fleet::{Details, STORED_PHASES};
pub use self::fleet::{QueueRecord, WorkerRecord};
pub use self::mailbox::MailboxRecord;
pub use self::middleware::{Inner, Middleware};
pub use self::not_retried::NotRetried;
pub use self::reason::Reason;
pub use self::record::{Counts, JobRecord};
pub use self::retrying::Retried;
pub use self::schedule::ScheduleRecord;
pub(crate) use self::schedule::{firing, set_back};
pub use self::send::{Recipient, Sending, Sent};
pub(crate) use self::shortcuts::shortcuts;
pub use self::spec::JobSpec;
pub use self::statement::Statement;
pub use self::tenant::Tenant;
pub(crate) use self::tenant::check_hold;
pub use self::throughput::ThroughputRecord;
pub use self::waits::{Children, Wait};
