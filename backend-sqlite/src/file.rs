//! A store's file and its connections. The process keeps a list of them, to close them when it exits.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use winddown_core::Error;
use winddown_core::store::FileId;

use crate::fault::Outcome;
use crate::identity::Identity;
use crate::settings::SqliteBuilder;
use crate::{open, wal};

/// The files that are open, and the closed ones whose WAL is still there.
pub(crate) static FILES: Mutex<Vec<Arc<StoreFile>>> = Mutex::new(Vec::new());

const RESTART: &str = "restart the program";

/// Empty once the connection is closed.
type Slot = Arc<Mutex<Option<Connection>>>;

#[derive(Debug)]
pub(crate) struct StoreFile {
    settings: SqliteBuilder,
    /// Set once the file is known to hold a store. Any other file is left as it is.
    identity: OnceLock<Identity>,
    /// Locked while one closes. SQLite removes the WAL when the last does, and two that close
    /// together would each take the other for the last.
    slots: Mutex<Vec<Slot>>,
    /// What to tell the user, once a change to the files has been found and dealt with.
    advice: OnceLock<String>,
}

impl StoreFile {
    pub(crate) fn new(settings: SqliteBuilder) -> Arc<Self> {
        let (identity, slots, advice) = Default::default();
        Arc::new(Self { settings, identity, slots, advice })
    }

    pub(crate) fn path(&self) -> &Path {
        self.identity().map_or(&self.settings.path, |identity| &identity.database.path)
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        self.identity.get()
    }

    /// Notes which files hold the store. Later connections use its full `path`, so that they find it
    /// even if the working directory changes.
    pub(crate) fn identify(&self, path: &str) -> Outcome<()> {
        let identity = Identity::read(path)?;
        self.identity.get_or_init(|| identity);
        Ok(())
    }

    /// Fails if one of the files has been deleted, moved or replaced. No retry cures that, so the
    /// error is the one that ends a worker.
    pub(crate) fn check(&self) -> Outcome<()> {
        let Some(change) = self.identity().map(Identity::change).transpose()?.flatten() else {
            return Ok(());
        };
        let advice = self.advice.get().map_or(RESTART, String::as_str);
        Err(Error::Incompatible(format!("{change}; {advice}")).into())
    }

    /// As [`check`](Self::check), but first saves what can be saved through one of the connections.
    pub(crate) fn check_with(&self, connection: &Connection) -> Outcome<()> {
        let (Some(identity), Err(_)) = (self.identity(), self.check()) else { return Ok(()) };
        if identity.change()?.is_some() {
            self.advice.get_or_init(|| match wal::salvage(connection, identity, Self::is_listed) {
                Ok(()) => RESTART.to_owned(),
                Err(why) => format!(
                    "its WAL may not match it ({why}), so stop every program that uses it, and \
                     restore a backup"
                ),
            });
        }
        self.check()
    }

    /// Opens a connection that only the caller will close.
    pub(crate) fn open(&self) -> Outcome<Connection> {
        self.check()?;
        open::connection(&SqliteBuilder { path: self.path().into(), ..self.settings.clone() })
    }

    /// Opens a connection that is closed when it is dropped, or else when the process exits.
    pub(crate) fn connect(self: &Arc<Self>) -> Outcome<Link> {
        if self.identity().is_none() {
            self.list();
            if !self.settings.verify_only {
                open::create(self.path())?;
            }
        }
        let slot = Arc::new(Mutex::new(Some(self.open()?)));
        self.slots.lock().push(Arc::clone(&slot));
        Ok(Link { file: Arc::clone(self), slot })
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.slots.lock().is_empty()
    }

    /// Closes the connections, except any that is still in a call at the `deadline`.
    pub(crate) fn close(&self, deadline: Instant) {
        let Some(slots) = self.slots.try_lock_until(deadline) else { return };
        for slot in slots.iter() {
            self.close_one(slot.try_lock_until(deadline).and_then(|mut slot| slot.take()));
        }
    }

    fn close_one(&self, connection: Option<Connection>) {
        if let Some(connection) = connection
            && self.check_with(&connection).is_err()
        {
            // Its WAL may no longer be the file's. This fails only for an option that SQLite lacks.
            drop(connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true));
        }
    }

    /// Adds this file to the list, and drops from it those that need nothing at the exit.
    fn list(self: &Arc<Self>) {
        let (mut files, mut closed) = (FILES.lock(), BTreeSet::new());
        files.retain(|file| {
            let has_wal = || file.identity().is_some() && file.check().is_ok();
            Arc::strong_count(file) > 1 || has_wal() && closed.insert(file.path().to_owned())
        });
        files.push(Arc::clone(self));
    }

    /// Whether this process has opened a store in the file that is now at `path`.
    fn is_listed(path: &Path) -> std::io::Result<bool> {
        let (id, files) = (FileId::at(path)?, FILES.lock());
        let mut databases = files.iter().filter_map(|file| Some(&file.identity()?.database));
        Ok(databases.any(|database| database.path == path && database.id == id))
    }
}

/// A thread's hold on its connection.
pub(crate) struct Link {
    file: Arc<StoreFile>,
    slot: Slot,
}

impl Link {
    /// Never returns once the process has begun to exit. An error could make the program fail in
    /// its last moment.
    pub(crate) fn with<T>(&self, call: impl FnOnce(&mut Connection) -> T) -> T {
        if let Some(connection) = self.slot.lock().as_mut() {
            return call(connection);
        }
        loop {
            std::thread::park();
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut slots = self.file.slots.lock();
        slots.retain(|slot| !Arc::ptr_eq(slot, &self.slot));
        self.file.close_one(self.slot.lock().take());
    }
}
