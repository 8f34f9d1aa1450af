//! What a job's end means for its caller, its children and its follow-up.

use std::time::Duration;

use winddown_core::store::{Caller, FollowUp, NewJob, Report, StoredJob, StoredMessage, UnixMs};
use winddown_core::{CancelCause, JobId, JobState};

use super::state::State;

impl State {
    /// Whether the job is a child that has ended, or been left out.
    pub(crate) fn has_reported(&self, new: &NewJob) -> bool {
        let mail = new.caller.as_ref().and_then(|caller| self.mailboxes.get(&caller.job));
        mail.is_some_and(|mail| mail.reported.contains(&new.id))
    }

    /// Ties a new child to its caller. If the child is to be cancelled at once, returns why, and how
    /// long it is then kept.
    pub(super) fn tie(&mut self, id: JobId, caller: &Caller) -> Option<(CancelCause, Duration)> {
        let state = self.jobs.get(&caller.job).map(|job| job.stored.state);
        if state.is_some() {
            self.children.entry(caller.job).or_default().insert(id, caller.clone());
        }
        let keep = caller.cancel.filter(|_| state.is_none_or(JobState::is_final))?;
        Some((CancelCause::Caller(caller.job), keep))
    }

    pub(super) fn report(
        &mut self,
        caller: &Caller,
        report: Report,
        text: Option<String>,
        now: UnixMs,
    ) {
        if let Some(children) = self.children.get_mut(&caller.job) {
            children.remove(&report.job);
            if children.is_empty() {
                self.children.remove(&caller.job);
            }
        }
        if !self.jobs.contains_key(&caller.job) {
            return;
        }
        self.mailboxes.entry(caller.job).or_default().reported.insert(report.job);
        let name = caller.name.clone();
        self.deliver(
            caller.job,
            StoredMessage { name, arrived_at: now, text, report: Some(report) },
        );
    }

    /// For a job that has just become final.
    pub(super) fn report_end(&mut self, id: JobId, now: UnixMs) {
        let Some(job) = self.jobs.get(&id) else { return };
        let caller = job.stored.caller.and_then(|caller| self.children.get(&caller)?.get(&id));
        let caller = caller.cloned();
        let StoredJob { state, cancel_cause, output, history, follow_up, tenant, journal, .. } =
            &job.stored;
        let report = Report { job: id, state: *state, cancel_cause: *cancel_cause };
        let completed = *state == JobState::Completed;
        let text = if completed { output.clone() } else { history.clone() };
        if let Some(follow_up) = follow_up.clone().filter(|_| !completed) {
            let new_id = self.follow_up_ids.remove(&id).unwrap_or_else(JobId::generate);
            let (new, journal) = (new_job(new_id, *follow_up, tenant.clone()), journal.join("\n"));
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

fn new_job(id: JobId, follow_up: FollowUp, tenant: String) -> NewJob {
    let FollowUp { queue, kind, args, options, priority, never_ahead } = follow_up;
    let job = NewJob::builder().id(id).queue(queue).kind(kind).tenant(tenant);
    job.args(args).maybe_options(options).priority(priority).never_ahead(never_ahead).build()
}
