//! The lines that jobs of one key wait in.

use winddown_core::store::UnixMs;
use winddown_core::{JobId, JobState, WaitingFor};

use super::state::State;

impl State {
    /// A job with no key goes straight through. One that has had to wait for its parents is not due
    /// before `earliest`.
    pub(super) fn join_line(&mut self, id: JobId, earliest: UnixMs) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some(key) = job.stored.key.clone() else { return self.let_through(id, UnixMs::MIN) };
        job.stored.waiting_for = Some(WaitingFor::Key);
        self.lines.entry(key.name.clone()).or_default().waiting.push_back((id, key.limit));
        self.move_line(&key.name, earliest);
    }

    /// Gives up the job's place, whether it was in progress or still waiting.
    pub(crate) fn leave_line(&mut self, id: JobId, now: UnixMs) {
        let Some(key) = self.jobs.get(&id).and_then(|job| job.stored.key.clone()) else { return };
        self.leave_line_of(&key.name, id, now);
    }

    pub(super) fn leave_line_of(&mut self, key: &str, id: JobId, now: UnixMs) {
        let Some(line) = self.lines.get_mut(key) else { return };
        if !line.in_progress.remove(&id) {
            line.waiting.retain(|(other, _)| *other != id);
        }
        self.move_line(key, now);
    }

    fn move_line(&mut self, key: &str, earliest: UnixMs) {
        let Some(mut line) = self.lines.remove(key) else { return };
        while let Some(&(id, limit)) = line.waiting.front()
            && line.in_progress.len() < limit as usize
        {
            line.waiting.pop_front();
            line.in_progress.insert(id);
            self.let_through(id, earliest);
        }
        if !line.in_progress.is_empty() {
            self.lines.insert(key.to_owned(), line);
        }
    }

    fn let_through(&mut self, id: JobId, earliest: UnixMs) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.stored.state = JobState::Scheduled;
        job.stored.due_at = job.stored.due_at.max(earliest);
        job.stored.waiting_for = None;
        self.hints.insert(job.stored.queue.clone());
    }
}
