//! Short ways to give tenants jobs, and to see whose are claimed.

use super::*;

/// The name for the jobs with no tenant.
pub(crate) const NO_TENANT: &str = "";

/// How many of these jobs are this tenant's.
pub(crate) fn share(jobs: &[ClaimedJob], tenant: &str) -> usize {
    jobs.iter().filter(|job| job.tenant == tenant).count()
}

impl Store {
    pub(crate) async fn add_for(&self, tenant: &str, count: usize) -> Result<Vec<JobId>> {
        self.add(many(count, |_| job().tenant(tenant))).await
    }

    pub(crate) async fn set_for(&self, tenant: &str, setting: TenantSetting) -> Result<()> {
        self.set(QueueSetting::Tenant(tenant.into(), setting)).await
    }
}

impl Worker {
    /// One claim, made again only while the store says that it has more to do first.
    pub(crate) async fn get(&self, limit: usize) -> Result<Vec<ClaimedJob>> {
        let mut claimed = Vec::new();
        until("the store to catch up", async || {
            let reply = self.ask(limit).await?;
            claimed = reply.claimed;
            Ok(!claimed.is_empty() || reply.next_due != Some(Duration::ZERO))
        })
        .await?;
        Ok(claimed)
    }

    /// `count` jobs, which must be there, in claims of `step`.
    pub(crate) async fn get_in_steps(&self, count: usize, step: usize) -> Result<Vec<ClaimedJob>> {
        let mut all = Vec::new();
        while all.len() < count {
            let wanted = step.min(count - all.len());
            let claimed = self.get(wanted).await?;
            ensure!(claimed.len() == wanted, "{} of {wanted}, after {}", claimed.len(), all.len());
            all.extend(claimed);
        }
        Ok(all)
    }
}
