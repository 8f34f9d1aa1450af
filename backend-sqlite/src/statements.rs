//! Running a cached statement in one step, whichever driver has the connection.

use rusqlite::types::{FromSql, Null, ValueRef};
use rusqlite::{CachedStatement, Connection};

use crate::fault::Outcome;
use crate::params::{Param, Params, Value};

/// SQLite copies every page that a statement of several rows changes, so fewer rows than this get one each.
pub(crate) const FEW_ROWS: usize = 8;

/// What takes each row of a read, and says whether it wants the next.
pub(crate) type Visit<'a> = dyn FnMut(&dyn Row) -> Outcome<bool> + 'a;

/// A connection of rusqlite's, or the way to one of another driver. Callers use [`Statements`].
///
/// A statement must number all its parameters or none, since sqlx counts the two sorts apart.
pub(crate) trait Driver {
    /// Returns how many rows it changed.
    fn change(&self, sql: &str, params: &[&dyn Param]) -> Outcome<usize>;

    /// Runs the statement once for every `each` values of `own`, which follow the `shared` ones.
    fn repeat(
        &self,
        sql: &str,
        shared: &[&dyn Param],
        each: usize,
        own: &mut dyn Iterator<Item = Value<'_>>,
    ) -> Outcome<()>;

    /// Visits `most` rows at most. A driver may read that many before it visits the first.
    fn scan(
        &self,
        sql: &str,
        params: &[&dyn Param],
        most: usize,
        visit: &mut Visit<'_>,
    ) -> Outcome<()>;

    /// Some faults roll back the whole transaction, so this asks SQLite.
    fn in_transaction(&self) -> Outcome<bool>;
}

/// Rows are read as tuples.
pub(crate) trait Statements: Driver {
    /// Returns how many rows it changed.
    fn run(&self, sql: &str, params: impl Params) -> Outcome<usize> {
        self.change(sql, params.list().as_ref())
    }

    fn any(&self, sql: &str, params: impl Params) -> Outcome<bool> {
        Ok(self.first_with(sql, params, |_| Ok(()))?.is_some())
    }

    fn first<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Option<T>> {
        self.first_with(sql, params, T::read)
    }

    fn first_with<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl Fn(&dyn Row) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        let mut first = None;
        self.scan(sql, params.list().as_ref(), 1, &mut |row| {
            first = Some(read(row)?);
            Ok(false)
        })?;
        Ok(first)
    }

    fn all<T: Tuple>(&self, sql: &str, params: impl Params) -> Outcome<Vec<T>> {
        let mut all = Vec::new();
        self.scan(sql, params.list().as_ref(), usize::MAX, &mut |row| {
            all.push(T::read(row)?);
            Ok(true)
        })?;
        Ok(all)
    }
}

impl<D: Driver + ?Sized> Statements for D {}

pub(crate) trait Row {
    fn cell(&self, column: usize) -> Outcome<ValueRef<'_>>;
}

impl dyn Row + '_ {
    pub(crate) fn get<T: FromSql>(&self, column: usize) -> Outcome<T> {
        let cell = self.cell(column)?;
        T::column_result(cell).map_err(|error| {
            rusqlite::Error::FromSqlConversionFailure(column, cell.data_type(), error.into()).into()
        })
    }
}

pub(crate) trait Tuple: Sized {
    fn read(row: &dyn Row) -> Outcome<Self>;
}

/// Implements [`Tuple`] for each length up to that of the list.
macro_rules! tuples {
    ($($T:ident $column:tt)*;) => {};
    ($($T:ident $column:tt)*; $Next:ident $next:tt $($rest:tt)*) => {
        impl<$($T: FromSql,)* $Next: FromSql> Tuple for ($($T,)* $Next,) {
            fn read(row: &dyn Row) -> Outcome<Self> {
                Ok(($(row.get($column)?,)* row.get($next)?,))
            }
        }
        tuples!($($T $column)* $Next $next; $($rest)*);
    };
}

tuples!(; A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);

impl Row for rusqlite::Row<'_> {
    fn cell(&self, column: usize) -> Outcome<ValueRef<'_>> {
        Ok(self.get_ref(column)?)
    }
}

impl Driver for Connection {
    fn change(&self, sql: &str, params: &[&dyn Param]) -> Outcome<usize> {
        Ok(prepare(self, sql, params, 0)?.raw_execute()?)
    }

    fn repeat(
        &self,
        sql: &str,
        shared: &[&dyn Param],
        each: usize,
        own: &mut dyn Iterator<Item = Value<'_>>,
    ) -> Outcome<()> {
        let mut statement = prepare(self, sql, shared, each)?;
        for (index, value) in (1..=each).cycle().zip(own) {
            bind(&mut statement, shared.len() + index, value)?;
            if index == each {
                statement.raw_execute()?;
            }
        }
        Ok(())
    }

    fn scan(
        &self,
        sql: &str,
        params: &[&dyn Param],
        most: usize,
        visit: &mut Visit<'_>,
    ) -> Outcome<()> {
        let mut statement = prepare(self, sql, params, 0)?;
        let mut rows = statement.raw_query();
        for _ in 0..most {
            match rows.next()? {
                Some(row) if visit(row)? => {}
                _ => break,
            }
        }
        Ok(())
    }

    fn in_transaction(&self) -> Outcome<bool> {
        Ok(!self.is_autocommit())
    }
}

/// Binds all but the last `unbound` parameters.
fn prepare<'a>(
    connection: &'a Connection,
    sql: &str,
    params: &[&dyn Param],
    unbound: usize,
) -> rusqlite::Result<CachedStatement<'a>> {
    let mut statement = connection.prepare_cached(sql)?;
    let (given, needed) = (params.len() + unbound, statement.parameter_count());
    if given != needed {
        return Err(rusqlite::Error::InvalidParameterCount(given, needed));
    }
    for (index, param) in (1..).zip(params) {
        bind(&mut statement, index, param.value())?;
    }
    Ok(statement)
}

fn bind(
    statement: &mut CachedStatement<'_>,
    index: usize,
    value: Value<'_>,
) -> rusqlite::Result<()> {
    match value {
        Value::Null => statement.raw_bind_parameter(index, Null),
        Value::Integer(integer) => statement.raw_bind_parameter(index, integer),
        Value::Text(text) => statement.raw_bind_parameter(index, text),
        Value::Blob(blob) => statement.raw_bind_parameter(index, blob),
    }
}

/// A count as SQLite takes it.
pub(crate) fn integer(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
