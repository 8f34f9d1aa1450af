//! Where a worker's next claim starts.
//!
//! Every claimed job leaves a dead entry at the head of its index, and nothing can remove those
//! while an old snapshot is open. So a worker that is deep in a backlog goes on from where its last
//! claim ended, and only now and then looks at the head for jobs that have got in front. That is
//! only for plain claims: the jobs of a claim that takes turns have no position.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use winddown_core::store::{ClaimedJob, Want};

use crate::position::Position;

/// Jobs claimed from a queue, with no claim falling short, that show a deep backlog.
const BACKLOG: usize = 2000;

/// Looking at the head may take a tenth of the time, with pauses between these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

struct Backlog {
    claimed: usize,
    last: Position,
    head_at: Instant,
}

#[derive(Default)]
pub(crate) struct Resume(HashMap<String, Backlog>);

impl Resume {
    /// The position to go on after, or `None` for the head.
    pub(crate) fn start(&self, queue: &str, now: Instant) -> Option<Position> {
        let backlog = self.0.get(queue)?;
        (backlog.claimed >= BACKLOG && now < backlog.head_at).then_some(backlog.last)
    }

    pub(crate) fn forget(&mut self, queue: &str) {
        self.0.remove(queue);
    }

    /// Notes the outcome of an exchange that began at `began`. `claimed` is in the order of claiming.
    pub(crate) fn note<'a>(
        &mut self,
        wants: &[Want],
        claimed: impl Iterator<Item = (&'a ClaimedJob, Option<Position>)>,
        began: Instant,
    ) {
        let mut ends = HashMap::new();
        for (job, position) in claimed.filter_map(|(job, position)| Some((job, position?))) {
            let (count, last) = ends.entry(job.queue.as_str()).or_insert((0, position));
            (*count, *last) = (*count + 1, position);
        }
        let head_at = began + (began.elapsed() * 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        for Want { queue, limit, ahead, .. } in wants {
            let resumed = self.start(queue, began).is_some();
            let Some(&(count, last)) = ends.get(&**queue).filter(|end| end.0 >= limit + ahead)
            else {
                self.0.remove(queue);
                continue;
            };
            let new = Backlog { claimed: 0, last, head_at };
            let backlog = self.0.entry(queue.clone()).or_insert(new);
            (backlog.claimed, backlog.last) = (backlog.claimed.saturating_add(count), last);
            if !resumed {
                backlog.head_at = head_at;
            }
        }
    }
}
