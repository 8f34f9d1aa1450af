//! `cancel`, `retry`, `reschedule` and `delete`, by id or by filter.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::Args;
use winddown::JobState::{Cancelled, Completed, Failed, Ready, Running, Scheduled, Waiting};
use winddown::{Client, Error, Filter, JobId, JobRecord, JobState, RetryFrom};

use crate::exit::{self, Code};
use crate::jobs::{BATCH, Matching};
use crate::json;
use crate::output::{Output, note};
use crate::store::Store;
use crate::text::{count, join};

/// What core's refusal of a plain retry asks for, in the command's words.
const FROM_FLAGS: &str = "--from-start, --from-step NAME or --from-where-it-stopped";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action<'a> {
    Cancel,
    Retry(Option<&'a RetryFrom>),
    Reschedule(SystemTime),
    Delete,
}

impl Action<'_> {
    fn done(self) -> &'static str {
        match self {
            Self::Cancel => "cancelled",
            Self::Retry(_) => "retried",
            Self::Reschedule(_) => "rescheduled",
            Self::Delete => "deleted",
        }
    }

    fn states(self) -> &'static [JobState] {
        match self {
            Self::Cancel => &[Waiting, Scheduled, Ready, Running],
            Self::Retry(_) => &[Failed, Cancelled],
            Self::Reschedule(_) => &[Waiting, Scheduled, Ready],
            Self::Delete => &[Waiting, Scheduled, Ready, Completed, Failed, Cancelled],
        }
    }

    fn is_retry(self) -> bool {
        matches!(self, Self::Retry(_))
    }

    fn rule(self) -> String {
        format!("only jobs in these states can be {}: {}", self.done(), join(self.states()))
    }

    async fn one(self, client: &Client, id: JobId) -> winddown::Result<bool> {
        match self {
            Self::Cancel => client.cancel(id).await,
            Self::Retry(None) => client.retry(id).await,
            Self::Retry(Some(from)) => client.retry_from(id, from.clone()).await,
            Self::Reschedule(time) => client.reschedule(id, time).await,
            Self::Delete => client.delete(id).await,
        }
    }

    /// Returns the jobs that were changed, and where to go on from.
    async fn many(
        self,
        client: &Client,
        filter: Filter,
    ) -> winddown::Result<(Vec<JobId>, Option<JobId>)> {
        let batch = match self {
            Self::Cancel => client.cancel_many(filter.limit(BATCH)).await?,
            // With a limit it would leave out the newest.
            Self::Retry(from) => {
                let retried = match from {
                    None => client.retry_many(filter).await?,
                    Some(from) => client.retry_many_from(filter, from.clone()).await?,
                };
                return Ok((retried.ids().to_vec(), None));
            }
            Self::Reschedule(time) => client.reschedule_many(filter.limit(BATCH), time).await?,
            Self::Delete => client.delete_many(filter.limit(BATCH)).await?,
        };
        Ok((batch.items().to_vec(), batch.next()))
    }
}

#[derive(Args)]
pub(crate) struct Retry {
    /// Forget the checkpoint and all steps, so that they are done again
    #[arg(long, group = "from")]
    from_start: bool,
    /// Forget the checkpoint, this step and those that finished after it
    #[arg(long, group = "from", value_name = "NAME")]
    from_step: Option<String>,
    /// Keep them all; this is the default, unless a follow-up may have undone them
    #[arg(long, group = "from")]
    from_where_it_stopped: bool,
    #[command(flatten)]
    targets: Targets,
}

impl Retry {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let from = (self.from_step.map(RetryFrom::Step))
            .or(self.from_start.then_some(RetryFrom::Start))
            .or(self.from_where_it_stopped.then_some(RetryFrom::WhereItStopped));
        self.targets.run(Action::Retry(from.as_ref()), store, out).await
    }
}

