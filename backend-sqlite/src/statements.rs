//! Running a cached statement in one step.

use rusqlite::{Connection, OptionalExtension, Params, Row};

use crate::fault::Outcome;

/// Rows are read as tuples.
pub(crate) trait Statements {
    /// Returns how many rows it changed.
    fn run(&self, sql: &str, params: impl Params) -> Outcome<usize>;
    fn any(&self, sql: &str, params: impl Params) -> Outcome<bool>;
    fn first<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Option<T>>;
    fn all<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Vec<T>>;
}

pub(crate) trait Tuple: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> {}

impl<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>> Tuple for T {}

impl Statements for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Outcome<usize> {
        Ok(self.prepare_cached(sql)?.execute(params)?)
    }

    fn any(&self, sql: &str, params: impl Params) -> Outcome<bool> {
        Ok(self.prepare_cached(sql)?.exists(params)?)
    }

    fn first<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Option<T>> {
        Ok(self.prepare_cached(sql)?.query_row(params, |row| T::try_from(row)).optional()?)
    }

    fn all<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Vec<T>> {
        let mut statement = self.prepare_cached(sql)?;
        Ok(statement.query_map(params, |row| T::try_from(row))?.collect::<Result<_, _>>()?)
    }
}

/// A count as SQLite takes it.
pub(crate) fn integer(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
