//! How long one try of a client's call may take, and how waiting for a connection changes that.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

tokio::task_local! {
    static TRY: Try;
}

struct Try {
    ends: Cell<Instant>,
    /// That of the whole call.
    deadline: Instant,
}

/// Awaits a call's turn at something that calls use one after another, such as a connection.
///
/// A client gives such a wait half of the call's remaining time, and does not count it against the try.
/// Otherwise, once the queue is long, each call would get its turn just before it is dropped. None would
/// be answered, and their retries would keep the queue long.
///
/// It is as cancel safe as `wait`.
pub async fn behind_others<T>(wait: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let halfway = |own: &Try| own.ends.replace(began + (own.deadline - began) / 2);
    // A worker's calls and a backend's own tasks have no such try.
    let Ok(ends) = TRY.try_with(halfway) else { return wait.await };
    let turn = wait.await;
    TRY.with(|own| own.ends.set(ends));
    lengthen_try(began.elapsed());
    turn
}

/// Gives the present try more time, if there is one, as far as the call's deadline allows.
pub(super) fn lengthen_try(by: Duration) {
    TRY.try_with(|own| own.ends.set(own.deadline.min(own.ends.get() + by))).unwrap_or_default();
}

/// Drops `call` and gives `None` after `limit`, which leaves out its waits for a connection, or at `deadline`.
pub(crate) async fn try_for<T>(
    limit: Duration,
    deadline: Instant,
    call: impl Future<Output = T>,
) -> Option<T> {
    let ends = deadline.min(Instant::now() + limit);
    let (mut call, mut timer) = (pin!(call), pin!(sleep_until(ends)));
    let in_time = poll_fn(|context| {
        if let Poll::Ready(answer) = call.as_mut().poll(context) {
            return Poll::Ready(Some(answer));
        }
        let ends = TRY.with(|own| own.ends.get());
        if ends != timer.deadline() {
            timer.as_mut().reset(ends);
        }
        timer.as_mut().poll(context).map(|()| None)
    });
    TRY.scope(Try { ends: Cell::new(ends), deadline }, in_time).await
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::sleep;

    use super::*;

    /// When a try that waits and then hangs is dropped, in seconds, and whether it got its turn.
    async fn dropped(limit: u64, deadline: u64, wait: u64) -> (u64, bool) {
        let (began, got_turn) = (Instant::now(), Cell::new(false));
        let [limit, deadline, wait] = [limit, deadline, wait].map(Duration::from_secs);
        let call = async {
            behind_others(sleep(wait)).await;
            got_turn.set(true);
            pending::<()>().await;
        };
        assert_eq!(try_for(limit, began + deadline, call).await, None);
        (began.elapsed().as_secs(), got_turn.get())
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_gets_its_turn_has_half_of_its_time_left() {
        assert_eq!(dropped(10, 20, 0).await, (10, true));
        assert_eq!(dropped(10, 20, 9).await, (19, true));
        assert_eq!(dropped(10, 20, 11).await, (10, false));
        assert_eq!(dropped(10, 8, 3).await, (8, true));
        assert_eq!(dropped(10, 8, 5).await, (4, false));
    }
}
