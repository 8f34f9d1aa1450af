//! How long a kind's runs and steps usually take on this worker.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

/// Names that hold a job's data never repeat, so the table starts afresh at this size.
const MOST_STEPS: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Usual {
    /// In microseconds, or 0 until a run has ended.
    run: AtomicU64,
    steps: Mutex<Steps>,
}

#[derive(Debug, Default)]
struct Steps {
    by_name: HashMap<String, Duration>,
    /// Of a step whose name is new.
    first: Option<Duration>,
}

/// It rises at once and falls slowly, since too low a guess wastes work and too high a guess does not.
fn follow(usual: Duration, latest: Duration) -> Duration {
    latest + usual.saturating_sub(latest) * 7 / 8
}

/// Whether something that usually takes this long is likely to end within the time that is `left`.
pub(crate) fn fits(usual: Duration, left: Duration) -> bool {
    usual + usual / 10 <= left
}

impl Usual {
    pub(crate) fn run(&self) -> Option<Duration> {
        Some(Duration::from_micros(self.run.load(Ordering::Relaxed))).filter(|it| !it.is_zero())
    }

    pub(crate) fn note_run(&self, time: Duration) {
        let micros = follow(self.run().unwrap_or_default(), time).as_micros();
        self.run.store(micros.try_into().unwrap_or(u64::MAX).max(1), Ordering::Relaxed);
    }

    pub(super) fn step(&self, name: &str) -> Option<Duration> {
        let steps = self.steps.lock();
        steps.by_name.get(name).copied().or(steps.first)
    }

    pub(super) fn note_step(&self, name: &str, time: Duration) {
        let mut steps = self.steps.lock();
        if let Some(usual) = steps.by_name.get_mut(name) {
            *usual = follow(*usual, time);
            return;
        }
        if steps.by_name.len() == MOST_STEPS {
            steps.by_name.clear();
        }
        steps.first = Some(follow(steps.first.unwrap_or_default(), time));
        steps.by_name.insert(name.to_owned(), time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_goes_by_its_own_name_or_else_by_other_new_ones() {
        let (usual, seconds) = (Usual::default(), Duration::from_secs);
        assert_eq!(usual.step("slow"), None);
        for (name, time) in [("slow", 10), ("quick", 2), ("slow", 17), ("slow", 1)] {
            usual.note_step(name, seconds(time));
        }
        let found = ["slow", "quick", "new"].map(|name| usual.step(name));
        assert_eq!(found, [15, 2, 9].map(|time| Some(seconds(time))));
        (0..1000).for_each(|name| usual.note_step(&name.to_string(), seconds(1)));
        assert!(usual.steps.lock().by_name.len() <= MOST_STEPS);
    }
}
