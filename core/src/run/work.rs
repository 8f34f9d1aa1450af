//! A run's copy of its checkpoint and its steps, and what it knows of their saving.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use crate::error::{Error, Result};
use crate::job::Journal;
use crate::text::clean;

#[derive(Debug)]
pub(super) struct Checkpoints {
    pub(super) state: Mutex<State>,
    /// One save at a time, so that each builds on the last. Made on first use.
    pub(super) saving: OnceLock<Arc<Semaphore>>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    /// As they were claimed, until they have been read into `journal`.
    pub(super) entries: Vec<String>,
    pub(super) journal: Option<Journal>,
    /// Whether the store may lack an entry of `journal`, so that the next save must write it all.
    pub(super) in_doubt: bool,
    /// Whether this run goes on from where the last one got to. Saving the same work over again
    /// is no advance, and must not let a job that kills its worker escape the crash limit.
    pub(super) continues: bool,
    pub(super) steps_passed: BTreeSet<String>,
    /// Why finished work is not in `journal`: by its step's name, or `None` for the checkpoint.
    pub(super) unsaved: BTreeMap<Option<String>, String>,
}

impl Checkpoints {
    pub(super) fn new(entries: Vec<String>) -> Self {
        let state = State { entries, ..State::default() };
        Self { state: Mutex::new(state), saving: OnceLock::new() }
    }

    /// Why another run would repeat work that this one has finished, if it would.
    pub(super) fn unsaved(&self) -> Option<String> {
        self.state.lock().unsaved.values().next().cloned()
    }

    pub(super) fn journal(&self) -> Result<MappedMutexGuard<'_, Journal>> {
        let mut state = self.state.lock();
        if state.journal.is_none() {
            let journal = Journal::read(&state.entries)
                .map_err(|error| not_decoded("the saved progress", error))?;
            state.continues = !journal.saved().has_work();
            (state.entries, state.journal) = (Vec::new(), Some(journal));
        }
        Ok(MutexGuard::map(state, |state| state.journal.get_or_insert_default()))
    }

    pub(super) fn load<T: DeserializeOwned>(&self, step: Option<&str>) -> Result<Option<T>> {
        let json = self.journal()?.saved().get(step).map(RawValue::to_owned);
        let Some(json) = json else { return Ok(None) };
        let value = match serde_json::from_str(json.get()) {
            // A handler may save an `Option<T>` and ask for a `T`.
            Err(_) if step.is_none() && json.get() == "null" => return Ok(None),
            value => value.map_err(|error| not_decoded(&describe(step), error))?,
        };
        self.state.lock().continues = true;
        Ok(Some(value))
    }

    /// Forgets all that was saved, even if it does not decode. Returns whether there was any work.
    pub(super) fn discard(&self) -> bool {
        let had_work = self.journal().map_or(true, |journal| journal.saved().has_work());
        let mut state = self.state.lock();
        let continues = state.continues && !had_work;
        let journal = Some(Journal::default());
        *state = State { journal, in_doubt: true, continues, ..State::default() };
        had_work
    }
}

pub(super) fn describe(step: Option<&str>) -> String {
    step.map_or("the checkpoint".to_owned(), |name| format!("the result of step {name:?}"))
}

fn not_decoded(what: &str, error: serde_json::Error) -> Error {
    Error::Invalid(clean(format_args!(
        "{what} no longer decodes; deploy a type that reads it, or call discard_checkpoint to \
         do the work again: {error}"
    )))
}
