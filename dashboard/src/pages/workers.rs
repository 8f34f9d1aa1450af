use std::collections::BTreeMap;
use std::time::SystemTime;

use askama::Template;
use axum::extract::State;
use axum::response::Response;
use winddown_core::{Client, Phase, Result, WorkerRecord};

use super::MOST_ROWS;
use crate::dashboard::Dashboard;
use crate::page::Frame;
use crate::text::{Moment, cut, number};

const PHASES: [Phase; 4] = [Phase::Running, Phase::Draining, Phase::Cancelling, Phase::Closing];
/// The most queues, and kinds, that are named for one worker.
const MOST_NAMES: usize = 12;

#[derive(Template)]
#[template(path = "workers.html")]
struct Page<'a> {
    frame: &'a Frame,
    workers: Vec<WorkerRecord>,
    left_out: usize,
    /// What a deploy changes.
    versions: BTreeMap<String, Fleet>,
    now: SystemTime,
}

#[derive(Default)]
struct Fleet {
    running: usize,
    stopping: usize,
    overdue: usize,
}

pub(crate) async fn show(State(dashboard): State<Dashboard>, frame: Frame) -> Response {
    frame.show(read(&dashboard.client, &frame).await)
}

async fn read<'a>(client: &Client, frame: &'a Frame) -> Result<Page<'a>> {
    let (mut workers, now) = tokio::try_join!(client.workers(), client.now())?;
    let mut versions = BTreeMap::<_, Fleet>::new();
    for worker in &workers {
        let fleet = versions.entry(cut(worker.version(), 40)).or_default();
        match worker.phase() {
            _ if worker.is_overdue() => fleet.overdue += 1,
            Phase::Running => fleet.running += 1,
            _ => fleet.stopping += 1,
        }
    }
    let left_out = workers.len().saturating_sub(MOST_ROWS);
    if left_out > 0 {
        workers.sort_by_key(|worker| worker.phase() == Phase::Running && !worker.is_overdue());
        workers.truncate(MOST_ROWS);
    }
    Ok(Page { frame, workers, left_out, versions, now })
}

/// Its slots in all its queues, if it says.
fn slots(worker: &WorkerRecord) -> Option<usize> {
    worker.queues().iter().map(|queue| worker.concurrency(queue)).sum()
}

fn status(worker: &WorkerRecord) -> String {
    if worker.is_overdue() { "overdue".to_owned() } else { worker.phase().to_string() }
}
