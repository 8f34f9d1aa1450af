//! A run's open waits: what its handler has asked for, and has no answer to yet.
//!
//! A wait's future only asks and listens. `parking.rs` does the work beside the handler, so a future
//! that the handler leaves unpolled for a while holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::sync::oneshot;

use super::context::Context;
use super::state::Run;
use super::work::UNSAVED;
use crate::check::check_name;
use crate::error::{CancelReason, Error, Interrupted, Result};
use crate::job::{Brood, StoredWait};
use crate::store::Report;

/// The most marks that a store takes in one call.
const MOST_OPEN: usize = 1000;

tokio::task_local! {
    /// Set while the work of a step is polled, to the address of its run.
    static IN_STEP: usize;
}

#[derive(Debug)]
pub(super) enum Ask {
    Sleep(Duration),
    Message {
        names: Vec<String>,
        timeout: Duration,
    },
    Children {
        brood: Brood,
        /// Whether the handler asked for one child, and not for a list.
        single: bool,
    },
    /// To go on with any other step, at this place in the journal, once those before it have been answered.
    Step(usize),
    /// To end the run, since there is no time for this step.
    GiveWay,
}

impl Ask {
    /// How many things it waits for.
    fn size(&self) -> usize {
        match self {
            Self::Message { names, .. } => names.len(),
            Self::Sleep(_) | Self::Children { .. } => 1,
            Self::Step(_) | Self::GiveWay => 0,
        }
    }
}

#[derive(Debug)]
pub(super) struct Wait {
    id: Id,
    /// That of its step.
    pub(super) name: String,
    pub(super) ask: Ask,
}

/// A step's place, and a number. So the waits come first, as they were opened, and then the steps in their order.
type Id = (Option<usize>, u64);
const FIRST_STEP: Id = (Some(0), 0);

/// The reports of its children, each with the child's output or else why it has none. Any other result is in its step.
pub(super) type Answer = Result<Vec<(Report, String)>>;

#[derive(Debug, Default)]
pub(super) struct Waits {
    open: BTreeMap<Id, (Arc<Wait>, oneshot::Sender<Answer>)>,
    /// The steps, saves and threads under way, which keep the run from being parked.
    pub(super) working: usize,
    /// Rises when a wait opens or closes and, from the first wait on, when work begins or ends.
    pub(super) changes: u64,
    pub(super) waker: Option<Waker>,
    /// The error of a store call that is being repeated.
    pub(super) store_error: Option<String>,
    /// Whether the handler's future is gone, or about to be.
    closed: bool,
}

impl Waits {
    pub(super) fn without_steps(&self) -> Vec<Arc<Wait>> {
        self.open.range(..FIRST_STEP).map(|(_, (wait, _))| Arc::clone(wait)).collect()
    }

    /// Answers the first step if its place comes before `bar`, and says whether it did. One that is
    /// not saved has no result to give yet, so all of those go on together.
    pub(super) fn answer_step(&mut self, bar: Option<usize>, answer: impl Fn() -> Answer) -> bool {
        let Some((&id @ (Some(place), _), _)) = self.open.range(FIRST_STEP..).next() else {
            return false;
        };
        if bar.is_some_and(|bar| bar <= place) {
            return false;
        }
        let steps = match place {
            UNSAVED => self.open.split_off(&id),
            _ => self.open.remove_entry(&id).into_iter().collect(),
        };
        // The handler may be dropping one just now.
        steps.into_iter().for_each(|(_, (_, reply))| drop(reply.send(answer())));
        true
    }

    pub(super) fn is_open(&self, wait: &Wait) -> bool {
        self.open.contains_key(&wait.id)
    }

    pub(super) fn answer(&mut self, wait: &Wait, answer: Answer) {
        if let Some((_, reply)) = self.open.remove(&wait.id) {
            // The handler may be dropping the wait just now.
            drop(reply.send(answer));
        }
    }

    /// Fails the waits that the handler has left behind in other tasks.
    pub(super) fn close(&mut self) {
        (self.closed, self.waker, self.open) = (true, None, BTreeMap::new());
    }

    fn note_change(&mut self) {
        self.changes += 1;
        self.waker.iter().for_each(Waker::wake_by_ref);
    }

