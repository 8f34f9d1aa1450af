//! An application's constraints and triggers on the table of jobs, on both SQL backends.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use winddown::JobState::{Cancelled, Completed, Failed, Ready, Running, Scheduled, Waiting};
use winddown::postgres::sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use winddown::sqlite::rusqlite;
use winddown::{
    Client, Context, Filter, Handle, Job, JobId, JobOptions, JobRecord, JobSpec, Reason, Timing,
    Worker, WorkerId,
};
use winddown_testkit::servers::Postgres;

const REASON: &str = "the rule says no";

macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() -> anyhow::Result<()> {
                let folder = tempfile::tempdir()?;
                super::$name(&super::Store::sqlite(&folder).await?).await
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() -> anyhow::Result<()> {
                super::$name(&super::Store::postgres().await?).await
            }
        }
    )*};
}

on_both![
    a_rejected_output_fails_its_job_and_the_rest_complete_once,
    a_rejected_checkpoint_is_its_handlers_error,
    no_job_pays_while_every_write_is_rejected,
    jobs_that_cannot_be_written_at_all_hold_up_no_other,
    a_job_whose_every_end_is_rejected_is_probed_once,
    a_rejected_claim_holds_up_only_its_queue,
    a_bulk_change_passes_over_the_job_that_is_rejected,
    a_bulk_retry_passes_over_any_number_of_rejected_jobs,
    a_rejected_tick_holds_up_no_other_schedule,
    a_rejected_dependant_holds_up_only_those_behind_it_in_line,
    a_child_whose_cancel_is_rejected_holds_up_no_sibling,
    a_rejected_child_is_its_callers_error,
    a_job_that_was_put_back_on_a_live_worker_runs_again,
    a_run_ends_when_its_worker_has_claimed_its_job_again,
];

/// No worker runs it.
#[derive(Serialize, Deserialize)]
struct Part(u32);

impl Job for Part {
    const KIND: &'static str = "part";
    type Output = ();
}

struct Store {
    client: Client,
    /// The file, or the server's URL.
    place: String,
    schema: Option<String>,
    runs: Arc<AtomicUsize>,
    /// Holds up the jobs whose arguments say `wait`.
    gate: Arc<Semaphore>,
}

impl Store {
    async fn sqlite(folder: &tempfile::TempDir) -> Result<Self> {
        let path = folder.path().join("jobs.db").display().to_string();
        Self::open(format!("sqlite://{path}"), path, None).await
    }

    async fn postgres() -> Result<Self> {
        let server = tokio::task::spawn_blocking(Postgres::shared_url).await??;
        let schema = format!("test_{}", WorkerId::generate()).replace('-', "");
        let separator = if server.contains('?') { '&' } else { '?' };
        Self::open(format!("{server}{separator}schema={schema}"), server, Some(schema)).await
    }

    async fn open(url: String, place: String, schema: Option<String>) -> Result<Self> {
        let (client, gate) = (winddown::connect(&url).await?, Arc::new(Semaphore::new(0)));
        Ok(Self { client, place, schema, runs: Arc::default(), gate })
    }

    /// `@` stands for what the tables' names begin with.
    async fn sql(&self, sql: &str) -> Result<()> {
        match &self.schema {
            Some(schema) => {
                let sql = AssertSqlSafe(sql.replace('@', &format!("{schema}.")));
                PgConnection::connect(&self.place).await?.execute(sql).await?;
            }
            None => rusqlite::Connection::open(&self.place)?
                .execute_batch(&sql.replace('@', "winddown_"))?,
        }
        Ok(())
    }

    /// `write` is such as `UPDATE ON @jobs`.
    async fn reject(&self, write: &str, when: &str) -> Result<()> {
        let (function, action) = match self.schema {
            Some(_) => (
                format!(
                    "CREATE FUNCTION @no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{REASON}'; END $$;"
                ),
                "EXECUTE FUNCTION @no()".to_owned(),
            ),
            None => (String::new(), format!("BEGIN SELECT RAISE(ABORT, '{REASON}'); END")),
        };
        self.sql(&format!(
            "{function} CREATE TRIGGER rule BEFORE {write} FOR EACH ROW WHEN ({when}) {action}"
        ))
        .await
    }

    async fn allow(&self) -> Result<()> {
        self.sql(if self.schema.is_some() {
            "DROP FUNCTION @no CASCADE"
        } else {
            "DROP TRIGGER rule"
        })
        .await
    }

