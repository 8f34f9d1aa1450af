//! The order of a run's saves: one at a time, so that each builds on the last.
//!
//! The answer to one save begins the next. A lock would not do, since a future that the handler leaves
//! unpolled, as in a `buffered` stream, would keep it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Instant;

use tokio::sync::oneshot;

use super::context::Context;
use super::state::{Message, Run};
use crate::error::{Error, Result};
use crate::job::Saved;
use crate::json::not_json;
use crate::store::Entry;

type Reply = oneshot::Sender<Result<()>>;

#[derive(Debug, Default)]
pub(super) struct Saves {
    is_one_under_way: bool,
    waiting: VecDeque<(Option<Saved>, Reply)>,
}

/// A save that is under way. If it is dropped with no answer, the run no longer owns its job.
#[derive(Debug)]
pub(crate) struct Save {
    pub(crate) entry: Entry,
    /// Whether it changes the checkpoint or a step, and not only the progress.
    pub(crate) changes_work: bool,
    reply: Reply,
    run: Unanswered,
}

#[derive(Debug)]
struct Unanswered(Weak<Run>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(run) = self.0.upgrade() {
            run.state.lock().saves = Saves::default();
        }
    }
}

impl Save {
    pub(crate) fn answer(mut self, result: Result<()>) {
        if let Some(run) = std::mem::take(&mut self.run.0).upgrade() {
            run.checkpoints.state.lock().in_doubt = result.is_err();
            if result.is_ok() && self.changes_work {
                run.state.lock().saved_at = Some(Instant::now());
            }
            run.begin_next_save();
        }
        // The handler may have stopped waiting.
        drop(self.reply.send(result));
    }
}

impl Context {
    /// Adds an entry to the journal, or with `None` discards its work.
    pub(super) async fn save(&self, entry: Option<Saved>) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        let must_wait = {
            let saves = &mut self.0.state.lock().saves;
            if saves.waiting.len() == saves.waiting.capacity() {
                saves.waiting.retain(|(_, reply)| !reply.is_closed());
            }
            saves.waiting.push_back((entry, reply));
            std::mem::replace(&mut saves.is_one_under_way, true)
        };
        if !must_wait {
            self.0.begin_next_save();
        }
        answer.await.unwrap_or(Err(Error::Stale))
    }
}

impl Run {
    fn begin_next_save(self: &Arc<Self>) {
        let next = || {
            let saves = &mut self.state.lock().saves;
            saves.is_one_under_way = !saves.waiting.is_empty();
            saves.waiting.pop_front()
        };
        for (entry, reply) in std::iter::from_fn(next).filter(|(_, reply)| !reply.is_closed()) {
            match self.add_to_journal(entry) {
                Ok((entry, changes_work)) => {
                    let run = Unanswered(Arc::downgrade(self));
                    let save = Save { entry, changes_work, reply, run };
                    // A control thread that has ended, or has let go of the run, drops it.
                    return drop(self.link.messages.send(Message::Save(self.key, save)));
                }
                Err(error) => drop(reply.send(Err(error))),
            }
        }
    }

    /// Changes the run's own copy. Returns what to store, and whether that changes any work.
    fn add_to_journal(&self, entry: Option<Saved>) -> Result<(Entry, bool)> {
        let checkpoints = &self.checkpoints;
        let discarded = entry.is_none() && checkpoints.discard();
        let mut entry = entry.unwrap_or_default();
        // Reading it decides whether the run continues.
        drop(checkpoints.journal()?);
        let (whole, continues) = {
            let state = checkpoints.state.lock();
            (state.in_doubt, state.continues)
        };
        // Doing old steps over again gives nothing back, or a job could fail for ever.
        if continues && !entry.steps.is_empty() {
            entry.forgiven = Some(self.attempt() - 1).filter(|&used| used > 0);
        }
        let (adds_work, (text, replaces)) = {
            let mut journal = checkpoints.journal()?;
            let (adds_work, bytes) =
                (journal.changes_work(&entry), journal.work_bytes_with(&entry));
            if adds_work {
                self.link
                    .client
                    .check_size(|| "the checkpoint with its steps".to_owned(), bytes)?;
            }
            (adds_work, journal.add(entry, whole).map_err(|e| not_json("the checkpoint", e))?)
        };
        checkpoints.state.lock().in_doubt = true;
        let advanced = continues && adds_work;
        self.state.lock().advanced |= advanced;

        let entry =
            Entry { job: self.claim.job, token: self.claim.token, text, replaces, advanced };
        Ok((entry, adds_work || discarded))
    }
}
