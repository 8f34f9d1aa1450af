//! Handlers with their types erased, and the task that runs one on the application's runtime.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tracing::Instrument;

use super::batch::{BatchItem, Gatherings, Limits};
use crate::error::{BoxError, Permanent, Undecodable, boxed, describe_panic};
use crate::job::history;
use crate::job::{Job, JobOptions, RunEnd, RunRecord};
use crate::json::not_json;
use crate::run::{Busy, Context, Event, Output, RetryPolicy};
use crate::store::Claim;

/// Takes the arguments and gives the output, both as they are stored.
type Call = dyn Fn(String, Context) -> BoxFuture<'static, Output> + Send + Sync;

#[derive(Clone)]
pub(super) struct Handler {
    /// The kind's options, for jobs that were enqueued without its type.
    pub(super) options: JobOptions,
    pub(super) typed: bool,
    pub(super) batch: Option<Limits>,
    /// Tries a job's arguments, and runs nothing.
    pub(super) decodes: fn(&str) -> serde_json::Result<()>,
    call: Arc<Call>,
}

impl Handler {
    pub(super) fn new<J, F, Fut, E>(handler: F) -> Self
    where
        J: Job,
        F: Fn(J, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<J::Output, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let call = move |args: String, ctx: Context| {
            let running = decode(&args).map(|job| handler(job, ctx.clone()));
            Box::pin(async move {
                let output = running?.await.map_err(boxed)?;
                ctx.encode_output(&output)
            }) as BoxFuture<'static, Output>
        };
        Self::of::<J>(None, Arc::new(call))
    }

    pub(super) fn batch<J, F, Fut, E>(limits: Limits, handler: F) -> Self
    where
        J: Job,
        F: Fn(Vec<BatchItem<J>>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let handler = move |items| handler(items).map(|result| result.map_err(boxed)).boxed();
        let gatherings = Arc::new(Gatherings::new(limits, Arc::new(handler)));
        let call = move |args: String, ctx: Context| {
            let (gatherings, job) = (Arc::clone(&gatherings), decode(&args));
            async move { gatherings.run(job?, ctx).await }.boxed()
        };
        Self::of::<J>(Some(limits), Arc::new(call))
    }

    fn of<J: Job>(batch: Option<Limits>, call: Arc<Call>) -> Self {
        let decodes = |args: &str| serde_json::from_str::<J>(args).map(drop);
        Self { options: J::options(), typed: true, batch, decodes, call }
    }

    pub(super) fn raw<F, Fut, E>(handler: F) -> Self
    where
        F: Fn(String, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let call = move |args: String, ctx: Context| {
            let running = handler(args, ctx.clone());
            Box::pin(async move {
                let output = RawValue::from_string(running.await.map_err(boxed)?)
                    .map_err(|error| not_json("the output", error))
                    .and_then(|json| ctx.workers_client().encode_output(&json));
                Ok(output.map_err(Permanent::new)?)
            }) as BoxFuture<'static, Output>
        };
        let (options, decodes) = (JobOptions::new(), |_: &str| Ok(()));
        Self { options, typed: false, batch: None, decodes, call: Arc::new(call) }
    }

    /// The run's whole task. `busy` goes last, so the control thread hears that the run is idle only
    /// after the handler's drop guards have run.
    pub(super) fn task(
        &self,
        busy: Busy,
        args: String,
        retry_policy: Option<RetryPolicy>,
    ) -> impl Future<Output = ()> + use<> {
        let call = Arc::clone(&self.call);
        async move {
            let busy = busy;
            let (run, claim) = (&busy.0, &busy.0.claim);
            if !run.start() {
                return;
            }
            let (kind, queue, attempt) = (&claim.kind, &run.queue, run.attempt());
            let (id, ctx) = (claim.job, Context::new(Arc::clone(run)));
            let (tenant, traceparent) = (ctx.tenant(), ctx.metadata("traceparent"));
            let span = tracing::info_span!(parent: None, "job", %id, kind, queue, tenant, attempt, traceparent);

            run.link.events.publish(|| Event::Started { id, kind: kind.clone(), attempt });
            let handle = async {
                let mut output = None;
                let handler = async {
                    if run.options.policy.at_most_once() && was_put_back(claim) {
                        return Err("a run was cut short, and it may start at most once".into());
                    }
                    let result = call(args, ctx.clone()).await.map(|json| output = json);
                    run.point("after its handler has returned", "").await;
                    result
                };
                let result = {
                    let handler = pin!(ctx.workers_client().middleware.around_run(&ctx, handler));
                    ctx.unless_parked(handler).await
                };
                let result = match result {
                    Ok(result) => result.map(|()| output),
                    Err(end) => return run.set_end(end, None),
                };
                // This runs the application's code too: its error's text, and its retry policy.
                if let Some(time) = run.returned(result, retry_policy.as_ref()) {
                    // Boxed, so that it does not make the task of every other job larger.
                    Box::pin(run.hold_tenant(time)).await;
                }
            };
            if let Err(panic) = AssertUnwindSafe(handle).catch_unwind().instrument(span).await {
                let error = describe_panic(&*panic);
                let fail = || run.returned(Err(error.as_str().into()), retry_policy.as_ref());
                if catch_unwind(AssertUnwindSafe(fail)).is_err() {
                    // It is the retry policy that panics, so do not ask it again.
                    run.returned(Err(Permanent::new(error).into()), None);
                }
            }
            if ctx.is_saving_progress() {
                // The result matters more than the report, so it does not wait long.
                _ = Box::pin(timeout(Duration::from_secs(5), ctx.save_progress())).await;
            }
        }
    }
}

/// Its error is not permanent: during a deploy, the next attempt may meet a worker that can.
fn decode<J: Job>(args: &str) -> Result<J, Undecodable> {
    Ok(serde_json::from_str(args)?)
}

/// Whether the job's last run was cut short, and was settled by a worker that did not know that the
/// job may start at most once. One that knows gives the interruption an error.
fn was_put_back(claim: &Claim) -> bool {
    let unexplained = |run: &RunRecord| run.end == RunEnd::Interrupted && run.error.is_none();
    claim.tally.crash_streak > 0
        || (history::runs(claim.history.as_deref()).iter())
            .rfind(|run| run.end != RunEnd::Undecodable)
            .is_some_and(unexplained)
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").field("options", &self.options).finish_non_exhaustive()
    }
}
