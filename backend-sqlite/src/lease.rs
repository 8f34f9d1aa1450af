//! A worker's lease, kept in a lock file beside the database.
//!
//! The system frees the lock when the process dies, which proves the death at once. The file's
//! modification time is the last heartbeat, and its length, all of it a hole, is the worker's
//! phase. So a heartbeat needs neither the write lock nor free disk space, and a worker that only
//! waits for one of those keeps its jobs.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Result};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use winddown_core::WorkerId;
use winddown_core::store::UnixMs;

use crate::database::unix_ms;

/// The folder of lock files.
#[derive(Clone, Debug)]
pub(crate) struct Leases(PathBuf);

/// A lock file that this process holds, until it is dropped.
#[derive(Debug)]
pub(crate) struct Lease(File);

/// What a worker's lock file says of it.
#[derive(Default)]
pub(crate) struct Sign {
    /// Whether its process still holds the lock.
    pub(crate) alive: bool,
    pub(crate) renewed_at: UnixMs,
    pub(crate) phase: u8,
}

impl Leases {
    pub(crate) fn beside(database: &str) -> Self {
        Self(format!("{database}-workers").into())
    }

    pub(crate) fn take(&self, worker: WorkerId, now: UnixMs) -> Result<Lease> {
        fs::create_dir_all(&self.0)?;
        let lease = Lease(File::create_new(self.path(worker))?);
        lease.0.lock()?;
        lease.renew(0, now)?;
        Ok(lease)
    }

    pub(crate) fn read(&self, worker: WorkerId) -> Result<Sign> {
        let Some(file) = unless_missing(File::open(self.path(worker)))? else {
            return Ok(Sign::default());
        };
        // Shared, so that two readers do not take each other for the worker.
        let alive = match file.try_lock_shared() {
            Ok(()) => false,
            Err(TryLockError::WouldBlock) => true,
            Err(TryLockError::Error(error)) => return Err(error),
        };
        let metadata = file.metadata()?;
        let phase = metadata.len().try_into().unwrap_or(u8::MAX);
        Ok(Sign { alive, renewed_at: unix_ms(metadata.modified()?), phase })
    }

    pub(crate) fn remove(&self, worker: WorkerId) -> Result<()> {
        unless_missing(fs::remove_file(self.path(worker))).map(drop)
    }

    /// The workers whose files are long unrenewed. One that died while joining has no record, so
    /// only this finds its file.
    pub(crate) fn old(&self) -> Result<Vec<WorkerId>> {
        let mut workers = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            let modified = unless_missing(entry.metadata().and_then(|file| file.modified()))?;
            if modified.is_some_and(|at| at + Duration::from_secs(3600) < SystemTime::now()) {
                workers
                    .extend(entry.file_name().to_str().and_then(|id| id.parse::<WorkerId>().ok()));
            }
        }
        Ok(workers)
    }

    fn path(&self, worker: WorkerId) -> PathBuf {
        self.0.join(worker.to_string())
    }
}

impl Lease {
    pub(crate) fn renew(&self, phase: u8, now: UnixMs) -> Result<()> {
        if phase > 0 && u64::from(phase) > self.0.metadata()?.len() {
            self.0.set_len(phase.into())?;
        }
        self.0.set_modified(SystemTime::UNIX_EPOCH + Duration::from_millis(now.unsigned_abs()))
    }
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
