//! Enqueues the jobs of the flat-cost benchmarks.

use std::num::NonZeroU64;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::sleep_until;
use winddown::{Client, Job, JobSpec, Timing, Unique};

use crate::done;
use crate::options::Options;

/// Jobs in each call, by default.
const BULK: u64 = 1000;
/// Calls in each second, if one is.
const PACE: u64 = 100;
const HELD: &str = "held";
pub(crate) const LATER: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) n: u64,
    /// How long it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ms: Option<u64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    padding: String,
    /// Whether it sleeps for 0 to 2 ms, and has an output of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) busy: bool,
    /// Whether it waits for a message that never comes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) parks: bool,
    /// Whether it saves three steps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) steps: bool,
}

impl Job for Load {
    const KIND: &'static str = "load";
    type Output = Option<u64>;
}

/// What is special about the jobs.
#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Ready,
    Future,
    /// On a parent that is in the future, and that the jobs of one call share.
    Waiting,
    /// Of a kind that has no handler.
    Unknown,
    /// Of a tenant that is held.
    Held,
    /// Ready, until a worker has run it once.
    Parked,
    /// By its arguments.
    Unique,
    /// It replaces the holder of one of the keys.
    Replacing,
    /// With one of the keys, and a limit of 1.
    Keyed,
    /// Each waits for the one before it in its call.
    Chained,
    /// The last of each call waits for all the others.
    FanIn,
    Steps,
    /// A schedule enqueues it each second.
    Ticking,
}

impl FromStr for Sort {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "ready" => Self::Ready,
            "future" => Self::Future,
            "waiting" => Self::Waiting,
            "unknown" => Self::Unknown,
            "held" => Self::Held,
            "parked" => Self::Parked,
            "unique" => Self::Unique,
            "replacing" => Self::Replacing,
            "keyed" => Self::Keyed,
            "chained" => Self::Chained,
            "fan-in" => Self::FanIn,
            "steps" => Self::Steps,
            "ticking" => Self::Ticking,
            _ => bail!("{name:?} is not a sort; load.rs lists them"),
        })
    }
}

struct Template {
    sort: Sort,
    queues: NonZeroU64,
    tenants: Option<NonZeroU64>,
    /// How many jobs in a row have one tenant, or 0 for a random one each.
    stretch: u64,
    keys: NonZeroU64,
    ms: Option<u64>,
    padding: String,
    busy: bool,
}

impl Template {
    async fn store(&self, client: &Client, numbers: std::ops::Range<u64>) -> Result<()> {
        if self.sort != Sort::Ticking {
            client.enqueue_many(self.batch(numbers)).await?;
            return Ok(());
        }
        for n in numbers {
            let timing = Timing::every(Duration::from_secs(1));
            client.schedule(&format!("schedule{n}"), timing, self.job(n)).await?;
        }
        Ok(())
    }

    fn batch(&self, numbers: std::ops::Range<u64>) -> Vec<JobSpec> {
        let mut jobs = Vec::new();
        if self.sort == Sort::Waiting {
            jobs.push(self.job(numbers.start).delay(LATER));
        }
        for n in numbers.clone() {
            let (job, key) = (self.job(n), || format!("key{}", n % self.keys));
            jobs.push(match self.sort {
                Sort::Held => job.tenant(HELD),
                Sort::Future => job.delay(LATER),
                Sort::Waiting => job.after(jobs.first().map(JobSpec::id)),
                Sort::Unique => job.unique(Unique::by_args()),
                Sort::Replacing => job.unique(Unique::by_key(key()).replace()),
                Sort::Keyed => job.key(key(), 1),
                Sort::Chained => job.after(jobs.last().map(JobSpec::id)),
                Sort::FanIn if n + 1 == numbers.end => job.after(jobs.iter().map(JobSpec::id)),
                _ => job,
            });
        }
        jobs
    }

    fn job(&self, n: u64) -> JobSpec {
        let job = match self.sort {
            Sort::Unknown => JobSpec::raw("unknown", format!(r#"{{"n":{n}}}"#)),
            sort => {
                let (padding, parks) = (self.padding.clone(), sort == Sort::Parked);
                Load { n, ms: self.ms, padding, busy: self.busy, parks, steps: sort == Sort::Steps }
                    .into()
            }
        };
        let job = job.queue(queue_name(n % self.queues));
        let Some(tenants) = self.tenants else { return job };
        let number = n.checked_div(self.stretch).unwrap_or_else(|| fastrand::u64(..));
        job.tenant(format!("tenant{}", number % tenants))
    }
}

pub(crate) fn queue_name(index: u64) -> String {
    format!("queue{index}")
}

/// | Option | Default | Sets |
/// |---|---|---|
/// | `jobs` | | how many |
/// | `sort` | `ready` | or another [`Sort`], such as `future` or `fan-in` |
/// | `keys` | 1,000 | how many keys take turns |
/// | `callers` | 2 | how many calls are under way at once |
/// | `bulk` | 1,000 | the jobs in each call, unless a rate is set |
/// | `queues` | 1 | how many queues take turns |
/// | `tenants` | none | how many tenants the jobs have |
/// | `stretch` | 1 | how many jobs in a row have one tenant; with 0, each has a random one |
/// | `bytes` | 0 | the random text in each job's arguments |
/// | `ms` | none | how long each runs |
/// | `busy` | 0 | with 1, each sleeps for 0 to 2 ms and has an output of its own |
/// | `rate` | none | jobs a second |
pub(crate) async fn run(client: &Client, mut options: Options<'_>) -> Result<()> {
    let jobs: u64 = options.take("jobs")?.context("say how many, with jobs=N")?;
    let rate: Option<NonZeroU64> = options.take("rate")?;
    let bytes: usize = options.take("bytes")?.unwrap_or(0);
    let template = Template {
        sort: options.take("sort")?.unwrap_or(Sort::Ready),
        queues: options.take("queues")?.unwrap_or(NonZeroU64::MIN),
        tenants: options.take("tenants")?,
        stretch: options.take("stretch")?.unwrap_or(1),
        keys: options.take("keys")?.unwrap_or(1000.try_into()?),
        ms: options.take("ms")?,
        busy: options.take("busy")? == Some(1_u8),
        // Random, so that no store can compress it away.
        padding: std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect(),
    };
    // By default, one builds a batch while the store takes the other's.
    let callers: u32 = options.take("callers")?.unwrap_or(2);
    let bulk = options.take("bulk")?.map_or(BULK, NonZeroU64::get);
    options.finish()?;
    if template.sort == Sort::Held {
        for index in 0..template.queues.get() {
            client.tenant(&queue_name(index), HELD).hold(LATER).await?;
        }
    }

    let step = rate.map_or(bulk, |rate| rate.get().div_ceil(PACE));
    let (began, shared) = (Instant::now(), Arc::new((template, AtomicU64::new(0))));
    let caller = |_| {
        let (client, shared) = (client.clone(), Arc::clone(&shared));
        async move {
            let (template, next) = &*shared;
            let take =
                || Some(next.fetch_add(step, Ordering::Relaxed)).filter(|&first| first < jobs);
            while let Some(first) = take() {
                if let Some(rate) = rate {
                    let due = Duration::from_secs_f64(first as f64 / rate.get() as f64);
                    sleep_until((began + due).into()).await;
                }
                template.store(&client, first..jobs.min(first + step)).await?;
            }
            anyhow::Ok(())
        }
    };
    JoinSet::from_iter((0..callers).map(caller))
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    done(jobs, began);
    Ok(())
}
