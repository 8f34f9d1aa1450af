//! Callers who wait behind the application's lock hold up only themselves.

use std::sync::Arc;

use anyhow::Result;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgConnection};
use tokio::task::JoinSet;
use winddown_core::store::{Action, AdminStore, JobStore, NewJob, UniqueKey, Write};
use winddown_core::{Error, JobId};
use winddown_postgres::PostgresStore;

use crate::support::*;

const CALLERS: usize = 60;

fn with_unique_key(number: usize) -> NewJob {
    NewJob { unique: Some(UniqueKey::builder().key(format!("{number:032}")).build()), ..job() }
}

#[derive(Clone, Copy, Debug)]
enum Obstacle {
    OneUniqueKey,
    ManyUniqueKeys,
    Parent,
    Row,
}

impl Obstacle {
    async fn put(self, store: &PostgresStore, open: &mut PgConnection) -> Result<()> {
        match self {
            Self::OneUniqueKey | Self::ManyUniqueKeys => {
                let jobs = (0..CALLERS).map(with_unique_key).collect();
                write(store, open, Write::Enqueue(jobs)).await.map(drop)
            }
            Self::Parent | Self::Row => {
                Ok(open.execute("SELECT FROM winddown.jobs FOR UPDATE").await.map(drop)?)
            }
        }
    }

    async fn meet(self, store: &PostgresStore, caller: usize, stored: JobId) -> Result<(), Error> {
        let job = match self {
            Self::OneUniqueKey => with_unique_key(0),
            Self::ManyUniqueKeys => with_unique_key(caller),
            Self::Parent => dependant(&[stored]),
            Self::Row => {
                return store.change(&[stored], &[], Action::Cancel { keep: HOUR }).await.map(drop);
            }
        };
        store.enqueue([job].into()).await.map(drop)
    }
}

/// Were the callers to keep their connections while they wait, the other calls would get one only
/// after most of them had given up.
async fn others_go_on(lent: bool) -> Result<()> {
    use Obstacle::*;
    for obstacle in [OneUniqueKey, ManyUniqueKeys, Parent, Row] {
        let database = Database::new().await?;
        let pool = PgPoolOptions::new().max_connections(4).connect_lazy(&database.url)?;
        let store = match lent {
            true => PostgresStore::builder().connect_pool(pool.clone()).await?,
            false => database.store().await?,
        };
        let (stored, mut open) = (enqueue(&store).await?, database.begin().await?);
        obstacle.put(&store, &mut open).await?;
        let (mut callers, gave_up) = (JoinSet::new(), Arc::new(parking_lot::Mutex::new(0)));
        for caller in 0..CALLERS {
            let (store, gave_up) = (store.clone(), Arc::clone(&gave_up));
            callers.spawn(async move {
                loop {
                    match obstacle.meet(&store, caller, stored).await {
                        Err(Error::Unavailable { .. }) => *gave_up.lock() += 1,
                        result => return result,
                    }
                }
            });
        }
        let waiting = async || Ok(database.sessions("wait_event_type = 'Lock'").await? > 0);
        until("the callers to wait", waiting).await?;

        for other in [job(), with_unique_key(CALLERS), keyed("line")] {
            soon("another enqueue", add(&store, other)).await??;
        }
        pool.execute("SELECT").await?;
        assert!(*gave_up.lock() < CALLERS / 2, "{obstacle:?}");
        assert!(callers.try_join_next().is_none(), "{obstacle:?}");
        open.execute("COMMIT").await?;
        soon("the callers", callers.join_all()).await?.into_iter().collect::<Result<(), _>>()?;
    }
    Ok(())
}

#[tokio::test]
async fn on_the_stores_own_connections() -> Result<()> {
    others_go_on(false).await
}

#[tokio::test]
async fn on_the_applications_pool() -> Result<()> {
    others_go_on(true).await
}
