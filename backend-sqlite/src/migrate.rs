//! Migrating a file from format 1 to format 2.
//!
//! It is one transaction, which stays open on the writer's connection from step to step. If a step
//! fails or the future is dropped, that connection closes, which rolls it back.
//!
//! The steps run the parts of the exported script. The part that converts jobs is run for one range
//! of them at a time, because SQLite keeps in memory a copy of each page that a statement changes.

use std::path::Path;
use std::sync::Once;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, DropBehavior, ErrorCode};
use winddown_core::store::{self, Expired, Migrator, OldWorker, Step};
use winddown_core::{Error, Result, WorkerId};

use crate::cells::Lossy;
use crate::clock::now;
use crate::database::Database;
use crate::fault::{Fault, Outcome};
use crate::lease::Leases;
use crate::locking::begin;
use crate::rows::Id;
use crate::statements::Statements;
use crate::{format, scripts};

/// A range ends with the job that reaches either of these.
const RANGE_JOBS: u64 = 5000;
const RANGE_BYTES: i64 = 4 << 20;

/// How many parts of the script read every job before any is converted.
const SCANS: u64 = 3;
/// Converting a job takes about as long as this many of those reads.
const CONVERSION: u64 = 12;
/// How many indexes of the jobs are made afterwards, each with one such read.
const INDEXES: u64 = 5;

/// Migrates the file at `path`, which `writer` has open, unless another process does it first.
pub(crate) async fn run(writer: &Database, path: &Path) -> Result<()> {
    let mut migration =
        Migration { writer, path, next: Part::Lock, jobs: 0, lock_warning: Once::new() };
    store::migrate(&format!("{path:?}"), &mut migration).await
}

struct Migration<'a> {
    writer: &'a Database,
    path: &'a Path,
    next: Part,
    /// How many the store has. It is known once the lock is held.
    jobs: u64,
    lock_warning: Once,
}

#[derive(Clone, Copy)]
enum Part {
    Lock,
    Check,
    Tables,
    Additions,
    /// The range that starts at the `seq` of `low`, with so many jobs before it.
    Jobs {
        low: i64,
        converted: u64,
    },
    Finish,
}

/// What came of asking for the write lock. Only `Held` leaves a transaction open.
enum Lock {
    Held { jobs: u64 },
    Busy,
    Blocked(Vec<OldWorker>),
    AlreadyMigrated,
}

#[async_trait]
impl Migrator for Migration<'_> {
    async fn step(&mut self) -> Result<Step> {
        let leases = Leases::beside(self.path);
        self.next = match self.next {
            Part::Lock => match self.call(move |connection| lock(connection, &leases)).await? {
                Lock::Held { jobs } => {
                    self.jobs = jobs;
                    Part::Check
                }
                Lock::Busy => {
                    self.warn_of_lock();
                    Part::Lock
                }
                Lock::Blocked(workers) => return Ok(Step::Blocked(workers)),
                Lock::AlreadyMigrated => return Ok(Step::Done),
            },
            Part::Check => self.execute(scripts::CHECK).await.map(|()| Part::Tables)?,
            Part::Tables => {
                self.execute(scripts::TABLES).await?;
                self.call(refuse_obstacles).await.map(|()| Part::Additions)?
            }
            Part::Additions => {
                self.execute(scripts::ADDITIONS).await?;
                Part::Jobs { low: i64::MIN, converted: 0 }
            }
            Part::Jobs { low, converted } => {
                let (jobs, rest) = self.call(move |connection| convert(connection, low)).await?;
                rest.map_or(Part::Finish, |low| Part::Jobs { low, converted: converted + jobs })
            }
            Part::Finish => {
                self.execute(scripts::ENQUEUE).await?;
                self.execute(scripts::FINISH).await?;
                return self.execute("COMMIT").await.map(|()| Step::Done);
            }
        };
        Ok(self.progress())
    }
}

impl Migration<'_> {
    fn progress(&self) -> Step {
        let total = (SCANS + CONVERSION + INDEXES) * self.jobs;
        let done = match self.next {
            Part::Lock | Part::Check => 0,
            Part::Tables => self.jobs,
            Part::Additions => 2 * self.jobs,
            Part::Jobs { converted, .. } => SCANS * self.jobs + CONVERSION * converted,
            Part::Finish => (SCANS + CONVERSION) * self.jobs,
        };
        Step::Part { done, total }
    }

    /// Another's migration cannot be told from any other transaction, so both are waited for.
    fn warn_of_lock(&self) {
        self.lock_warning.call_once(|| {
            tracing::warn!(
                "waiting for the write lock on {:?}: another process is migrating it, or a \
                 connection has a transaction open",
                self.path
            );
        });
    }

    async fn execute(&self, sql: &'static str) -> Result<()> {
        self.call(move |connection| Ok(connection.execute_batch(sql)?)).await
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let call = move |connection: &mut Connection| {
            let result = call(connection);
            // So that the file is unlocked by the time that the caller has the error.
            if result.is_err() && !connection.is_autocommit() {
                connection.execute_batch("ROLLBACK")?;
            }
            result.map_err(|fault| explain(connection, fault))
        };
        self.writer.call(call).await
    }
}

