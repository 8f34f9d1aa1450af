use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;

use crate::store::{JobStore, NewJob, Transaction, Write};
use crate::{Client, Error, JobId, JobOptions, JobSpec, Result};

const MAX_JOBS: usize = 100_000;
pub(super) const MAX_BYTES: usize = 64 * 1024 * 1024;

/// What an enqueue did with one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enqueued {
    id: JobId,
}

impl Enqueued {
    /// The stored job's id.
    pub fn id(&self) -> JobId {
        self.id
    }
}

/// An enqueue that has not happened yet. `.await` it, or pass it a transaction with
/// [`tx`](Self::tx).
///
/// Once it returns `Ok`, each job runs at least once or ends in a final state that says why. Its
/// own retries never make a second job.
///
/// # Cancel safety
///
/// If the future is dropped, or fails with [`Error::Unavailable`], the jobs may have been stored:
/// all of them or none.
#[derive(Debug)]
#[must_use = "nothing is enqueued until this is awaited"]
pub struct Enqueue<T> {
    client: Client,
    jobs: Result<Vec<(JobId, JobSpec)>>,
    options: JobOptions,
    reply: T,
}

impl Enqueue<Enqueued> {
    pub(super) fn one(client: Client, job: JobSpec) -> Self {
        let id = JobId::generate();
        Self {
            client,
            jobs: Ok(vec![(id, job)]),
            options: JobOptions::new(),
            reply: Enqueued { id },
        }
    }
}

impl Enqueue<Vec<Enqueued>> {
    pub(super) fn many(client: Client, jobs: impl Iterator<Item = JobSpec>) -> Self {
        let mut bytes = 0;
        let admit = |(index, job): (usize, JobSpec)| {
            bytes += job.size();
            if index < MAX_JOBS && bytes <= MAX_BYTES {
                return Ok((JobId::generate(), job));
            }
            Err(Error::Invalid(format!(
                "one call enqueues at most {MAX_JOBS} jobs and {} MiB of arguments; \
                 split the jobs over several calls",
                MAX_BYTES >> 20
            )))
        };
        let jobs: Result<Vec<_>> = jobs.enumerate().map(admit).collect();
        let reply = jobs.iter().flatten().map(|&(id, _)| Enqueued { id }).collect();
        Self { client, jobs, options: JobOptions::new(), reply }
    }
}

impl<T: Send + 'static> Enqueue<T> {
    /// Overrides the options with those that are set in `options`.
    pub fn options(mut self, options: JobOptions) -> Self {
        self.options = options.or(self.options);
        self
    }

    /// See [`JobOptions::queue`].
    pub fn queue(self, name: impl Into<String>) -> Self {
        self.options(JobOptions::new().queue(name))
    }

    /// See [`JobOptions::priority`].
    pub fn priority(self, priority: i16) -> Self {
        self.options(JobOptions::new().priority(priority))
    }

    /// See [`JobOptions::delay`].
    pub fn delay(self, delay: Duration) -> Self {
        self.options(JobOptions::new().delay(delay))
    }

    /// See [`JobOptions::start_at`].
    pub fn start_at(self, time: SystemTime) -> Self {
        self.options(JobOptions::new().start_at(time))
    }

    /// See [`JobOptions::max_attempts`].
    pub fn max_attempts(self, attempts: u32) -> Self {
        self.options(JobOptions::new().max_attempts(attempts))
    }

    /// See [`JobOptions::timeout`].
    pub fn timeout(self, timeout: Duration) -> Self {
        self.options(JobOptions::new().timeout(timeout))
    }

    /// Enqueues inside your transaction, so that the jobs exist only if it commits.
    ///
    /// With sqlx on PostgreSQL, write `.tx(&mut tx).await`. With rusqlite, write `.tx(&tx)`, which
    /// blocks as rusqlite does. A transaction of another backend is an [`Error::Invalid`].
    pub fn tx<S: JobStore, X: Transaction<S>>(self, tx: X) -> X::Reply<T> {
        let (client, jobs, reply) = self.prepare();
        tx.apply(jobs.and_then(|jobs| Ok((client.store_as()?, Write::Enqueue(jobs)))), |_| reply)
    }

    fn prepare(self) -> (Client, Result<Vec<NewJob>>, T) {
        let Self { client, jobs, options, reply } = self;
        let check = |(id, job): (_, JobSpec)| job.options(options.clone()).into_job(id, &client);
        let jobs = jobs.and_then(|jobs| jobs.into_iter().map(check).collect());
        (client, jobs, reply)
    }
}

impl<T: Send + 'static> IntoFuture for Enqueue<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (client, jobs, reply) = self.prepare();
            let jobs = jobs?;
            if !jobs.is_empty() {
                let micros = jobs.iter().map(|job| 400 + job.args.len() as u64 / 5).sum();
                let jobs = Arc::<[NewJob]>::from(jobs);
                let enqueue = || client.store.enqueue(Arc::clone(&jobs));
                client.call(Duration::from_micros(micros), enqueue).await?;
            }
            Ok(reply)
        })
    }
}
