//! The one routine that ends jobs, and the pruning of what has ended.

use std::collections::VecDeque;
use std::time::Duration;

use winddown_core::store::{REMEMBERED, UnixMs};
use winddown_core::{CancelCause, JobId, JobState};

use super::state::{Job, State, after};

impl State {
    pub(super) fn cancel(&mut self, id: JobId, cause: CancelCause, keep: Duration, now: UnixMs) {
        self.jobs.entry(id).and_modify(|job| job.stored.cancel_cause = Some(cause));
        self.end(id, JobState::Cancelled, keep, now);
    }

    pub(crate) fn cancel_late(&mut self, keep: Duration, limit: usize, now: UnixMs) -> usize {
        let late = self.jobs.values().filter(|job| job.is_pending() && job.is_late(now));
        let mut late: Vec<_> = late.map(|job| (job.stored.start_by, job.stored.id)).collect();
        late.sort();
        late.truncate(limit);
        for (_, id) in &late {
            if self.jobs.get(id).is_some_and(Job::is_pending) {
                self.cancel(*id, CancelCause::TooLate, keep, now);
            }
        }
        late.len()
    }

    /// Makes a job final, and with it the dependants and children that this cancels, nearest first.
    pub(super) fn end(&mut self, id: JobId, state: JobState, keep: Duration, now: UnixMs) {
        self.make_final(id, state, keep, now);
        self.tell_dependants(id, state, now);
    }

    pub(super) fn tell_dependants(&mut self, id: JobId, state: JobState, now: UnixMs) {
        let mut ended = VecDeque::from([(id, state)]);
        while let Some((parent, state)) = ended.pop_front() {
            for id in self.dependants.get(&parent).cloned().unwrap_or_default() {
                let Some(job) = self.jobs.get_mut(&id) else { continue };
                if !job.awaited.remove(&parent) {
                    // It was let go when this parent ended before, and was then retried.
                    continue;
                }
                if let Some(keep) = job.keep_after_parent.filter(|_| state != JobState::Completed) {
                    job.stored.cancel_cause = Some(CancelCause::Parent(parent));
                    self.make_final(id, JobState::Cancelled, keep, now);
                    ended.push_back((id, JobState::Cancelled));
                } else if job.awaited.is_empty() {
                    self.join_line(id, now);
                }
            }
            for (id, caller) in self.children.get(&parent).cloned().unwrap_or_default() {
                let Some(keep) = caller.cancel else { continue };
                let cause = CancelCause::Caller(parent);
                match self.jobs.get_mut(&id).filter(|job| job.is_pending()) {
                    Some(job) => {
                        job.stored.cancel_cause = Some(cause);
                        self.make_final(id, JobState::Cancelled, keep, now);
                        ended.push_back((id, JobState::Cancelled));
                    }
                    None => drop(self.request_cancel(id, cause, keep, now)),
                }
            }
        }
    }

    fn make_final(&mut self, id: JobId, state: JobState, keep: Duration, now: UnixMs) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.stored.state = state;
        job.stored.finished_at = Some(now);
        job.stored.waiting_for = None;
        job.keep_until = Some(after(now, keep));
        job.awaited.clear();
        job.marks.clear();
        if state == JobState::Completed {
            self.unpin_parents(id);
        }
        self.free_unique_key(id);
        self.leave_line(id, now);
        self.report_end(id, now);
    }

    fn unpin_parents(&mut self, id: JobId) {
        for parent in self.jobs.get(&id).iter().flat_map(|job| &job.stored.parents) {
            let Some(dependants) = self.dependants.get_mut(parent) else { continue };
            dependants.remove(&id);
            if dependants.is_empty() {
                self.dependants.remove(parent);
            }
        }
    }

    pub(super) fn is_pinned(&self, job: &Job) -> bool {
        let dependants = self.dependants.get(&job.stored.id).into_iter().flatten();
        let mut states = dependants.filter_map(|id| Some(self.jobs.get(id)?.stored.state));
        job.stored.state.is_final()
            && states.any(|state| job.stored.state == JobState::Completed || !state.is_final())
    }

    /// Removes a final job.
    pub(super) fn remove(&mut self, id: JobId) {
        self.unpin_parents(id);
        self.children.remove(&id);
        self.mailboxes.remove(&id);
        if let Some(job) = self.jobs.remove(&id) {
            self.removed.insert(id, after(job.stored.created_at, REMEMBERED));
        }
    }

    pub(crate) fn prune(&mut self, limit: usize, now: UnixMs) -> usize {
        let unwanted =
            |job: &&Job| job.keep_until.is_some_and(|time| time <= now) && !self.is_pinned(job);
        let ids: Vec<_> =
            self.jobs.values().filter(unwanted).take(limit).map(|job| job.stored.id).collect();
        ids.iter().for_each(|id| self.remove(*id));
        self.prune_tenants(now);
        for queue in Vec::from_iter(self.turns.keys().cloned()) {
            self.update_lanes(&queue, now);
        }
        self.removed.retain(|_, until| *until > now);
        let holds = self.holds.extract_if(.., |_, hold| hold.has_lapsed(now)).take(limit).count();
        ids.len().max(holds)
    }
}
