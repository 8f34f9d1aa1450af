//! Jobs that bear on each other: by a unique key, a key or parents.

use super::*;

/// Short ways to change a job that is being made.
pub(crate) trait With: Sized {
    fn with(self, change: impl FnOnce(&mut NewJob)) -> NewJob;

    fn queue(self, queue: &str) -> NewJob {
        self.with(|job| job.queue = queue.into())
    }

    fn tenant(self, name: &str) -> NewJob {
        self.with(|job| job.tenant = name.into())
    }

    fn priority(self, priority: i16) -> NewJob {
        self.with(|job| job.priority = priority)
    }

    fn start_by(self, time: Due) -> NewJob {
        self.with(|job| job.start_by = Some(time))
    }

    fn due(self, due: Due) -> NewJob {
        self.with(|job| job.due = due)
    }

    /// Not due while the case runs.
    fn later(self) -> NewJob {
        self.due(Due::After(HOUR))
    }

    fn unique(self, number: usize) -> NewJob {
        let unique = UniqueKey::builder().key(format!("{number:032x}")).build();
        self.with(|job| job.unique = Some(unique))
    }

    /// Follows [`unique`](Self::unique).
    fn window(self, window: Duration) -> NewJob {
        self.with(|job| job.unique.iter_mut().for_each(|unique| unique.window = Some(window)))
    }

    /// Follows [`unique`](Self::unique).
    fn replacing(self, keep: Duration) -> NewJob {
        self.with(|job| job.unique.iter_mut().for_each(|unique| unique.replace = Some(keep)))
    }

    fn key(self, name: &str, limit: u32) -> NewJob {
        self.with(|job| job.key = Some(Key { name: name.into(), limit }))
    }

    /// Its report is named [`REPORTS`], and its caller's end cancels it.
    fn child_of(self, job: JobId) -> NewJob {
        let caller = Caller::builder().job(job).name(REPORTS).cancel(HOUR).build();
        self.with(|job| job.caller = Some(caller.into()))
    }

    /// Follows [`child_of`](Self::child_of).
    fn detached(self) -> NewJob {
        self.with(|job| job.caller.iter_mut().for_each(|caller| caller.cancel = None))
    }

    /// With a follow-up in [`QUEUE`].
    fn followed_up(self) -> NewJob {
        let follow_up = FollowUp::builder().queue(QUEUE).kind(KIND).args("[]").build();
        self.with(|job| job.follow_up = Some(follow_up.into()))
    }

    /// Cancelled unless they all complete.
    fn after(self, parents: &[JobId]) -> NewJob {
        self.after_or(parents, Some(HOUR))
    }

    fn after_any_end_of(self, parents: &[JobId]) -> NewJob {
        self.after_or(parents, None)
    }

    fn after_or(self, parents: &[JobId], cancel: Option<Duration>) -> NewJob {
        let parents = Parents::builder().ids(parents.to_vec()).maybe_cancel(cancel).build();
        self.with(|job| job.parents = Some(parents))
    }
}

impl With for NewJob {
    fn with(mut self, change: impl FnOnce(&mut NewJob)) -> NewJob {
        change(&mut self);
        self
    }
}

pub(crate) fn many(count: usize, make: impl FnMut(usize) -> NewJob) -> Vec<NewJob> {
    (0..count).map(make).collect()
}

pub(crate) fn collision(job: JobId, holder: JobId) -> Collision {
    Collision { job, holder }
}

impl Store {
    /// Enqueues jobs that must meet no holder.
    pub(crate) async fn admit<const N: usize>(&self, jobs: [NewJob; N]) -> Result<[JobId; N]> {
        let ids = jobs.each_ref().map(|job| job.id);
        let collisions = self.enqueue(jobs.into()).await?;
        ensure!(collisions.is_empty(), "a unique key was not free: {collisions:?}");
        Ok(ids)
    }

    /// Enqueues a job, and returns the holder that it met.
    pub(crate) async fn meets(&self, job: &NewJob) -> Result<Option<JobId>> {
        match self.enqueue([job.clone()].into()).await?[..] {
            [] => Ok(None),
            [collision] if collision.job == job.id => Ok(Some(collision.holder)),
            ref others => anyhow::bail!("job {} had the collisions {others:?}", job.id),
        }
    }

    pub(crate) async fn states<const N: usize>(&self, ids: [JobId; N]) -> Result<[JobState; N]> {
        let mut states = [Waiting; N];
        for (state, id) in states.iter_mut().zip(ids) {
            *state = self.state(id).await?;
        }
        Ok(states)
    }

    pub(crate) async fn waiting_for(&self, id: JobId) -> Result<Option<WaitingFor>> {
        let job = self.read(id).await?;
        ensure!(
            job.waiting_for.is_some() == (job.state == Waiting),
            "at odds with itself: {job:?}"
        );
        Ok(job.waiting_for)
    }

    /// Why a job that must be cancelled was.
    pub(crate) async fn cause(&self, id: JobId) -> Result<CancelCause> {
        let job = self.read(id).await?;
        let ended = job.state == Cancelled && job.finished_at.is_some();
        let let_go = job.waiting_for.is_none() && job.worker.is_none();
        job.cancel_cause
            .filter(|_| ended && let_go)
            .with_context(|| format!("not cancelled: {job:?}"))
    }
}
