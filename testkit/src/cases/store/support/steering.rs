//! Short ways to manage jobs, queues and schedules.

use super::*;

pub(crate) const CANCEL: Action = Action::Cancel { keep: HOUR };

pub(crate) fn query(change: impl FnOnce(&mut Query)) -> Query {
    let mut query = Query::builder().limit(BATCH).build();
    change(&mut query);
    query
}

pub(crate) fn schedule(name: &str, next_at: UnixMs) -> Schedule {
    Schedule { name: name.into(), timing: "[1]".into(), template: "{}".into(), next_at }
}

pub(crate) fn firing(schedule: &Schedule, next_at: UnixMs, jobs: Vec<NewJob>) -> Arc<[Firing]> {
    [Firing { schedule: schedule.clone(), next_at, jobs }].into()
}

impl Store {
    /// Whether the action changed the job.
    pub(crate) async fn try_to(&self, action: Action, id: JobId) -> Result<bool> {
        let changed = self.change(&[id], &[], action.clone()).await?;
        ensure!(changed.is_empty() || changed == [id], "{action:?} of {id} changed {changed:?}");
        Ok(!changed.is_empty())
    }

    /// Takes an action that must apply.
    pub(crate) async fn must(&self, action: Action, id: JobId) -> Result<()> {
        ensure!(
            self.try_to(action.clone(), id).await?,
            "{action:?} passed over {:?}",
            self.job(id).await?
        );
        Ok(())
    }

    pub(crate) async fn set(&self, setting: QueueSetting) -> Result<()> {
        Ok(self.configure(QUEUE, setting).await?)
    }

    /// Reads one page, and moves the query on. Returns the jobs, and whether there may be more.
    pub(crate) async fn next_page(&self, query: &mut Query) -> Result<(Vec<StoredJob>, bool)> {
        let Page { jobs, next, .. } = self.list(Arc::new(query.clone())).await?;
        ensure!(jobs.len() <= query.limit, "a page of {} jobs for {query:?}", jobs.len());
        let further = next.zip(query.before).is_none_or(|(next, before)| next < before);
        ensure!(further, "the page for {query:?} got no further than {next:?}");
        query.before = next;
        Ok((jobs, next.is_some()))
    }

    /// Follows the pages to the end.
    pub(crate) async fn list_all(&self, mut query: Query) -> Result<Vec<StoredJob>> {
        let mut all = Vec::new();
        loop {
            let (jobs, more) = self.next_page(&mut query).await?;
            all.extend(jobs);
            if !more {
                return Ok(all);
            }
        }
    }

    /// Walks a check to its end.
    pub(crate) async fn check_all(&self, mend: Option<&Mend>) -> Result<Vec<Damage>> {
        let mut step = self.check(None, mend).await?;
        let mut found = step.damage;
        while let Some(from) = step.next {
            step = self.check(Some(&from), mend).await?;
            found.append(&mut step.damage);
        }
        Ok(found)
    }

    pub(crate) async fn listed(&self, change: impl FnOnce(&mut Query)) -> Result<Vec<JobId>> {
        Ok(self.list_all(query(change)).await?.iter().map(|job| job.id).collect())
    }

    /// A job in each of [`JobState::ALL`], with rising ids. The first waits for its key, behind the
    /// second. No other job may be ready.
    pub(crate) async fn one_in_each_state(&self, worker: &Worker) -> Result<[JobId; 7]> {
        let key = JobId::generate().to_string();
        let (waiting, scheduled) = (job().key(&key, 1), job().key(&key, 1).later());
        let ready = job().with(|job| job.priority = -1);
        let [scheduled, waiting, ready] = self.admit([scheduled, waiting, ready]).await?;
        let [.., cancelled] = self.admit([job(), job(), job(), job()]).await?;
        self.must(CANCEL, cancelled).await?;
        let [running, completed, failed] = worker.take().await?;
        worker.end([complete(&completed), finish(&failed, Failed, HOUR)]).await?;
        let all = [waiting, scheduled, ready, running.job, completed.job, failed.job, cancelled];
        assert_eq!(self.states(all).await?, JobState::ALL);
        Ok(all)
    }
}

impl Worker {
    /// Prunes all that was to be kept for no time.
    pub(crate) async fn prune_all(&self) -> Result<()> {
        self.let_pass(Duration::ZERO).await?;
        // The second time is for the jobs that the first unpins.
        for _ in 0..2 {
            until("the pruning to end", async || Ok(self.prune(BATCH).await? < BATCH)).await?;
        }
        Ok(())
    }
}
