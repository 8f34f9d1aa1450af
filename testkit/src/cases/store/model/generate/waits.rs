//! What the mixes with waits add: messages, parking, children and follow-ups.

use super::{Call, Generator, KINDS, Mix};
use crate::cases::store::support::*;
use crate::reference::State;

/// Every name in a mailbox: two of messages that are sent, two of children, and those of a follow-up.
pub(in super::super) const NAMES: [&str; 6] =
    ["a", "b", "c", "d", FollowUp::FAILURE, FollowUp::JOURNAL];

impl Generator {
    /// Whether the id is of this generator's making, and so not that of a follow-up.
    pub(in super::super) fn has_made(&self, id: JobId) -> bool {
        id.as_bytes().starts_with(&self.prefix)
    }

    /// Orders jobs by age, with each follow-up after the job that it follows. Its own id is not of the seed.
    pub(super) fn rank(&self, id: JobId) -> (JobId, Option<usize>) {
        let place = self.follow_ups.iter().position(|(follow_up, _)| *follow_up == id);
        (place.map_or(id, |place| self.follow_ups[place].1), place)
    }

    pub(super) fn give_caller(&mut self, job: &mut NewJob, earlier: &[NewJob], model: &State) {
        if !self.mix.has_waits() || self.one_in(3) != (self.mix == Mix::Mail) {
            return;
        }
        let caller = match self.rng.u8(..16) {
            0 => Some(self.unknown_job()),
            1 => self.some_jobs(1, model, JobState::is_final).pop(),
            2..6 => earlier.last().and_then(|sibling| Some(sibling.caller.as_ref()?.job)),
            6..10 => self.some_jobs(1, model, |state| !state.is_final()).pop(),
            _ => self.waiter(model),
        };
        let Some(caller) = caller.filter(|id| earlier.iter().all(|job| job.id != *id)) else {
            return;
        };
        let cancel = (!self.one_in(3)).then(|| self.keep());
        let name = NAMES[self.rng.usize(2..4)];
        job.caller =
            Some(Caller::builder().job(caller).name(name).maybe_cancel(cancel).build().into());
    }

    pub(super) fn give_follow_up(&mut self, job: &mut NewJob) {
        if !self.mix.has_waits() || !self.one_in(if self.mix == Mix::Mail { 5 } else { 3 }) {
            return;
        }
        // With a priority of its own, its place in its queue does not depend on its id.
        let sign = if self.rng.bool() { 1 } else { -1 };
        let follow_up = FollowUp::builder()
            .queue(self.queues().remove(0))
            .kind(KINDS[self.rng.usize(..KINDS.len())])
            .args(self.text())
            .maybe_options(self.maybe_text())
            .priority(sign * (2 + self.serial.cast_signed()))
            .never_ahead(self.one_in(4));
        job.follow_up = Some(follow_up.build().into());
    }

    /// May add a child that has reported and is not stored, as the replay of its caller would.
    pub(super) fn repeat_a_child(&mut self, batch: &mut Vec<NewJob>, model: &State) {
        if !self.mix.has_waits() || self.rng.bool() {
            return;
        }
        let gone = self.jobs.iter().filter(|job| {
            let caller = job.caller.as_ref().map(|caller| caller.job);
            model.has_reported(job)
                && !model.jobs.contains_key(&job.id)
                && batch.iter().all(|other| Some(other.id) != caller)
        });
        if let Some(child) = self.rng.choice(Vec::from_iter(gone)) {
            batch.insert(self.rng.usize(..=batch.len()), child.clone());
        }
    }

    pub(super) fn waits(&mut self) -> bool {
        self.mix.has_waits() && self.one_in(if self.mix == Mix::Mail { 2 } else { 3 })
    }

    /// Parks a job, or schedules one that was parked before, so that its old marks would show.
    pub(super) fn wait(&mut self, job: JobId, model: &State) -> Next {
        if self.parked.contains(&job) && self.rng.bool() {
            return Next::Schedule(self.hours());
        }
        self.parked.push(job);
        let until =
            if self.one_in(4) { self.rng.i64(0..3) } else { self.start + millis(self.hours()) };
        Next::Park { until, marks: self.marks(job, model, &[-1, 0, 0, 0, 0, 1]) }
    }

    pub(super) fn use_mailbox(&mut self, model: &State) -> Option<Call> {
        if !self.mix.has_waits() || !self.one_in(if self.mix == Mix::Mail { 3 } else { 12 }) {
            return None;
        }
        if self.one_in(4) {
            // This includes jobs that have been removed.
            let mut jobs = Vec::from_iter(model.mailboxes.keys().chain(model.removed.keys()));
            jobs.sort_by_key(|id| self.rank(**id));
            let job = *self.rng.choice(jobs)?;
            let marks = self.marks(job, model, &[-9, -9, -2, -1, 0, 1]);
            return Some(Call::Mailbox { job, marks, limit: self.rng.usize(..3) });
        }
        let to = match self.rng.u8(..16) {
            0 => Address::Job(self.unknown_job()),
            1..4 => Address::Holder(self.unique_key()),
            4..7 => Address::Job(self.some_jobs(1, model, |_| true).pop()?),
            7..10 => {
                let earlier = self.rng.choice(&self.messages)?.clone();
                return Some(Call::Send(Message { text: self.text(), ..earlier }));
            }
            _ => Address::Job(self.waiter(model)?),
        };
        let (name, key) = (NAMES[self.rng.usize(..2)], self.rng.u8(..4).to_string());
        let message = Message::builder().to(to).name(name).key(key).text(self.text()).build();
        self.messages.push(message.clone());
        Some(Call::Send(message))
    }

    /// For some names, each at one of these distances from the end of the job's messages.
    fn marks(&mut self, job: JobId, model: &State, distances: &[i32]) -> Vec<Mark> {
        let mut marks = Vec::new();
        for name in NAMES {
            let count = model.mailboxes.get(&job).and_then(|mail| mail.counts.get(name));
            let distance = distances[self.rng.usize(..distances.len())];
            if !self.one_in(3) {
                marks.push(mark(name, count.unwrap_or(&0).saturating_add_signed(distance)));
            }
        }
        self.rng.shuffle(&mut marks);
        marks.truncate(if self.one_in(8) { 0 } else { NAMES.len() });
        marks
    }

    /// A job that is running, or has been parked and is not final. There may be none.
    fn waiter(&mut self, model: &State) -> Option<JobId> {
        let claimed = self.claims.iter().filter_map(|claim| model.jobs.get(&claim.job));
        let waiters = claimed.filter(|job| {
            job.held.is_some()
                || !job.stored.state.is_final() && self.parked.contains(&job.stored.id)
        });
        self.rng.choice(Vec::from_iter(waiters)).map(|job| job.stored.id)
    }

    fn unknown_job(&mut self) -> JobId {
        JobId::from_bytes(self.id())
    }
}
