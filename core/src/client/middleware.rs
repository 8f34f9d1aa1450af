use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::enqueued::Enqueued;
use super::spec::JobSpec;
use crate::error::{BoxError, Error};
use crate::run::Context;

/// Code around every enqueue of a [`Client`](crate::Client::with_middleware), and around every run
/// of the workers built on it. The first one added is the outermost.
#[async_trait]
pub trait Middleware: Send + Sync + 'static {
    /// Looks at or changes a job before it is stored. An error refuses the whole enqueue, as
    /// [`Error::Refused`]. For a periodic job this is called once, when it is scheduled. For a
    /// follow-up it is called once, when its job is enqueued, and the id that it sees is not the one that will be stored.
    fn before_enqueue(&self, job: &mut JobSpec) -> Result<(), BoxError> {
        let _ = job;
        Ok(())
    }

    /// Sees the result of an awaited enqueue. It is not called inside your transaction, where the
    /// result is not known until you commit.
    fn after_enqueue(&self, result: Result<&[Enqueued], &Error>) {
        let _ = result;
    }

    /// Runs in place of the handler, inside the run's span, and awaits `inner` to go on to it. What
    /// it returns is the run's result, and it is cancelled, parked and dropped as a handler is.
    async fn around_run(&self, ctx: &Context, inner: Inner<'_>) -> Result<(), BoxError> {
        let _ = ctx;
        inner.await
    }
}

/// The later middleware and the handler. Await it to run them; if it is dropped, they do not run.
pub struct Inner<'a>(BoxFuture<'a, Result<(), BoxError>>);

impl<'a> IntoFuture for Inner<'a> {
    type Output = Result<(), BoxError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.0
    }
}

impl fmt::Debug for Inner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inner").finish_non_exhaustive()
    }
}

/// A client's middleware, outermost first.
#[derive(Clone, Default)]
pub(crate) struct Stack(pub(crate) Arc<Vec<Arc<dyn Middleware>>>);

impl Stack {
    pub(crate) async fn around_run(
        &self,
        ctx: &Context,
        handler: impl Future<Output = Result<(), BoxError>> + Send,
    ) -> Result<(), BoxError> {
        if self.0.is_empty() {
            return handler.await;
        }
        let layers = self.0.iter().rev();
        layers
            .fold(Inner(Box::pin(handler)), |inner, layer| Inner(layer.around_run(ctx, inner)))
            .await
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} middleware", self.0.len())
    }
}
