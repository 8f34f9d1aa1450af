use std::fmt;
use std::sync::Arc;

use super::seat::Seats;
use crate::error::{BoxError, boxed};
use crate::job::Job;
use crate::run::{Context, RunKey};

/// One of the jobs that a [batch handler](crate::WorkerBuilder::handle_batch) is given.
///
/// Give each its result with [`complete`](Self::complete), [`fail`](Self::fail) or
/// [`finish`](Self::finish). None of them waits. Only the first result counts, and only if it comes
/// before the handler has ended. Dropping an item does nothing: its job stays unfinished.
pub struct BatchItem<J> {
    /// The job.
    pub job: J,
    /// The context of this job's run. Once the job is finished, it soon counts as
    /// [cancelled](crate::CancelReason::Returned).
    pub ctx: Context,
    pub(super) key: RunKey,
    pub(super) seats: Arc<Seats>,
}

impl<J: Job> BatchItem<J> {
    /// Completes the job.
    pub fn complete(&self, output: J::Output) {
        self.seats.finish(self.key, self.ctx.encode_output(&output));
    }

    /// Ends the job's run as if an ordinary handler had returned this error. So a
    /// [`Snooze`](crate::Snooze), a [`Hold`](crate::Hold) or a [`Permanent`](crate::Permanent) has its
    /// usual meaning, for this job alone.
    pub fn fail(&self, error: impl Into<BoxError> + 'static) {
        self.seats.finish(self.key, Err(boxed(error)));
    }

    /// Calls [`complete`](Self::complete) or [`fail`](Self::fail), as the result says.
    pub fn finish(&self, result: Result<J::Output, impl Into<BoxError> + 'static>) {
        match result {
            Ok(output) => self.complete(output),
            Err(error) => self.fail(error),
        }
    }
}

impl<J: fmt::Debug> fmt::Debug for BatchItem<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("BatchItem");
        fields.field("job", &self.job).field("ctx", &self.ctx).finish_non_exhaustive()
    }
}
