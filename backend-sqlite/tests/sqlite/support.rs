use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use winddown_core::store::{
    Address, AdminStore, Caller, Claim, Damage, Exchange, FollowUp, JobStore, Mark, Mend, Message,
    NewJob, Next, Reply, Settlement, Want, WorkerInfo, WorkerStore,
};
use winddown_core::{
    Client, Context, Job, JobId, JobRecord, JobState, StopPolicy, Worker, WorkerBuilder, WorkerId,
};
use winddown_sqlite::SqliteStore;
use winddown_sqlite::rusqlite::Connection;
use winddown_sqlite::rusqlite::types::FromSql;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Pay(pub(crate) u32);

impl Job for Pay {
    const KIND: &'static str = "pay";
    type Output = u32;
}

pub(crate) const ENQUEUE: &str = "INSERT INTO winddown_enqueue VALUES (?)";

/// A [`Pay`] as the JSON of [`ENQUEUE`], with any further fields.
pub(crate) fn pay(number: u32, fields: &str) -> String {
    let comma = if fields.is_empty() { "" } else { "," };
    format!(r#"{{"kind":"pay","args":{number}{comma}{fields}}}"#)
}

/// A queue in a file that also has an application's table.
pub(crate) struct Queue {
    pub(crate) client: Client,
    pub(crate) path: PathBuf,
    _folder: TempDir,
}

/// A run that has started, and the way to end it. Dropping the sender fails it.
pub(crate) type Started = (Context, oneshot::Sender<()>);

pub(crate) async fn connect(path: &Path) -> winddown_core::Result<Client> {
    SqliteStore::builder(path).connect().await.map(Client::new)
}

/// An application's connection, which outwaits a worker that has stalled with the write lock.
pub(crate) fn connection(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(PATIENCE)?;
    Ok(connection)
}

/// For a stop that must be clean, however slow the machine is.
pub(crate) fn patient() -> StopPolicy {
    StopPolicy::default().with_soft_stop_timeout(PATIENCE).with_close_timeout(PATIENCE)
}

impl Queue {
    pub(crate) async fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        let path = folder.path().join("app.db");
        Connection::open(&path)?.execute_batch("CREATE TABLE payments (amount)")?;
        Ok(Self { client: connect(&path).await?, path, _folder: folder })
    }

    pub(crate) fn connection(&self) -> Result<Connection> {
        connection(&self.path)
    }

    pub(crate) fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.connection()?.execute_batch(sql)?)
    }

    pub(crate) fn enqueue(&self, json: &str) -> Result<()> {
        Ok(self.connection()?.execute(ENQUEUE, [json]).map(drop)?)
    }

    pub(crate) fn read<T: FromSql>(&self, sql: &str) -> Result<T> {
        Ok(self.connection()?.query_row(sql, [], |row| row.get(0))?)
    }

    pub(crate) fn payments(&self) -> Result<u32> {
        self.read("SELECT count(*) FROM payments")
    }

    pub(crate) fn worker(&self) -> (WorkerBuilder, mpsc::UnboundedReceiver<Started>) {
        async fn pay(
            job: Pay,
            ctx: Context,
            starts: mpsc::UnboundedSender<Started>,
        ) -> Result<u32> {
            let (end, ended) = oneshot::channel();
            starts.send((ctx, end))?;
            Ok(ended.await.map(|()| job.0)?)
        }
        let (starts, started) = mpsc::unbounded_channel();
        (Worker::builder(self.client.clone()).handle_with(&starts, pay), started)
    }

    pub(crate) async fn completed(&self, id: JobId) -> Result<JobRecord> {
        let wait = async {
            loop {
                match self.client.job(id).await?.context("no such job")? {
                    job if job.state() == JobState::Completed => return Ok(job),
                    _ => sleep(Duration::from_millis(5)).await,
                }
            }
        };
        timeout(PATIENCE, wait).await?
    }
}

pub(crate) async fn next(started: &mut mpsc::UnboundedReceiver<Started>) -> Result<Started> {
    timeout(PATIENCE, started.recv()).await?.context("the worker has gone")
}

pub(crate) async fn open(queue: &Queue) -> Result<Arc<SqliteStore>> {
    Ok(Arc::new(SqliteStore::builder(&queue.path).connect().await?))
}

pub(crate) async fn join(store: &SqliteStore) -> Result<Box<dyn WorkerStore>> {
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("worker").lease(PATIENCE);
    let info = info.queues(vec!["default".into()]).kinds(vec!["pay".into()]).build();
    Ok(store.join(Arc::new(info)).await?)
}