/// Takes the write lock, and keeps it if there is a migration to do and no worker is in its way.
fn lock(connection: &Connection, leases: &Leases) -> Outcome<Lock> {
    let is_migrated = || format::usable_version(connection).map(|found| found >= format::CURRENT);
    let mut transaction = match begin(connection) {
        // The one that migrated may have gone straight on to other writes.
        Err(fault) if fault.is_busy() && is_migrated()? => return Ok(Lock::AlreadyMigrated),
        Err(fault) if fault.is_busy() => return Ok(Lock::Busy),
        begun => begun?,
    };
    if is_migrated()? {
        return Ok(Lock::AlreadyMigrated);
    }
    let live = retire_dead_workers(connection, leases)?;
    if !live.is_empty() {
        return Ok(Lock::Blocked(live));
    }
    let jobs = connection.first("SELECT count(*) FROM winddown_jobs", [])?;
    let (jobs,): (i64,) = jobs.unwrap_or_default();
    transaction.set_drop_behavior(DropBehavior::Ignore);
    Ok(Lock::Held { jobs: jobs.unsigned_abs() })
}

/// Marks gone the workers that a rescue would, and returns the others.
fn retire_dead_workers(connection: &Connection, leases: &Leases) -> Outcome<Vec<OldWorker>> {
    // No worker can have a record whose id is damaged.
    connection.run("UPDATE winddown_workers SET gone = 1 WHERE length(id) <> 16", [])?;
    let read = "SELECT id, name, lease_ms FROM winddown_workers WHERE NOT gone";
    let records: Vec<(Id, Lossy, i64)> = connection.all(read, [])?;
    let (mut live, now) = (Vec::new(), now());
    for (id, Lossy(name), lease) in records {
        let id = WorkerId::from_bytes(id);
        // One that holds a file from the future counts as live, which is the safe side.
        if leases.is_missing(id)? && leases.needs_note(id)? {
            leases.note(id, now)?;
        }
        let sign = leases.read(id)?;
        if sign.is_dead(lease, Some(&Expired::before(now))) {
            let mark = "UPDATE winddown_workers SET gone = 1, stopping = ?2 WHERE id = ?1";
            connection.run(mark, (id.as_bytes(), sign.phase > 0))?;
        } else {
            live.push(OldWorker { name, lease: Duration::from_millis(lease.unsigned_abs()) });
        }
    }
    Ok(live)
}

/// The script's own check of these cannot name them.
fn refuse_obstacles(connection: &Connection) -> Outcome<()> {
    let read = "SELECT group_concat(reason, '; ') FROM winddown_obstacles";
    match connection.first::<(Option<String>,)>(read, [])? {
        Some((Some(reasons),)) => Err(in_the_way(connection, reasons)),
        _ => Ok(()),
    }
}

/// Converts a range of jobs. Returns how many it had, and where the next range starts if there is one.
fn convert(connection: &Connection, low: i64) -> Outcome<(u64, Option<i64>)> {
    let (mut jobs, mut bytes, mut rest) = (0, 0, None);
    let mut sizes = connection.prepare_cached(include_str!("sql/row_sizes.sql"))?;
    for row in sizes.query_map([low], |row| row.try_into())? {
        let (seq, size): (i64, i64) = row?;
        if jobs == RANGE_JOBS || bytes >= RANGE_BYTES {
            rest = Some(seq);
            break;
        }
        (jobs, bytes) = (jobs + 1, bytes + size);
    }
    let high = rest.map_or(i64::MAX, |next| next - 1);
    connection.run("UPDATE winddown_migration SET low = ?1, high = ?2", [low, high])?;
    connection.execute_batch(scripts::JOBS)?;
    Ok((jobs, rest))
}

/// An error in a statement, or a refusal of one, comes from what the application has added.
fn explain(connection: &Connection, fault: Fault) -> Fault {
    match (&fault, fault.code()) {
        (
            Fault::Sqlite(error),
            None | Some(ErrorCode::Unknown | ErrorCode::ConstraintViolation),
        ) => {
            let cause = match error {
                // Its own text would repeat all the rest of the script.
                rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
                error => error.to_string(),
            };
            in_the_way(connection, cause)
        }
        _ => fault,
    }
}

fn in_the_way(connection: &Connection, cause: String) -> Fault {
    let message = format!(
        "{:?} was not migrated: {cause}. Nothing was changed. If a view, trigger or index of yours \
         is in the way, change or drop it, and try again",
        connection.path().unwrap_or_default()
    );
    Error::Incompatible(message).into()
}
