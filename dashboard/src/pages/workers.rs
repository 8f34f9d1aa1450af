use std::collections::BTreeMap;
use std::time::SystemTime;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Response;
use serde::Deserialize;
use winddown_core::{Client, Phase, Result, WorkerRecord};

use super::paging::Paging;
use crate::dashboard::Dashboard;
use crate::page::Frame;
use crate::text::{Moment, cut, number, span};

const PHASES: [Phase; 4] = [Phase::Running, Phase::Draining, Phase::Cancelling, Phase::Closing];
/// The most queues, and kinds, that are named for one worker.
const MOST_NAMES: usize = 12;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Asked {
    page: usize,
}

#[derive(Template)]
#[template(path = "workers.html")]
struct Page<'a> {
    frame: &'a Frame,
    workers: Vec<WorkerRecord>,
    paging: Paging,
    /// What a deploy changes.
    versions: BTreeMap<String, Fleet>,
    now: SystemTime,
}

#[derive(Default)]
struct Fleet {
    running: usize,
    stopping: usize,
    overdue: usize,
    in_trouble: usize,
}

pub(crate) async fn show(
    State(dashboard): State<Dashboard>,
    frame: Frame,
    Query(asked): Query<Asked>,
) -> Response {
    frame.show(read(&dashboard.client, &frame, asked.page).await)
}

async fn read<'a>(client: &Client, frame: &'a Frame, page: usize) -> Result<Page<'a>> {
    let (mut workers, now) = tokio::try_join!(client.workers(), client.now())?;
    let mut versions = BTreeMap::<_, Fleet>::new();
    for worker in &workers {
        let fleet = versions.entry(cut(worker.version(), 40)).or_default();
        fleet.in_trouble += usize::from(worker.trouble().is_some());
        match worker.phase() {
            _ if worker.is_overdue() => fleet.overdue += 1,
            Phase::Running => fleet.running += 1,
            _ => fleet.stopping += 1,
        }
    }
    let order = "Those that are in trouble, stopping or overdue come first.";
    let paging = Paging::new("workers?".to_owned(), page, workers.len(), order);
    if paging.is_needed() {
        workers.sort_by_key(is_well);
    }
    Ok(Page { frame, workers: paging.take(workers), paging, versions, now })
}

fn is_well(worker: &WorkerRecord) -> bool {
    worker.phase() == Phase::Running && !worker.is_overdue() && worker.trouble().is_none()
}

/// Its slots in all its queues, if it says.
fn slots(worker: &WorkerRecord) -> Option<usize> {
    worker.queues().iter().map(|queue| worker.concurrency(queue)).sum()
}

fn status(worker: &WorkerRecord) -> String {
    if worker.is_overdue() { "overdue".to_owned() } else { worker.phase().to_string() }
}
