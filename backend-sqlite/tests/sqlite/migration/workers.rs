//! The workers that a store of format 1 has records of.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::time::timeout;
use winddown_core::{Error, WorkerId};

use super::{Old, layout};
use crate::support::{PATIENCE, join};

const HOUR: Duration = Duration::from_secs(3600);

impl Old {
    /// Joins as format 1 does, and takes a job. Returns the worker's locked file.
    pub(super) fn worker(&self, name: &str, lease: Duration) -> Result<File> {
        let (id, folder) = (WorkerId::generate(), self.path.with_file_name("app.db-workers"));
        fs::create_dir_all(&folder)?;
        let file = File::create(folder.join(id.to_string()))?;
        file.lock()?;
        self.connection.execute(
            "INSERT INTO winddown_workers (id, name, lease_ms, joined_at, queues, kinds, details)
             VALUES (?1, ?2, ?3, 0, 'default', 'pay', '{}')",
            (id.as_bytes(), name, u32::try_from(lease.as_millis())?),
        )?;
        self.connection.execute(
            "INSERT INTO winddown_jobs (kind, args, state, worker, exchange, claimed_at)
             VALUES ('pay', '1', 'running', ?1, 1, 0)",
            [id.as_bytes()],
        )?;
        Ok(file)
    }

    /// A worker whose short lease is renewed for as long as a test takes.
    pub(super) fn live_worker(&self, name: &str) -> Result<File> {
        let file = self.worker(name, Duration::from_millis(100))?;
        file.set_modified(SystemTime::now() + HOUR)?;
        Ok(file)
    }

    /// Migrates, and returns the name of each orphan's worker and whether that was stopping.
    async fn orphans(&self) -> Result<Vec<(String, bool)>> {
        let store = timeout(PATIENCE, self.migrate()).await??;
        let orphans = join(&store).await?.rescue(None, 10).await?;
        let mut found: Vec<_> =
            orphans.into_iter().map(|orphan| (orphan.worker_name, orphan.stopping)).collect();
        found.sort();
        Ok(found)
    }
}

#[tokio::test]
async fn a_live_worker_is_named_and_nothing_is_changed() -> Result<()> {
    let old = Old::new("")?;
    let live = old.live_worker("host:1")?;
    old.worker("killed:2", HOUR)?;
    let before = (old.commits()?, layout(&old.connection)?);
    let error = old.migrate().await.unwrap_err();
    assert!(matches!(error, Error::NotMigrated { .. }), "{error}");
    assert!(error.to_string().contains("using it: host:1. "), "{error}");
    assert_eq!((old.commits()?, layout(&old.connection)?), before);
    drop(live);
    assert_eq!(old.orphans().await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn killed_and_frozen_workers_do_not_hold_it_up_and_their_jobs_are_rescued() -> Result<()> {
    let old = Old::new("")?;
    old.worker("killed", HOUR)?;
    old.worker("killed while stopping", HOUR)?.set_len(1)?;
    let frozen = old.worker("frozen", HOUR)?;
    frozen.set_modified(SystemTime::now() - 2 * HOUR)?;
    let expected = [("frozen", false), ("killed", false), ("killed while stopping", true)];
    assert_eq!(old.orphans().await?, expected.map(|(name, stopping)| (name.into(), stopping)));
    Ok(())
}

#[tokio::test]
async fn a_worker_whose_lock_file_is_missing_gets_a_lease_to_show_itself() -> Result<()> {
    let (old, lease) = (Old::new("")?, Duration::from_secs(1));
    old.worker("restored", lease)?;
    fs::remove_dir_all(old.path.with_file_name("app.db-workers"))?;
    let began = SystemTime::now();
    assert_eq!(old.orphans().await?, [("restored".into(), false)]);
    assert!(began.elapsed()? >= lease);
    Ok(())
}
