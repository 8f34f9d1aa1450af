//! A job's saved progress: one checkpoint value, and the results of its named steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, oneshot};

use super::{Message, Progress, Save};
use crate::json::{self, not_json};
use crate::store::Checkpoint;
use crate::text::{check_name, clean};
use crate::{BoxError, Context, Error, Result};

/// The stored form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) steps: BTreeMap<String, Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) progress: Option<Progress>,
}

fn even_null<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(value).map(Some)
}

impl Saved {
    /// What a later run would go on from.
    fn ground(&self) -> impl Iterator<Item = (Option<&String>, &str)> {
        let steps = self.steps.iter().map(|(name, result)| (Some(name), result.get()));
        self.value.iter().map(|value| (None, value.get())).chain(steps)
    }
}

#[derive(Debug)]
pub(super) struct Checkpoints {
    state: Mutex<State>,
    /// Saves take turns, so that each builds on the last. Made on first use.
    turns: OnceLock<Arc<Semaphore>>,
}

#[derive(Debug, Default)]
struct State {
    /// As it was claimed, until it has been decoded into `saved`.
    json: Option<String>,
    saved: Option<Saved>,
    /// Whether this run goes on from where the last one got to. Saving the same ground over again
    /// is no advance, and must not let a job that kills its worker escape the crash limit.
    continues: bool,
    steps_passed: BTreeSet<String>,
    /// Why finished work is not in `saved`: by its step's name, or `None` for the checkpoint.
    unsaved: BTreeMap<Option<String>, String>,
}

impl Checkpoints {
    pub(super) fn new(json: Option<String>) -> Self {
        let state = State { json, ..State::default() };
        Self { state: Mutex::new(state), turns: OnceLock::new() }
    }

    /// Why another run would repeat work that this one has finished, if it would.
    pub(super) fn unsaved(&self) -> Option<String> {
        self.state.lock().unsaved.values().next().cloned()
    }

    fn saved(&self) -> Result<MappedMutexGuard<'_, Saved>> {
        let mut state = self.state.lock();
        if state.saved.is_none() {
            let saved: Saved = decode("the saved progress", state.json.as_deref().unwrap_or("{}"))?;
            state.continues = saved.ground().next().is_none();
            (state.json, state.saved) = (None, Some(saved));
        }
        Ok(MutexGuard::map(state, |state| state.saved.get_or_insert_default()))
    }

    fn load<T: DeserializeOwned>(&self, step: Option<&str>) -> Result<Option<T>> {
        let json = {
            let saved = self.saved()?;
            step.map_or(saved.value.as_ref(), |name| saved.steps.get(name)).cloned()
        };
        let Some(json) = json else { return Ok(None) };
        let value = match decode(&describe(step), json.get()) {
            // A handler may save an `Option<T>` and ask for a `T`.
            Err(_) if step.is_none() && json.get() == "null" => return Ok(None),
            value => value?,
        };
        self.state.lock().continues = true;
        Ok(Some(value))
    }
}

fn describe(step: Option<&str>) -> String {
    step.map_or("the checkpoint".to_owned(), |name| format!("the result of step {name:?}"))
}

fn decode<T: DeserializeOwned>(what: &str, json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        Error::Invalid(clean(format_args!(
            "{what} no longer decodes; deploy a type that reads it, or call discard_checkpoint to \
             do the work again: {error}"
        )))
    })
}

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
    /// host. Waits, fails and cancels as [`save_checkpoint`](Self::save_checkpoint) does.
    pub async fn discard_checkpoint(&self) -> Result<()> {
        let checkpoints = &self.0.checkpoints;
        let had_none = checkpoints.saved().is_ok_and(|saved| saved.ground().next().is_none());
        {
            let mut state = checkpoints.state.lock();
            // What does not decode can be discarded too.
            state.saved.get_or_insert_default();
            state.continues &= had_none;
            state.steps_passed.clear();
            state.unsaved.clear();
        }
        let _waiting = self.waiting_for_store();
        self.save(|saved| *saved = Saved::default()).await
    }

    /// Runs `work` and saves its result under `name`, unless an earlier run did: then `work` is
    /// dropped unpolled, and the saved result is returned.
    ///
    /// A step that is cut short runs again from its start. No step begins once the run is cancelled.
    /// Each step of a job needs its own name, of 1 to 128 bytes. An error from `work` comes back as
    /// [`Error::Step`]. Saving, and its cancel safety, are as in
    /// [`save_checkpoint`](Self::save_checkpoint).
    ///
    /// A step that has finished is not run again. A saved result that no longer decodes is kept, and
    /// is an [`Error::Invalid`]. A result that cannot be saved fails the job, unless this run
    /// completes.
    pub async fn step<T, E>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        E: Into<BoxError>,
    {
        let checkpoints = &self.0.checkpoints;
        check_name("step name", name)?;
        if checkpoints.state.lock().steps_passed.contains(name) {
            let message = format!("this run has already passed step {name:?}; rename one of them");
            return Err(Error::Invalid(message));
        }
        let pass = || checkpoints.state.lock().steps_passed.insert(name.to_owned());
        if let Some(value) = checkpoints.load(Some(name))? {
            pass();
            return Ok(value);
        }
        self.check()?;
        let failed = |error: E| Error::Step { name: name.to_owned(), source: error.into() };
        let value = work.await.map_err(failed)?;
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
        let _waiting = self.waiting_for_store();
        let put = |saved: &mut Saved, value| match &step {
            Some(name) => drop(saved.steps.insert(name.clone(), value)),
            None => saved.value = Some(value),
        };
        let saved = match value {
            Ok(value) => self.save(|saved| put(saved, value)).await,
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

    pub(super) async fn save(&self, change: impl FnOnce(&mut Saved)) -> Result<()> {
        let (run, checkpoints) = (&self.0, &self.0.checkpoints);
        let turns = Arc::clone(checkpoints.turns.get_or_init(|| Arc::new(Semaphore::new(1))));
        let _turn = turns.acquire_owned().await.map_err(|_closed| Error::Stale)?;

        let mut saved = checkpoints.saved()?.clone();
        change(&mut saved);
        let json = serde_json::to_string(&saved).map_err(|e| not_json("the checkpoint", e))?;
        self.client().check_size(|| "the checkpoint with its steps".to_owned(), &json)?;
        let value = (json != "{}").then_some(json);
        let advanced = {
            let mut state = checkpoints.state.lock();
            let old = state.saved.replace(saved.clone()).unwrap_or_default();
            state.continues && !old.ground().eq(saved.ground())
        };
        run.state.lock().advanced |= advanced;

        let checkpoint = Checkpoint { job: run.claim.job, token: run.claim.token, value, advanced };
        let (reply, answer) = oneshot::channel();
        // A control thread that has ended, or has let go of the run, drops `reply`.
        drop(run.link.messages.send(Message::Save(run.key, Save { checkpoint, reply, _turn })));
        answer.await.unwrap_or(Err(Error::Stale))
    }
}
