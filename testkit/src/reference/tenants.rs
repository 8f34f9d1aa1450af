//! Tenants' settings, and when they close a tenant.

use std::collections::BTreeMap;
use std::time::Duration;

use winddown_core::store::{AHEAD_WAIT, StoredTenant, TenantSetting, UnixMs, Want};

use super::state::{Limits, State, Tenant};

impl State {
    pub(super) fn configure_tenant(
        &mut self,
        queue: &str,
        name: String,
        setting: TenantSetting,
        now: UnixMs,
    ) {
        let Tenant { limits, weight, held_until } =
            self.tenants.entry((queue.into(), name)).or_default();
        match setting {
            TenantSetting::Weight(new) => *weight = (new > 1).then_some(new),
            TenantSetting::Paused(true) => limits.paused = true,
            TenantSetting::Paused(false) => (limits.paused, *held_until) = (false, None),
            TenantSetting::Hold(until) => *held_until = (*held_until).max(Some(until.resolve(now))),
            TenantSetting::Concurrency(limit) => limits.concurrency = limit,
            TenantSetting::Rate(rate) if rate == limits.rate => {}
            TenantSetting::Rate(rate) => (limits.rate, limits.claims) = (rate, Default::default()),
        }
    }

    pub(super) fn forget_default_claims(&mut self, queue: &str) {
        let tenants = self.tenants.iter_mut().filter(|((other, _), _)| other == queue);
        let without_own = tenants.filter(|(_, tenant)| tenant.limits.rate.is_none());
        without_own.for_each(|(_, tenant)| tenant.limits.claims.clear());
    }

    pub(super) fn prune_tenants(&mut self, now: UnixMs) {
        self.tenants.retain(|_, tenant| {
            tenant.held_until.take_if(|until| *until <= now);
            tenant.limits.claims.retain(|until| *until > now);
            *tenant != Tenant::default()
        });
    }

    /// A tenant's settings, with the queue's defaults where it has none of its own.
    pub(crate) fn tenant(&self, queue: &str, name: &str) -> Tenant {
        let mut tenant =
            self.tenants.get(&(queue.into(), name.into())).cloned().unwrap_or_default();
        if let Some(queue) = self.queues.get(queue) {
            tenant.limits.concurrency = tenant.limits.concurrency.or(queue.tenant_concurrency);
            tenant.limits.rate = tenant.limits.rate.or(queue.tenant_rate);
        }
        tenant
    }

    pub(crate) fn is_open(&self, queue: &str, name: &str, now: UnixMs) -> bool {
        let Tenant { limits, held_until, .. } = self.tenant(queue, name);
        let running = self.jobs.values().filter(|job| {
            job.held.is_some() && job.stored.queue == queue && job.stored.tenant == name
        });
        held_until.is_none_or(|until| until <= now) && limits.have_room(|| running.count(), now)
    }

    /// When a tenant's hold and rate will allow a claim, if they allow none now.
    pub(super) fn tenant_reopens(&self, queue: &str, name: &str, now: UnixMs) -> Option<UnixMs> {
        let Tenant { limits, held_until, .. } = self.tenant(queue, name);
        held_until.max(limits.rate_reopens(now)).filter(|time| *time > now && !limits.paused)
    }

    pub(super) fn count_tenants_claim(&mut self, want: &Want, name: &str, now: UnixMs) {
        let Some(rate) = self.tenant(&want.queue, name).limits.rate else { return };
        let period = rate.period() + if want.ahead > 0 { AHEAD_WAIT } else { Duration::ZERO };
        let tenant = self.tenants.entry((want.queue.clone(), name.into())).or_default();
        tenant.limits.count_claim(period, now);
    }

    pub(crate) fn stored_tenants(
        &self,
        queue: &str,
        from: &str,
        limit: usize,
        now: UnixMs,
    ) -> Vec<StoredTenant> {
        let mut all = BTreeMap::new();
        for ((_, name), tenant) in self.tenants.iter().filter(|((other, _), _)| other == queue) {
            let Limits { paused, concurrency, rate, .. } = tenant.limits;
            let (weight, held_until) =
                (tenant.weight.unwrap_or(1), tenant.held_until.filter(|until| *until > now));
            let unused = StoredTenant::unused(name);
            all.insert(
                name,
                StoredTenant { weight, paused, held_until, concurrency, rate, ..unused },
            );
        }
        for job in self.jobs.values().filter(|job| job.stored.queue == queue) {
            let name = &job.stored.tenant;
            let tenant = all.entry(name).or_insert_with(|| StoredTenant::unused(name));
            tenant.backlog += u64::from(job.is_pending() && !name.is_empty());
            tenant.running += u64::from(job.held.is_some());
        }
        let used = all.into_values().filter(|tenant| *tenant != StoredTenant::unused(&tenant.name));
        used.filter(|tenant| *tenant.name >= *from).take(limit).collect()
    }
}
