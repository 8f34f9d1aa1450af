//! The jobs of one kind that wait for their batch to start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::sleep;
use tracing::Instrument;

use super::call::{Handle, Member, call};
use super::limits::Limits;
use crate::job::Job;
use crate::run::{Context, Output, Run, RunKey};

/// In the order in which the jobs got their slots. The permits count them along with those of other kinds.
type Gathering<J> = BTreeMap<RunKey, (Member<J>, Option<OwnedSemaphorePermit>)>;

fn members<J>(gathering: &mut Gathering<J>) -> Vec<Member<J>> {
    std::mem::take(gathering).into_values().map(|(member, _)| member).collect()
}

pub(in crate::worker) struct Gatherings<J> {
    limits: Limits,
    handler: Arc<Handle<J>>,
    by_queue: Mutex<BTreeMap<String, Gathering<J>>>,
}

/// Takes a run out of its gathering, if it is dropped there.
struct Leave<'a, J>(&'a Gatherings<J>, &'a Run);

impl<J> Drop for Leave<'_, J> {
    fn drop(&mut self) {
        let Self(gatherings, run) = self;
        run.leave_gathering();
        let mut by_queue = gatherings.by_queue.lock();
        let member = by_queue.get_mut(&run.queue).and_then(|members| members.remove(&run.key));
        // Dropping the job runs the application's code.
        drop(by_queue);
        drop(member);
    }
}

impl<J: Job> Gatherings<J> {
    pub(in crate::worker) fn new(limits: Limits, handler: Arc<Handle<J>>) -> Self {
        Self { limits, handler, by_queue: Mutex::default() }
    }

    /// Stands in for the handler of one job. Dropping it drops the batch's handler, unless the job has
    /// left its seat.
    pub(in crate::worker) async fn run(&self, job: J, ctx: Context) -> Output {
        let ((reply, mut answer), (_here, gone)) = (oneshot::channel(), oneshot::channel());
        let run = ctx.run();
        run.join_gathering();
        let _leave = Leave(self, run);
        // Waiting must not be what makes a job late.
        let wait = self.limits.wait.min(run.time_to_start().unwrap_or(Duration::MAX) / 2);
        let members = match self.add(run, Member { job, ctx: ctx.clone(), reply, gone }) {
            Some(members) => members,
            None => tokio::select! {
                biased;
                answer = &mut answer => return answer.unwrap_or_else(unanswered),
                // The call turns away those that may not start.
                _ = ctx.stopping() => self.take(run),
                () = sleep(wait) => self.take(run),
            },
        };
        self.start(run, members).await;
        answer.await.unwrap_or_else(unanswered)
    }

    /// Returns a batch if there is nothing more to wait for.
    fn add(&self, run: &Run, member: Member<J>) -> Option<Vec<Member<J>>> {
        if run.needs_own_batch() {
            return Some(vec![member]);
        }
        let slots = run.link.ungathered.get(&run.queue);
        let mut by_queue = self.by_queue.lock();
        let permit = slots.and_then(|slots| Arc::clone(slots).try_acquire_owned().ok());
        let gathering = by_queue.entry(run.queue.clone()).or_default();
        gathering.insert(run.key, (member, permit));
        let stuck = slots.is_none_or(|slots| slots.available_permits() == 0);
        (stuck || gathering.len() >= self.limits.max).then(|| members(gathering))
    }

    /// The gathering that the run is in. It is empty if another run has taken it.
    fn take(&self, run: &Run) -> Vec<Member<J>> {
        let mut by_queue = self.by_queue.lock();
        let own = by_queue.get_mut(&run.queue).filter(|members| members.contains_key(&run.key));
        own.map(members).unwrap_or_default()
    }

    async fn start(&self, run: &Run, members: Vec<Member<J>>) {
        let (jobs, call) = (members.len(), call(Arc::clone(&self.handler), members));
        if jobs > 1 {
            // A task of its own, since any of the runs may end before the others.
            let (kind, queue) = (J::KIND, &run.queue);
            let span = tracing::info_span!(parent: None, "batch", kind, queue, jobs);
            run.link.application.spawn(call.instrument(span));
        } else {
            // In place, as the test queue needs.
            call.await;
        }
    }
}

fn unanswered(_: oneshot::error::RecvError) -> Output {
    Err("the batch handler was dropped".into())
}
