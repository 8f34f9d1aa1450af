use std::sync::Arc;

use async_trait::async_trait;
use winddown_core::store::{
    Action, AdminStore, Page, Query, QueueSetting, Schedule, StoredQueue, StoredWorker, Throughput,
    UnixMs,
};
use winddown_core::{JobId, JobState, Result, WorkerId};

use crate::clock::now;
use crate::lease::Leases;
use crate::statements::Statements;
use crate::store::SqliteStore;
use crate::transition::Transition;
use crate::{list, queues, records, schedules};

#[async_trait]
impl AdminStore for SqliteStore {
    async fn now(&self) -> Result<UnixMs> {
        Ok(now())
    }

    async fn list(&self, query: Arc<Query>) -> Result<Page> {
        self.reader.read(move |connection| list::page(connection, &query)).await
    }

    async fn change(
        &self,
        jobs: &[JobId],
        states: &[JobState],
        action: Action,
    ) -> Result<Vec<JobId>> {
        let (jobs, states) = (jobs.to_vec(), states.to_vec());
        let change = move |transition: &mut Transition<'_>| {
            let mut changed = Vec::new();
            for job in jobs {
                if transition.change(job, &states, action)? {
                    changed.push(job);
                }
            }
            Ok(changed)
        };
        self.write(move |connection, now| Transition::run(connection, now, change)).await
    }

    async fn kinds(&self, _queue: &str) -> Result<winddown_core::store::Kinds> {
        Ok(Default::default()) // STAND-IN
    }

    async fn check(
        &self,
        _from: Option<&str>,
        _mend: Option<&winddown_core::store::Mend>,
    ) -> Result<winddown_core::store::Checked> {
        Ok(Default::default()) // STAND-IN
    }

    async fn queues(&self, _names: &[String]) -> Result<Vec<StoredQueue>> {
        self.reader.read(|connection| queues::list(connection)).await
    }

    async fn configure(&self, queue: &str, setting: QueueSetting) -> Result<()> {
        let queue = queue.to_owned();
        self.write(move |connection, _| queues::configure(connection, &queue, setting)).await
    }

    async fn workers(&self) -> Result<Vec<StoredWorker>> {
        let leases = Leases::beside(self.file.path());
        self.reader.read(move |connection| records::list(connection, &leases)).await
    }

    async fn request_stop(&self, worker: WorkerId) -> Result<bool> {
        let request = "UPDATE winddown_workers SET stop_requested = 1 WHERE id = ?1 AND NOT gone";
        self.write(move |connection, _| Ok(connection.run(request, [worker.as_bytes()])? > 0)).await
    }

    async fn put_schedule(&self, schedule: &Schedule) -> Result<()> {
        let schedule = schedule.clone();
        self.write(move |connection, _| schedules::put(connection, &schedule)).await
    }

    async fn remove_schedule(&self, name: &str) -> Result<bool> {
        let name = name.to_owned();
        self.write(move |connection, _| schedules::remove(connection, &name)).await
    }

    async fn schedules(&self, after: Option<&str>, limit: usize) -> Result<Vec<Schedule>> {
        // No name is empty.
        let after = after.unwrap_or_default().to_owned();
        self.reader.read(move |connection| schedules::list(connection, &after, limit)).await
    }

    async fn throughput(&self, since: UnixMs) -> Result<Vec<Throughput>> {
        self.reader.read(move |connection| crate::throughput::list(connection, since)).await
    }
}
