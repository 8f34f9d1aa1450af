//! Lets the opening of a connection outlast the call that began it.

use std::pin::Pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::patience::lengthen_try;

/// Opens a backend's connections.
///
/// That takes several round trips, and a call only one. If each opening were dropped with its call, a client
/// that had lost its connection would never get another from a slow server.
///
/// Dropping this ends the openings that it has kept going.
#[derive(Debug)]
pub struct Opener {
    most: usize,
    limit: Duration,
    left_over: Mutex<JoinSet<()>>,
}

impl Opener {
    /// Keeps at most this many openings going at a time, each until `limit` after it began.
    pub fn new(most: usize, limit: Duration) -> Self {
        Self { most, limit, left_over: Mutex::default() }
    }

    /// Awaits `open`. Once that has ended, its time is not counted against the client's try.
    ///
    /// If the future is dropped, `open` goes on in a task, and `keep` gets its connection.
    /// It may be silent, so no call should wait for it.
    pub async fn open<T: 'static, E: 'static>(
        &self,
        open: impl Future<Output = Result<T, E>> + Send + 'static,
        keep: impl FnOnce(T) + Send + 'static,
    ) -> Result<T, E> {
        let mut opening = Opening { opener: self, began: Instant::now(), parts: None };
        let (open, _) = opening.parts.insert((Box::pin(open), Box::new(keep)));
        let opened = open.await;
        opening.parts = None;
        lengthen_try(opening.began.elapsed());
        opened
    }
}

type Open<T, E> = Pin<Box<dyn Future<Output = Result<T, E>> + Send>>;
type Keep<T> = Box<dyn FnOnce(T) + Send>;

struct Opening<'a, T: 'static, E: 'static> {
    opener: &'a Opener,
    began: Instant,
    /// Set while it is under way.
    parts: Option<(Open<T, E>, Keep<T>)>,
}

impl<T, E> Drop for Opening<'_, T, E> {
    fn drop(&mut self) {
        let (Some((open, keep)), Ok(runtime)) = (self.parts.take(), Handle::try_current()) else {
            return;
        };
        let mut left_over = self.opener.left_over.lock();
        while left_over.try_join_next().is_some() {}
        let left = self.opener.limit.saturating_sub(self.began.elapsed());
        if left_over.len() < self.opener.most {
            let go_on = async move {
                // No one is left to hear of a failure. The next call opens a connection too, and meets its own.
                if let Ok(Ok(connection)) = timeout(left, open).await {
                    keep(connection);
                }
            };
            left_over.spawn_on(go_on, &runtime);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::mpsc;
    use tokio::time::sleep;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn one_dropped_opening_goes_on_for_a_while_and_holds_up_no_other() {
        let (opener, (keeper, mut kept)) = (Opener::new(1, LIMIT), mpsc::unbounded_channel());
        let open = |seconds: u64| {
            let keeper = keeper.clone();
            let open = sleep(Duration::from_secs(seconds)).map(move |()| Ok::<_, ()>(seconds));
            opener.open(open, move |connection| keeper.send(connection).unwrap())
        };
        for dropped in [[11, 1], [3, 2]] {
            let began = Instant::now();
            assert_eq!(dropped.map(|seconds| open(seconds).now_or_never()), [None, None]);
            assert_eq!((open(1).await, began.elapsed().as_secs()), (Ok(1), 1));
            sleep(LIMIT * 2).await;
        }
        assert_eq!([kept.try_recv().ok(), kept.try_recv().ok()], [Some(3), None]);
    }
}
