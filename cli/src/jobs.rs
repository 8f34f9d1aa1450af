//! `list`, `show` and `why`.

use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use winddown::{Error, Filter, JobId, JobRecord, JobState, Reason, RunRecord};

use crate::json;
use crate::output::{Output, note};
use crate::store::Store;
use crate::table::Table;
use crate::text::{excerpt, join, moment, relative, span, timestamp};

/// The most jobs that the client takes in one call.
pub(crate) const BATCH: usize = 1000;

#[derive(Args)]
#[command(next_help_heading = "Filter")]
pub(crate) struct Matching {
    /// Only this queue
    #[arg(long, value_name = "Q")]
    queue: Option<String>,
    /// Only this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only this kind
    #[arg(long)]
    kind: Option<String>,
    /// Only jobs with this key
    #[arg(long)]
    key: Option<String>,
    /// Only these states
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = state())]
    pub(crate) states: Vec<JobState>,
}

fn state() -> impl TypedValueParser<Value = JobState> {
    let names = JobState::ALL.iter().map(|state| state.as_str());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<JobState>())
}

impl Matching {
    pub(crate) fn is_empty(&self) -> bool {
        let Self { queue, tenant, kind, key, states } = self;
        [queue, tenant, kind, key].iter().all(|name| name.is_none()) && states.is_empty()
    }

    pub(crate) fn filter(self) -> Filter {
        let filter = self.states.into_iter().fold(Filter::new(), Filter::state);
        let filter = self.queue.into_iter().fold(filter, Filter::queue);
        let filter = self.tenant.into_iter().fold(filter, Filter::tenant);
        let filter = self.kind.into_iter().fold(filter, Filter::kind);
        self.key.into_iter().fold(filter, Filter::key)
    }
}

#[derive(Args)]
pub(crate) struct List {
    /// The most jobs to list [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
    /// List every job that matches
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Start below this id
    #[arg(long, value_name = "ID")]
    before: Option<JobId>,
    #[command(flatten)]
    matching: Matching,
}

impl List {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let (client, filter) = (store.open().await?, self.matching.filter());
        let mut table =
            Table::new(["id", "state", "queue", "tenant", "kind", "attempts", "created", "detail"]);
        let limit = match self.limit {
            Some(limit) => limit.get(),
            // A script does not read the note that there are more.
            None if self.all || out.json => usize::MAX,
            None => 50,
        };
        let (mut before, mut listed) = (self.before, 0);
        loop {
            let page = before.into_iter().fold(filter.clone(), Filter::before);
            let batch = client.list(page.limit(BATCH.min(limit - listed))).await?;
            if out.json {
                out.items(batch.items().iter().map(json::job))?;
            } else {
                let now = client.now().await?;
                table.print(out, batch.items().iter().map(|job| row(job, now)))?;
            }
            (before, listed) = (batch.next(), listed + batch.items().len());
            if before.is_none() || listed == limit || out.is_closed() {
                break;
            }
        }
        if out.json {
            out.end_array()?;
        }
        match before {
            _ if listed == 0 && !out.json => note("no job matches"),
            Some(id) if !out.is_closed() => note(format!("for more, use --all or --before {id}")),
            _ => {}
        }
        Ok(())
    }
}

fn row(job: &JobRecord, now: SystemTime) -> [String; 8] {
    let error = job.last_error().and_then(|error| error.trim_end().lines().last());
    let damage = job.damage().map(|damage| format!("damaged: {damage}"));
    [
        job.id().to_string(),
        job.state().to_string(),
        job.queue().to_owned(),
        job.tenant().unwrap_or("-").to_owned(),
        job.kind().to_owned(),
        job.attempts().to_string(),
        relative(job.created_at(), now),
        excerpt(damage.as_deref().or(error).unwrap_or(job.args())),
    ]
}

#[derive(Args)]
pub(crate) struct Show {
    /// The job
    id: JobId,
}

impl Show {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let client = store.open().await?;
        let job = client.job(self.id).await?.ok_or(Error::NotFound(self.id))?;
        if out.json {
            return out.values([json::job(&job)]);
        }
        let reasons = if job.state().is_final() { Vec::new() } else { client.why(self.id).await? };
        Table::default().print(out, fields(&job, &reasons, client.now().await?))?;
        if !job.history().is_empty() {
            out.lines([""])?;
        }
        let runs = job.history().iter().flat_map(run_rows);
        Table::new(["started", "took", "end", "worker", "error or reason"]).print(out, runs)
    }
}

fn fields(job: &JobRecord, reasons: &[Reason], now: SystemTime) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    let mut add = |name: &str, value: Option<String>| {
        rows.extend(value.map(|value| [name.to_owned(), value]));
    };
    add("id", Some(job.id().to_string()));
    add("kind", Some(job.kind().to_owned()));
    add("queue", Some(job.queue().to_owned()));
    add("tenant", job.tenant().map(str::to_owned));
    add("state", Some(job.state().to_string()));
    add("damage", job.damage().map(str::to_owned));
    reasons.iter().for_each(|reason| add("why", Some(reason.to_string())));
    add("cause", job.cancel_cause().map(|cause| cause.to_string()));
    add("priority", Some(job.priority().to_string()));
    add("attempts", Some(job.attempts().to_string()));
    add("interruptions", Some(job.interruptions().to_string()));
    add("crashes", Some(job.crashes().to_string()));
    add("created", Some(moment(job.created_at(), now)));
    add("due", Some(moment(job.due_at(), now)));
    add("start by", job.start_by().map(|time| moment(time, now)));
    add("finished", job.finished_at().map(|time| moment(time, now)));
    add(
        "key",
        job.key().zip(job.key_limit()).map(|(name, limit)| format!("{name} (limit {limit})")),
    );
    add("parents", (!job.parents().is_empty()).then(|| join(job.parents())));
    add("progress", job.progress().map(|at| format!("{} of {}", at.done(), at.total())));
    for (name, value) in job.all_metadata() {
        add("metadata", Some(format!("{name}: {value}")));
    }
    add("args", Some(job.args().to_owned()));
    add("checkpoint", job.checkpoint().map(str::to_owned));
    for (name, result) in job.steps() {
        add("step", Some(format!("{name}: {result}")));
    }
    add("output", job.output().map(str::to_owned));
    rows
}

/// A run's row, and one more for each further line of its error or its reason to snooze.
fn run_rows(run: &RunRecord) -> Vec<[String; 5]> {
    let mut cells = [
        timestamp(run.started_at()),
        run.duration().map(span).unwrap_or_default(),
        run.end().as_str().replace('_', " "),
        run.worker_name().to_owned(),
    ];
    let row = |line: &str| {
        let [started, took, end, worker] = std::mem::take(&mut cells);
        [started, took, end, worker, line.replace('\t', "    ")]
    };
    run.error()
        .or(run.snooze_reason())
        .unwrap_or_default()
        .trim_end()
        .split('\n')
        .map(row)
        .collect()
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Why {
    /// A job's id, or a queue's name
    #[arg(value_name = "ID|QUEUE")]
    subject: Option<String>,
    /// A queue's name, even if it looks like an id
    #[arg(long, value_name = "Q")]
    queue: Option<String>,
}

impl Why {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let client = store.open().await?;
        let reasons = match self.subject.as_deref().map(str::parse) {
            Some(Ok(id)) => client.why(id).await?,
            _ => client.why_queue(&self.queue.or(self.subject).unwrap_or_default()).await?,
        };
        if !out.json {
            return out.lines(reasons);
        }
        out.items(reasons.iter().map(json::reason))?;
        out.end_array()
    }
}
