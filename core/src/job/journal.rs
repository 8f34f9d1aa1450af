//! A run's copy of its job's journal, and when to write that afresh.

use serde_json::value::RawValue;

use super::saved::Saved;
use super::wait::StoredWait;

/// What an entry is taken to cost a store beyond its text, in bytes.
const ENTRY_COST: usize = 64;

/// Decides what to write, so that a save costs the same on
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
        let stored_bytes = entries.iter().map(|entry| entry.len() + ENTRY_COST).sum();
        Ok(Self { stored_bytes, ..Self::of(Saved::read(entries)?) })
    }

    fn of(saved: Saved) -> Self {
        Self { work_bytes: Self::default().work_bytes_with(&saved), stored_bytes: 0, saved }
    }

    /// Without the checkpoint, and the steps that are no waits. The next entry must be added whole.
    pub(crate) fn without_work(mut self) -> Self {
        self.saved.forget_work();
        Self::of(self.saved)
    }

    pub(crate) fn saved(&self) -> &Saved {
        &self.saved
    }

    /// Whether adding the entry would change the checkpoint, a step or a wait.
    pub(crate) fn changes_work(&self, entry: &Saved) -> bool {
        entry.work().any(|(step, json)| self.saved.get(step).map(RawValue::get) != Some(json))
            || !entry.waits.is_empty()
    }

    /// The size that the checkpoint, the steps and the waits would have with the entry added.
    pub(crate) fn work_bytes_with(&self, entry: &Saved) -> usize {
        let old = |(step, _)| Some(bytes((step, self.saved.get(step)?.get())));
        let old_wait = |name| self.saved.waits.get_key_value(name).map(wait_bytes);
        let added = entry.work().map(bytes).chain(entry.waits.iter().map(wait_bytes));
        let replaced = entry.work().filter_map(old).chain(entry.waits.keys().filter_map(old_wait));
        self.work_bytes + added.sum::<usize>() - replaced.sum::<usize>()
    }

    /// Adds an entry. Returns the text to store, and whether that replaces all the earlier ones, as
    /// it always does with `whole`.
    pub(crate) fn add(&mut self, entry: Saved, whole: bool) -> serde_json::Result<(String, bool)> {
        let text = serde_json::to_string(&entry)?;
        self.work_bytes = self.work_bytes_with(&entry);
        self.saved.add(entry);
        self.stored_bytes += text.len() + ENTRY_COST;
        let entries = self.saved.steps.len() + self.saved.waits.len() + 1;
        let needed = self.work_bytes + entries * ENTRY_COST;
        if !whole && self.stored_bytes < 2 * needed {
            return Ok((text, false));
        }
        let text = self.saved.write_whole()?;
        self.stored_bytes = text.len() + ENTRY_COST;
        Ok((text, true))
    }
}

fn bytes((step, json): (Option<&str>, &str)) -> usize {
    step.map_or(0, |name| name.len() + r#""":,"#.len()) + json.len()
}

fn wait_bytes((name, wait): (&String, &StoredWait)) -> usize {
    name.len() + wait.bytes()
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
        let mut read = Journal::read(&stored).unwrap();
        assert_eq!(read.saved.write_whole().unwrap(), journal.saved.write_whole().unwrap());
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
    fn a_wait_writes_only_itself() {
        let begin =
            |n| format!(r#"{{"waits":{{"step {n}":{{"sleep":{{"until":1700000000000}}}}}}}}"#);
        let entries = || (0..2000).flat_map(|number| [begin(number), step(number)]);
        assert_eq!(store(entries()).0, Vec::from_iter(entries()));
    }
}
