//! Holding a tenant for a handler that has returned [`Hold`](crate::Hold).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::end::End;
use super::state::Run;
use crate::error::{Result, describe};
use crate::retry::within;
use crate::text::named;

/// The run keeps its slot meanwhile.
const LONGEST_TRY: Duration = Duration::from_secs(5);

/// When the last call that held a tenant began, and for how long it held it.
type LastCall = tokio::sync::Mutex<Option<(Instant, Duration)>>;

/// The tenants that a worker's runs are holding just now, by queue and name. All of a tenant's runs tend
/// to meet its limit together, and one call serves those that asked before it began.
#[derive(Debug, Default)]
pub(crate) struct Holds(Mutex<BTreeMap<(String, String), Arc<LastCall>>>);

impl Holds {
    fn of(&self, run: &Run) -> Arc<LastCall> {
        let mut tenants = self.0.lock();
        tenants.retain(|_, last| Arc::strong_count(last) > 1);
        Arc::clone(tenants.entry((run.queue.clone(), run.tenant.clone())).or_default())
    }
}

impl Run {
    /// For how long the handler has asked to hold its tenant.
    pub(crate) fn asked_hold(&self) -> Option<Duration> {
        self.state.lock().hold
    }

    /// If it has yet to start in a batch, it will not.
    pub(crate) fn note_tenant_held(&self) {
        self.state.lock().tenant_held = true;
    }

    /// Unless this succeeds the job is snoozed, and the tenant's next job will ask again.
    pub(crate) async fn hold_tenant(&self, time: Duration) {
        if let Err(error) = within(LONGEST_TRY, self.store_hold(time)).await {
            tracing::warn!(error = describe(&error), "could not hold the job's tenant");
        } else if let Some(End::Snoozed { delay, .. }) = &mut self.state.lock().returned {
            // The hold keeps it waiting, so a resume frees it too.
            *delay = Duration::ZERO;
        }
    }

    async fn store_hold(&self, time: Duration) -> Result<()> {
        let (asked, last) = (Instant::now(), self.link.holds.of(self));
        let mut last = last.lock().await;
        if last.is_some_and(|(began, held)| began >= asked && held >= time) {
            self.state.lock().hold = None;
            return Ok(());
        }
        let (client, began) = (&self.link.client, Instant::now());
        let tenant = match named(&self.tenant) {
            Some(name) => client.tenant(&self.queue, name),
            None => client.no_tenant(&self.queue),
        };
        tenant.hold(time).await?;
        *last = Some((began, time));
        tracing::info!(?time, "holding the job's tenant");
        Ok(())
    }
}
