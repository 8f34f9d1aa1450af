//! Proof that a worker on this host has died, so that its jobs need not wait for its lease.
//!
//! Each worker holds a [`LockFile`] that is named by its id. A free lock alone proves nothing: the file may be a copy, or on a
//! network drive that shares no locks. So the owner writes into it which file it is, on which running system,
//! and a reader believes only what it finds to be true. An owner that lets go while it lives empties the file first.
//!
//! A thread of its own does this, since a disk may block.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::id::WorkerId;
use crate::log::Log;
use crate::store::{FileId, LockFile, Probe};

/// With the second between two rescues, this keeps within the 2 seconds that are promised.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a worker that has joined waits for its file, so that a crash in its first job is proved too.
const FIRST_WAIT: Duration = Duration::from_millis(100);
/// How often the owner renews its file's time, and how long after that a free one stays. It is not deleted
/// sooner, because it may be for the workers of another store.
const RENEW: Duration = Duration::from_secs(30);
const KEEP: Duration = Duration::from_secs(300);
/// The most that a rescue takes.
const MOST_DEAD: usize = 1000;

const PREFIX: &str = "winddown-";

type Order = (Option<WorkerId>, oneshot::Sender<()>);

/// Dropping it removes the worker's file.
pub(super) struct Proof {
    /// It has one order at most for each join.
    orders: mpsc::Sender<Order>,
    dead: watch::Receiver<Vec<WorkerId>>,
}

impl Proof {
    /// With no thread to be had, the leases decide.
    pub(super) fn start(folder: Option<PathBuf>, log: &Log) -> Option<Self> {
        let folder =
            folder.unwrap_or_else(|| std::env::temp_dir().join(format!("winddown-{}", user())));
        let ((orders, inbox), (found, dead)) = (mpsc::channel(), watch::channel(Vec::new()));
        let own_log = log.clone();
        let keep = move || {
            let mut keeper =
                Keeper { folder, log: own_log, told: false, own: None, free: BTreeMap::new() };
            keeper.run(&inbox, &found);
        };
        match crate::thread::spawn("winddown-proof", keep) {
            Ok(()) => return Some(Self { orders, dead }),
            Err(error) => log.emit(move || tracing::warn!(%error, "this worker has no lock file")),
        }
        None
    }

    /// Holds the lock for this worker from now on, in place of any other.
    pub(super) async fn hold(&self, worker: WorkerId) {
        let (done, is_done) = oneshot::channel();
        drop(self.orders.send((Some(worker), done)));
        drop(timeout(FIRST_WAIT, is_done).await);
    }

    /// For a worker that has no job left. It does not wait.
    pub(super) fn let_go(&self) {
        drop(self.orders.send((None, oneshot::channel().0)));
    }

    /// The latest workers, of any store, that are proved to be dead.
    pub(super) fn dead(&self) -> Vec<WorkerId> {
        self.dead.borrow().clone()
    }
}

struct Keeper {
    folder: PathBuf,
    log: Log,
    /// Whether the log has been told of a fault.
    told: bool,
    own: Option<Own>,
    /// The files that have been found free: when each was last renewed, and whose death it proves.
    free: BTreeMap<PathBuf, (SystemTime, Option<WorkerId>)>,
}

struct Own {
    worker: WorkerId,
    path: PathBuf,
    lock: Option<LockFile>,
}

impl Keeper {
    fn run(&mut self, orders: &mpsc::Receiver<Order>, found: &watch::Sender<Vec<WorkerId>>) {
        loop {
            let _done = match orders.recv_timeout(LOOK_INTERVAL) {
                Ok((worker, done)) => {
                    self.change_owner(worker);
                    Some(done)
                }
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return self.change_owner(None),
            };
            let Some(own) = &mut self.own else { continue };
            // One that cannot write there may still read.
            let (held, looked) = (own.keep(&self.folder), self.look());
            self.tell(held.and(looked));
            let mut dead =
                Vec::from_iter(self.free.values().filter_map(|&(at, id)| Some((at, id?))));
            dead.sort_unstable();
            found.send_replace(dead.iter().rev().take(MOST_DEAD).map(|&(_, id)| id).collect());
        }
    }

