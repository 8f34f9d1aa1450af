//! `workers` and `schedules`.

use anyhow::Result;
use clap::Args;
use winddown::{Phase, ScheduleRecord, WorkerId, WorkerRecord};

use crate::exit::Code;
use crate::json;
use crate::output::{Output, note};
use crate::store::Store;
use crate::table::Table;
use crate::text::{excerpt, join, moment, relative};

#[derive(Args)]
pub(crate) struct Workers {
    /// Ask this worker to stop, as a first SIGTERM would
    #[arg(long, value_name = "ID")]
    stop: Option<WorkerId>,
}

impl Workers {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let client = store.open().await?;
        if let Some(id) = self.stop
            && !client.stop_worker(id).await?
        {
            return Err(Code::NotFound.because(format!("there is no live worker {id}")));
        }
        let workers = client.workers().await?;
        if out.json {
            out.items(workers.iter().map(json::worker))?;
            return out.end_array();
        }
        if workers.is_empty() {
            note("no worker is running");
        }
        let header = ["id", "name", "phase", "jobs", "seen", "queues", "kinds", "version"];
        Table::new(header).print(out, workers.iter().map(worker_row))
    }
}

fn worker_row(worker: &WorkerRecord) -> [String; 8] {
    let phase = match worker.phase() {
        _ if worker.is_overdue() => "lease ended".to_owned(),
        Phase::Running if worker.is_stop_requested() => "asked to stop".to_owned(),
        phase => phase.to_string(),
    };
    let with_slots = |queue: &String| match worker.concurrency(queue) {
        Some(slots) => format!("{queue} ({slots})"),
        None => queue.clone(),
    };
    [
        worker.id().to_string(),
        worker.name().to_owned(),
        phase,
        worker.jobs().to_string(),
        relative(worker.seen_at()),
        join(worker.queues().iter().map(with_slots)),
        excerpt(&join(worker.kinds())),
        worker.version().to_owned(),
    ]
}

pub(crate) async fn schedules(store: &Store, out: &mut Output) -> Result<()> {
    let schedules = store.open().await?.schedules().await?;
    if out.json {
        out.items(schedules.iter().map(json::schedule))?;
        return out.end_array();
    }
    if schedules.is_empty() {
        note("there is no schedule");
    }
    let row = |schedule: &ScheduleRecord| {
        [
            schedule.name().to_owned(),
            schedule.timing().to_string(),
            schedule.next_tick().map_or("never".to_owned(), moment),
            schedule.queue().to_owned(),
            schedule.kind().to_owned(),
            excerpt(schedule.args()),
        ]
    };
    let header = ["name", "timing", "next tick", "queue", "kind", "args"];
    Table::new(header).print(out, schedules.iter().map(row))
}
