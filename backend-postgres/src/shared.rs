use std::sync::Arc;

use sqlx::postgres::PgRow;
use tokio::sync::watch;
use winddown_core::{Error, Result};

use crate::abandoned::Abandoned;
use crate::decode::{self, get};
use crate::room::Room;
use crate::route::Route;
use crate::source::Source;
use crate::sql::scripts::FORMAT;
use crate::sql::{Schema, Statements};

/// What a store and its workers have in common.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) source: Source,
    pub(crate) route: Route,
    pub(crate) schema: Schema,
    pub(crate) statements: Statements,
    pub(crate) poll_only: bool,
    pub(crate) abandoned: Arc<Abandoned>,
    pub(crate) room: watch::Sender<Room>,
}

impl Shared {
    /// Reads the reply to a statement that gives the format, and refuses a format that is too new.
    pub(crate) fn usable_version(&self, rows: &[PgRow]) -> Result<usize> {
        let row = decode::last(rows)?;
        self.check_usable(get(row, "oldest_usable")?)?;
        Ok(usize::try_from(get::<i32>(row, "version")?).unwrap_or(0))
    }

    /// Refuses a store that only later releases may use.
    pub(crate) fn check_usable(&self, oldest_usable: i32) -> Result<()> {
        let oldest_usable = usize::try_from(oldest_usable).unwrap_or(0);
        if FORMAT < oldest_usable {
            return Err(Error::too_new(self.describe(), oldest_usable, FORMAT));
        }
        Ok(())
    }

    /// The store, as messages name it.
    pub(crate) fn describe(&self) -> String {
        format!("the store in schema {:?}", self.schema.name())
    }
}
