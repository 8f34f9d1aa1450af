//! Every way in which a job that is free to run can end.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Complete,
    Fail,
    /// As when it is over its crash limit.
    FailAsOrphan,
    Cancel,
    CancelWhileRunning,
    CancelAsOrphan,
    Replace,
    Delete,
}

/// The queue of the job that is to end, in which no other job may be ready.
pub(crate) const LAST_QUEUE: &str = OTHER_QUEUE;

impl Ending {
    pub(crate) const ALL: [Self; 8] = [
        Self::Complete,
        Self::Fail,
        Self::FailAsOrphan,
        Self::Cancel,
        Self::CancelWhileRunning,
        Self::CancelAsOrphan,
        Self::Replace,
        Self::Delete,
    ];

    /// Ends a job that has a unique key, and is ready in [`LAST_QUEUE`]. A job that replaces it is
    /// then deleted.
    pub(crate) async fn end(
        self,
        store: &Store,
        worker: &Worker,
        doomed: &NewJob,
        keep: Duration,
    ) -> Result<()> {
        let claim = async |worker: &Worker| {
            let reply = worker.send(|ask| ask.wants = vec![want(LAST_QUEUE, 1)]).await?;
            let claim = claims(&reply).pop().filter(|claim| claim.job == doomed.id);
            claim.with_context(|| format!("the job was not there to {self:?}"))
        };
        let cancel = async || store.must(Action::Cancel { keep }, doomed.id).await;
        match self {
            Self::Complete => worker.end([finish(&claim(worker).await?, Completed, keep)]).await,
            Self::Fail => worker.end([finish(&claim(worker).await?, Failed, keep)]).await,
            Self::Cancel => cancel().await,
            Self::CancelWhileRunning => {
                let held = claim(worker).await?;
                cancel().await?;
                worker.end([requeue(&held)]).await
            }
            Self::FailAsOrphan | Self::CancelAsOrphan => {
                let gone = store.worker().await?;
                let held = claim(&gone).await?;
                gone.leave(1).await?;
                let end = if self == Self::CancelAsOrphan {
                    cancel().await?;
                    requeue(&held)
                } else {
                    finish(&held, Failed, keep)
                };
                accepted(&worker.settle([end].into()).await?)?;
                Ok(gone.leave(1).await.map(drop)?)
            }
            Self::Replace => {
                let new = job_with(|job| job.unique = doomed.unique.clone()).replacing(keep);
                assert_eq!(store.meets(&new).await?, Some(doomed.id));
                store.must(Action::Delete, new.id).await
            }
            Self::Delete => store.must(Action::Delete, doomed.id).await,
        }
    }
}
