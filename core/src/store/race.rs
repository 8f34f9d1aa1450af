//! Tries several ways to one end, so that one that is silent does not hold up the others.

use std::ops::ControlFlow;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// For a backend that has several hosts or addresses: returns the first success, and drops the other tries.
///
/// Each try starts when one before it has failed, or after `head_start` of silence. Each failure goes to
/// `failed`. Once that says to break, no more tries start. Dropping this drops them all.
pub async fn first_to_succeed<T, E>(
    tries: Vec<impl Future<Output = Result<T, E>>>,
    head_start: Duration,
    mut failed: impl FnMut(E) -> ControlFlow<()>,
) -> Option<T> {
    let (mut untried, mut started) = (tries.into_iter(), FuturesUnordered::new());
    loop {
        started.extend(untried.next());
        match tokio::time::timeout(head_start, started.next()).await {
            Ok(Some(Ok(success))) => return Some(success),
            Ok(Some(Err(error))) => {
                if failed(error).is_break() {
                    untried = Vec::new().into_iter();
                }
            }
            Ok(None) => return None,
            Err(_silent) => {}
        }
    }
}
