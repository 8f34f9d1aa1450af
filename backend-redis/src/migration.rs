//! Migrates a store of format 1, by running `lua/migrate.lua` until it has finished.

use std::time::Duration;

use async_trait::async_trait;
use redis::RedisError;
use tokio::time::timeout;
use winddown_core::store::{Migrator, OldWorker, Step, migrate};
use winddown_core::{Error, Result};

use crate::link::Link;
use crate::{error, script};

/// How long the server may be silent. A part takes milliseconds, whatever the size of the store.
const SILENCE: Duration = Duration::from_secs(60);

/// The script's reply.
type Part = (Vec<(String, u64)>, u64, Option<u64>);

pub(crate) async fn run(link: &Link, evicts: bool) -> Result<()> {
    let place = format!("{}* in Redis at {}", link.server.base, link.connection().await?.address);
    if evicts {
        let message = format!(
            "{place} was not migrated, because that takes memory, and the server would evict jobs \
             to find it. Nothing was changed. Set maxmemory-policy to noeviction, and try again"
        );
        return Err(Error::store(message, "the server could lose jobs"));
    }
    migrate(&place, &mut Migration { link, place: &place }).await
}

struct Migration<'a> {
    link: &'a Link,
    place: &'a str,
}

impl Migration<'_> {
    /// A full server needs other advice than usual, since this release cannot drain the store yet.
    fn explain(&self, error: Error) -> Error {
        match error {
            Error::Store { source, .. }
                if source.downcast_ref::<RedisError>().is_some_and(error::is_out_of_memory) =>
            {
                let message = format!(
                    "the migration of {} stopped, because the server is out of memory. Nothing is \
                     lost. Raise maxmemory or delete other data, and run `winddown migrate` or \
                     connect again to go on",
                    self.place
                );
                Error::store(message, source)
            }
            error => error,
        }
    }
}

#[async_trait]
impl Migrator for Migration<'_> {
    async fn step(&mut self) -> Result<Step> {
        let call = self.link.call(&script::MIGRATE);
        let reply = timeout(SILENCE, self.link.run(&call)).await.map_err(|elapsed| {
            let message = format!(
                "the migration of {} stopped, because the server did not answer within \
                 {SILENCE:?}. Run `winddown migrate` or connect again to go on",
                self.place
            );
            Error::unavailable(message, elapsed)
        })?;
        let (workers, done, total): Part = reply.map_err(|error| self.explain(error))?;
        let worker =
            |(name, lease): (String, u64)| OldWorker { name, lease: Duration::from_millis(lease) };
        Ok(match total {
            _ if !workers.is_empty() => Step::Blocked(workers.into_iter().map(worker).collect()),
            Some(total) => Step::Part { done, total },
            None => Step::Done,
        })
    }
}
