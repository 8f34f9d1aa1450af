//! Runs a test again and again, with its handlers interrupted at another point each time.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use winddown_core::{BoxError, Error, Points, Result};

use super::TestQueue;

const MOST_POINTS: usize = 10_000;

/// Runs `test` once as it is, and then twice for each point at which its handlers can be interrupted. Returns how
/// many points those were.
///
/// The points are wherever a handler yields, before and after each of its calls that waits on its context, where it
/// looks at its checkpoint or asks about a stop, and after it has returned. At each, the handler is once dropped
/// where it stands, as by a crash, and once told of a stop. Its job then runs again at once, within the
/// same call of the [`TestWorker`](super::TestWorker).
///
/// `test` gets a new queue in memory each time. It should make its mocks and its worker, run its jobs, and
/// check what they did. If it returns an error or panics, this fails with an [`Error::Invalid`] that names the point.
/// So it does past 10,000 points. Pause tokio's clock, or each run takes as long as its sleeps.
pub async fn interrupt_everywhere<E: Into<BoxError>>(
    mut test: impl AsyncFnMut(TestQueue) -> Result<(), E>,
) -> Result<usize> {
    let mut run = async |point, notice| {
        let points = Arc::new(Points::new(point, notice));
        let queue = TestQueue { points: Some(Arc::clone(&points)), ..TestQueue::new() };
        let result = AssertUnwindSafe(test(queue)).catch_unwind().await;
        points.verdict(result.map(|result| result.map_err(Into::into)))
    };
    run(0, false).await?;
    for point in 1..=MOST_POINTS {
        if !run(point, false).await? {
            let none =
                "the test ran no job; run its jobs with a worker of the queue that it is given";
            return if point > 1 { Ok(point - 1) } else { Err(Error::Invalid(none.to_owned())) };
        }
        run(point, true).await?;
    }
    Err(Error::Invalid(format!("the test has over {MOST_POINTS} points; give its jobs less to do")))
}