#[derive(Args)]
pub(crate) struct Reschedule {
    /// How long from now, such as 30s or 2h
    #[arg(long, value_name = "D", default_value = "0s", value_parser = humantime::parse_duration)]
    delay: Duration,
    #[command(flatten)]
    targets: Targets,
}

impl Reschedule {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        // Only the store's clock judges due times.
        let time = store.open().await?.now().await?.checked_add(self.delay);
        let time = time.ok_or_else(|| Code::Usage.because("the delay is too long"))?;
        self.targets.run(Action::Reschedule(time), store, out).await
    }
}

#[derive(Args)]
pub(crate) struct Targets {
    /// The jobs, unless a filter names them
    #[arg(value_name = "ID", conflicts_with_all = ["Matching", "all"])]
    ids: Vec<JobId>,
    /// Take every job, with no need for a filter
    #[arg(long)]
    all: bool,
    /// Print the ids of the jobs that match, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    matching: Matching,
}

impl Targets {
    pub(crate) async fn run(
        mut self,
        action: Action<'_>,
        store: &Store,
        out: &mut Output,
    ) -> Result<()> {
        if self.ids.is_empty() && self.matching.is_empty() && !self.all {
            let message = "name the jobs: give their ids, a filter such as --queue Q, or --all";
            return Err(Code::Usage.because(message));
        }
        let states = &mut self.matching.states;
        if states.iter().any(|state| !action.states().contains(state)) {
            return Err(Code::Usage.because(action.rule()));
        }
        if states.is_empty() {
            // A cancelled job was called off on purpose, or has been replaced.
            states.extend(if action.is_retry() { &[Failed] } else { action.states() });
        }

        let (client, dry_run) = (store.open().await?, self.dry_run);
        let mut change = Change { client, action, dry_run, out, changed: 0 };
        let result = match self.ids.as_slice() {
            [] => change.by_filter(self.matching.filter()).await,
            ids => change.by_id(ids).await,
        };
        let summary = change.summary();
        out.end_progress();
        if out.json {
            out.end_array()?;
        }
        result.map_err(|error| exit::after(&error, &summary)).map(|()| note(summary))
    }
}

struct Change<'a> {
    client: Client,
    action: Action<'a>,
    dry_run: bool,
    out: &'a mut Output,
    changed: u64,
}

