//! A worker's lease, kept in a lock file beside the database.
//!
//! The system frees the lock when the process dies, which proves the death at once. The file's
//! modification time is the last heartbeat, and its length, all of it a hole, is the worker's
//! phase. So a heartbeat needs neither the write lock nor free disk space, and a worker that only
//! waits for one of those keeps its jobs.
//!
//! A missing file proves nothing, since anyone may have deleted it. A live worker makes it again at
//! its next heartbeat. Nor does a time in the future tell anything, since the clock has been set back.
//! Whoever finds either leaves a note, and the lease counts from the time of that. Only a file's owner
//! could set the time of the file itself. Every heartbeat removes the note, so a note is never older
//! than the last heartbeat.

use std::fs::{self, File};
use std::io::Result;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use winddown_core::WorkerId;
use winddown_core::store::{Expired, LockFile, Probe, UnixMs, millis};

use crate::access;
use crate::clock::{now, unix_ms};
use crate::identity::unless_missing;

/// The endings of the names that a worker has in the folder.
const LOCK: &str = "";
const NEW_LOCK: &str = ".new";
const NOTE: &str = ".noticed";

/// The folder of lock files.
#[derive(Clone, Debug)]
pub(crate) struct Leases {
    folder: PathBuf,
    database: PathBuf,
}

/// A lock file that this process holds, until it is dropped.
#[derive(Debug)]
pub(crate) struct Lease {
    leases: Leases,
    worker: WorkerId,
    lock: LockFile,
    ended: bool,
}

/// What a worker's lock file says of it.
pub(crate) struct Sign {
    /// False only if its process is proved to have let go of the lock.
    alive: bool,
    pub(crate) renewed_at: UnixMs,
    pub(crate) phase: u8,
}

impl Sign {
    /// Whether the worker has died, or its `lease` has `expired`.
    pub(crate) fn is_dead(&self, lease: i64, expired: Option<&Expired>) -> bool {
        let has_ended = |&Expired { before, longest_lease, .. }: &Expired| {
            self.renewed_at.saturating_add(lease) < before && lease <= millis(longest_lease)
        };
        !self.alive || expired.is_some_and(has_ended)
    }
}

impl Leases {
    pub(crate) fn beside(database: &Path) -> Self {
        Self { folder: access::workers_folder(database), database: database.into() }
    }

    pub(crate) fn take(&self, worker: WorkerId, now: UnixMs) -> Result<Lease> {
        Ok(Lease { leases: self.clone(), worker, lock: self.lock(worker, 0, now)?, ended: false })
    }

    fn lock(&self, worker: WorkerId, phase: u64, now: UnixMs) -> Result<LockFile> {
        let file = self.create(worker, NEW_LOCK)?;
        file.set_len(phase)?;
        stamp(&file, now)?;
        LockFile::take(worker, file, &self.path(worker, NEW_LOCK), self.path(worker, LOCK))
    }

    pub(crate) fn read(&self, worker: WorkerId) -> Result<Sign> {
        let noted_at = || self.time(worker, NOTE).map(|at| at.unwrap_or(UnixMs::MAX).min(now()));
        let Some(Probe { is_free, metadata }) = LockFile::probe(&self.path(worker, LOCK))? else {
            return Ok(Sign { alive: true, renewed_at: noted_at()?, phase: 0 });
        };
        let phase = metadata.len().try_into().unwrap_or(u8::MAX);
        let renewed_at = unix_ms(metadata.modified()?);
        // Otherwise the file counts, since a worker of format 1 leaves the note in place.
        let renewed_at = if renewed_at > now() { noted_at()? } else { renewed_at };
        Ok(Sign { alive: !is_free, renewed_at, phase })
    }

    pub(crate) fn is_missing(&self, worker: WorkerId) -> Result<bool> {
        Ok(self.time(worker, LOCK)?.is_none())
    }

    /// Whether the worker has neither a file nor a note whose time has come.
    pub(crate) fn needs_note(&self, worker: WorkerId) -> Result<bool> {
        let times = [self.time(worker, LOCK)?, self.time(worker, NOTE)?];
        Ok(times.into_iter().flatten().all(|time| time > now()))
    }

    pub(crate) fn note(&self, worker: WorkerId, now: UnixMs) -> Result<()> {
        stamp(&self.create(worker, NOTE)?, now)
    }

    pub(crate) fn remove(&self, worker: WorkerId) -> Result<()> {
        [LOCK, NEW_LOCK, NOTE].into_iter().try_for_each(|ending| self.delete(worker, ending))
    }

    /// The workers whose files are long unrenewed. One that died while joining has no record, so
    /// only this finds its file.
    pub(crate) fn old(&self) -> Result<Vec<WorkerId>> {
        let mut workers = Vec::new();
        for entry in unless_missing(fs::read_dir(&self.folder))?.into_iter().flatten() {
            let entry = entry?;
            let modified = unless_missing(entry.metadata().and_then(|file| file.modified()))?;
            if modified.is_some_and(|at| at + Duration::from_secs(3600) < SystemTime::now()) {
                let path = entry.path();
                workers
                    .extend(path.file_stem().and_then(|id| id.to_str()?.parse::<WorkerId>().ok()));
            }
        }
        Ok(workers)
    }

    fn time(&self, worker: WorkerId, ending: &str) -> Result<Option<UnixMs>> {
        let file = unless_missing(fs::metadata(self.path(worker, ending)))?;
        file.map(|file| file.modified().map(unix_ms)).transpose()
    }

    fn create(&self, worker: WorkerId, ending: &str) -> Result<File> {
        access::create_folder(&self.folder, &self.database)?;
        // An earlier try may have failed halfway.
        self.delete(worker, ending)?;
        access::create_file(&self.path(worker, ending), &self.database)
    }

    fn delete(&self, worker: WorkerId, ending: &str) -> Result<()> {
        unless_missing(fs::remove_file(self.path(worker, ending))).map(drop)
    }

    fn path(&self, worker: WorkerId, ending: &str) -> PathBuf {
        self.folder.join(format!("{worker}{ending}"))
    }
}

impl Lease {
    pub(crate) fn renew(&self, phase: u8, now: UnixMs) -> Result<()> {
        if phase > 0 && u64::from(phase) > self.lock.file().metadata()?.len() {
            self.lock.file().set_len(phase.into())?;
        }
        stamp(self.lock.file(), now)?;
        self.leases.delete(self.worker, NOTE)
    }

    pub(crate) fn renewed_at(&self) -> Result<UnixMs> {
        self.lock.file().metadata()?.modified().map(unix_ms)
    }

    /// Makes the file again if it has been deleted or replaced.
    pub(crate) fn restore(&mut self, now: UnixMs) -> Result<()> {
        if !self.ended && !self.lock.is_in_place()? {
            self.lock = self.leases.lock(self.worker, self.lock.file().metadata()?.len(), now)?;
        }
        Ok(())
    }

    /// Removes the file for good, even if a heartbeat is under way.
    pub(crate) fn end(&mut self) -> Result<()> {
        self.ended = true;
        self.leases.remove(self.worker)
    }
}

fn stamp(file: &File, now: UnixMs) -> Result<()> {
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_millis(now.unsigned_abs()))
}
