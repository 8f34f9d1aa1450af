//! Migrating to a made-up format 2.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;
use winddown_core::store::{Exchange, JobStore, NewJob, Next, Settlement, Want, WorkerInfo};
use winddown_core::{JobId, JobState, WorkerId};

use super::*;
use crate::{SqliteBuilder, SqliteStore, open};

const ADDS: &str = "ALTER TABLE winddown_jobs ADD COLUMN region TEXT;
                    UPDATE winddown_meta SET version = version + 1;";

/// A file of format 1 that holds one job.
struct File {
    settings: SqliteBuilder,
    job: JobId,
    _folder: TempDir,
}

impl File {
    async fn new() -> Result<(Self, SqliteStore)> {
        let (folder, job) = (TempDir::new()?, JobId::generate());
        let settings = SqliteStore::builder(folder.path().join("jobs.db"));
        let store = settings.clone().connect().await?;
        let new = NewJob::builder().id(job).queue("default").kind("pay").args("7").build();
        store.enqueue([new].into()).await?;
        Ok((Self { settings, job, _folder: folder }, store))
    }

    /// Opens it as a release would whose second script is `second`.
    fn upgrade(&self, second: &str, verify_only: bool) -> winddown_core::Result<()> {
        open::connection(&self.settings)
            .and_then(|connection| prepare(&connection, &[SCRIPTS[0], second], verify_only))
            .map(drop)
            .map_err(|fault| fault.into_error(&self.settings.path))
    }

    /// Its version, and whether it has the column that format 2 adds.
    fn format(&self) -> Result<(u32, bool)> {
        let read =
            "SELECT version, 'region' IN (SELECT name FROM pragma_table_info('winddown_jobs'))
                    FROM winddown_meta";
        Ok(open::connection(&self.settings)?.query_row(read, [], |row| row.try_into())?)
    }

    async fn work(&self, store: &SqliteStore) -> Result<()> {
        let keep = Duration::from_secs(3600);
        let info = WorkerInfo::builder().id(WorkerId::generate()).name("worker").lease(keep);
        let info = info.queues(vec!["default".into()]).kinds(vec!["pay".into()]).build();
        let worker = store.join(Arc::new(info)).await?;
        assert!(worker.heartbeat(0).await?.live);
        let wants = vec![Want::builder().queue("default").limit(1).build()];
        let claim = Exchange::builder().number(1).wants(wants).build();
        let claimed = worker.exchange(Arc::new(claim)).await?.claimed.remove(0);
        assert_eq!((claimed.claim.job, &*claimed.args), (self.job, "7"));
        let next = Next::Finish { state: JobState::Completed, output: None, keep };
        let end = Settlement::builder().job(self.job).token(claimed.claim.token).next(next);
        worker.settle([end.build()].into()).await?;
        assert_eq!(store.job(self.job).await?.unwrap().state, JobState::Completed);
        Ok(())
    }
}

#[tokio::test]
async fn jobs_survive_and_this_release_works_them_while_it_is_allowed() -> Result<()> {
    for reopen in [false, true] {
        let (file, mut store) = File::new().await?;
        file.upgrade(ADDS, false)?;
        if reopen {
            store = file.settings.clone().verify_only(true).connect().await?;
        }
        file.work(&store).await?;
        assert_eq!(file.format()?, (2, true));
    }
    Ok(())
}

#[tokio::test]
async fn a_migration_is_applied_once_when_several_open_at_once() -> Result<()> {
    const OPENERS: usize = 4;
    static ALL_BEHIND: Barrier = Barrier::new(OPENERS + 1);
    thread_local!(static HAS_WAITED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    let (file, _store) = File::new().await?;
    let blocker = open::connection(&file.settings)?;
    blocker.execute_batch("BEGIN IMMEDIATE")?;
    let upgrade = || {
        #[allow(unused_mut, reason = "only some of the supported rusqlite versions need it")]
        let mut connection = open::connection(&file.settings)?;
        // Each first meets the lock after it has found the file to be of format 1.
        connection.busy_handler(Some(|_| {
            if !HAS_WAITED.replace(true) {
                ALL_BEHIND.wait();
            }
            std::thread::sleep(Duration::from_millis(1));
            true
        }))?;
        prepare(&connection, &[SCRIPTS[0], ADDS], false)
    };
    std::thread::scope(|scope| {
        let openers = [(); OPENERS].map(|()| scope.spawn(upgrade));
        ALL_BEHIND.wait();
        drop(blocker);
        openers.into_iter().try_for_each(|opener| opener.join().unwrap().map(drop))
    })?;
    assert_eq!(file.format()?, (2, true));
    Ok(())
}

#[tokio::test]
async fn a_migration_that_fails_leaves_format_1_whole() -> Result<()> {
    let (file, store) = File::new().await?;
    let failing = format!("{ADDS} DELETE FROM winddown_jobs; DROP TABLE missing;");
    let error = file.upgrade(&failing, false).unwrap_err();
    assert!(error.to_string().contains("no such table: missing"), "{error}");
    assert_eq!(file.format()?, (1, false));
    file.work(&store).await
}

#[tokio::test]
async fn verify_only_refuses_an_earlier_format() -> Result<()> {
    let (file, _store) = File::new().await?;
    let error = file.upgrade(ADDS, true).unwrap_err();
    assert!(matches!(error, Error::NotMigrated { .. }), "{error}");
    assert!(error.to_string().contains("has format 1"), "{error}");
    assert_eq!(file.format()?, (1, false));
    file.upgrade(ADDS, false)?;
    Ok(file.upgrade(ADDS, true)?)
}

#[tokio::test]
async fn a_format_that_shuts_this_release_out_is_left_untouched() -> Result<()> {
    let (file, store) = File::new().await?;
    let shuts_out = format!("{ADDS} UPDATE winddown_meta SET oldest_usable = 2;");
    file.upgrade(&shuts_out, false)?;
    // This moves with any commit of another connection.
    let observer = open::connection(&file.settings)?;
    let commits = || observer.first::<(i64,)>("PRAGMA data_version", []);
    let before = commits()?;

    let new = NewJob::builder().id(JobId::generate()).queue("default").kind("pay").args("8");
    let enqueued = store.enqueue([new.build()].into()).await;
    for error in [enqueued.unwrap_err(), file.settings.clone().connect().await.unwrap_err()] {
        assert!(
            matches!(&error, Error::Incompatible(text) if text.contains("format 2")),
            "{error}"
        );
    }
    assert_eq!(commits()?, before);
    Ok(file.upgrade(&shuts_out, true)?)
}
