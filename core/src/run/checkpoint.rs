//! A job's saved progress: one checkpoint value, and the results of its named steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{Semaphore, oneshot};

use super::{Message, Progress, Save};
use crate::client::not_json;
use crate::store::Checkpoint;
use crate::text::{check_name, clean};
use crate::{BoxError, Context, Error, Result};

/// The stored form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) steps: BTreeMap<String, Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) progress: Option<Progress>,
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
    /// As it was claimed.
    json: Option<String>,
    /// Decoded from `json` on first use.
    saved: Option<Saved>,
    /// Whether this run goes on from where the last one got to. Saving the same ground over again
    /// is no advance, and must not let a job that kills its worker escape the crash limit.
    continues: bool,
    steps_passed: BTreeSet<String>,
}

impl Checkpoints {
    pub(super) fn new(json: Option<String>) -> Self {
        let state = State { json, ..State::default() };
        Self { state: Mutex::new(state), turns: OnceLock::new() }
    }

    fn saved(&self) -> MappedMutexGuard<'_, Saved> {
        MutexGuard::map(self.state.lock(), |State { json, saved, continues, .. }| {
            saved.get_or_insert_with(|| {
                let decoded = json.take().map_or(Some(Saved::default()), |json| decode(&json));
                *continues = decoded.as_ref().is_some_and(|saved| saved.ground().next().is_none());
                decoded.unwrap_or_default()
            })
        })
    }

    fn load<T: DeserializeOwned>(&self, pick: impl Fn(&Saved) -> Option<&RawValue>) -> Option<T> {
        let json = pick(&self.saved())?.to_owned();
        let value = decode(json.get());
        self.state.lock().continues = value.is_some();
        value
    }
}

fn decode<T: DeserializeOwned>(json: &str) -> Option<T> {
    let warn = |error: &_| {
        tracing::warn!(error = clean(error), "saved progress no longer decodes, so it is redone");
    };
    serde_json::from_str(json).inspect_err(warn).ok()
}

impl Context {
    /// The value last given to [`save_checkpoint`](Self::save_checkpoint), by this run or an
    /// earlier one. A value that no longer decodes as `T` is logged and reads as `None`.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Option<T> {
        self.0.checkpoints.load(|saved| saved.value.as_deref())
    }

    /// Saves the job's progress, and returns once the store has it. It survives stops, crashes and
    /// failures, and can still be saved after the run is cancelled. It waits out a store outage.
    ///
    /// Fails with [`Error::Stale`] if the run no longer owns the job, and with [`Error::TooLarge`]
    /// if the value and the steps together pass the [payload limit](crate::Client::with_max_payload).
    ///
    /// # Cancel safety
    ///
    /// A dropped save may still be made, but never after a later one.
    pub fn save_checkpoint<T: Serialize + ?Sized>(
        &self,
        value: &T,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, T> {
        let value = to_raw_value(value).map_err(|error| not_json("the checkpoint", error));
        async move {
            let value = value?;
            let _waiting = self.waiting_for_store();
            self.save(|saved| saved.value = Some(value)).await
        }
    }

    /// Forgets the checkpoint and all the steps, as when the file that they describe is on another
    /// host. Waits, fails and cancels as [`save_checkpoint`](Self::save_checkpoint) does.
    pub async fn discard_checkpoint(&self) -> Result<()> {
        let checkpoints = &self.0.checkpoints;
        let had_none = checkpoints.saved().ground().next().is_none();
        {
            let mut state = checkpoints.state.lock();
            state.continues &= had_none;
            state.steps_passed.clear();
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
        let value = match checkpoints.load(|saved| saved.steps.get(name).map(Box::as_ref)) {
            Some(value) => value,
            None => {
                self.check()?;
                let failed = |error: E| Error::Step { name: name.to_owned(), source: error.into() };
                let value = work.await.map_err(failed)?;
                let _waiting = self.waiting_for_store();
                let json =
                    to_raw_value(&value).map_err(|error| not_json("a step's result", error))?;
                self.save(|saved| drop(saved.steps.insert(name.to_owned(), json))).await?;
                value
            }
        };
        checkpoints.state.lock().steps_passed.insert(name.to_owned());
        Ok(value)
    }

    pub(super) async fn save(&self, change: impl FnOnce(&mut Saved)) -> Result<()> {
        let (run, checkpoints) = (&self.0, &self.0.checkpoints);
        let turns = Arc::clone(checkpoints.turns.get_or_init(|| Arc::new(Semaphore::new(1))));
        let _turn = turns.acquire_owned().await.map_err(|_closed| Error::Stale)?;

        let mut saved = checkpoints.saved().clone();
        change(&mut saved);
        let json = serde_json::to_string(&saved).map_err(|e| not_json("the checkpoint", e))?;
        self.client().check_size(|| "the checkpoint".to_owned(), &json)?;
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