    /// Its jobs return their arguments, and first save them if they say `save`, or wait for children if `call`.
    async fn worker(&self) -> Result<Handle> {
        let (runs, gate) = (Arc::clone(&self.runs), Arc::clone(&self.gate));
        let handler = move |args: String, ctx: Context| {
            let gate = Arc::clone(&gate);
            runs.fetch_add(1, Ordering::Relaxed);
            async move {
                if args.contains("wait") {
                    drop(gate.acquire().await?);
                }
                if args.contains("save") {
                    ctx.save_checkpoint(&args).await?;
                }
                if args.contains("call") {
                    ctx.children("parts", (0..4).map(Part)).await?;
                }
                anyhow::Ok(args)
            }
        };
        let worker = Worker::builder(self.client.clone()).handle_raw("k", handler);
        let worker = worker.queue("default", 30).queue("other", 1).lease(Duration::from_secs(5));
        Ok(worker.keep_running_without_lease().build()?.start().await?)
    }

    async fn enqueue(&self, words: &str) -> Result<JobId> {
        Ok(self.client.enqueue(job(words)).await?.id())
    }

    async fn ended(&self, id: JobId) -> Result<JobRecord> {
        Ok(tokio::time::timeout(PATIENCE, self.client.wait(id))
            .await
            .context("it did not end")??)
    }

    async fn completes_once(&self, id: JobId) -> Result<()> {
        let job = self.ended(id).await?;
        ensure!(job.state() == Completed && job.history().len() == 1, "{job:?}");
        Ok(())
    }

    async fn why_gives_the_reason(&self, id: JobId) -> Result<()> {
        let told = |reason: &Reason| {
            reason.code() == "worker_trouble" && reason.to_string().contains(REASON)
        };
        until(async || Ok(self.client.why(id).await?.iter().any(told))).await
    }

    async fn until_runs(&self, runs: usize) -> Result<()> {
        until(async || Ok(self.runs.load(Ordering::Relaxed) == runs)).await
    }
}

const PATIENCE: Duration = Duration::from_secs(45);

fn job(words: &str) -> JobSpec {
    JobSpec::raw("k", format!("\"{words}\""))
}

