//! The soak's tenants, and what each is allowed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::plan::{LIMITED, SHARED};

/// So many claims in any such period.
pub(super) type Pace = (u32, Duration);

/// The limits of each tenant in [`LIMITED`] that has none of its own.
pub(super) const DEFAULT_CAP: u32 = 2;
pub(super) const DEFAULT_PACE: Pace = (6, Duration::from_millis(400));

/// For how long a handler holds its tenant.
pub(super) const HOLD: Duration = Duration::from_millis(700);

/// A tenant of one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Tenant {
    /// Always has a backlog.
    Noisy,
    /// Has a greater weight.
    Heavy,
    /// Has a job or two now and then, and some of those have a child.
    Small(u8),
    /// The jobs with no tenant in [`SHARED`].
    Unnamed,
    /// Its handlers hold it.
    Held,
    Paused,
    /// Its jobs have a time to start by.
    Urgent,
    /// Has the default limits. It and those below are in [`LIMITED`].
    Usual,
    /// The jobs with no tenant there.
    UsualUnnamed,
    /// Has its own concurrency limit, which is above the default.
    Capped,
    /// Has its own rate, which is below the default.
    Paced,
}

impl Tenant {
    pub(super) const ALL: [Self; 13] = [
        Self::Noisy,
        Self::Heavy,
        Self::Small(0),
        Self::Small(1),
        Self::Small(2),
        Self::Unnamed,
        Self::Held,
        Self::Paused,
        Self::Urgent,
        Self::Usual,
        Self::UsualUnnamed,
        Self::Capped,
        Self::Paced,
    ];

    pub(super) fn name(self) -> Option<String> {
        (!matches!(self, Self::Unnamed | Self::UsualUnnamed)).then(|| format!("{self:?}"))
    }

    pub(super) fn queue(self) -> &'static str {
        if self < Self::Usual { SHARED } else { LIMITED }
    }

    /// Whether each of its jobs can be claimed from its enqueue on.
    pub(super) fn is_always_open(self) -> bool {
        self <= Self::Unnamed
    }

    pub(super) fn weight(self) -> u32 {
        if self == Self::Heavy { 3 } else { 1 }
    }

    pub(super) fn own_cap(self) -> Option<u32> {
        (self == Self::Capped).then_some(3)
    }

    pub(super) fn own_pace(self) -> Option<Pace> {
        (self == Self::Paced).then_some((2, Duration::from_millis(200)))
    }

    pub(super) fn cap(self) -> Option<u32> {
        self.own_cap().or((self.queue() == LIMITED).then_some(DEFAULT_CAP))
    }

    pub(super) fn pace(self) -> Option<Pace> {
        self.own_pace().or((self.queue() == LIMITED).then_some(DEFAULT_PACE))
    }
}
