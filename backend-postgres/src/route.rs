//! One call on one connection.

use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};

use crate::abandoned::{Abandoned, Mark};
use crate::error;
use crate::sql::Query;

pub(crate) const MARK: &str = include_str!("sql/mark.sql");
/// As in `sql/set_up_session.sql`.
const STATEMENT_LIMIT: Duration = Duration::from_secs(60);

/// What lies between a connection and the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Direct,
    /// Each transaction may get another session, where a prepared statement's name may stand for
    /// another client's statement. So nothing may outlast a transaction.
    Pooler,
}

/// A connection, for the length of one call.
pub(crate) struct Caller<'a> {
    pub(crate) connection: &'a mut PgConnection,
    pub(crate) route: Route,
    /// Of a direct connection's session, if it is known.
    pub(crate) mark: Option<Mark>,
    pub(crate) patience: Duration,
    /// After which the server cancels the statement, in place of the usual limit. It takes a transaction.
    pub(crate) limit: Option<Duration>,
    pub(crate) abandoned: &'a Abandoned,
}

impl Caller<'_> {
    /// Runs a statement and commits it. Unless the result [`is_answer`](error::is_answer), the
    /// connection must be discarded.
    pub(crate) async fn run(mut self, query: Query) -> sqlx::Result<Vec<PgRow>> {
        let mut call = self.abandoned.watch();
        call.mark = self.mark.take();
        let result = self.commit(query, &mut call.mark).await;
        if error::is_answer(&result) {
            call.answered();
        }
        result
    }

    /// Comes before a call. If it fails, the connection must be discarded.
    pub(crate) async fn end_abandoned(mut self) -> sqlx::Result<()> {
        let marks = self.abandoned.marks();
        if marks.is_empty() {
            return Ok(());
        }
        let query = sqlx::query(include_str!("sql/end_sessions.sql"));
        let query = query.bind(&marks).bind(self.route == Route::Pooler);
        let result = self.commit(query, &mut None).await;
        if !error::is_answer(&result) {
            return result.map(drop);
        }
        // A role that may not end sessions must still be able to work.
        if let Err(error) = result {
            tracing::debug!(%error, "could not end the sessions of abandoned calls");
        }
        self.abandoned.forget(&marks);
        Ok(())
    }

    async fn commit(&mut self, query: Query, mark: &mut Option<Mark>) -> sqlx::Result<Vec<PgRow>> {
        if self.route == Route::Direct && self.limit.is_none() {
            return query.fetch_all(&mut *self.connection).await;
        }
        *mark = Some(begin_with(self.connection, self.patience, self.limit).await?);
        let result = query.persistent(false).fetch_all(&mut *self.connection).await;
        if error::is_answer(&result) {
            self.connection.execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
        }
        result
    }
}

/// Begins a transaction whose limits end with it.
pub(crate) async fn begin(connection: &mut PgConnection, patience: Duration) -> sqlx::Result<Mark> {
    begin_with(connection, patience, None).await
}

async fn begin_with(
    connection: &mut PgConnection,
    patience: Duration,
    limit: Option<Duration>,
) -> sqlx::Result<Mark> {
    // Zero would mean no limit.
    let limit = limit.unwrap_or(STATEMENT_LIMIT).clamp(Duration::from_millis(1), STATEMENT_LIMIT);
    let script = include_str!("sql/begin.sql").replace("{limit}", &limit.as_millis().to_string());
    let rows = connection.fetch_all(marked(&script, patience)).await?;
    rows.last().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
}

/// A script, with a last statement that gives the session's mark.
pub(crate) fn marked(template: &str, patience: Duration) -> AssertSqlSafe<String> {
    let script = template.replace("{patience}", &patience.as_millis().to_string());
    AssertSqlSafe(format!("{script};\n{MARK}"))
}