async fn until(mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let checks = async {
        while !check().await? {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, checks).await.context("gave up waiting")?
}

async fn a_rejected_output_fails_its_job_and_the_rest_complete_once(store: &Store) -> Result<()> {
    store.reject("UPDATE ON @jobs", "new.output LIKE '%bad%'").await?;
    let is_bad = |number: usize| [17, 18, 45].contains(&number);
    let jobs = (0..60).map(|number| job(if is_bad(number) { "wait bad" } else { "wait" }));
    let jobs = store.client.enqueue_many(jobs).await?;
    let workers = [store.worker().await?, store.worker().await?];
    store.until_runs(60).await?;
    store.gate.add_permits(60);
    for (number, job) in jobs.iter().enumerate() {
        if is_bad(number) {
            let job = store.ended(job.id()).await?;
            ensure!(
                job.state() == Failed && job.last_error().is_some_and(|e| e.contains(REASON)),
                "{job:?}"
            );
        } else {
            store.completes_once(job.id()).await?;
        }
    }
    for worker in workers {
        let report = worker.stop().await;
        ensure!(report.is_clean(), "{report}");
    }
    store.until_runs(60).await
}

async fn a_rejected_checkpoint_is_its_handlers_error(store: &Store) -> Result<()> {
    store.reject("INSERT ON @journal", "new.entry LIKE '%bad%'").await?;
    let (bad, good) = (store.enqueue("save bad").await?, store.enqueue("save").await?);
    let _worker = store.worker().await?;
    let job = store.ended(bad).await?;
    ensure!(
        job.state() == Failed && job.last_error().is_some_and(|e| e.contains(REASON)),
        "{job:?}"
    );
    store.completes_once(good).await
}

async fn no_job_pays_while_every_write_is_rejected(store: &Store) -> Result<()> {
    let jobs =
        store.client.enqueue_many((0..20).map(|n| job(["wait", "wait save"][n % 2]))).await?;
    let _worker = store.worker().await?;
    store.until_runs(20).await?;
    store.reject("UPDATE ON @jobs", "true").await?;
    store.gate.add_permits(20);
    store.why_gives_the_reason(jobs[0].id()).await?;
    store.allow().await?;
    for job in jobs {
        store.completes_once(job.id()).await?;
    }
    until(async || Ok(store.client.workers().await?[0].trouble().is_none())).await
}

async fn jobs_that_cannot_be_written_at_all_hold_up_no_other(store: &Store) -> Result<()> {
    store.reject("UPDATE ON @jobs", "old.state = 'running' AND old.args LIKE '%bad%'").await?;
    // So many that one search through them outlasts their rest.
    let bad = store.client.enqueue_many((0..400).map(|_| job("bad"))).await?[0].id();
    let _worker = store.worker().await?;
    store.why_gives_the_reason(bad).await?;
    for job in store.client.enqueue_many((0..100).map(|_| job("good"))).await? {
        store.completes_once(job.id()).await?;
    }
    store.allow().await?;
    store.completes_once(bad).await
}

async fn a_rejected_claim_holds_up_only_its_queue(store: &Store) -> Result<()> {
    store.reject("UPDATE ON @jobs", "new.state = 'running' AND new.queue = 'other'").await?;
    let bad = store.client.enqueue(job("bad")).queue("other").await?.id();
    let good = store.enqueue("good").await?;
    let _worker = store.worker().await?;
    store.completes_once(good).await?;
    store.why_gives_the_reason(bad).await?;
    store.completes_once(store.enqueue("good").await?).await?;
    store.allow().await?;
    store.completes_once(bad).await
}

async fn a_bulk_change_passes_over_the_job_that_is_rejected(store: &Store) -> Result<()> {
    store.reject("UPDATE ON @jobs", "old.args LIKE '%bad%'").await?;
    let jobs = store
        .client
        .enqueue_many((0..20).map(|n| job(if n == 7 { "bad" } else { "good" })))
        .await?;
    let batch = store.client.cancel_many(Filter::new()).await?;
    ensure!(batch.items().len() == 19 && batch.passed_over() == [jobs[7].id()], "{batch:?}");
    ensure!(store.client.counts().await?.total(Cancelled) == 19);
    let alone = store.client.cancel_many(Filter::new().state(Ready)).await;
    ensure!(alone.is_err_and(|error| error.to_string().contains(REASON)));
    Ok(())
}

async fn a_bulk_retry_passes_over_any_number_of_rejected_jobs(store: &Store) -> Result<()> {
    // The first and the last of its calls to the store change nothing.
    let is_good = |number: usize| (100..200).contains(&number);
    let jobs = (0..201).map(|number| job(if is_good(number) { "good" } else { "bad" }));
    store.client.enqueue_many(jobs).await?;
    ensure!(store.client.cancel_many(Filter::new().limit(1000)).await?.items().len() == 201);
    store.reject("UPDATE ON @jobs", "old.args LIKE '%bad%'").await?;
    let retried = store.client.retry_many(Filter::new()).await?;
    ensure!((retried.ids().len(), retried.passed_over().len()) == (100, 101), "{retried:?}");
    let none = store.client.retry_many(Filter::new()).await;
    ensure!(none.is_err_and(|error| error.to_string().contains(REASON)));
    Ok(())
}

async fn a_rejected_tick_holds_up_no_other_schedule(store: &Store) -> Result<()> {
    store.reject("INSERT ON @jobs", "new.args LIKE '%bad%'").await?;
    for name in ["bad", "good"] {
        let job = job(name).options(JobOptions::new().queue("unworked"));
        store.client.schedule(name, Timing::every(Duration::from_millis(200)), job).await?;
    }
    let _worker = store.worker().await?;
    until(async || Ok(store.client.counts().await?.total(Ready) >= 3)).await
}

async fn a_job_that_was_put_back_on_a_live_worker_runs_again(store: &Store) -> Result<()> {
    let id = store.enqueue("wait").await?;
    let _worker = store.worker().await?;
    store.until_runs(1).await?;
    store.sql("CREATE TABLE @copy AS SELECT * FROM @jobs").await?;
    ensure!(store.client.job(id).await?.is_some_and(|job| job.state() == Running));
    store.gate.add_permits(1);
    store.completes_once(id).await?;
    let columns = "state, worker, exchange, claimed_at, finished_at, expires_at, output, history";
    store.sql(&format!("UPDATE @jobs SET ({columns}) = (SELECT {columns} FROM @copy)")).await?;
    let job = store.ended(id).await?;
    ensure!(job.state() == Completed && job.interruptions() == 1, "{job:?}");
    store.until_runs(2).await
}

async fn a_job_whose_every_end_is_rejected_is_probed_once(store: &Store) -> Result<()> {
    store.reject("UPDATE ON @jobs", "old.state = 'running' AND new.state <> 'running'").await?;
    let id = store.enqueue("good").await?;
    let _worker = store.worker().await?;
    store.why_gives_the_reason(id).await?;
    // Time for it to be sent again, which shows in nothing.
    tokio::time::sleep(Duration::from_secs(3)).await;
    store.allow().await?;
    store.completes_once(id).await?;
    store.sql("CREATE TABLE @probes (n integer CHECK (n = 1)); INSERT INTO @probes SELECT count(*) FROM @journal").await
}

async fn a_run_ends_when_its_worker_has_claimed_its_job_again(store: &Store) -> Result<()> {
    let id = store.enqueue("wait").await?;
    let _worker = store.worker().await?;
    store.until_runs(1).await?;
    let shares = Arc::strong_count(&store.gate);
    store.sql("UPDATE @jobs SET state = 'ready', worker = NULL, exchange = NULL").await?;
    store.until_runs(2).await?;
    until(async || Ok(Arc::strong_count(&store.gate) == shares)).await?;
    store.gate.add_permits(1);
    store.completes_once(id).await
}

async fn a_rejected_dependant_holds_up_only_those_behind_it_in_line(store: &Store) -> Result<()> {
    let parent = store.enqueue("parent").await?;
    let behind = (0..60).map(|_| job("behind").key("line", 1));
    let dependants = [job("bad").key("line", 1)].into_iter().chain(behind).chain([job("free")]);
    let dependants = store.client.enqueue_many(dependants).after([parent]).await?;
    store.reject("UPDATE ON @jobs", "NEW.args LIKE '%bad%'").await?;
    let _worker = store.worker().await?;
    store.completes_once(dependants[61].id()).await?;
    ensure!(store.client.job(dependants[0].id()).await?.context("gone")?.state() == Waiting);
    store.allow().await?;
    store.completes_once(dependants[0].id()).await?;
    store.completes_once(dependants[60].id()).await
}

async fn a_child_whose_cancel_is_rejected_holds_up_no_sibling(store: &Store) -> Result<()> {
    let (caller, _worker) = (store.enqueue("call").await?, store.worker().await?);
    let count = async |state| anyhow::Ok(store.client.counts().await?.total(state));
    until(async || Ok(count(Scheduled).await? == 1)).await?;
    store.reject("UPDATE ON @jobs", "NEW.args = '1'").await?;
    ensure!(store.client.cancel(caller).await?);
    until(async || Ok(count(Cancelled).await? == 4)).await?;
    store.allow().await?;
    until(async || Ok(count(Cancelled).await? == 5)).await
}

async fn a_rejected_child_is_its_callers_error(store: &Store) -> Result<()> {
    let caller = store.client.enqueue(job("call")).max_attempts(1).await?.id();
    store.reject("INSERT ON @jobs", "NEW.args = '1'").await?;
    let _worker = store.worker().await?;
    let job = store.ended(caller).await?;
    ensure!(job.history()[0].error().is_some_and(|error| error.contains(REASON)), "{job:?}");
    ensure!(store.client.counts().await?.unfinished() == 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_does_not_pay_for_a_rule_that_came_after_its_probe() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = Store::sqlite(&folder).await?;
    // Each probe adds an entry.
    store
        .reject("UPDATE ON @jobs", "NEW.state = 'completed' AND coalesce(OLD.entries, 0) = 0")
        .await?;
    let later = "CREATE TRIGGER later BEFORE UPDATE ON @jobs WHEN NEW.state = 'completed' AND OLD.entries = 1
                 BEGIN SELECT RAISE(ABORT, 'not just now'); END";
    store.sql(later).await?;
    let _worker = store.worker().await?;
    store.completes_once(store.enqueue("good").await?).await
}

#[tokio::test(flavor = "multi_thread")]
async fn children_are_tried_again_once_the_store_has_taken_a_save() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = Store::sqlite(&folder).await?;
    let caller = store.client.enqueue(job("call")).max_attempts(1).await?.id();
    // This stands for a rule that comes just after the children's ids are saved, and soon goes.
    store.reject("INSERT ON @jobs", "(SELECT count(*) FROM @journal) = 1").await?;
    let _worker = store.worker().await?;
    let state = async || anyhow::Ok(store.client.job(caller).await?.context("gone")?.state());
    until(async || Ok(!matches!(state().await?, Ready | Running))).await?;
    ensure!(state().await? == Scheduled && store.client.counts().await?.total(Ready) == 4);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_times_out_while_it_waits_for_the_store_says_so() -> Result<()> {
    let mut store = Store::postgres().await?;
    let caller = job("call").max_attempts(1).timeout(Duration::from_secs(5));
    let caller = store.client.enqueue(caller).await?.id();
    let refuse = "CREATE FUNCTION @no() RETURNS trigger LANGUAGE plpgsql \
                  AS $$ BEGIN RAISE disk_full; END $$; \
                  CREATE TRIGGER rule BEFORE INSERT ON @jobs FOR EACH ROW EXECUTE FUNCTION @no()";
    store.sql(refuse).await?;
    let patient = store.client.clone();
    store.client = patient.clone().with_timeout(Duration::from_secs(3));
    let _worker = store.worker().await?;
    store.client = patient;
    let job = store.ended(caller).await?;
    let error = job.history()[0].error().unwrap_or_default();
    ensure!(error.starts_with("timed out after 5s, waiting for the store: "), "{job:?}");
    Ok(())
}