    fn change_owner(&mut self, worker: Option<WorkerId>) {
        let new = worker.map(|worker| Own::new(&self.folder, worker));
        if let Some(mut old) =
            std::mem::replace(&mut self.own, new).filter(|old| old.lock.is_some())
        {
            self.tell(old.let_go().and_then(|()| remove(&old.path)));
        }
    }

    fn look(&mut self) -> io::Result<()> {
        let mut known = std::mem::take(&mut self.free);
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let path = entry.path();
            let worker = owner_of(&path);
            let is_file = entry.file_type().is_ok_and(|it| it.is_file());
            let Some(worker) = worker.filter(|_| is_file) else { continue };
            // One that cannot be read, such as another user's, proves nothing.
            let Some(free) = known.remove(&path).or_else(|| judge(&path, worker).ok()?) else {
                continue;
            };
            if !free.0.elapsed().is_ok_and(|age| age > KEEP) || remove(&path).is_err() {
                self.free.insert(path, free);
            }
        }
        Ok(())
    }

    fn tell(&mut self, result: io::Result<()>) {
        if let Err(error) = result
            && !std::mem::replace(&mut self.told, true)
        {
            let folder = self.folder.clone();
            self.log.emit(move || {
                tracing::info!(
                    ?folder,
                    %error,
                    "cannot use the lock folder, so after a crash the jobs wait for the lease; set lock_folder"
                );
            });
        }
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        // If this fails, the lock is kept.
        drop(self.let_go());
    }
}

impl Own {
    fn new(folder: &Path, worker: WorkerId) -> Self {
        Self { worker, path: folder.join(format!("{PREFIX}{worker}.lock")), lock: None }
    }

    /// Makes the file, and again if it has been deleted or replaced.
    fn keep(&mut self, folder: &Path) -> io::Result<()> {
        if let Some(lock) = &self.lock
            && lock.is_in_place()?
        {
            let is_fresh =
                lock.file().metadata()?.modified()?.elapsed().is_ok_and(|age| age < RENEW);
            return if is_fresh { Ok(()) } else { lock.file().set_modified(SystemTime::now()) };
        }
        self.let_go()?;
        let new = self.path.with_extension("new");
        fs::create_dir_all(folder)?;
        remove(&new)?;
        let lock = LockFile::take(self.worker, File::create_new(&new)?, &new, self.path.clone())?;
        if LockFile::probe(&self.path)?.is_none_or(|found| found.is_free) {
            // It stays empty, and so proves nothing.
            self.lock = Some(lock);
            return Err(io::Error::other("its file system does not keep locks"));
        }
        let mut file = lock.file();
        let identity = identity(self.worker, &file.metadata()?)?;
        // A part of the text proves nothing, and the next look begins again.
        file.write_all(identity.as_bytes()).map(|()| self.lock = Some(lock))
    }

    fn let_go(&mut self) -> io::Result<()> {
        let Some(lock) = self.lock.take() else { return Ok(()) };
        // Otherwise the lock must last as long as the process.
        lock.file().set_len(0).inspect_err(|_| std::mem::forget(lock))
    }
}

/// The folder may hold other files, which must be left alone.
fn owner_of(path: &Path) -> Option<WorkerId> {
    let (worker, ending) = path.file_name()?.to_str()?.strip_prefix(PREFIX)?.split_once('.')?;
    worker.parse().ok().filter(|_| matches!(ending, "lock" | "new"))
}

