use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgListener;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use url::Url;
use winddown_core::store::{
    Address, AdminStore, Caller, Claim, Collision, Damage, Exchange, FollowUp, JobStore, Key, Mark,
    Mend, Message, NewJob, Next, Parents, QueueSetting, Settlement, TenantSetting, Transaction,
    UniqueKey, Want, WorkerInfo, WorkerStore, Write,
};
use winddown_core::{Job, JobId, JobState, StopPolicy, WorkerId};
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::Postgres;

/// Far above what anything takes on a loaded machine, and below the server's statement timeout.
const LIMIT: Duration = Duration::from_secs(45);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const CHANNEL: &str = "winddown:winddown";
pub(crate) const PLAIN_JSON: &str = r#"{"kind": "work", "args": 0}"#;
pub(crate) const CHILD_VARIABLE: &str = "WINDDOWN_TEST_CHILD_URL";

/// An empty database on the shared server, which is removed when this is dropped.
pub(crate) struct Database {
    pub(crate) url: String,
    name: String,
}

impl Database {
    pub(crate) async fn new() -> Result<Self> {
        Self::with("").await
    }

    pub(crate) async fn with(clauses: &str) -> Result<Self> {
        let server = Postgres::shared_url()?;
        let name = format!("test_{}", WorkerId::generate()).replace('-', "");
        execute(&server, &format!("CREATE DATABASE {name} {clauses}")).await?;
        let mut url = Url::parse(&server)?;
        url.set_path(&name);
        Ok(Self { url: url.into(), name })
    }

    pub(crate) async fn store(&self) -> Result<PostgresStore> {
        Ok(PostgresStore::connect(&self.url).await?)
    }

    pub(crate) async fn connection(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(&self.url).await?)
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        execute(&self.url, sql).await
    }

    /// Changes a setting for its later sessions.
    pub(crate) async fn set(&self, assignment: &str) -> Result<()> {
        self.execute(&format!("ALTER DATABASE {} SET {assignment}", self.name)).await
    }

    /// A new connection, in a transaction.
    pub(crate) async fn begin(&self) -> Result<PgConnection> {
        let mut connection = self.connection().await?;
        connection.execute("BEGIN").await?;
        Ok(connection)
    }

    /// Hears the hints that are sent from now on.
    pub(crate) async fn listener(&self) -> Result<PgListener> {
        let mut listener = PgListener::connect(&self.url).await?;
        listener.listen(CHANNEL).await?;
        Ok(listener)
    }

    /// Checks that nothing is left of keys, dependants, children and unblocks.
    pub(crate) async fn check_tidy(&self) -> Result<()> {
        let tables =
            ["keys", "waits", "pins", "unblocks", "replacements", "hints", "post", "children"];
        for table in tables {
            ensure!(self.count(&format!("winddown.{table}")).await? == 0, "{table} has rows");
        }
        Ok(())
    }

    /// The number of rows in `from`, as a new connection sees it.
    pub(crate) async fn count(&self, from: &str) -> Result<i64> {
        count(&self.url, from).await
    }

    /// The number of its other sessions that meet a condition on `pg_stat_activity`.
    pub(crate) async fn sessions(&self, condition: &str) -> Result<i64> {
        let ours = "datname = current_database() AND pid <> pg_backend_pid()";
        self.count(&format!("pg_stat_activity WHERE {ours} AND {condition}")).await
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        #[tokio::main(flavor = "current_thread")]
        async fn remove(name: &str) -> Result<()> {
            execute(&Postgres::shared_url()?, &format!("DROP DATABASE {name} (FORCE)")).await
        }
        // On a thread of its own, because this one is driving a runtime.
        let (name, (working, ended)) = (self.name.clone(), std::sync::mpsc::channel::<()>());
        std::thread::spawn(move || {
            if let Err(error) = remove(&name) {
                eprintln!("could not drop the database {name}: {error:#}");
            }
            drop(working);
        });
        // The server waits for any connection that is half open, which may be that runtime's.
        _ = ended.recv_timeout(Duration::from_secs(2));
    }
}

pub(crate) async fn execute(url: &str, sql: &str) -> Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    connection.execute(AssertSqlSafe(sql)).await?;
    Ok(connection.close().await?)
}

pub(crate) async fn count(url: &str, from: &str) -> Result<i64> {
    let mut connection = PgConnection::connect(url).await?;
    let sql = AssertSqlSafe(format!("SELECT count(*) FROM {from}"));
    let count = sqlx::query_scalar(sql).fetch_one(&mut connection).await?;
    connection.close().await?;
    Ok(count)
}

