//! Opening a connection, with the settings that every one of the store's has.

use std::path::Path;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use winddown_core::{Error, Result};

use crate::access;
use crate::fault::{Outcome, cannot_write};
use crate::locking::{patiently, wait_for_lock};
use crate::settings::{SqliteBuilder, Synchronous};

/// The first with `octet_length`.
const OLDEST_SQLITE: i32 = 3_043_000;

/// Creates the file if it is missing. SQLite would make one that every user can read.
pub(crate) fn create(path: &Path) -> Result<()> {
    // Closing the new file would drop the locks of a connection that had just opened it.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = CREATING.lock();
    let create = || match path.try_exists()? {
        true => Ok(()),
        // Not `create_new`, which would refuse a link to a file that is yet to be made.
        false => access::private().create(true).truncate(false).open(path).map(drop),
    };
    create().map_err(|error| Error::store(format!("{}: {error}", cannot_write(path)), error))
}

pub(crate) fn connection(settings: &SqliteBuilder) -> Outcome<Connection> {
    require_version(rusqlite::version_number(), rusqlite::version())?;
    let flags =
        OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_CREATE);
    #[allow(unused_mut, reason = "only some of the supported rusqlite versions need it")]
    let mut connection = Connection::open_with_flags(&settings.path, flags)?;
    connection.busy_handler(Some(wait_for_lock))?;
    connection.set_prepared_statement_cache_capacity(256);
    // Some pragmas read the file, which a neighbour locks whole while it switches to WAL or closes.
    patiently(|| configure(&connection, settings.synchronous))?;
    Ok(connection)
}

fn configure(connection: &Connection, synchronous: Synchronous) -> Outcome<()> {
    let (level, flush_commits) = match synchronous {
        Synchronous::Full => ("FULL", true),
        Synchronous::Normal => ("NORMAL", false),
    };
    connection.pragma_update(None, "synchronous", level)?;
    // On macOS a plain fsync stops at the drive's cache. A power loss could then undo a commit, or
    // corrupt the file in a checkpoint. Other systems ignore these.
    connection.pragma_update(None, "fullfsync", flush_commits)?;
    connection.pragma_update(None, "checkpoint_fullfsync", true)?;
    // Otherwise a statement whose plan might depend on its values is prepared again at each use.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // There may be no writable temporary folder. So no statement may sort or change all the jobs.
    connection.pragma_update(None, "temp_store", "MEMORY")?;
    // Only a new file heeds this. Rows grow as their jobs run, and larger pages split less often.
    connection.pragma_update(None, "page_size", 8192)?;
    // Otherwise the log never shrinks after a long reader has made it grow.
    Ok(connection.pragma_update(None, "journal_size_limit", 64 << 20)?)
}

/// A build can be told to link the system's SQLite in place of the bundled one.
fn require_version(number: i32, name: &str) -> Result<()> {
    if number < OLDEST_SQLITE {
        return Err(Error::Incompatible(format!(
            "this program is linked with SQLite {name}, and winddown needs 3.43 or later; \
             link a newer one, or the one that rusqlite bundles"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sqlite_that_is_too_old_is_refused() {
        let error = require_version(3_042_000, "3.42.0").unwrap_err();
        assert!(matches!(&error, Error::Incompatible(text) if text.contains("3.42.0")), "{error}");
        require_version(3_043_000, "3.43.0").unwrap();
    }

    #[test]
    fn checkpoints_always_flush_the_drive_and_commits_do_when_full() -> anyhow::Result<()> {
        let folder = tempfile::tempdir()?;
        for (synchronous, commits) in [(Synchronous::Full, true), (Synchronous::Normal, false)] {
            let settings = SqliteBuilder::new(folder.path().join("jobs.db"));
            create(&settings.path)?;
            let connection = connection(&settings.synchronous(synchronous))?;
            let is_on =
                |name| connection.pragma_query_value(None, name, |row| row.get::<_, bool>(0));
            assert_eq!((is_on("fullfsync")?, is_on("checkpoint_fullfsync")?), (commits, true));
        }
        Ok(())
    }
}
