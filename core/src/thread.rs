//! winddown's own threads. One blocked task can stall all of a runtime's timers, so nothing that
//! must happen on time runs on the application's runtime.

use tokio::sync::oneshot;

use crate::error::{Error, Result};

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(body);
    spawned.map(drop).map_err(|error| Error::os(format!("start the thread {name}"), error))
}

/// Runs a future on a new thread with a runtime of its own. Returns once it has begun.
pub(crate) async fn spawn_async<F: Future<Output = ()>>(
    name: &str,
    future: impl FnOnce() -> F + Send + 'static,
) -> Result<()> {
    let (built, is_built) = oneshot::channel();
    spawn(name, move || {
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                drop(built);
                runtime.block_on(future());
                // A driver's name lookup may still be blocked.
                runtime.shutdown_background();
            }
            Err(error) => drop(built.send(error)),
        }
    })?;
    match is_built.await {
        Ok(error) => Err(Error::os(format!("build a runtime for {name}"), error)),
        Err(_no_error) => Ok(()),
    }
}
