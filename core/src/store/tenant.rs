//! How the tenants of a queue share it.

use std::time::Duration;

use crate::job::{Due, Rate};
use crate::time::UnixMs;

/// The longest that a job which was claimed [ahead](super::Want::ahead) waits in its worker.
pub const AHEAD_WAIT: Duration = Duration::from_millis(100);

/// One setting of one tenant in one queue.
///
/// The empty name stands for the jobs with no tenant, which count as one more tenant in every way. A
/// tenant is *closed* while it is paused, held, or at one of its limits. Nothing of it is claimed then,
/// not even a [suspect](super::Settlement::suspect), and it saves up no turns. Each claim passes on to
/// the other tenants, and to lower priorities. What that costs does not grow with a closed tenant's
/// jobs. Nor does it grow with the number of closed tenants, except that a store may look at each again once
/// a minute, and at each that has a suspect whenever a suspect is wanted.
///
/// Nothing is left of a tenant with no jobs and no settings once its hold has ended, its claims no
/// longer count against a rate, and the store has been pruned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TenantSetting {
    /// Its share of the [turns](super::Want#turns): from 1 to 1,000. A weight of 1 is no setting.
    Weight(u32),
    /// A paused tenant is closed. `false` also ends its hold.
    Paused(bool),
    /// Closes it until this time, unless it is already held for longer.
    Hold(Due),
    /// As [a queue's](super::QueueSetting::Concurrency), but its jobs may be claimed ahead. With `None`
    /// it has [the queue's default](super::QueueSetting::TenantConcurrency).
    Concurrency(Option<u32>),
    /// As [a queue's](super::QueueSetting::Rate), with two differences. Its jobs may be claimed ahead,
    /// so if the queue is asked for any ahead, each claim counts for [`AHEAD_WAIT`] longer. And after a
    /// change, its earlier claims may go on counting, for up to one new period and that wait.
    ///
    /// With `None` it has [the queue's default](super::QueueSetting::TenantRate).
    Rate(Option<Rate>),
}

/// A tenant's own settings in one queue, and its jobs there.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredTenant {
    /// Its name, which is empty for the jobs with no tenant.
    pub name: String,
    /// See [`TenantSetting::Weight`].
    pub weight: u32,
    /// See [`TenantSetting::Paused`].
    pub paused: bool,
    /// The end of its [hold](TenantSetting::Hold), if that has not come.
    pub held_until: Option<UnixMs>,
    /// See [`TenantSetting::Concurrency`].
    pub concurrency: Option<u32>,
    /// See [`TenantSetting::Rate`].
    pub rate: Option<Rate>,
    /// How many of its jobs are waiting, scheduled or ready. It is 0 for the empty name, since
    /// counting those would slow plain jobs.
    pub backlog: u64,
    /// How many of its jobs are running, also for the empty name.
    pub running: u64,
}

impl StoredTenant {
    /// A tenant with no jobs and no settings.
    pub fn unused(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            weight: 1,
            paused: false,
            held_until: None,
            concurrency: None,
            rate: None,
            backlog: 0,
            running: 0,
        }
    }
}