impl Change<'_> {
    /// Goes on past a job that cannot be changed, and then fails.
    async fn by_id(&mut self, ids: &[JobId]) -> Result<()> {
        let (mut refusals, mut ids) = (Vec::new(), ids.to_vec());
        if self.action == Action::Delete {
            // Newest first, since a parent stays until its dependants have gone.
            ids.sort_by(|a, b| b.cmp(a));
        }
        for id in ids {
            match self.one(id).await? {
                Some(refusal) => refusals.push(refusal),
                None => self.record(&[id])?,
            }
        }
        let (codes, messages): (Vec<_>, Vec<_>) = refusals.into_iter().unzip();
        codes.into_iter().min().map_or(Ok(()), |code| Err(code.because(messages.join("\n"))))
    }

    /// Changes a job, or says why not.
    async fn one(&self, id: JobId) -> Result<Option<(Code, String)>> {
        let refuse = |message| Ok(Some((Code::WrongState, message)));
        let changed =
            if self.dry_run { Ok(false) } else { self.action.one(&self.client, id).await };
        match (changed, self.action) {
            (Ok(true), _) => return Ok(None),
            (Ok(false), _) => {}
            (Err(error @ Error::ParentGone { .. }), _) => return refuse(error.to_string()),
            (Err(Error::Invalid(fault)), Action::Retry(None)) => {
                return refuse(format!("{fault}, with {FROM_FLAGS}"));
            }
            (Err(Error::Invalid(fault)), Action::Retry(Some(_))) => {
                return refuse(format!("job {id} was not retried: {fault}"));
            }
            (Err(error), _) => return Err(error.into()),
        }
        let Some(job) = self.client.job(id).await? else {
            return Ok(Some((Code::NotFound, Error::NotFound(id).to_string())));
        };
        let fault = match job.state() {
            _ if self.action.is_retry() => match job.why_not_retried(self.client.now().await?) {
                why if self.dry_run && !why.is_certain() => return Ok(None),
                why => format!("cannot be retried: {why}"),
            },
            state if !self.action.states().contains(&state) => {
                format!("is {state}, and {}", self.action.rule())
            }
            _ if self.dry_run => return Ok(None),
            state if self.action == Action::Delete && state.is_final() => {
                "is a parent that another job still needs; delete that job first".to_owned()
            }
            Running => "is already being cancelled".to_owned(),
            state => format!("has just become {state}; try again"),
        };
        refuse(format!("job {id} {fault}"))
    }

    /// Finds the jobs a batch at a time, keeping only each batch's range of ids, and then changes
    /// them. That gives the bar its total, and leaves alone the jobs that are enqueued meanwhile.
    async fn by_filter(&mut self, filter: Filter) -> Result<()> {
        self.out.start_progress(None)?;
        let (mut ranges, mut found, mut page) = (Vec::new(), 0, Some(filter.clone().limit(BATCH)));
        let mut has_follow_up = false;
        while let Some(range) = page {
            let batch = self.client.list(range.clone()).await?;
            let ids: Vec<_> = batch.items().iter().map(JobRecord::id).collect();
            ranges.extend(ids.first().zip(ids.last()).map(|(&newest, &oldest)| (newest, oldest)));
            has_follow_up |= batch.items().iter().any(|job| job.follow_up().is_some());
            found += ids.len() as u64;
            self.out.progress(found, format!("found {}", count(found, "job")));
            if self.dry_run {
                self.record(&ids)?;
            }
            page = batch.next().map(|id| range.before(id));
        }
        if self.dry_run {
            return Ok(());
        }

        // Parents must be retried before their dependants, and a key's line keeps its order.
        if self.action.is_retry() {
            ranges.reverse();
        }
        self.out.start_progress(Some(found))?;
        let mut rejection = None;
        for (newest, oldest) in ranges {
            let mut before = Some(just_above(newest));
            while let Some(id) = before {
                let range = filter.clone().down_to(oldest).before(id);
                let (changed, next) = match self.action.many(&self.client, range).await {
                    // It changed none of this range, but may change those of another.
                    Err(error @ Error::Store { rejected: true, .. }) => {
                        rejection.get_or_insert(error);
                        break;
                    }
                    result => result?,
                };
                self.record(&changed)?;
                before = next;
            }
        }
        self.out.end_progress();
        if let Some(error) = rejection.filter(|_| self.changed == 0) {
            return Err(error.into());
        }
        if self.changed < found {
            let passed = count(found - self.changed, "matching job");
            note(format!("passed over {passed}; give the id of one to see why"));
            if has_follow_up && self.action == Action::Retry(None) {
                note(format!("a job that has a follow-up and finished steps needs {FROM_FLAGS}"));
            }
        }
        Ok(())
    }

    fn record(&mut self, ids: &[JobId]) -> Result<()> {
        self.changed += ids.len() as u64;
        self.out.progress(self.changed, self.summary());
        if self.out.json {
            self.out.items(ids.iter().map(json::changed))
        } else {
            self.out.lines(ids)
        }
    }

    fn summary(&self) -> String {
        let (jobs, done) = (count(self.changed, "job"), self.action.done());
        match self.action {
            // Only the store can say which of them it would pass over.
            Action::Retry(_) | Action::Delete if self.dry_run => {
                format!("at most {jobs} would be {done}")
            }
            _ if self.dry_run => format!("{jobs} would be {done}"),
            _ => format!("{jobs} {done}"),
        }
    }
}

fn just_above(id: JobId) -> JobId {
    JobId::from_bytes(u128::from_be_bytes(*id.as_bytes()).saturating_add(1).to_be_bytes())
}
