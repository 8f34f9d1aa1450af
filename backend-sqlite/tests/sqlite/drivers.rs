//! An application's connection, by either driver.

use std::path::Path;

use anyhow::Result;
use winddown_core::{Context, Enqueue, Sending, Sent};
use winddown_sqlite::rusqlite;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Driver {
    Rusqlite,
    #[cfg(feature = "sqlx")]
    Sqlx,
}

/// Makes a test for each driver of each of these functions.
macro_rules! with_each_driver {
    ($($(#[$only:meta])* $name:ident,)+) => {$(
        $(#[$only])*
        mod $name {
            use crate::drivers::Driver;

            #[tokio::test]
            async fn rusqlite() -> anyhow::Result<()> {
                super::$name(Driver::Rusqlite).await
            }

            #[cfg(feature = "sqlx")]
            #[tokio::test]
            async fn sqlx() -> anyhow::Result<()> {
                super::$name(Driver::Sqlx).await
            }
        }
    )+};
}

pub(crate) use with_each_driver;

/// sqlx's defaults, but it outwaits a worker that has stalled with the write lock.
#[cfg(feature = "sqlx")]
pub(crate) fn sqlx_options(path: &Path) -> sqlx::sqlite::SqliteConnectOptions {
    sqlx::sqlite::SqliteConnectOptions::new().filename(path).busy_timeout(crate::support::PATIENCE)
}

impl Driver {
    pub(crate) async fn open(self, path: &Path) -> Result<App> {
        Ok(match self {
            Self::Rusqlite => App::Rusqlite(crate::support::connection(path)?),
            #[cfg(feature = "sqlx")]
            Self::Sqlx => App::Sqlx(sqlx::ConnectOptions::connect(&sqlx_options(path)).await?),
        })
    }

    pub(crate) async fn begin(self, path: &Path) -> Result<App> {
        let mut app = self.open(path).await?;
        app.execute("BEGIN IMMEDIATE").await?;
        Ok(app)
    }
}

pub(crate) enum App {
    Rusqlite(rusqlite::Connection),
    #[cfg(feature = "sqlx")]
    Sqlx(sqlx::SqliteConnection),
}

impl App {
    pub(crate) async fn execute(&mut self, sql: &'static str) -> Result<()> {
        match self {
            Self::Rusqlite(connection) => connection.execute_batch(sql)?,
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => _ = sqlx::Executor::execute(connection, sql).await?,
        }
        Ok(())
    }

    pub(crate) async fn enqueue<T: Send + 'static>(
        &mut self,
        jobs: Enqueue<T>,
    ) -> winddown_core::Result<T> {
        match self {
            Self::Rusqlite(connection) => jobs.tx(&*connection),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => jobs.tx(connection).await,
        }
    }

    pub(crate) async fn send(&mut self, message: Sending) -> winddown_core::Result<Sent> {
        match self {
            Self::Rusqlite(connection) => message.tx(&*connection),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => message.tx(connection).await,
        }
    }

    /// Completes the job with the output 99.
    pub(crate) async fn complete(&mut self, ctx: &Context) -> winddown_core::Result<()> {
        match self {
            Self::Rusqlite(connection) => ctx.complete_in(&*connection, &99),
            #[cfg(feature = "sqlx")]
            Self::Sqlx(connection) => ctx.complete_in(connection, &99).await,
        }
    }
}
