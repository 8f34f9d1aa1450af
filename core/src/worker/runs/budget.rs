//! How many bytes an exchange may carry each way.
//!
//! It starts small and follows the link, so that a worker on a narrow one starts its first job soon,
//! and leaves the rest to others.

use std::time::Duration;

const LEAST: usize = 64 << 10;
const MOST: usize = 4 << 20;

const QUICK: Duration = Duration::from_millis(500);
const SLOW: Duration = Duration::from_millis(1500);

pub(super) struct Budget(pub(super) usize);

impl Default for Budget {
    fn default() -> Self {
        Self(256 << 10)
    }
}

impl Budget {
    /// An exchange that carried little says nothing of the link.
    pub(super) fn follow(&mut self, carried: usize, took: Duration) {
        match took {
            _ if carried < self.0 / 2 => {}
            _ if took < QUICK => self.0 = (self.0 * 2).min(MOST),
            _ if took > SLOW => self.0 = (self.0 / 4).max(LEAST),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_on_what_the_link_carries_in_about_a_second() {
        let mut budget = Budget::default();
        for (speed, expected) in [(1e9, MOST), (1.5e6, 1 << 20), (1e4, LEAST), (2e5, 128 << 10)] {
            for _ in 0..10 {
                budget.follow(budget.0, Duration::from_secs_f64(budget.0 as f64 / speed));
                budget.follow(0, Duration::ZERO);
            }
            assert_eq!(budget.0, expected);
        }
    }
}
