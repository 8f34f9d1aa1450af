//! `stats`, `pause`, `resume` and `limit`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use winddown::{Client, Counts, Filter, JobState, QueueRecord, Rate};

use crate::json;
use crate::output::{Output, note};
use crate::store::Store;
use crate::table::Table;
use crate::text::{join, span};

#[derive(Args)]
pub(crate) struct Stats {
    /// Read only this queue; may be repeated
    #[arg(long = "queue", value_name = "Q")]
    names: Vec<String>,
}

impl Stats {
    pub(crate) async fn run(mut self, store: &Store, out: &mut Output) -> Result<()> {
        let client = store.open().await?;
        self.names.sort();
        self.names.dedup();
        let queues = match self.names.as_slice() {
            [] => client.queues().await?,
            names => client.named_queues(names, &client.named_counts(names).await?).await?,
        };
        print_stats(&queues, out)
    }
}

fn print_stats(queues: &[QueueRecord], out: &mut Output) -> Result<()> {
    if out.json {
        return out.values([json::stats(queues)]);
    }
    if queues.is_empty() {
        note("the store holds no job");
    }
    let states = JobState::ALL.iter().map(|state| state.as_str());
    let header = ["queue"].into_iter().chain(states).chain(["oldest ready", "settings"]);
    let row = |queue: &QueueRecord| {
        let mut row = vec![queue.name().to_owned()];
        row.extend(JobState::ALL.iter().map(|&state| queue.count(state).to_string()));
        row.extend([queue.oldest_ready_age().map_or("-".to_owned(), span), settings(queue)]);
        row
    };
    Table::new(header).print(out, queues.iter().map(row))
}

fn settings(queue: &QueueRecord) -> String {
    let rate =
        |rate: Rate| format!("rate {}/{}", rate.jobs(), humantime::Duration::from(rate.period()));
    let settings = [
        queue.is_paused().then(|| "paused".to_owned()),
        queue.concurrency_limit().map(|limit| format!("concurrency {limit}")),
        queue.rate_limit().map(rate),
    ];
    join(settings.into_iter().flatten())
}

pub(crate) async fn pause(
    queue: &str,
    paused: bool,
    store: &Store,
    out: &mut Output,
) -> Result<()> {
    let client = store.open().await?;
    if paused {
        client.pause(queue).await?
    } else {
        client.resume(queue).await?
    }
    show_settings(&client, queue, out).await
}

#[derive(Args)]
pub(crate) struct Limit {
    queue: String,
    /// The most jobs that may run at once, or "none"
    #[arg(long, value_name = "N", value_parser = |text: &str| setting(text, |n| Ok(n.parse::<u32>()?)))]
    concurrency: Option<Setting<u32>>,
    /// The most jobs that may start in a span of time, such as 50/s or 1000/15m, or "none"
    #[arg(long, value_name = "N/D", value_parser = |text: &str| setting(text, rate))]
    rate: Option<Setting<Rate>>,
}

/// A limit, or its lifting. To clap, a nested `Option` would mean a flag with no value.
type Setting<T> = Option<T>;

fn setting<T>(text: &str, parse: fn(&str) -> Result<T>) -> Result<Setting<T>> {
    (text != "none").then(|| parse(text)).transpose()
}

fn rate(text: &str) -> Result<Rate> {
    let (jobs, period) = text.split_once('/').context("write it like 50/s or 1000/15m")?;
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    Ok(Rate::new(jobs.parse()?, humantime::parse_duration(&format!("{one}{period}"))?))
}

impl Limit {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let client = store.open().await?;
        if let Some(jobs) = self.concurrency {
            client.limit_concurrency(&self.queue, jobs).await?;
        }
        if let Some(rate) = self.rate {
            let set = client.limit_rate(&self.queue, rate).await;
            set.context(match self.concurrency {
                Some(_) => "the concurrency was set, but not the rate",
                None => "the rate was not set",
            })?;
        }
        show_settings(&client, &self.queue, out).await
    }
}

async fn show_settings(client: &Client, name: &str, out: &mut Output) -> Result<()> {
    // Counting a large store is slow, and this is used in a hurry.
    let queues = client.named_queues(&[name], &Counts::default()).await?;
    let queue = queues.first();
    if out.json {
        return out.values([json::settings(queue)]);
    }
    let settings = queue.map(settings).filter(|settings| !settings.is_empty());
    out.lines([format!("{name}: {}", settings.as_deref().unwrap_or("not paused, no limit"))])?;
    // Any name is accepted, so this is the only sign of a mistyped one.
    let any = Filter::new().queue(name).limit(1);
    let found = client.list(any.search_time(Duration::from_millis(200))).await?;
    if found.items().is_empty() && found.next().is_none() {
        note(format!("queue {name:?} holds no job; `winddown stats` lists those that do"));
    }
    Ok(())
}
