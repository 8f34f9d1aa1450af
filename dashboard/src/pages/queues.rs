use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Response;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use winddown_core::{Counts, JobState, QueueRecord, Result};

use super::paging::Paging;
use crate::chart::Charts;
use crate::counts::Snapshot;
use crate::dashboard::Dashboard;
use crate::page::Frame;
use crate::shared::Latest;
use crate::text::{cut, number, span};

/// The chart says how old it is from this many seconds on.
const OLD_CHART: u64 = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Asked {
    /// A part of the names of the queues to show.
    name: String,
    page: usize,
}

#[derive(Template)]
#[template(path = "queues.html")]
struct Page<'a> {
    frame: &'a Frame,
    asked: &'a Asked,
    counted: Snapshot,
    charts: Latest<Charts>,
    /// Why the list of queues could not be read again.
    list_error: Option<String>,
    totals: Vec<Count>,
    rows: Vec<Row>,
    paging: Paging,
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

pub(crate) async fn show(
    State(dashboard): State<Dashboard>,
    frame: Frame,
    Query(asked): Query<Asked>,
) -> Response {
    frame.show(read(&dashboard, &frame, &asked).await)
}

async fn read<'a>(dashboard: &Dashboard, frame: &'a Frame, asked: &'a Asked) -> Result<Page<'a>> {
    // First, so that a store that is out of reach fails the page before any other wait.
    let workers = dashboard.client.workers().await?;
    let live = workers.iter().filter(|worker| !worker.is_overdue());
    let served: HashSet<_> = live.flat_map(|worker| worker.queues()).map(String::as_str).collect();

    let (listed, counted, charts) =
        tokio::join!(dashboard.queues(), dashboard.counts(), dashboard.charts());
    let (names, paging) = choose(&listed.value, &counted.latest.value, asked);
    // These are fresh, so that a pause shows at once.
    let queues = dashboard.client.named_queues(&names, &Counts::default()).await?;
    let row = |queue: QueueRecord| Row {
        counts: count(&counted, Some(queue.name())),
        unserved: queue.oldest_ready_age().is_some() && !served.contains(queue.name()),
        outline: charts.value.outline(queue.name()),
        queue,
    };
    let (rows, totals) = (queues.into_iter().map(row).collect(), count(&counted, None));
    Ok(Page { frame, asked, counted, charts, list_error: listed.error, totals, rows, paging })
}

/// The names of the queues on the page. `listed` lacks those that have no setting and no ready job.
fn choose<'a>(
    listed: &'a [QueueRecord],
    counts: &'a Counts,
    asked: &Asked,
) -> (Vec<&'a str>, Paging) {
    let mut urgency: BTreeMap<_, _> = counts.queues().map(|name| (name, (false, None))).collect();
    urgency.extend(listed.iter().map(|q| (q.name(), (q.is_paused(), q.oldest_ready_age()))));
    let mut queues = Vec::from_iter(urgency);
    queues.retain(|(name, _)| name.contains(&asked.name));

    let link = format!("queues?name={}&", utf8_percent_encode(&asked.name, NON_ALPHANUMERIC));
    let order = "Paused queues and the oldest backlogs come first.";
    let paging = Paging::new(link, asked.page, queues.len(), order);
    if paging.is_needed() {
        // Those that may be stuck must not hide on a late page.
        queues.sort_by_key(|(_, urgency)| Reverse(*urgency));
    }
    (paging.take(queues).into_iter().map(|(name, _)| name).collect(), paging)
}

fn count(counted: &Snapshot, queue: Option<&str>) -> Vec<Count> {
    let count = |&state| {
        let jobs = counted.count(queue, state);
        Count { state, jobs, text: counted.latest.age().map_or("…".to_owned(), |_| number(jobs)) }
    };
    JobState::ALL.iter().map(count).collect()
}
