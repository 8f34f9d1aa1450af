//! Serves a run's waits beside its handler, and parks the run when nothing else is left to do.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::context::Context;
use super::end::End;
use super::state::Run;
use super::waits::{Ask, Wait};
use crate::error::{CancelReason, Interrupted};
use crate::time::FOREVER;

/// How long a run that only waits keeps its slot, in case another branch of its handler is about to begin a step.
const MOMENT: Duration = Duration::from_millis(10);

/// How often a run looks at its mailbox while a step keeps it from being parked.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// Closes the waits if the handler is dropped or panics.
struct Closing<'a>(Option<&'a Run>);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|run| run.state.lock().waits.close());
    }
}

impl Context {
    /// Polls the handler to its end, unless the run ends in a wait or gives way. The caller must then drop the handler.
    pub(crate) fn unless_parked<F: Future>(
        &self,
        mut handler: Pin<&mut F>,
    ) -> impl Future<Output = Result<F::Output, End>> {
        let (mut closing, mut server) = (Closing(Some(&self.0)), None::<BoxFuture<'_, End>>);
        poll_fn(move |cx| {
            if self.0.is_halted() {
                return Poll::Pending;
            } else if let Poll::Ready(output) = handler.as_mut().poll(cx) {
                // The run's end closes them, at no further cost.
                closing.disarm();
                return Poll::Ready(Ok(output));
            }
            self.0.pass_point(None);
            let mut state = self.0.state.lock();
            state.waits.waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
            if state.waits.changes == 0 {
                return Poll::Pending;
            }
            drop(state);
            server.get_or_insert_with(|| self.serve().boxed()).poll_unpin(cx).map(Err)
        })
    }

    async fn serve(&self) -> End {
        let reason = match self.until_cancelled(self.serve_until_idle()).await {
            Ok(end) => return end,
            Err(interrupted) => interrupted.reason(),
        };
        // A wait does not fail for this, or the handler could take it for the failure of a child.
        loop {
            let (open, changes) = self.settled().await;
            // A step that has finished still gives its result, unless a wait must end before it.
            let over = self.first_over(&open).map(|(place, _)| place);
            let answered = {
                let waits = &mut self.0.state.lock().waits;
                waits.answer_step(over, || Ok(Vec::new()))
                    || waits.answer_step(None, || Err(Interrupted::new(reason).into()))
            };
            if answered {
                continue;
            } else if !open.is_empty() && self.stop_if_idle(changes) {
                return End::cancelled(reason);
            }
            self.change(changes).await;
        }
    }

    /// Answers one wait or saved step at a time, so that the handler drops the losers of a `select!` before they can end too.
    async fn serve_until_idle(&self) -> End {
        loop {
            let (open, changes) = self.settled().await;
            let answer = |wait: &Wait, answer| self.0.state.lock().waits.answer(wait, answer);
            let over = self.first_over(&open);
            let bar = over.map(|(place, _)| place);
            if self.0.state.lock().waits.answer_step(bar, || Ok(Vec::new())) {
                continue;
            } else if let Some((_, wait)) = over {
                answer(wait, self.replay(wait).await);
            } else if open.iter().any(|wait| matches!(wait.ask, Ask::GiveWay)) {
                if self.rest(changes, FOREVER).await {
                    return End::Interrupted(CancelReason::Stop);
                }
            } else if let Some(first) = open.first() {
                match self.look(&open).await {
                    Ok(Some((end, left))) if self.rest(changes, left).await => return end,
                    Ok(_) => {}
                    Err(error) => answer(first, Err(error)),
                }
            } else {
                self.change(changes).await;
            }
        }
    }

    /// The wait that ended first, and its place in the journal. So each run sees them end in the same order.
    fn first_over<'a>(&self, open: &'a [Arc<Wait>]) -> Option<(usize, &'a Wait)> {
        // No wait opens unless the journal can be read.
        let journal = self.0.checkpoints.journal().ok()?;
        let placed =
            |wait: &'a Arc<Wait>| Some((journal.saved().steps.get_index_of(&wait.name)?, &**wait));
        open.iter().filter_map(placed).min_by_key(|&(place, _)| place)
    }

    /// Lets a little time pass, of the `left` until a wait is over. Returns whether to park the run.
    async fn rest(&self, changes: u64, left: Duration) -> bool {
        let pause = if self.0.state.lock().waits.working == 0 { MOMENT } else { LOOK_AGAIN };
        if timeout(pause.min(left), self.change(changes)).await.is_ok() || left <= pause {
            return false;
        }
        self.settled().await;
        // A run that is cancelled may have opened a wait for children that it did not enqueue.
        self.0.check().is_ok() && self.stop_if_idle(changes)
    }

    /// If nothing has changed and no step is in flight, lets none begin from now on.
    fn stop_if_idle(&self, changes: u64) -> bool {
        let mut state = self.0.state.lock();
        let is_idle = state.waits.changes == changes && state.waits.working == 0;
        if is_idle {
            state.reason.get_or_insert(CancelReason::Returned);
        }
        is_idle
    }

    /// Lets the handler go on until it opens and closes no more waits. Returns those but the steps, and the count of changes.
    async fn settled(&self) -> (Vec<Arc<Wait>>, u64) {
        // Bounded, since a busy branch may begin and end steps without a pause.
        for _ in 0..100 {
            let before = self.0.state.lock().waits.changes;
            yield_now().await;
            if self.0.state.lock().waits.changes == before {
                break;
            }
        }
        let waits = &self.0.state.lock().waits;
        (waits.without_steps(), waits.changes)
    }

    /// Each change wakes the task, since `unless_parked` has left its waker.
    async fn change(&self, changes: u64) {
        poll_fn(|_| match self.0.state.lock().waits.changes == changes {
            true => Poll::Pending,
            false => Poll::Ready(()),
        })
        .await
    }
}

impl Closing<'_> {
    fn disarm(&mut self) {
        self.0 = None;
    }
}