    fn add_work(&mut self, change: isize) {
        self.working = self.working.saturating_add_signed(change);
        if self.changes > 0 {
            self.note_change();
        }
    }
}

/// Keeps a run from being parked.
pub(super) struct Working<'a>(&'a Run);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waits.add_work(-1);
    }
}

struct Opened<'a>(&'a Run, Id);

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        let waits = &mut self.0.state.lock().waits;
        waits.open.remove(&self.1);
        waits.note_change();
    }
}

impl Context {
    pub(super) fn working(&self) -> Working<'_> {
        self.0.state.lock().waits.add_work(1);
        Working(&self.0)
    }

    pub(super) fn as_step<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        IN_STEP.scope(Arc::as_ptr(&self.0).addr(), work)
    }

    pub(super) fn is_in_step(&self) -> bool {
        IN_STEP.try_get().is_ok_and(|run| run == Arc::as_ptr(&self.0).addr())
    }

    /// Checks that the run may wait here, and takes the step's name. Returns what an earlier run stored of the wait.
    pub(super) fn begin_wait(&self, name: &str, may_park: bool) -> Result<Option<StoredWait>> {
        let refuse =
            |fault| Err(Error::Invalid(format!("the job cannot wait at {name:?}: {fault}")));
        if may_park && self.0.options.policy.at_most_once() {
            return refuse(
                "it may start at most once, and would start again after a wait; enqueue a later job instead",
            );
        } else if may_park && self.0.state.lock().batched {
            return refuse("it is handled in batches; snooze it, or give it a handler of its own");
        } else if may_park && self.is_in_step() {
            return refuse(
                "it is inside a step, which would run again after the wait; move the wait out",
            );
        } else if !self.0.checkpoints.state.lock().steps_passed.insert(name.to_owned()) {
            return refuse(
                "this run has already passed a step of that name; in a loop, add the round's number",
            );
        }
        let journal = self.0.checkpoints.journal()?;
        match journal.saved().waits.get(name) {
            None if journal.saved().steps.contains_key(name) => Err(other_sort(name)),
            stored => Ok(stored.cloned()),
        }
    }

    /// Returns once the wait is over. Until then the run may be parked, and this future dropped.
    pub(super) async fn wait(&self, name: &str, ask: Ask) -> Answer {
        let (reply, answer) = oneshot::channel();
        let _opened = {
            let waits = &mut self.0.state.lock().waits;
            let open = || waits.open.values().map(|(wait, _)| wait.ask.size()).sum::<usize>();
            if ask.size() > 0 && open() + ask.size() > MOST_OPEN {
                return Err(Error::Invalid(format!(
                    "a job waits for at most {MOST_OPEN} things at once; for many children, call children once"
                )));
            }
            waits.note_change();
            let id = (if let Ask::Step(place) = ask { Some(place) } else { None }, waits.changes);
            let wait = Wait { id, name: name.to_owned(), ask };
            match waits.closed {
                true => drop(reply),
                false => drop(waits.open.insert(id, (Arc::new(wait), reply))),
            }
            Opened(&self.0, id)
        };
        let left_behind = || Interrupted::new(self.0.reason().unwrap_or(CancelReason::Returned));
        answer.await.map_err(|_closed| left_behind())?
    }

    /// For a wait that the handler has asked for.
    pub(super) async fn wait_between_points(&self, name: &str, ask: Ask) -> Answer {
        self.0.point("before the wait", name).await;
        let answer = self.wait(name, ask).await;
        self.0.point("after the wait", name).await;
        self.0.checkpoints.note_given(name);
        answer
    }

    /// Comes before a step that is no wait, and before it gives its result. If it races with steps or waits
    /// that were saved before it, they must win, in this run and in every later one.
    pub(super) async fn keep_order(&self, step: &str) -> Result<()> {
        if let Some(place) = self.0.checkpoints.place_if_early(step)? {
            // Boxed, so that it does not make every step larger.
            Box::pin(self.wait(step, Ask::Step(place))).await?;
        }
        Ok(())
    }
}

pub(super) fn check_step_name(name: &str) -> Result<()> {
    check_name("step name", name)
}

pub(super) fn other_sort(name: &str) -> Error {
    Error::Invalid(format!(
        "an earlier run of this job had another sort of step named {name:?}; give this one a new name"
    ))
}