/// If the file is free and this user's: when it was last renewed, and whose death it proves.
fn judge(path: &Path, worker: WorkerId) -> io::Result<Option<(SystemTime, Option<WorkerId>)>> {
    let found = LockFile::probe(path)?.filter(|found| found.is_free && is_ours(&found.metadata));
    let Some(Probe { metadata, .. }) = found else { return Ok(None) };
    let identity = identity(worker, &metadata)?;
    let is_proof =
        metadata.len() == identity.len() as u64 && fs::read(path)? == identity.as_bytes();
    Ok(Some((metadata.modified()?, is_proof.then_some(worker))))
}

fn identity(worker: WorkerId, file: &Metadata) -> io::Result<String> {
    // Containers have host names of their own, and share the kernel's boot id.
    let system = match cfg!(target_os = "linux") {
        true => fs::read_to_string("/proc/sys/kernel/random/boot_id")?,
        false => gethostname::gethostname().display().to_string(),
    };
    let FileId(device, inode) = FileId::of(file);
    Ok(format!("{worker} {device} {inode} {system}"))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Another user could make a file that tells of any worker's death.
#[cfg(unix)]
fn is_ours(file: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::uid(file) == user()
}

/// Here a copy cannot be told from its original.
#[cfg(not(unix))]
fn is_ours(_: &Metadata) -> bool {
    false
}

fn user() -> u32 {
    #[cfg(unix)]
    return nix::unistd::geteuid().as_raw();
    #[cfg(not(unix))]
    0
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    fn own(folder: &Path) -> Own {
        let mut own = Own::new(folder, WorkerId::generate());
        own.keep(folder).unwrap();
        own
    }

    fn dead(folder: &Path) -> Vec<WorkerId> {
        let (folder, log, free) = (folder.to_owned(), Log::off(), BTreeMap::new());
        let mut keeper = Keeper { folder, log, told: false, own: None, free };
        keeper.look().unwrap();
        keeper.free.values().filter_map(|&(_, worker)| worker).collect()
    }

    /// As a death does. To close the file would not do, while another test's new process shares it.
    fn die(own: &Own) {
        own.lock.as_ref().unwrap().file().unlock().unwrap();
    }

    #[test]
    fn only_the_owners_own_file_proves_its_death() {
        let (folder, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let own = own(folder.path());
        fs::copy(&own.path, &Own::new(other.path(), own.worker).path).unwrap();
        assert_eq!((dead(folder.path()), dead(other.path())), (vec![], vec![]));
        die(&own);
        fs::hard_link(&own.path, &Own::new(folder.path(), WorkerId::generate()).path).unwrap();
        assert_eq!(dead(folder.path()), [own.worker]);

        // As a network drive shows a file of another host.
        let mut text = fs::read(&own.path).unwrap();
        *text.iter_mut().nth_back(1).unwrap() ^= 1;
        fs::write(&own.path, text).unwrap();
        assert_eq!(dead(folder.path()), []);
    }

    #[test]
    fn a_file_that_was_cleaned_away_is_made_again_and_the_old_one_proves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (mut own, aside) = (own(folder.path()), folder.path().join("aside"));
        let old = own.lock.as_ref().unwrap().file().try_clone().unwrap();
        fs::rename(&own.path, &aside).unwrap();
        own.keep(folder.path()).unwrap();
        old.unlock().unwrap();
        die(&own);
        assert_eq!(dead(folder.path()), [own.worker]);
        fs::rename(&aside, &own.path).unwrap();
        assert_eq!(dead(folder.path()), []);
    }

    #[test]
    fn only_a_free_and_old_lock_file_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (frozen, gone, other) = (
            own(folder.path()),
            own(folder.path()),
            folder.path().join(format!("{}.lock", WorkerId::generate())),
        );
        die(&gone);
        fs::write(&other, "").unwrap();
        let paths = [&frozen.path, &gone.path, &other];
        for path in paths {
            File::open(path).unwrap().set_modified(SystemTime::now() - KEEP * 2).unwrap();
        }
        assert_eq!(dead(folder.path()), []);
        assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
    }
}