pub(crate) fn with_parameter(url: &str, name: &str, value: &str) -> String {
    let mut url = Url::parse(url).unwrap();
    url.query_pairs_mut().append_pair(name, value);
    url.into()
}

pub(crate) fn with_login(url: &str, user: &str, password: &str) -> String {
    let mut url = Url::parse(url).unwrap();
    url.set_username(user).unwrap();
    url.set_password(Some(password)).unwrap();
    url.into()
}

/// For a stop that must save everything, however slow the machine is. Await that stop: a worker
/// that outlives its database would use up the time.
pub(crate) fn patient() -> StopPolicy {
    StopPolicy::default().with_soft_stop_timeout(LIMIT).with_close_timeout(LIMIT)
}

/// Fails instead of hanging.
pub(crate) async fn soon<T>(what: &str, future: impl IntoFuture<Output = T>) -> Result<T> {
    timeout(LIMIT, future).await.with_context(|| format!("gave up waiting for {what}"))
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let poll = async {
        while !holds().await? {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    soon(what, poll).await?
}

/// In a process that [`spawn_child`] started, the URL that it was given.
pub(crate) fn child_url() -> Option<String> {
    std::env::var(CHILD_VARIABLE).ok()
}

/// Runs the calling test again in a process of its own, and waits for it to `eprintln!("ready")`.
pub(crate) async fn spawn_child(url: &str) -> Result<Child> {
    let test = std::thread::current().name().context("not on a test's thread")?.to_owned();
    let mut child = Command::new(std::env::current_exe()?)
        .args(["--exact", &test, "--nocapture"])
        .env(CHILD_VARIABLE, url)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut line = String::new();
    let mut output = BufReader::new(child.stderr.as_mut().context("no pipe")?);
    soon("the child process", output.read_line(&mut line)).await??;
    ensure!(line == "ready\n", "the child process said {line:?}");
    Ok(child)
}

pub(crate) fn job() -> NewJob {
    NewJob::builder().id(JobId::generate()).queue("default").kind("work").args("{}").build()
}

/// This many jobs of a tenant.
pub(crate) fn of_tenant(name: &str, count: usize) -> Vec<NewJob> {
    (0..count).map(|_| NewJob { tenant: name.into(), ..job() }).collect()
}

pub(crate) async fn set_for(
    store: &PostgresStore,
    name: &str,
    setting: TenantSetting,
) -> Result<()> {
    Ok(store.configure("default", QueueSetting::Tenant(name.into(), setting)).await?)
}

/// A job of a key that allows one at a time.
pub(crate) fn keyed(name: &str) -> NewJob {
    let mut job = job();
    job.key = Some(Key { name: name.into(), limit: 1 });
    job
}

/// A job with the one unique key that the tests use.
pub(crate) fn unique(replace: Option<Duration>) -> NewJob {
    let mut job = job();
    job.unique = Some(UniqueKey::builder().key("0".repeat(32)).maybe_replace(replace).build());
    job
}

/// A job that is cancelled unless these complete.
pub(crate) fn dependant(parents: &[JobId]) -> NewJob {
    let mut job = job();
    job.parents = Some(Parents::builder().ids(parents.to_vec()).cancel(HOUR).build());
    job
}

/// A child that its caller's end cancels, and whose report is named `children`.
pub(crate) fn child_of(caller: JobId) -> NewJob {
    let caller = Caller::builder().job(caller).name("children").cancel(HOUR).build();
    NewJob { caller: Some(caller.into()), ..job() }
}

pub(crate) fn followed_up(job: NewJob) -> NewJob {
    let follow_up = FollowUp::builder().queue("default").kind("work").args("7").build();
    NewJob { follow_up: Some(follow_up.into()), ..job }
}

/// A message named `a`, whose text is its key.
pub(crate) fn message(job: JobId, key: &str) -> Message {
    Message::builder().to(Address::Job(job)).name("a").key(key).text(key).build()
}

/// Parks a job until it has more than `count` messages of this name.
pub(crate) fn park(claim: &Claim, name: &str, count: u32) -> Settlement {
    let next = Next::Park { until: i64::MAX, marks: vec![Mark { name: name.into(), count }] };
    Settlement::builder().job(claim.job).token(claim.token).next(next).build()
}

pub(crate) async fn add(store: &PostgresStore, job: NewJob) -> Result<JobId> {
    store.enqueue([job.clone()].into()).await?;
    Ok(job.id)
}

/// Makes a write in a transaction, and leaves that open.
pub(crate) async fn write(
    store: &PostgresStore,
    connection: &mut PgConnection,
    write: Write,
) -> Result<Vec<Collision>> {
    Ok(match connection.apply(Ok((Arc::new(store.clone()), write)), Ok).await? {
        winddown_core::store::Written::Enqueued(collisions) => collisions,
        _ => Vec::new(),
    })
}

/// The `id`, `duplicate` and `replaced` that the statement gives for a job.
pub(crate) type Outcome = (JobId, bool, Option<JobId>);

/// Runs the store's statement as an application's driver does.
pub(crate) async fn run_statement(
    store: &PostgresStore,
    connection: &mut PgConnection,
    json: &str,
) -> Result<Vec<Outcome>> {
    let statement = store.statement().context("no statement")?;
    let sql = format!("SELECT id::text, duplicate, replaced::text FROM ({statement}) AS outcomes");
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(json).persistent(false);
    let rows: Vec<(String, bool, Option<String>)> = query.fetch_all(connection).await?;
    let parse = |(id, duplicate, replaced): (String, bool, Option<String>)| {
        Ok((id.parse()?, duplicate, replaced.map(|id| id.parse()).transpose()?))
    };
    rows.into_iter().map(parse).collect()
}

pub(crate) async fn enqueue(store: &PostgresStore) -> Result<JobId> {
    add(store, job()).await
}

pub(crate) async fn state(store: &PostgresStore, id: JobId) -> Result<JobState> {
    Ok(store.job(id).await?.context("the job is not stored")?.state)
}

pub(crate) fn worker_info(lease: Duration) -> Arc<WorkerInfo> {
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("test").lease(lease);
    Arc::new(info.queues(vec!["default".into()]).kinds(vec!["work".into()]).build())
}

pub(crate) async fn join(store: &PostgresStore) -> Result<Arc<dyn WorkerStore>> {
    Ok(store.join(worker_info(Duration::from_secs(600))).await?.into())
}

pub(crate) fn claiming(number: i64, limit: usize) -> Arc<Exchange> {
    let want = Want::builder().queue("default").limit(limit).build();
    Arc::new(Exchange::builder().number(number).wants(vec![want]).build())
}

pub(crate) fn settling(number: i64, settlements: Vec<Settlement>) -> Arc<Exchange> {
    Arc::new(Exchange::builder().number(number).settlements(settlements).build())
}

pub(crate) async fn claim(
    worker: &dyn WorkerStore,
    number: i64,
    limit: usize,
) -> Result<Vec<Claim>> {
    let reply = worker.exchange(claiming(number, limit)).await?;
    Ok(reply.claimed.into_iter().map(|job| job.claim).collect())
}

pub(crate) fn completion(claim: &Claim) -> Settlement {
    finish(claim, JobState::Completed, HOUR)
}

pub(crate) fn finish(claim: &Claim, state: JobState, keep: Duration) -> Settlement {
    let next = Next::Finish { state, output: None, keep };
    Settlement::builder().job(claim.job).token(claim.token).next(next).build()
}

/// What a whole check finds.
pub(crate) async fn check(store: &PostgresStore, mend: bool) -> Result<Vec<Damage>> {
    let mend = mend.then(|| Mend { history: "[]".into(), keep: HOUR });
    let (mut found, mut from) = (Vec::new(), None);
    loop {
        let step = store.check(from.as_deref(), mend.as_ref()).await?;
        found.extend(step.damage);
        from = step.next;
        if from.is_none() {
            return Ok(found);
        }
    }
}

/// Makes every call of a store with no jobs, and checks that one goes from enqueue to completion.
pub(crate) async fn exercise(store: &PostgresStore) -> Result<()> {
    let worker = join(store).await?;
    let id = enqueue(store).await?;
    let claims = claim(&*worker, 1, 10).await?;
    ensure!(claims.len() == 1 && claims[0].job == id, "claimed {claims:?}");
    ensure!(worker.heartbeat(0).await?.live);
    ensure!(worker.leave(10).await?.len() == 1 && worker.rescue(None, 10).await?.len() == 1);
    worker.settle([completion(&claims[0])].into()).await?;
    ensure!(worker.leave(10).await?.is_empty() && worker.prune(10).await? == 0);
    ensure!(state(store, id).await? == JobState::Completed && store.counts(&[]).await?.len() == 1);
    Ok(())
}

/// Resolves once the process that started this one has ended.
pub(crate) async fn parent_gone() -> std::io::Result<usize> {
    tokio::io::stdin().read_to_end(&mut Vec::new()).await
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Work(pub(crate) u32);

impl Job for Work {
    const KIND: &'static str = "work";
    type Output = ();
}
