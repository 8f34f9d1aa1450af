//! Handing the tasks of runs to the application's runtime.

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

/// A thread of tokio's keeps this many tasks in their order.
const TOGETHER: usize = 128;

/// A spawn from this thread wakes one of the runtime's, which costs more than a short job does. So one task
/// takes many across, and spawns them there.
pub(super) fn spawn_all(runtime: &Handle, tasks: &mut Vec<BoxFuture<'static, ()>>) {
    if tasks.len() <= 2 {
        return tasks.drain(..).for_each(|task| drop(runtime.spawn(task)));
    }
    let mut tasks = tasks.drain(..);
    while tasks.len() > 0 {
        let some = Vec::from_iter(tasks.by_ref().take(TOGETHER));
        runtime.spawn(async move {
            some.into_iter().for_each(|task| drop(tokio::spawn(task)));
            // tokio runs the last that was spawned first.
            tokio::spawn(async {});
        });
    }
}
