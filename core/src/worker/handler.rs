//! Handlers with their types erased, and the task that runs one on the application's runtime.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::Instrument;

use crate::run::Busy;
use crate::text::describe_panic;
use crate::{BoxError, Context, Job, JobOptions, Permanent};

/// Takes the arguments and gives the output, both as they are stored.
type Call = dyn Fn(String, Context) -> BoxFuture<'static, Output> + Send + Sync;
type Output = Result<Option<String>, BoxError>;

#[derive(Clone)]
pub(super) struct Handler {
    /// The kind's options, for jobs that were enqueued without its type.
    pub(super) options: JobOptions,
    call: Arc<Call>,
}

impl Handler {
    pub(super) fn new<J, F, Fut, E>(handler: F) -> Self
    where
        J: Job,
        F: Fn(J, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<J::Output, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let call = move |args: String, ctx: Context| {
            let running = serde_json::from_str(&args).map(|job| handler(job, ctx.clone()));
            Box::pin(async move {
                // Not permanent: during a deploy, the next attempt may meet a worker that can.
                let undecodable =
                    |error| format!("this worker cannot decode the job's arguments: {error}");
                let output = running.map_err(undecodable)?.await.map_err(Into::into)?;
                // Permanent: another attempt would repeat the job's effects to the same end.
                Ok(ctx.client().encode_output(&output).map_err(Permanent::new)?)
            }) as BoxFuture<'static, Output>
        };
        Self { options: J::options(), call: Arc::new(call) }
    }

    /// The run's whole task. `busy` goes last, so the control thread hears that the run is idle only
    /// after the handler's drop guards have run.
    pub(super) fn task(&self, busy: Busy, args: String) -> impl Future<Output = ()> + use<> {
        let call = Arc::clone(&self.call);
        async move {
            let busy = busy;
            let (run, claim) = (&busy.0, &busy.0.claim);
            let (kind, queue, attempt) = (&claim.kind, &run.queue, run.attempt());
            let span = tracing::info_span!("job", id = %claim.job, kind, queue, attempt);
            if !run.start() {
                return;
            }
            // Describing an error runs the application's code too.
            let handle = async { run.returned(call(args, Context::new(Arc::clone(run))).await) };
            if let Err(panic) = AssertUnwindSafe(handle).catch_unwind().instrument(span).await {
                run.returned(Err(describe_panic(&*panic).into()));
            }
        }
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").field("options", &self.options).finish_non_exhaustive()
    }
}
