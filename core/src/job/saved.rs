//! What a job keeps in its journal: one checkpoint, the results of its named steps, and its progress.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::progress::Progress;

/// What an entry is taken to cost a store beyond its text, in bytes.
const ENTRY_COST: usize = 64;

/// The stored form of an entry, and also of what all the entries come to. An entry overrides the
/// checkpoint, the steps and the progress that it names, and leaves the rest.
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
    pub(crate) fn read(entries: &[String]) -> serde_json::Result<Self> {
        let mut saved = Self::default();
        for entry in entries {
            saved.add(serde_json::from_str(entry)?);
        }
        Ok(saved)
    }

    fn add(&mut self, entry: Self) {
        self.value = entry.value.or(self.value.take());
        self.steps.extend(entry.steps);
        self.progress = entry.progress.or(self.progress.take());
    }

    /// The result of a step, or else the checkpoint.
    pub(crate) fn get(&self, step: Option<&str>) -> Option<&RawValue> {
        step.map_or(self.value.as_deref(), |name| self.steps.get(name).map(|result| &**result))
    }

    /// What a later run would go on from, each by its name for [`get`](Self::get).
    fn work(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        let steps = self.steps.iter().map(|(name, result)| (Some(&**name), result.get()));
        self.value.iter().map(|value| (None, value.get())).chain(steps)
    }

    pub(crate) fn has_work(&self) -> bool {
        self.work().next().is_some()
    }
}

/// A run's copy of its job's journal. It decides what to write, so that a save costs the same on
/// average however many came before it, and the journal stays within twice the size that it needs.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    saved: Saved,
    work_bytes: usize,
    /// What the store's entries cost it.
    stored_bytes: usize,
}

impl Journal {
    pub(crate) fn read(entries: &[String]) -> serde_json::Result<Self> {
        let saved = Saved::read(entries)?;
        let stored_bytes = entries.iter().map(|entry| entry.len() + ENTRY_COST).sum();
        Ok(Self { work_bytes: saved.work().map(bytes).sum(), stored_bytes, saved })
    }

    pub(crate) fn saved(&self) -> &Saved {
        &self.saved
    }

    /// Whether adding the entry would change the checkpoint or a step.
    pub(crate) fn changes_work(&self, entry: &Saved) -> bool {
        entry.work().any(|(step, json)| self.saved.get(step).map(RawValue::get) != Some(json))
    }

    /// The size that the checkpoint and the steps would have with the entry added.
    pub(crate) fn work_bytes_with(&self, entry: &Saved) -> usize {
        let old = |(step, _)| Some(bytes((step, self.saved.get(step)?.get())));
        self.work_bytes + entry.work().map(bytes).sum::<usize>()
            - entry.work().filter_map(old).sum::<usize>()
    }

    /// Adds an entry. Returns the text to store, and whether that replaces all the earlier ones, as
    /// it always does with `whole`.
    pub(crate) fn add(&mut self, entry: Saved, whole: bool) -> serde_json::Result<(String, bool)> {
        let text = serde_json::to_string(&entry)?;
        self.work_bytes = self.work_bytes_with(&entry);
        self.saved.add(entry);
        self.stored_bytes += text.len() + ENTRY_COST;
        let needed = self.work_bytes + (self.saved.steps.len() + 1) * ENTRY_COST;
        if !whole && self.stored_bytes < 2 * needed {
            return Ok((text, false));
        }
        let text = serde_json::to_string(&self.saved)?;
        self.stored_bytes = text.len() + ENTRY_COST;
        Ok((text, true))
    }
}

fn bytes((step, json): (Option<&str>, &str)) -> usize {
    step.map_or(0, |name| name.len() + r#""":,"#.len()) + json.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds each entry as a store would, and returns the journal and all the bytes written.
    fn store(entries: impl Iterator<Item = String>) -> (Vec<String>, usize) {
        let (mut journal, mut stored, mut written) = (Journal::default(), Vec::new(), 0);
        for entry in entries {
            let (text, replaces) =
                journal.add(serde_json::from_str(&entry).unwrap(), false).unwrap();
            written += text.len();
            stored.retain(|_| !replaces);
            stored.push(text);
        }
        let read = Journal::read(&stored).unwrap();
        let json = |journal: &Journal| serde_json::to_string(&journal.saved).unwrap();
        assert_eq!(json(&read), json(&journal));
        assert_eq!(read.work_bytes, journal.work_bytes);
        (stored, written)
    }

    fn step(number: usize) -> String {
        format!(r#"{{"steps":{{"step {number}":{number}}}}}"#)
    }

    #[test]
    fn a_step_writes_only_itself() {
        let steps = || (0..2000).map(step);
        assert_eq!(store(steps()).0, Vec::from_iter(steps()));
    }

    #[test]
    fn a_checkpoint_that_is_saved_again_and_again_leaves_little() {
        let (stored, _) = store((0..2000).map(|number| format!(r#"{{"value":{number}}}"#)));
        assert_eq!(stored, [r#"{"value":1999}"#]);
    }

    #[test]
    fn progress_beside_steps_neither_piles_up_nor_rewrites_them_each_time() {
        let progress = |done| format!(r#"{{"progress":{{"done":{done},"total":9}}}}"#);
        let entries = || (0..500).map(step).chain((0..20_000).map(progress));
        let (stored, written) = store(entries());
        assert!(stored.len() < 1000, "{}", stored.len());
        assert!(written < 2 * entries().map(|entry| entry.len()).sum::<usize>(), "{written}");
    }

    #[test]
    fn a_null_checkpoint_overrides_an_earlier_one() {
        let entries = [r#"{"value":1,"steps":{"a":[]}}"#, r#"{"value":null}"#].map(String::from);
        let saved = Saved::read(&entries).unwrap();
        assert_eq!(Vec::from_iter(saved.work()), [(None, "null"), (Some("a"), "[]")]);
    }
}