pub(crate) fn claim(number: i64) -> Arc<Exchange> {
    let wants = vec![Want::builder().queue("default").limit(10).build()];
    Arc::new(Exchange::builder().number(number).wants(wants).build())
}

pub(crate) fn job(edit: impl FnOnce(&mut NewJob)) -> NewJob {
    let mut job =
        NewJob::builder().id(JobId::generate()).queue("default").kind("pay").args("1").build();
    edit(&mut job);
    job
}

/// A child that its caller's end cancels, and whose report is named `children`.
pub(crate) fn child(caller: JobId, args: &str) -> NewJob {
    let caller = Caller::builder().job(caller).name("children").cancel(PATIENCE).build();
    job(|job| (job.caller, job.args) = (Some(Box::new(caller)), args.to_owned()))
}

pub(crate) fn follow_up(args: &str) -> Option<Box<FollowUp>> {
    Some(Box::new(FollowUp::builder().queue("default").kind("pay").args(args).build()))
}

pub(crate) fn mark(name: &str, count: u32) -> Mark {
    Mark { name: name.into(), count }
}

/// Named `paid`, with a key of its own.
pub(crate) fn message(job: JobId) -> Arc<Message> {
    let message = Message::builder().to(Address::Job(job)).name("paid").text("1");
    Arc::new(message.key(JobId::generate().to_string()).build())
}

pub(crate) async fn check(store: &SqliteStore, mend: bool) -> Result<Vec<Damage>> {
    let mend = mend.then(|| Mend { history: "[]".into(), keep: PATIENCE });
    let (mut found, mut from) = (Vec::new(), None);
    for _ in 0..100 {
        let step = store.check(from.as_deref(), mend.as_ref()).await?;
        found.extend(step.damage);
        from = step.next;
        if from.is_none() {
            return Ok(found);
        }
    }
    anyhow::bail!("the check does not end")
}

pub(crate) fn claims(reply: Reply) -> Vec<Claim> {
    reply.claimed.into_iter().map(|job| job.claim).collect()
}

/// Completes these jobs, which may then be pruned at once, and claims more.
pub(crate) fn complete(number: i64, held: &[Claim]) -> Arc<Exchange> {
    let next = Next::Finish { state: JobState::Completed, output: None, keep: Duration::ZERO };
    let settle = |held: &Claim| {
        Settlement::builder().job(held.job).token(held.token).next(next.clone()).build()
    };
    let mut exchange = claim(number);
    Arc::make_mut(&mut exchange).settlements = held.iter().map(settle).collect();
    exchange
}

/// The path of one of the things that are kept beside a store's file, such as `-wal`.
#[cfg(unix)]
pub(crate) fn beside(path: &Path, suffix: &str) -> PathBuf {
    format!("{}{suffix}", path.display()).into()
}

/// How many jobs a copy of the file alone holds. The copy must be sound.
#[cfg(unix)]
pub(crate) fn jobs_in_copy(path: &Path) -> Result<u32> {
    let folder = TempDir::new()?;
    let copy = folder.path().join("copy.db");
    std::fs::copy(path, &copy)?;
    let read = "SELECT *, (SELECT count(*) FROM winddown_jobs) FROM pragma_integrity_check";
    let (verdict, jobs): (String, u32) =
        Connection::open(copy)?.query_row(read, [], |row| row.try_into())?;
    assert_eq!(verdict, "ok");
    Ok(jobs)
}

/// Bodies for [`guard`] that fail one statement.
pub(crate) const REJECT_STATEMENT: [&str; 2] =
    ["SELECT RAISE(ABORT, 'not this one')", "SELECT RAISE(FAIL, 'not this one')"];

/// Bodies for [`guard`] that fail the whole transaction, at once or at its commit.
pub(crate) const REJECT_TRANSACTION: [&str; 2] =
    ["SELECT RAISE(ROLLBACK, 'not this one')", "INSERT INTO mine VALUES (-1)"];

/// Adds the trigger `guard`, which runs `body` at each update of a job for which `when` holds.
pub(crate) fn guard(queue: &Queue, when: &str, body: &str) -> Result<()> {
    queue.execute(&format!(
        "CREATE TABLE mine (job REFERENCES winddown_jobs (seq) DEFERRABLE INITIALLY DEFERRED);
         CREATE TRIGGER guard AFTER UPDATE ON winddown_jobs WHEN {when} BEGIN {body}; END"
    ))
}
