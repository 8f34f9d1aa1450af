//! A file whose lock the system frees when its process dies, which proves the death at once.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::id::WorkerId;

/// Those of this process's workers, whether core or a backend has made them.
static HELD: Mutex<BTreeMap<WorkerId, Weak<File>>> = Mutex::new(BTreeMap::new());

/// Tells a file from any other that is open on this host at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(pub(crate) u64, pub(crate) u64);

impl FileId {
    /// That of a file with this metadata.
    #[cfg(unix)]
    pub fn of(file: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self(file.dev(), file.ino())
    }

    /// The same for all files, since here an open one cannot be replaced.
    #[cfg(not(unix))]
    pub fn of(_: &Metadata) -> Self {
        Self(0, 0)
    }

    /// That of the file at `path`, if there is one. It does not open the file, since closing that could drop
    /// this process's locks on it.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => Ok(Some(Self::of(&found?))),
        }
    }
}

/// A file that a worker has locked. Dropping it frees the lock and leaves the file, as a death does.
///
/// The lock lasts until the worker's [child processes](crate::Context::spawn_child) have been killed too.
#[derive(Debug)]
pub struct LockFile {
    file: Arc<File>,
    path: PathBuf,
}

/// What a [look](LockFile::probe) at a lock file found.
#[derive(Debug)]
pub struct Probe {
    /// True only if it is proved that no one holds the lock.
    pub is_free: bool,
    /// The file's.
    pub metadata: Metadata,
}

impl LockFile {
    /// Locks a new file, which is at `from`, and then moves it to `path`. The name comes last, because a file
    /// that has it and is not locked is a dead process's.
    pub fn take(worker: WorkerId, file: File, from: &Path, path: PathBuf) -> Result<Self> {
        file.lock()?;
        fs::rename(from, &path)?;
        let (file, mut held) = (Arc::new(file), HELD.lock());
        held.retain(|_, file| file.strong_count() > 0);
        held.insert(worker, Arc::downgrade(&file));
        Ok(Self { file, path })
    }

    /// Another hold on a worker's lock, if it has one.
    pub(crate) fn share(worker: WorkerId) -> Result<Option<File>> {
        let file = HELD.lock().get(&worker).and_then(Weak::upgrade);
        file.map(|file| file.try_clone()).transpose()
    }

    /// The file, for keeping a time or a length in it.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// False if it has been deleted or replaced. It then proves nothing.
    pub fn is_in_place(&self) -> Result<bool> {
        Ok(FileId::at(&self.path)? == Some(FileId::of(&self.file.metadata()?)))
    }

    /// Looks at a lock file of any process. A missing one proves nothing, since anyone may have deleted it.
    pub fn probe(path: &Path) -> Result<Option<Probe>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        // Shared, so that two who look do not take each other for the owner.
        let locked = match file.try_lock_shared() {
            Ok(()) => false,
            Err(TryLockError::WouldBlock) => true,
            Err(TryLockError::Error(error)) => return Err(error),
        };
        let metadata = file.metadata()?;
        // An owner lets go of a file that has been deleted, which may have happened just now.
        let is_free = !locked && FileId::at(path)? == Some(FileId::of(&metadata));
        Ok(Some(Probe { is_free, metadata }))
    }
}
