//! Tells workers of new jobs. SQLite cannot notify, so this polls for those of other connections.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::oneshot;
use winddown_core::Result;
use winddown_core::store::Heard;

use crate::cells::Lossy;
use crate::database;
use crate::fault::Outcome;
use crate::file::{Link, StoreFile};
use crate::statements::{Driver, Statements};

/// Each look costs about 0.1 ms, so they are further apart once nothing has changed for a while.
const BUSY_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_INTERVAL: Duration = Duration::from_millis(25);
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// The most new jobs whose queues are read.
const MOST_NAMED: i64 = 100;

/// The workers on one store value, which need not poll for what it enqueues.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnWorkers(Arc<Mutex<Vec<Weak<Heard>>>>);

impl OwnWorkers {
    pub(crate) fn tell(&self, hint: impl Fn(&Heard)) {
        self.0.lock().retain(|heard| heard.upgrade().inspect(|heard| hint(heard)).is_some());
    }

    /// Returns what hears of each change from now on. Its thread ends when that is dropped.
    pub(crate) async fn add(&self, file: &Arc<StoreFile>, queues: &[String]) -> Result<Arc<Heard>> {
        let heard = Arc::new(Heard::new(queues));
        let (started, has_started) = oneshot::channel();
        let (own, weak) = (Arc::clone(file), Arc::downgrade(&heard));
        database::spawn(move || match own.connect() {
            Ok(link) => watch(&link, &weak, started),
            Err(error) => drop(started.send(error)),
        })?;
        if let Ok(error) = has_started.await {
            return Err(error.into_error(file.path()));
        }
        let mut workers = self.0.lock();
        workers.retain(|other| other.strong_count() > 0);
        workers.push(Arc::downgrade(&heard));
        Ok(heard)
    }
}

/// For changes that add no row, and so would go unnoticed.
pub(crate) fn wake_workers(connection: &dyn Driver) -> Outcome<()> {
    connection.run("UPDATE winddown_meta SET wakes = wakes + 1", []).map(drop)
}

fn watch(link: &Link, heard: &Weak<Heard>, started: impl Sized) {
    // `data_version` would also move with every idle worker's poll. A failed read counts as one
    // change: the exchange that follows meets the fault and reports it.
    let mark = || -> Option<(Option<i64>, i64)> {
        let read = "SELECT (SELECT wakes FROM winddown_meta), coalesce((SELECT max(seq) FROM winddown_jobs), 0)";
        link.with(|own| own.prepare_cached(read).ok()?.query_row([], |row| row.try_into()).ok())
    };
    let (mut last, mut changed_at) = (mark(), Instant::now());
    drop(started);
    loop {
        let idle = changed_at.elapsed() > IDLE_AFTER;
        std::thread::sleep(if idle { IDLE_INTERVAL } else { BUSY_INTERVAL });
        let Some(heard) = heard.upgrade() else { return };
        let mark = mark();
        let is_named = match (std::mem::replace(&mut last, mark), mark) {
            (before, now) if before == now => continue,
            (Some((wakes, before)), Some((same, now))) if wakes == same => {
                (1..=MOST_NAMED).contains(&now.saturating_sub(before))
                    && link.with(|own| name_queues(own, before + 1..=now, &heard)).is_ok()
            }
            _ => false,
        };
        if !is_named {
            heard.add_any();
        }
        changed_at = Instant::now();
    }
}

fn name_queues(
    connection: &Connection,
    seqs: impl Iterator<Item = i64>,
    heard: &Heard,
) -> Outcome<()> {
    for seq in seqs {
        let queue = connection.first("SELECT queue FROM winddown_jobs WHERE seq = ?1", [seq])?;
        queue.inspect(|(Lossy(queue),)| heard.add(queue));
    }
    Ok(())
}
