//! The store that the URL names: opening it, and setting it up.

use anyhow::Result;
use url::Url;
use winddown::Client;

use crate::exit::Code;
use crate::output::{note, start_log};

/// The most bytes of JSON in a job's arguments or output.
pub(crate) const MAX_PAYLOAD: usize = 1024 * 1024;

pub(crate) struct Store {
    url: String,
}

impl Store {
    pub(crate) fn new(url: String) -> Self {
        Self { url }
    }

    /// Opens a store that exists, so that a mistyped URL is an error and not an empty queue.
    pub(crate) async fn open(&self) -> Result<Client> {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        Ok(winddown::connect(&format!("{}{separator}verify_only=true", self.url)).await?)
    }

    pub(crate) async fn open_or_create(&self) -> Result<Client> {
        Ok(winddown::connect(&self.url).await?.with_max_payload(MAX_PAYLOAD))
    }

    pub(crate) async fn migrate(&self) -> Result<()> {
        start_log();
        self.open_or_create().await?;
        note("the store is up to date");
        Ok(())
    }

    pub(crate) fn migrations(&self) -> Result<String> {
        let unknown = || {
            let message = "only SQLite and PostgreSQL have SQL to print; give a URL such as \
                           sqlite://jobs.db or postgres://host/database?schema=winddown";
            Code::Usage.because(message)
        };
        let url = Url::parse(&self.url).map_err(|_| unknown())?;
        let script = |format, sql: &str| format!("-- format {format}\n{sql}");
        match url.scheme() {
            "sqlite" => {
                let steps = winddown::sqlite::migrations();
                Ok(steps.iter().map(|step| script(step.format(), step.sql())).collect())
            }
            "postgres" | "postgresql" => {
                let schema = url.query_pairs().filter(|(name, _)| name == "schema").last();
                let steps = winddown::postgres::migrations(
                    schema.as_ref().map_or("winddown", |pair| &pair.1),
                )?;
                Ok(steps.iter().map(|step| script(step.format(), step.sql())).collect())
            }
            _ => Err(unknown()),
        }
    }
}
