//! What differs between a real worker's runs and the test queue's.

use std::sync::Arc;

use super::queues::Queues;
use crate::run::{Clock, Points};
use crate::store::ClaimedJob;
use crate::worker::settings::Settings;

pub(in crate::worker) struct Host {
    pub(super) clock: Clock,
    pub(super) queues: Queues,
    pub(super) metrics: bool,
    pub(super) points: Option<Arc<Points>>,
}

impl Host {
    pub(in crate::worker) fn worker(settings: &Settings) -> Self {
        let queues = Queues::new(settings);
        Self { clock: Clock::System, queues, metrics: true, points: None }
    }

    /// For running this one job in the caller's task.
    pub(in crate::worker) fn test(
        job: &ClaimedJob,
        clock: Clock,
        points: Option<Arc<Points>>,
    ) -> Self {
        let queues = Queues::for_one(job, clock.now());
        Self { clock, queues, metrics: false, points }
    }
}
