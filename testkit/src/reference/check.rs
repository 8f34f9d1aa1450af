//! Finding damage, and mending it. Only the suite can do any to this store.

use std::collections::BTreeMap;
use std::time::Duration;

use winddown_core::store::{Damage, Mend, Report, UnixMs, WorkerInfo};
use winddown_core::{JobId, JobState};

use super::state::State;

impl State {
    pub(crate) fn check(&mut self, mend: Option<&Mend>, now: UnixMs) -> Vec<Damage> {
        let mut found = Vec::new();
        let mut note = |job, problem: &str, mended| {
            found.push(Damage { job: Some(job), problem: problem.to_owned(), mended });
        };
        for id in self.missing() {
            note(id, "it is not stored, but something of it is left", mend.is_some());
            if mend.is_some() {
                self.forget(id, now);
            }
        }
        for job in self.jobs.clone().into_values() {
            let id = job.stored.id;
            if let Some(token) =
                job.token().filter(|token| !self.workers.contains_key(&token.worker))
            {
                note(id, "it is running, and has no worker", mend.is_some());
                if mend.is_some() {
                    let info =
                        WorkerInfo::builder().id(token.worker).name("").lease(Duration::ZERO);
                    self.join(&info.queues(Vec::new()).kinds(Vec::new()).build(), now);
                    self.leave(token.worker, 0);
                }
            }
            // A job whose state is unknown reads as failed, but has never ended.
            if let (Some(problem), None) = (&job.stored.damage, job.stored.finished_at) {
                let mend = mend.filter(|_| job.held.is_none());
                note(id, problem, mend.is_some());
                if let Some(Mend { history, keep }) = mend {
                    self.jobs.entry(id).and_modify(|job| {
                        job.stored.history = Some(history.clone());
                        job.stored.damage.take_if(|_| job.stored.state.is_final());
                    });
                    self.end(id, JobState::Failed, *keep, now);
                }
            }
        }
        found
    }

    /// The jobs that are not stored, and yet hold something up or have left something behind.
    fn missing(&self) -> Vec<JobId> {
        let holders = self.holds.values().filter(|hold| hold.until.is_none());
        let mut ids: Vec<_> = holders.map(|hold| hold.holder).collect();
        ids.extend(self.lines.values().flat_map(|line| &line.in_progress));
        ids.extend(self.jobs.values().flat_map(|job| &job.awaited));
        ids.extend(self.children.values().flat_map(BTreeMap::keys));
        ids.extend(self.children.keys().chain(self.mailboxes.keys()));
        ids.retain(|id| !self.jobs.contains_key(id));
        ids
    }

    fn forget(&mut self, id: JobId, now: UnixMs) {
        self.holds.retain(|_, hold| hold.holder != id || hold.until.is_some());
        let line = self.lines.iter().find(|(_, line)| line.in_progress.contains(&id));
        if let Some(key) = line.map(|(key, _)| key.clone()) {
            self.leave_line_of(&key, id, now);
        }
        let caller = self.children.values().find_map(|children| children.get(&id));
        if let Some(caller) = caller.cloned() {
            let report = Report { job: id, state: JobState::Cancelled, cancel_cause: None };
            self.report(&caller, report, None, now);
        }
        self.tell_dependants(id, JobState::Cancelled, now);
        self.remove(id);
    }
}
