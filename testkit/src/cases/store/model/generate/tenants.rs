//! What the mixes with tenants add: tenants and their settings, and limits on a job's time.

use super::{Call, Generator, KINDS, Mix, WORKERS};
use crate::cases::store::support::*;
use crate::reference::State;

/// Those with a name.
const TENANTS: u8 = 3;

impl Generator {
    /// The kinds of every worker in [`Mix::Turns`]. The jobs of the last kind only get in the way.
    pub(in super::super) fn common_kinds(&self) -> Vec<String> {
        vec![KINDS[0].into(), KINDS[1].into()]
    }

    pub(super) fn give_tenant_and_times(&mut self, job: &mut NewJob) {
        if !self.mix.has_tenants() {
            return;
        }
        job.tenant = self.tenant();
        if self.mix == Mix::Turns {
            return;
        }
        if self.one_in(if self.mix == Mix::Late { 3 } else { 10 }) {
            // No two are late since the same time, which would leave their order open.
            let past = self.rng.i64(0..4) << 16 | i64::from(self.serial);
            job.start_by = Some(if self.one_in(3) { self.future() } else { Due::At(past) });
        }
        if self.mix == Mix::Late && job.unique.is_none() && self.one_in(5) {
            // One key of its own, so that there are bursts. It is in no other round.
            let key = JobId::from_bytes(self.bytes(u16::MAX)).to_string().replace('-', "");
            let unique = UniqueKey::builder().key(key).replace(self.keep());
            (job.unique, job.due) = (Some(unique.build()), self.future());
        }
        if let Some(unique) = job.unique.as_mut().filter(|unique| unique.replace.is_some()) {
            unique.max_wait = (!self.one_in(4)).then(|| self.hours());
        }
    }

    pub(super) fn vary_wants(&mut self, exchange: &mut Exchange) {
        if !self.mix.has_tenants() {
            return;
        }
        for want in &mut exchange.wants {
            want.limit += if self.one_in(3) { self.rng.usize(..8) } else { 0 };
            want.ahead = if self.one_in(4) { self.rng.usize(1..6) } else { 0 };
        }
        // With two queues, it would be open which of them gets the one job.
        if exchange.wants.len() == 1 && self.one_in(8) {
            exchange.bytes = 1;
        }
    }

    pub(super) fn manage_tenants(&mut self, model: &State) -> Option<Call> {
        if !self.mix.has_tenants() {
            return None;
        }
        let (by, queue) = (self.actors[self.rng.usize(..WORKERS)].info.id, self.queues().remove(0));
        Some(match (self.mix, self.rng.u8(..100)) {
            (Mix::Turns, 0..8) | (Mix::Tenants, 0..3) => self.backlog(&queue),
            (Mix::Turns, 8..18) | (Mix::Tenants, 3..21) | (Mix::Late | Mix::Children, 0..2) => {
                Call::Configure { queue, setting: self.tenant_setting() }
            }
            (Mix::Tenants, 21..23) => {
                Call::Tenants { queue, from: self.tenant(), limit: self.limit() }
            }
            (Mix::Tenants | Mix::Late, 23..26) => {
                let mut query = self.query(model);
                query.tenant = Some(self.name(TENANTS));
                query.queue.take_if(|_| self.rng.bool());
                Call::List(query)
            }
            (Mix::Tenants | Mix::Children, 26..28) | (Mix::Late, 26..32) if model.is_live(by) => {
                Call::CancelLate { by, keep: self.keep(), limit: self.limit() }
            }
            (Mix::Tenants, 32..35) => {
                // Chance alone seldom holds a tenant twice.
                let mut tenants = model.tenants.iter();
                let ((queue, name), _) =
                    tenants.find(|(_, it)| it.held_until > Some(self.start))?;
                let setting =
                    QueueSetting::Tenant(name.clone(), TenantSetting::Hold(self.future()));
                Call::Configure { queue: queue.clone(), setting }
            }
            _ => return None,
        })
    }

    /// Jobs that are alike, as in a bulk enqueue. They are one tenant's, or of several in turn.
    fn backlog(&mut self, queue: &str) -> Call {
        let kind = KINDS[self.rng.usize(..2)];
        let tenants = Vec::from_iter((0..self.rng.u8(1..=3)).map(|_| self.tenant()));
        let most = if self.mix == Mix::Turns { 45 } else { 12 };
        let jobs = many(self.rng.usize(5..most), |index| {
            let mut job = job().queue(queue).tenant(&tenants[index % tenants.len()]);
            (job.id, job.kind) = (JobId::from_bytes(self.id()), kind.into());
            job
        });
        Call::Enqueue(jobs.into())
    }

    fn tenant_setting(&mut self) -> QueueSetting {
        let limited = !self.one_in(3);
        let limit = limited.then(|| self.rng.u32(1..=4));
        let rate = limited.then(|| Rate::new(self.rng.u32(1..=4), 4 * HOUR));
        let own = match (self.mix, self.rng.u8(..16)) {
            (_, 0) => TenantSetting::Paused(true),
            (_, 1..4) => TenantSetting::Paused(false),
            (_, 4..6) if self.one_in(3) => TenantSetting::Hold(Due::At(1)),
            (_, 4..6) => TenantSetting::Hold(self.future()),
            (_, 6..8) => TenantSetting::Concurrency(limit),
            // A spent rate would end the turns, since none opens again within a round.
            (Mix::Turns, _) | (_, 8) => TenantSetting::Weight(self.rng.u32(1..=5)),
            (_, 9..11) => TenantSetting::Rate(rate),
            (_, 11..13) => return QueueSetting::TenantConcurrency(limit),
            _ => return QueueSetting::TenantRate(rate),
        };
        QueueSetting::Tenant(self.tenant(), own)
    }

    fn tenant(&mut self) -> String {
        if self.one_in(TENANTS + 1) { NO_TENANT.into() } else { self.name(TENANTS) }
    }

    fn future(&mut self) -> Due {
        let hours = self.hours();
        if self.rng.bool() { Due::After(hours) } else { Due::At(self.start + millis(hours)) }
    }
}
