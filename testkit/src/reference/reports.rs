//! What a job's end means for its caller, its children and its follow-up.

use winddown_core::store::{Caller, FollowUp, NewJob, Report, StoredJob, StoredMessage, UnixMs};
use winddown_core::{CancelCause, JobId, JobState};

use super::state::State;

impl State {
    /// Whether the job is a child that has ended, or been left out.
    pub(super) fn has_reported(&self, new: &NewJob) -> bool {
        let caller = new.caller.as_ref().and_then(|caller| self.jobs.get(&caller.job));
        caller.is_some_and(|caller| caller.mail.reported.contains(&new.id))
    }

    /// Ties a new child to its caller. Returns whether that has cancelled it.
    pub(super) fn tie(&mut self, id: JobId, caller: &Caller, now: UnixMs) -> bool {
        let Some(keep) = caller.cancel else { return false };
        match self.jobs.get_mut(&caller.job).filter(|job| !job.stored.state.is_final()) {
            Some(job) => job.children.insert(id, keep).is_some(),
            None => self.request_cancel(id, CancelCause::Caller(caller.job), keep, now),
        }
    }

    pub(super) fn report(
        &mut self,
        caller: &Caller,
        report: Report,
        text: Option<String>,
        now: UnixMs,
    ) {
        let Some(job) = self.jobs.get_mut(&caller.job) else { return };
        job.children.remove(&report.job);
        job.mail.reported.insert(report.job);
        let name = caller.name.clone();
        self.deliver(
            caller.job,
            StoredMessage { name, arrived_at: now, text, report: Some(report) },
        );
    }

    /// For a job that has just become final.
    pub(super) fn report_end(&mut self, id: JobId, now: UnixMs) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.mail.marks.clear();
        let caller = job.caller.take();
        let StoredJob { state, cancel_cause, output, history, follow_up, tenant, journal, .. } =
            &job.stored;
        let report = Report { job: id, state: *state, cancel_cause: *cancel_cause };
        let completed = *state == JobState::Completed;
        let text = if completed { output.clone() } else { history.clone() };
        if let Some(follow_up) = follow_up.clone().filter(|_| !completed) {
            let (new, journal) = (new_job(*follow_up, tenant.clone()), journal.join("\n"));
            self.add(&new, now);
            let message = |name: &str, text, report| StoredMessage {
                name: name.to_owned(),
                arrived_at: now,
                text,
                report,
            };
            self.deliver(new.id, message(FollowUp::FAILURE, text.clone(), Some(report)));
            if !journal.is_empty() {
                self.deliver(new.id, message(FollowUp::JOURNAL, Some(journal), None));
            }
        }
        if let Some(caller) = caller {
            self.report(&caller, report, text, now);
        }
    }
}

fn new_job(follow_up: FollowUp, tenant: String) -> NewJob {
    let FollowUp { queue, kind, args, options, priority, never_ahead } = follow_up;
    let job = NewJob::builder().id(JobId::generate()).queue(queue).kind(kind).tenant(tenant);
    job.args(args).maybe_options(options).priority(priority).never_ahead(never_ahead).build()
}
