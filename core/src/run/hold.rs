//! Holding a tenant for a handler that has returned [`Hold`](crate::Hold).

use std::time::Duration;

use super::state::Run;
use crate::error::describe;
use crate::retry::within;
use crate::text::named;

/// The run keeps its slot meanwhile.
const LONGEST_TRY: Duration = Duration::from_secs(5);

impl Run {
    /// For how long the handler has asked to hold its tenant.
    pub(crate) fn asked_hold(&self) -> Option<Duration> {
        self.state.lock().hold
    }

    /// The job is snoozed even if this fails. The tenant's next job will then ask again.
    pub(crate) async fn hold_tenant(&self, time: Duration) {
        let client = &self.link.client;
        let tenant = match named(&self.tenant) {
            Some(name) => client.tenant(&self.queue, name),
            None => client.no_tenant(&self.queue),
        };
        match within(LONGEST_TRY, tenant.hold(time)).await {
            Ok(()) => tracing::info!(?time, "holding the job's tenant"),
            Err(error) => {
                tracing::warn!(error = describe(&error), "could not hold the job's tenant")
            }
        }
    }
}
