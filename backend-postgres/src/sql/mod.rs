//! The SQL, made out for one schema.
//!
//! `{schema}` stands only where an identifier may, and never inside a function's body or a
//! string, so quoting it as an identifier is enough.

use std::sync::Arc;

use sqlx::postgres::PgArguments;
use sqlx::{AssertSqlSafe, Postgres, SqlSafeStr, SqlStr};
use winddown_core::{Error, Result};

/// A statement with its arguments.
pub(crate) type Query = sqlx::query::Query<'static, Postgres, PgArguments>;

/// The longest name of a schema or a channel. The server would cut a longer one short.
const NAME_LIMIT: usize = 63;

/// A schema's name, which is known to be usable.
#[derive(Clone, Debug)]
pub(crate) struct Schema(String);

impl Schema {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let fault = if name.is_empty() || name.len() > NAME_LIMIT {
            "must be 1 to 63 bytes long"
        } else if name.contains(char::is_control) {
            "must have no control characters"
        } else if name.starts_with("pg_") || name == "$user" {
            "is reserved by PostgreSQL; choose another"
        } else {
            return Ok(Self(name.to_owned()));
        };
        Err(Error::Invalid(format!("the schema name {name:?} {fault}")))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// The channel of its hints. If two long names come to share one, workers only wake in vain.
    pub(crate) fn channel(&self) -> String {
        let mut channel = format!("winddown:{}", self.0);
        channel.truncate(channel.floor_char_boundary(NAME_LIMIT));
        channel
    }

    /// Fills in a template. The name goes in last, so that no part of it is taken for a marker.
    pub(crate) fn fill(&self, template: &str) -> String {
        let bare = |sql: &str| {
            sql.lines().filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n")
        };
        template
            .replace("{settings}", &(bare(include_str!("v1/settings.sql")) + "\n"))
            .replace("{settlements}", include_str!("calls/settlements.sql"))
            .replace("{synchronous}", &bare(include_str!("calls/synchronous.sql")))
            .replace("{new_jobs}", include_str!("calls/new_jobs.sql"))
            .replace("{job_columns}", include_str!("calls/job_columns.sql"))
            .replace("{schema}", &format!("\"{}\"", self.0.replace('"', "\"\"")))
    }
}

/// A statement that is ready for its arguments.
#[derive(Debug)]
pub(crate) struct Statement(SqlStr);

impl Statement {
    pub(crate) fn query(&self) -> Query {
        sqlx::query(self.0.clone())
    }
}

/// Gives `Statements` a field for each of these files in `calls/`.
macro_rules! statements {
    ($($name:ident),*) => {
        #[derive(Debug)]
        pub(crate) struct Statements {
            $(pub(crate) $name: Statement,)*
        }

        impl Statements {
            pub(crate) fn new(schema: &Schema) -> Self {
                let make = |template| {
                    let text: Arc<str> = schema.fill(template).into();
                    Statement(AssertSqlSafe(text).into_sql_str())
                };
                Self {
                    $($name: make(include_str!(concat!("calls/", stringify!($name), ".sql"))),)*
                }
            }
        }
    };
}

statements! {
    admit, change, configure, counts, due_schedules, enqueue, exchange, fire, format, heartbeat,
    job, join, leave, list, now, prune, put_schedule, queues, remove_schedule, request_stop, rescue,
    schedules, send_hints, settle, settle_apart, settle_in_transaction,
    workers, add_throughput, throughput
}
