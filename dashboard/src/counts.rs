//! One count of the jobs for all viewers, because counting reads every job on the SQL backends.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use winddown_core::{Client, Counts, JobState, QueueRecord, Result};

/// The rest after a count is this many times as long as the count.
const REST: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_secs(1);
/// A count that was slow only because of an outage must not leave the numbers old for long.
const LONGEST_REST: Duration = Duration::from_secs(120);
const LONGEST_REST_AFTER_ERROR: Duration = Duration::from_secs(10);
/// How long after a count began a page still waits for it.
const PATIENCE: Duration = Duration::from_millis(300);
const MOST_MOVES: usize = 1000;

trait Count: Future<Output = Result<Counts>> + Send + 'static {}

impl<F: Future<Output = Result<Counts>> + Send + 'static> Count for F {}

#[derive(Debug, Default)]
pub(crate) struct SharedCounts {
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    latest: Snapshot,
    /// When the next count may begin.
    next_at: Option<Instant>,
    /// When the latest count began, and a channel that closes when it ends.
    counting: Option<(Instant, watch::Receiver<()>)>,
}

/// The last count, and what the dashboard's own actions have done since.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) counts: Arc<Counts>,
    /// `None` until a count has succeeded.
    began_at: Option<Instant>,
    /// Why the latest try failed.
    pub(crate) error: Option<String>,
    moves: VecDeque<Move>,
}

#[derive(Clone, Debug)]
struct Move {
    at: Instant,
    queue: String,
    from: JobState,
    to: Option<JobState>,
}

impl Snapshot {
    pub(crate) fn age(&self) -> Option<Duration> {
        self.began_at.map(|at| at.elapsed())
    }

    pub(crate) fn count(&self, queue: &QueueRecord, state: JobState) -> u64 {
        let moves = self.moves.iter().filter(|moved| moved.queue == queue.name());
        let gain =
            |moved: &Move| i64::from(moved.to == Some(state)) - i64::from(moved.from == state);
        queue.count(state).saturating_add_signed(moves.map(gain).sum())
    }
}

impl SharedCounts {
    /// Begins a count if one is due, and waits only for one that is quick. Cancel safe.
    pub(crate) async fn get(self: &Arc<Self>, client: &Client) -> Snapshot {
        let client = client.clone();
        self.get_by(async move { client.counts().await }).await
    }

    async fn get_by(self: &Arc<Self>, count: impl Count) -> Snapshot {
        if let Some((began_at, mut ended)) = self.begin(count) {
            // Whether it ends or not, the latest is what there is to show.
            drop(timeout_at(began_at + PATIENCE, ended.changed()).await);
        }
        self.state.lock().latest.clone()
    }

    /// Notes what an action did to a job, so that it shows before the next count.
    pub(crate) fn moved(&self, queue: &str, from: JobState, to: Option<JobState>) {
        let moves = &mut self.state.lock().latest.moves;
        if moves.len() == MOST_MOVES {
            moves.pop_front();
        }
        moves.push_back(Move { at: Instant::now(), queue: queue.to_owned(), from, to });
    }

    fn begin(self: &Arc<Self>, count: impl Count) -> Option<(Instant, watch::Receiver<()>)> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let counting =
            state.counting.as_ref().is_some_and(|(_, ended)| ended.has_changed().is_ok());
        if !counting && state.next_at.is_none_or(|at| at <= now) {
            let (open, ended) = watch::channel(());
            state.counting = Some((now, ended));
            // A task of its own, so that a viewer who leaves wastes no count.
            tokio::spawn(Arc::clone(self).run(count, now, open));
        }
        state.counting.clone()
    }

    async fn run(self: Arc<Self>, count: impl Count, began_at: Instant, _open: watch::Sender<()>) {
        let counted = count.await;
        let (mut state, mut rest) = (self.state.lock(), began_at.elapsed() * REST);
        let latest = &mut state.latest;
        match counted {
            Ok(counts) => {
                (latest.counts, latest.began_at, latest.error) =
                    (counts.into(), Some(began_at), None);
                latest.moves.retain(|moved| moved.at > began_at);
            }
            Err(error) => {
                latest.error = Some(error.to_string());
                rest = rest.min(LONGEST_REST_AFTER_ERROR);
            }
        }
        state.next_at = Some(Instant::now() + rest.clamp(SHORTEST_REST, LONGEST_REST));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use tokio::time::sleep;
    use winddown_core::Error;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// A count that takes two seconds.
    fn slow(begun: &Arc<AtomicU32>) -> impl Count {
        let begun = Arc::clone(begun);
        async move {
            begun.fetch_add(1, Relaxed);
            sleep(2 * SECOND).await;
            Ok(Counts::default())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_count_is_shared_holds_up_no_page_and_is_followed_by_a_rest() {
        let (shared, begun, start) =
            (Arc::<SharedCounts>::default(), Arc::default(), Instant::now());
        let (first, second) =
            tokio::join!(shared.get_by(slow(&begun)), shared.get_by(slow(&begun)));
        assert_eq!((first.age(), second.age(), start.elapsed()), (None, None, PATIENCE));
        for _ in 0..41 {
            sleep(SECOND).await;
            shared.get_by(slow(&begun)).await;
        }
        assert_eq!(shared.get_by(slow(&begun)).await.age(), Some(41 * SECOND + PATIENCE));
        assert_eq!(begun.load(Relaxed), 1);
        sleep(SECOND).await;
        shared.get_by(slow(&begun)).await;
        assert_eq!(begun.load(Relaxed), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn an_action_is_remembered_until_a_later_count() {
        let (shared, begun) = (Arc::<SharedCounts>::default(), Arc::default());
        shared.moved("before", JobState::Failed, None);
        shared.get_by(slow(&begun)).await;
        shared.moved("during", JobState::Failed, None);
        sleep(2 * SECOND).await;
        let moves = shared.get_by(slow(&begun)).await.moves;
        assert_eq!(moves.iter().map(|moved| &moved.queue).collect::<Vec<_>>(), ["during"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_count_that_fails_says_so_and_keeps_the_last() {
        let shared = Arc::<SharedCounts>::default();
        shared.get_by(async { Ok(Counts::default()) }).await;
        sleep(SECOND).await;
        let failed = shared.get_by(async { Err(Error::Invalid("no".into())) }).await;
        assert_eq!((failed.age(), failed.error.as_deref()), (Some(SECOND), Some("no")));
        sleep(SECOND).await;
        assert_eq!(shared.get_by(async { Ok(Counts::default()) }).await.error, None);
    }
}
