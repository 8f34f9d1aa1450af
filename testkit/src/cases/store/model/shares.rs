//! Checks the two bounds on [turns](Want#turns), claim by claim.

use std::collections::{BTreeMap, BTreeSet};

use crate::cases::store::support::*;
use crate::reference::State;

pub(super) struct Shares {
    /// Those of every worker.
    kinds: Vec<String>,
    /// By queue and priority.
    contests: BTreeMap<(String, i16), Contest>,
}

#[derive(Default)]
struct Contest {
    /// Those that are open and have a ready job.
    tenants: BTreeSet<String>,
    /// Those of them that have had no job since they came, and how many each other has had.
    new: BTreeMap<String, BTreeMap<String, u32>>,
    /// The most by which the first has led the second, over the spans that end now. It is in jobs
    /// for each weight, times both weights.
    leads: BTreeMap<(String, String), u32>,
}

impl Contest {
    fn forget(&mut self, tenant: &str) {
        self.new.remove(tenant);
        self.new.values_mut().for_each(|had| _ = had.remove(tenant));
        self.leads.retain(|(first, second), _| first != tenant && second != tenant);
    }

    fn set_tenants(&mut self, tenants: BTreeSet<String>) {
        for gone in &self.tenants - &tenants {
            self.new.remove(&gone);
            self.leads.retain(|(first, second), _| *first != gone && *second != gone);
        }
        self.new.extend((&tenants - &self.tenants).into_iter().map(|name| (name, BTreeMap::new())));
        self.tenants = tenants;
    }
}

impl Shares {
    pub(super) fn new(kinds: Vec<String>) -> Self {
        Self { kinds, contests: BTreeMap::new() }
    }

    /// Notes who has come and gone.
    pub(super) fn look(&mut self, state: &State, queue: &str, now: UnixMs) {
        let ready = state.jobs.values().filter(|job| job.state(now) == Ready && !job.suspect);
        let ready = ready.map(|job| &job.stored);
        let ready = ready.filter(|job| job.queue == queue && self.kinds.contains(&job.kind));
        let mut open = BTreeMap::<_, BTreeSet<_>>::new();
        for (priority, tenant) in BTreeSet::from_iter(ready.map(|job| (job.priority, &job.tenant)))
        {
            self.contests.entry((queue.into(), priority)).or_default();
            if state.is_open(queue, tenant, now) {
                open.entry(priority).or_default().insert(tenant.clone());
            }
        }
        for (priority, contest) in self.of(queue) {
            contest.set_tenants(open.remove(&priority).unwrap_or_default());
        }
    }

    /// No bound spans a change of a tenant's weight.
    pub(super) fn forget(&mut self, queue: &str, tenant: &str) {
        self.of(queue).for_each(|(_, contest)| contest.forget(tenant));
    }

    /// `state` is from just before the job's claim.
    pub(super) fn take_turn(&mut self, state: &State, job: &ClaimedJob, now: UnixMs) -> Result<()> {
        let ClaimedJob { queue, tenant, priority, .. } = job;
        let weight = |name: &str| state.tenant(queue, name).weight.unwrap_or(1);
        self.look(state, queue, now);
        let Contest { tenants, new, leads } =
            self.contests.entry((queue.clone(), *priority)).or_default();
        new.remove(tenant);
        for (other, had) in new {
            let had = had.entry(tenant.clone()).or_default();
            *had += 1;
            ensure!(
                *had <= 2 * weight(tenant),
                "{tenant:?} had {had} jobs before the new tenant {other:?}, with {}",
                job.claim.job
            );
        }
        for other in tenants.iter().filter(|other| *other != tenant) {
            let (own, others) = (weight(tenant), weight(other));
            let behind = leads.entry((other.clone(), tenant.clone())).or_default();
            *behind = behind.saturating_sub(others);
            let lead = leads.entry((tenant.clone(), other.clone())).or_default();
            *lead += others;
            ensure!(
                *lead <= 3 * own * others,
                "{tenant:?} of weight {own} left {other:?} of weight {others} behind, with {}",
                job.claim.job
            );
        }
        Ok(())
    }

    fn of(&mut self, queue: &str) -> impl Iterator<Item = (i16, &mut Contest)> {
        let own = self.contests.iter_mut().filter(move |((name, _), _)| name == queue);
        own.map(|((_, priority), contest)| (*priority, contest))
    }
}
