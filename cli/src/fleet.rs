//! `workers`, `stop-worker`, `schedules` and `unschedule`.

use std::time::SystemTime;

use anyhow::Result;
use winddown::{Phase, ScheduleRecord, WorkerId, WorkerRecord};

use crate::exit::Code;
use crate::json;
use crate::output::{Output, note};
use crate::store::Store;
use crate::table::Table;
use crate::text::{excerpt, join, moment, relative};

pub(crate) async fn workers(store: &Store, out: &mut Output) -> Result<()> {
    let client = store.open().await?;
    let workers = client.workers().await?;
    if out.json {
        out.items(workers.iter().map(json::worker))?;
        return out.end_array();
    }
    if workers.is_empty() {
        note("no worker is running");
    }
    let now = client.now().await?;
    let header = ["id", "name", "phase", "jobs", "seen", "queues", "kinds", "version", "trouble"];
    Table::new(header).print(out, workers.iter().map(|worker| worker_row(worker, now)))
}

pub(crate) async fn stop_worker(id: WorkerId, store: &Store, out: &mut Output) -> Result<()> {
    if !store.open().await?.stop_worker(id).await? {
        return Err(Code::NotFound.because(format!("there is no live worker {id}")));
    }
    note("the worker was asked to stop; `winddown workers` shows how far it has got");
    if !out.json {
        return out.lines([id]);
    }
    out.items([json::changed(id)])?;
    out.end_array()
}

fn worker_row(worker: &WorkerRecord, now: SystemTime) -> [String; 9] {
    let phase = match worker.phase() {
        _ if worker.is_overdue() => "overdue".to_owned(),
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
        relative(worker.seen_at(), now),
        join(worker.queues().iter().map(with_slots)),
        excerpt(&join(worker.kinds())),
        worker.version().to_owned(),
        worker.trouble().unwrap_or_default().to_owned(),
    ]
}

pub(crate) async fn schedules(store: &Store, out: &mut Output) -> Result<()> {
    let client = store.open().await?;
    let schedules = client.schedules().await?;
    if out.json {
        out.items(schedules.iter().map(json::schedule))?;
        return out.end_array();
    }
    if schedules.is_empty() {
        note("there is no schedule");
    }
    let now = client.now().await?;
    let header = ["name", "timing", "next tick", "queue", "tenant", "kind", "args"];
    Table::new(header).print(out, schedules.iter().map(|schedule| schedule_row(schedule, now)))
}

fn schedule_row(schedule: &ScheduleRecord, now: SystemTime) -> [String; 7] {
    let name = schedule.name().to_owned();
    if let Some(damage) = schedule.damage() {
        let (unknown, damage) = (|| "-".to_owned(), format!("damaged: {damage}"));
        return [name, unknown(), unknown(), unknown(), unknown(), unknown(), damage];
    }
    [
        name,
        schedule.timing().to_string(),
        schedule.next_tick().map_or("never".to_owned(), |tick| moment(tick, now)),
        schedule.queue().to_owned(),
        schedule.tenant().unwrap_or("-").to_owned(),
        schedule.kind().to_owned(),
        excerpt(schedule.args()),
    ]
}

pub(crate) async fn unschedule(name: &str, store: &Store, out: &mut Output) -> Result<()> {
    if !store.open().await?.unschedule(name).await? {
        let message = format!("there is no schedule {name:?}; `winddown schedules` lists them");
        return Err(Code::NotFound.because(message));
    }
    note("the schedule was removed; a program that stores it as it starts will bring it back");
    if !out.json {
        return out.lines([name]);
    }
    out.items([serde_json::json!({"name": name})])?;
    out.end_array()
}
