use std::time::Instant;

use super::settings::Settings;

/// The local view of the lease. It counts from when a heartbeat was sent, so it always ends before
/// the store's does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lease {
    /// Nothing may be claimed until a heartbeat has been answered.
    Unconfirmed,
    /// Handlers must be cancelled at `until`, if at all.
    Held {
        until: Option<Instant>,
    },
    Lost,
}

impl Lease {
    /// A slow join may have used up most of a short lease.
    pub(super) fn joined(settings: &Settings, sent_at: Instant) -> Self {
        match sent_at.elapsed() < settings.lease / 5 {
            true => Self::renewed(settings, sent_at),
            false => Self::Unconfirmed,
        }
    }

    pub(super) fn renewed(settings: &Settings, sent_at: Instant) -> Self {
        Self::Held { until: (!settings.keep_running).then(|| sent_at + settings.lease * 4 / 5) }
    }

    pub(super) fn until(self) -> Option<Instant> {
        match self {
            Self::Held { until } => until,
            Self::Unconfirmed | Self::Lost => None,
        }
    }
}
