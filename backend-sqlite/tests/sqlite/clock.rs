//! A clock that is set back. Moving the stored times ahead comes to the same.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context as _, Result};
use winddown_core::store::{
    AHEAD_WAIT, Action, AdminStore, Due, Expired, JobStore, Key, Parents, QueueSetting,
    TenantSetting, millis,
};
use winddown_core::{JobState, Rate};

use crate::support::{PATIENCE, Queue, claim, claims, complete, job, join, open};

const STEPS: [Duration; 2] = [Duration::from_secs(3600), Duration::from_secs(7 * 24 * 3600)];

fn set_back(queue: &Queue, step: Duration) -> Result<()> {
    for file in queue.path.with_file_name("app.db-workers").read_dir()? {
        let file = File::options().write(true).open(file?.path())?;
        file.set_modified(file.metadata()?.modified()? + step)?;
    }
    let step = millis(step);
    queue.execute(&format!(
        "UPDATE winddown_jobs SET created_at = created_at + {step}, due_at = due_at + {step};
         UPDATE winddown_recent_claims SET expires_at = expires_at + {step};
         UPDATE winddown_lanes SET opens_at = opens_at + {step};
         UPDATE winddown_workers SET joined_at = joined_at + {step}"
    ))
}

#[tokio::test]
async fn a_rates_claims_count_as_made_now() -> Result<()> {
    for step in STEPS {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        store.configure("default", QueueSetting::Rate(Some(Rate::new(2, PATIENCE)))).await?;
        store.enqueue([(); 5].map(|()| job(|_| {})).into()).await?;
        let worker = join(&store).await?;
        assert_eq!(worker.exchange(claim(1)).await?.claimed.len(), 2);

        set_back(&queue, step)?;
        let reply = worker.exchange(claim(2)).await?;
        assert_eq!((reply.claimed.len(), reply.next_due), (0, Some(PATIENCE)));
        // One period passes.
        let period = millis(PATIENCE);
        let pass = format!("UPDATE winddown_recent_claims SET expires_at = expires_at - {period}");
        queue.execute(&pass)?;
        assert_eq!(worker.exchange(claim(3)).await?.claimed.len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_tenant_that_a_limit_has_closed_opens_in_time() -> Result<()> {
    for step in STEPS {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let rate = TenantSetting::Rate(Some(Rate::new(2, PATIENCE / 2)));
        store.configure("default", QueueSetting::Tenant("a".into(), rate)).await?;
        store.enqueue([(); 5].map(|()| job(|job| job.tenant = "a".into())).into()).await?;
        let worker = join(&store).await?;
        assert_eq!(worker.exchange(claim(1)).await?.claimed.len(), 2);

        set_back(&queue, step)?;
        let reply = worker.exchange(claim(2)).await?;
        assert_eq!((reply.claimed.len(), reply.next_due), (0, Some(PATIENCE / 2 + AHEAD_WAIT)));
    }
    Ok(())
}

#[tokio::test]
async fn jobs_that_were_due_are_ready_when_they_are_unblocked() -> Result<()> {
    for step in STEPS {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let keyed = || job(|job| job.key = Some(Key { name: "k".into(), limit: 1 }));
        let (first, behind) = (keyed(), keyed());
        let parents = Some(Parents::builder().ids(vec![first.id]).build());
        let [dependant, mut delayed, put_off] =
            [(); 3].map(|()| job(|job| job.parents = parents.clone()));
        delayed.due = Due::After(PATIENCE);
        let (due, later) = ([behind.id, dependant.id], [delayed.id, put_off.id]);
        store.enqueue([first, behind, dependant, delayed, put_off].into()).await?;
        let worker = join(&store).await?;
        let held = claims(worker.exchange(claim(1)).await?);

        set_back(&queue, step)?;
        store.change(&later[1..], &[], Action::Reschedule(Due::After(PATIENCE))).await?;
        let unblocked = claims(worker.exchange(complete(2, &held)).await?);
        assert_eq!(unblocked.iter().map(|claim| claim.job).collect::<Vec<_>>(), due);
        for id in later {
            assert_eq!(store.job(id).await?.context("no job")?.state, JobState::Scheduled);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_frozen_worker_loses_its_jobs_a_lease_later_and_a_live_one_does_not() -> Result<()> {
    for step in STEPS {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        let (frozen, live) = (join(&store).await?, join(&store).await?);
        store.enqueue([job(|_| {})].into()).await?;
        let held = claims(frozen.exchange(claim(1)).await?);

        // The second step finds the notes of the first in the future.
        for _ in 0..2 {
            set_back(&queue, step)?;
            assert_eq!(live.rescue(Some(Expired::before(store.now().await?)), 10).await?, []);
        }
        let (workers, noticed) = (store.workers().await?, store.now().await?);
        assert!(workers.iter().all(|worker| worker.renewed_at <= noticed), "{workers:?}");
        while live.heartbeat(0).await?.now <= noticed {}
        let orphans =
            live.rescue(Some(Expired::before(noticed + millis(PATIENCE) + 1)), 10).await?;
        assert_eq!(orphans.into_iter().map(|orphan| orphan.claim).collect::<Vec<_>>(), held);
        assert!(live.heartbeat(0).await?.live);
    }
    Ok(())
}
