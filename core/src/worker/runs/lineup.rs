//! The jobs of one queue that a worker has claimed, and that wait for a slot.
//!
//! The store gave them in turn. But a tenant that comes later would wait here behind all that another
//! had claimed ahead, so the job of a tenant with no other job here goes near the front.

use std::collections::VecDeque;
use std::time::Instant;

use foldhash::HashMap;

use crate::job::StoredOptions;
use crate::store::{AHEAD_WAIT, ClaimedJob};

/// A job that is claimed, and is not a run yet.
pub(super) struct Unslotted {
    pub(super) job: ClaimedJob,
    pub(super) options: StoredOptions,
    /// When it was asked for, and when it came.
    pub(super) asked_at: Instant,
    pub(super) since: Instant,
}

#[derive(Default)]
pub(super) struct Lineup {
    /// Each with when it must go back to the store. Those times rise.
    jobs: VecDeque<(Instant, Unslotted)>,
    /// How many of them each tenant has.
    tenants: HashMap<String, usize>,
    /// The first position for the next such job. They take every other one, so no wait is more than doubled.
    opening: usize,
}

impl Lineup {
    /// The first `free` jobs have slots to go to, and stay in front.
    pub(super) fn add(&mut self, held: Unslotted, free: usize) {
        let (mut at, tenant) = (self.jobs.len(), &held.job.tenant);
        if let Some(count) = self.tenants.get_mut(tenant) {
            *count += 1;
        } else {
            self.tenants.insert(tenant.clone(), 1);
            let first = self.opening.max(free);
            let mut overtaken = self.jobs.iter().skip(first);
            if overtaken.next().is_some_and(|(_, next)| next.job.priority <= held.job.priority) {
                at = first;
            }
            self.opening = at + 2;
        }
        let until = self.jobs.get(at).map_or(held.since + AHEAD_WAIT, |&(until, _)| until);
        self.jobs.insert(at, (until, held));
    }

    pub(super) fn take_first(&mut self) -> Option<Unslotted> {
        let (_, held) = self.jobs.pop_front()?;
        self.opening = self.opening.saturating_sub(1);
        match self.tenants.get_mut(&held.job.tenant) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.tenants.remove(&held.job.tenant)),
        }
        Some(held)
    }

    pub(super) fn take_tenant(&mut self, tenant: &str) -> Vec<Unslotted> {
        if self.tenants.remove(tenant).is_none() {
            return Vec::new();
        }
        let taken: VecDeque<_>;
        (taken, self.jobs) = self.jobs.drain(..).partition(|(_, held)| held.job.tenant == tenant);
        taken.into_iter().map(|(_, held)| held).collect()
    }

    /// When the job at this position must go back to the store.
    pub(super) fn until(&self, position: usize) -> Option<Instant> {
        self.jobs.get(position).map(|&(until, _)| until)
    }

    pub(super) fn len(&self) -> usize {
        self.jobs.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Unslotted> {
        self.jobs.iter().map(|(_, held)| held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::{JobId, WorkerId};
    use crate::store::{Claim, Tally, Token};

    /// A letter is a job of that tenant, and a capital has a higher priority. A dot starts one.
    fn starts(script: &str, free: usize) -> String {
        let (mut lineup, mut started) = (Lineup::default(), Vec::new());
        for letter in script.chars() {
            if letter == '.' {
                started.extend(lineup.take_first());
                continue;
            }
            let claim = Claim {
                job: JobId::generate(),
                token: Token { worker: WorkerId::generate(), exchange: 1 },
                claimed_at: 0,
                kind: String::new(),
                options: None,
                tally: Tally::default(),
                history: None,
            };
            let job = ClaimedJob {
                claim,
                queue: String::new(),
                tenant: letter.into(),
                priority: letter.is_uppercase().into(),
                start_by: None,
                args: String::new(),
                journal: Vec::new(),
                damage: None,
            };
            let (options, now) = (StoredOptions::default(), Instant::now());
            lineup.add(Unslotted { job, options, asked_at: now, since: now }, free);
        }
        started.extend(std::iter::from_fn(|| lineup.take_first()));
        assert!(lineup.tenants.is_empty());
        started.into_iter().map(|held| held.job.tenant).collect()
    }

    #[test]
    fn a_tenant_with_no_job_here_takes_every_other_position() {
        assert_eq!(starts("aaaaaaa..bcb", 0), "aabacaaaab");
        assert_eq!(starts("aaaaaaa..b", 3), "aaaaabaa");
    }

    #[test]
    fn it_overtakes_neither_a_higher_priority_nor_another_such_job() {
        assert_eq!(starts("AAAAA..b", 0), "AAAAAb");
        assert_eq!(starts("abcd..ef.g", 0), "abcdefg");
    }
}
