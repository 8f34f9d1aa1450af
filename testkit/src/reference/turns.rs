//! Whose turn it is. Each lane has the number of its next turn, and the lowest goes first.
//!
//! A job moves its tenant on by one round divided by the tenant's weight. That counts from the present
//! turn, so a lane that could not be claimed from goes first, but has saved nothing up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use winddown_core::store::UnixMs;
use winddown_core::{JobId, JobState};

use super::state::{Job, Lane, State};

const ROUND: u64 = 1 << 20;

/// The jobs that a claim may choose from, for each priority and tenant, by due time and arrival.
pub(super) type Choices = BTreeMap<(Reverse<i16>, String), VecDeque<JobId>>;

fn lane(job: &Job) -> Lane {
    (job.stored.tenant.clone(), job.stored.priority, job.stored.kind.clone())
}

impl State {
    fn stride(&self, queue: &str, tenant: &str) -> u64 {
        ROUND.div_ceil(self.tenant(queue, tenant).weight.unwrap_or(1).into())
    }

    /// A queue's ready jobs, by priority, due time and arrival.
    pub(crate) fn ready(&self, queue: &str, now: UnixMs) -> Vec<&Job> {
        let jobs = self.jobs.values().filter(|job| job.stored.queue == queue);
        let mut ready: Vec<_> = jobs.filter(|job| job.state(now) == JobState::Ready).collect();
        ready.sort_by_key(|job| (Reverse(job.stored.priority), job.stored.due_at, job.stored.id));
        ready
    }

    /// Drops the lanes that are empty, and gives each new one its first turn.
    pub(super) fn update_lanes(&mut self, queue: &str, now: UnixMs) {
        let ready = self.ready(queue, now).into_iter().filter(|job| !job.suspect);
        let lanes: BTreeSet<_> = ready.map(lane).collect();
        let mut turns = self.turns.remove(queue).unwrap_or_default();
        turns.lanes.retain(|lane, _| lanes.contains(lane));
        for lane in lanes {
            let first = *turns.present.entry(lane.1).or_default() + self.stride(queue, &lane.0);
            turns.lanes.entry(lane).or_insert(first);
        }
        if !turns.lanes.is_empty() {
            self.turns.insert(queue.to_owned(), turns);
        }
    }

    pub(super) fn choices(&self, queue: &str, kinds: &[String], now: UnixMs) -> Choices {
        let mut choices = Choices::new();
        for Job { stored, .. } in self.ready(queue, now).into_iter().filter(|job| !job.suspect) {
            if kinds.contains(&stored.kind) {
                let key = (Reverse(stored.priority), stored.tenant.clone());
                choices.entry(key).or_default().push_back(stored.id);
            }
        }
        choices
    }

    /// Takes the next job of an open tenant out of `choices`.
    pub(super) fn choose(
        &self,
        queue: &str,
        kinds: &[String],
        choices: &mut Choices,
        favoured: Option<String>,
        now: UnixMs,
    ) -> Option<JobId> {
        loop {
            let keys = choices.keys();
            let key = keys
                .min_by_key(|(priority, tenant)| {
                    (
                        *priority,
                        favoured.as_ref() != Some(tenant),
                        self.turn(queue, tenant, priority.0, kinds),
                    )
                })?
                .clone();
            let mut jobs = choices.remove(&key)?;
            if self.is_open(queue, &key.1, now) {
                let job = jobs.pop_front();
                choices.extend((!jobs.is_empty()).then_some((key, jobs)));
                return job;
            }
        }
    }

    /// The first turn among a tenant's lanes of these kinds.
    fn turn(&self, queue: &str, tenant: &str, priority: i16, kinds: &[String]) -> Option<u64> {
        let lanes = &self.turns.get(queue)?.lanes;
        kinds
            .iter()
            .filter_map(|kind| lanes.get(&(tenant.into(), priority, kind.clone())))
            .min()
            .copied()
    }

    /// Moves on all the lanes that the job could have come from.
    pub(super) fn take_turn(&mut self, queue: &str, tenant: &str, priority: i16, kinds: &[String]) {
        let (turn, stride) =
            (self.turn(queue, tenant, priority, kinds), self.stride(queue, tenant));
        let Some((turns, turn)) = self.turns.get_mut(queue).zip(turn) else { return };
        let present = turns.present.entry(priority).or_default();
        *present = turn.max(*present);
        for kind in kinds {
            let lane = turns.lanes.entry((tenant.into(), priority, kind.clone()));
            lane.and_modify(|turn| *turn = *present + stride);
        }
    }
}
