//! Which files a store has open. Unix lets an open file be deleted or replaced, and SQLite then goes
//! on writing to one that no one can find.

use std::io::{ErrorKind, Result};
use std::path::PathBuf;

use winddown_core::store::FileId;

/// What has become of a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Found {
    Same,
    Missing,
    Replaced,
}

/// One of a store's files, as it was when the store was opened.
#[derive(Debug)]
pub(crate) struct Part {
    pub(crate) path: PathBuf,
    pub(crate) id: Option<FileId>,
}

impl Part {
    pub(crate) fn find(&self) -> Result<Found> {
        Ok(match FileId::at(&self.path)? {
            id if id == self.id => Found::Same,
            None => Found::Missing,
            Some(_) => Found::Replaced,
        })
    }
}

#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) database: Part,
    pub(crate) wal: Part,
    pub(crate) shm: Part,
}

impl Identity {
    /// SQLite keeps all three in place for as long as any connection is open.
    pub(crate) fn read(database: &str) -> Result<Self> {
        let part = |suffix| {
            let path = PathBuf::from(format!("{database}{suffix}"));
            FileId::at(&path).map(|id| Part { path, id })
        };
        Ok(Self { database: part("")?, wal: part("-wal")?, shm: part("-shm")? })
    }

    /// Says what has changed, if anything has.
    pub(crate) fn change(&self) -> Result<Option<String>> {
        for part in [&self.database, &self.wal, &self.shm] {
            let how = match part.find()? {
                Found::Same => continue,
                Found::Missing => "deleted or moved",
                Found::Replaced => "replaced",
            };
            return Ok(Some(format!("{:?} was {how} while the store was open", part.path)));
        }
        Ok(None)
    }
}

pub(crate) fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
