//! Saving and reading a run's checkpoint and the results of its named steps.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, oneshot};

use super::context::Context;
use super::state::{Message, Save};
use super::waits::{check_step_name, other_sort};
use super::work::describe;
use crate::error::{BoxError, Error, Result, boxed};
use crate::job::Saved;
use crate::json::{self, not_json};
use crate::store::Entry;

impl Context {
    /// The value last given to [`save_checkpoint`](Self::save_checkpoint), by this run or an
    /// earlier one.
    ///
    /// If that no longer decodes as `T`, this does not return, since `None` would make the handler
    /// repeat its work. The handler unwinds, the attempt fails with the reason, and the value is
    /// kept. Under `panic = "abort"` unwinding ends the process, so use
    /// [`try_checkpoint`](Self::try_checkpoint) there.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Option<T> {
        self.try_checkpoint().unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)))
    }

    /// As [`checkpoint`](Self::checkpoint), but a value that no longer decodes is an
    /// [`Error::Invalid`]. You can then try an older type, or
    /// [start over](Self::discard_checkpoint).
    pub fn try_checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.0.checkpoints.load(None)
    }

    /// Saves the job's progress, and returns once the store has it. It survives stops, crashes and
    /// failures, and can still be saved after the run is cancelled. It waits out a store outage.
    ///
    /// Fails with [`Error::Stale`] if the run no longer owns the job, with [`Error::Invalid`] if JSON
    /// cannot hold the value, and with [`Error::TooLarge`] if the value and the steps together pass
    /// the [payload limit](crate::Client::with_max_payload). After those last two, another run would
    /// repeat the work. So the job fails, unless this run saves a later checkpoint or completes.
    ///
    /// # Cancel safety
    ///
    /// A dropped save may still be made, but never after a later one.
    pub fn save_checkpoint<T: Serialize + ?Sized>(
        &self,
        value: &T,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, T> {
        self.save_work(None, json::write_raw(value))
    }

    /// Forgets the checkpoint and all the steps, as when the file that they describe is on another
    /// host. Its [waits](Self::sleep) stay, with their messages and children. Waits, fails and cancels as [`save_checkpoint`](Self::save_checkpoint) does.
    pub async fn discard_checkpoint(&self) -> Result<()> {
        let _in_flight = (self.working(), self.waiting_for_store());
        self.save(None).await
    }

    /// Runs `work` and saves its result under `name`, unless an earlier run did: then `work` is
    /// dropped unpolled, and the saved result is returned.
    ///
    /// A step that is cut short runs again from its start. No step begins once the run is cancelled.
    /// Each step of a job needs its own name, of 1 to 128 bytes. An error from `work` comes back as
    /// [`Error::Step`], and is not saved, so the next run tries the step again. Saving, and its cancel safety, are as in
    /// [`save_checkpoint`](Self::save_checkpoint).
    ///
    /// A step that has finished is not run again, and gives the job back the attempts that it has used. A saved result that no longer decodes is kept, and
    /// is an [`Error::Invalid`]. A result that cannot be saved fails the job, unless this run
    /// completes.
    pub async fn step<T, E>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        E: Into<BoxError> + 'static,
    {
        let checkpoints = &self.0.checkpoints;
        check_step_name(name)?;
        if checkpoints.state.lock().steps_passed.contains(name) {
            let message = format!("this run has already passed step {name:?}; rename one of them");
            return Err(Error::Invalid(message));
        }
        let pass = || checkpoints.state.lock().steps_passed.insert(name.to_owned());
        if checkpoints.journal()?.saved().waits.contains_key(name) {
            return Err(other_sort(name));
        }
        let _working = self.working();
        self.take_turn(name).await?;
        if let Some(value) = checkpoints.load(Some(name))? {
            pass();
            return Ok(value);
        }
        self.check()?;
        let failed = |error: E| Error::Step { name: name.to_owned(), source: boxed(error) };
        let value = self.as_step(work).await.map_err(failed)?;
        let saved = self.save_work(Some(name.to_owned()), json::write_raw(&value)).await;
        pass();
        saved.map(|()| value)
    }

    /// Saves a step's result, or else the checkpoint, and notes whether that could be done.
    async fn save_work(
        &self,
        step: Option<String>,
        value: serde_json::Result<Box<RawValue>>,
    ) -> Result<()> {
        let _in_flight = (self.working(), self.waiting_for_store());
        let entry = |value| match &step {
            Some(name) => Saved { steps: [(name.clone(), value)].into(), ..Saved::default() },
            None => Saved {
                value: Some(value),
                receives: self.0.checkpoints.receives(),
                ..Saved::default()
            },
        };
        let saved = match value {
            Ok(value) => self.save(Some(entry(value))).await,
            Err(error) => Err(not_json(&describe(step.as_deref()), error)),
        };
        let unsaved = &mut self.0.checkpoints.state.lock().unsaved;
        match &saved {
            Ok(()) => drop(unsaved.remove(&step)),
            // The job's fate is no longer this run's to decide.
            Err(Error::Stale) => {}
            Err(error) => drop(unsaved.insert(step, error.to_string())),
        }
        saved
    }

    /// Adds an entry to the journal, or with `None` discards its work.
    pub(super) async fn save(&self, entry: Option<Saved>) -> Result<()> {
        let (run, checkpoints) = (&self.0, &self.0.checkpoints);
        let saving = Arc::clone(checkpoints.saving.get_or_init(|| Arc::new(Semaphore::new(1))));
        // Shared, so that the next save waits both for the store's answer and for the end of this one.
        let permit = Arc::new(saving.acquire_owned().await.map_err(|_closed| Error::Stale)?);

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
            entry.forgiven = Some(run.attempt() - 1).filter(|&used| used > 0);
        }
        let (adds_work, (text, replaces)) = {
            let mut journal = checkpoints.journal()?;
            let (adds_work, bytes) =
                (journal.changes_work(&entry), journal.work_bytes_with(&entry));
            if adds_work {
                self.client().check_size(|| "the checkpoint with its steps".to_owned(), bytes)?;
            }
            (adds_work, journal.add(entry, whole).map_err(|e| not_json("the checkpoint", e))?)
        };
        checkpoints.state.lock().in_doubt = true;
        let advanced = continues && adds_work;
        run.state.lock().advanced |= advanced;

        let entry = Entry { job: run.claim.job, token: run.claim.token, text, replaces, advanced };
        let (reply, answer) = oneshot::channel();
        let changes_work = adds_work || discarded;
        let save = Save { entry, changes_work, reply, _permit: Arc::clone(&permit) };
        // A control thread that has ended, or has let go of the run, drops `reply`.
        drop(run.link.messages.send(Message::Save(run.key, save)));
        answer.await.unwrap_or(Err(Error::Stale))?;
        checkpoints.state.lock().in_doubt = false;
        Ok(())
    }
}
