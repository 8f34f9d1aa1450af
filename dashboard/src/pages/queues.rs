use std::collections::BTreeMap;

use askama::Template;
use axum::extract::State;
use axum::response::Response;
use winddown_core::{JobState, QueueRecord, Result};

use super::MOST_ROWS;
use crate::chart::{self, Chart};
use crate::counts::Snapshot;
use crate::dashboard::Dashboard;
use crate::page::Frame;
use crate::text::{number, span};

#[derive(Template)]
#[template(path = "queues.html")]
struct Page<'a> {
    frame: &'a Frame,
    counted: Snapshot,
    totals: Vec<Count>,
    chart: Chart,
    rows: Vec<Row>,
    left_out: usize,
}

struct Row {
    queue: QueueRecord,
    counts: Vec<Count>,
    /// It has ready jobs, and no live worker works it.
    unserved: bool,
    outline: String,
}

struct Count {
    state: JobState,
    jobs: u64,
    text: String,
}

pub(crate) async fn show(State(dashboard): State<Dashboard>, frame: Frame) -> Response {
    frame.show(read(&dashboard, &frame).await)
}

async fn read<'a>(
    Dashboard { client, counts, .. }: &Dashboard,
    frame: &'a Frame,
) -> Result<Page<'a>> {
    let (counted, now) = (counts.get(client).await, client.now().await?);
    let (mut queues, minutes, workers) = tokio::try_join!(
        client.queues_with(&counted.counts),
        client.throughput(now - chart::SPAN),
        client.workers()
    )?;
    let mut by_queue = BTreeMap::<_, Vec<_>>::new();
    minutes.iter().for_each(|minute| by_queue.entry(minute.queue()).or_default().push(minute));

    let (totals, left_out) = (count(&counted, &queues), queues.len().saturating_sub(MOST_ROWS));
    if left_out > 0 {
        // Those that may be stuck must not be the ones left out.
        queues
            .sort_by_key(|queue| std::cmp::Reverse((queue.is_paused(), queue.oldest_ready_age())));
    }
    let row = |queue: QueueRecord| {
        let live = workers.iter().filter(|worker| !worker.is_overdue());
        let served = live.flat_map(|worker| worker.queues()).any(|name| name == queue.name());
        Row {
            counts: count(&counted, std::slice::from_ref(&queue)),
            unserved: queue.oldest_ready_age().is_some() && !served,
            outline: Chart::new(by_queue.remove(queue.name()).unwrap_or_default(), now).outline(),
            queue,
        }
    };
    let rows = queues.into_iter().take(MOST_ROWS).map(row).collect();
    Ok(Page { frame, counted, totals, chart: Chart::new(&minutes, now), rows, left_out })
}

fn count(counted: &Snapshot, queues: &[QueueRecord]) -> Vec<Count> {
    let count = |&state| {
        let jobs = queues.iter().map(|queue| counted.count(queue, state)).sum();
        Count { state, jobs, text: counted.age().map_or("…".to_owned(), |_| number(jobs)) }
    };
    JobState::ALL.iter().map(count).collect()
}
