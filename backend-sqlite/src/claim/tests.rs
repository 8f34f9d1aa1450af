//! What a claim costs, in SQLite's instructions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;
use winddown_core::store::{
    ClaimedJob, Due, Exchange, NewJob, QueueSetting, TenantSetting, Want, WorkerInfo,
};
use winddown_core::{JobId, WorkerId};

use crate::clock::now;
use crate::transition::Transition;
use crate::{exchange, queues};

const HOUR: Duration = Duration::from_secs(3600);

struct Rig {
    connection: Connection,
    worker: WorkerInfo,
    exchanges: i64,
}

impl Rig {
    fn new() -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(include_str!("../schema.sql"))?;
        connection.set_prepared_statement_cache_capacity(100);
        let worker = WorkerInfo::builder().id(WorkerId::generate()).name("worker").lease(HOUR);
        let worker = worker.queues(vec!["q".into()]).kinds(vec!["k".into()]).build();
        let values = (worker.id.as_bytes(), "", 1, 1, "q", "k", "");
        connection.execute(include_str!("../sql/insert_worker.sql"), values)?;
        Ok(Self { connection, worker, exchanges: 0 })
    }

    /// Gives each tenant so many jobs, one round after another.
    fn add(&mut self, tenants: &[String], each: usize, priority: i16) -> Result<()> {
        let job = |tenant: &String| {
            let job = NewJob::builder().id(JobId::generate()).queue("q").kind("k").args("1");
            job.tenant(tenant).priority(priority).build()
        };
        let jobs = Vec::from_iter(tenants.iter().cycle().take(tenants.len() * each).map(job));
        Ok(Transition::commit(&mut self.connection, |own| own.enqueue(&jobs)).map(drop)?)
    }

    /// With the number of instructions that it took.
    fn claim(&mut self, limit: usize) -> Result<(Vec<ClaimedJob>, usize)> {
        self.exchanges += 1;
        let wants = vec![Want::builder().queue("q").limit(limit).build()];
        let ask =
            Exchange::builder().number(self.exchanges).wants(wants).take_suspect(true).build();
        let steps = Arc::new(AtomicUsize::new(0));
        let own = Arc::clone(&steps);
        let count = move || own.fetch_add(1, Ordering::Relaxed) == usize::MAX;
        self.connection.progress_handler(1, Some(count))?;
        let reply = exchange::make(&mut self.connection, &self.worker, &ask, 0, false)?;
        Ok((reply.map(|reply| reply.claimed).unwrap_or_default(), steps.load(Ordering::Relaxed)))
    }
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("t{number}")).collect()
}

#[test]
fn closed_tenants_and_their_jobs_cost_a_claim_nothing() -> Result<()> {
    for open in ["", "open"] {
        for setting in [TenantSetting::Paused(true), TenantSetting::Hold(Due::After(HOUR))] {
            let cost = |tenants, each| {
                let (mut rig, closed) = (Rig::new()?, names(tenants));
                rig.add(&closed, each, 1)?;
                for name in closed {
                    let setting = QueueSetting::Tenant(name, setting);
                    queues::configure(&rig.connection, "q", setting, now())?;
                }
                rig.add(&[open.into()], 100, 0)?;
                // These close the tenants, and prepare the statements.
                for _ in 0..3 {
                    rig.claim(10)?;
                }
                let (claimed, steps) = rig.claim(10)?;
                assert_eq!(claimed.len(), 10);
                anyhow::Ok(steps)
            };
            let (few, deep, many) = (cost(1, 1)?, cost(1, 3000)?, cost(1500, 1)?);
            assert!(few > 100 && deep.max(many) < few + 100, "{few}, {deep} and {many}");
        }
    }
    Ok(())
}

#[test]
fn a_small_claim_reads_only_the_first_tenants() -> Result<()> {
    let cost = |tenants, each| {
        let mut rig = Rig::new()?;
        rig.add(&names(tenants), each, 0)?;
        rig.claim(4)?;
        anyhow::Ok(rig.claim(4)?.1)
    };
    let (few, many) = (cost(20, 3)?, cost(200, 30)?);
    assert!(many < few + 100, "{few} and {many}");
    Ok(())
}

#[test]
fn a_large_claim_takes_stints_from_neighbouring_tenants() -> Result<()> {
    let (mut rig, tenants) = (Rig::new()?, names(500));
    rig.add(&tenants, 25, 0)?;
    // Up to the end of the first stints, which are short: every tenant has had 9 jobs.
    for limit in [1000, 1000, 1000, 1000, 500] {
        rig.claim(limit)?;
    }
    let claimed = rig.claim(1000)?.0;
    let stints = claimed.chunk_by(|a, b| a.tenant == b.tenant);
    assert_eq!(Vec::from_iter(stints.map(|jobs| jobs[0].tenant.clone())), tenants[..100]);
    Ok(())
}

#[test]
fn lower_priorities_of_jobs_with_no_tenant_cost_a_claim_nothing() -> Result<()> {
    let cost = |priorities| {
        let mut rig = Rig::new()?;
        rig.add(&["named".into(), String::new()], 20, 1000)?;
        for priority in 0..priorities {
            rig.add(&[String::new()], 1, priority)?;
        }
        rig.claim(4)?;
        anyhow::Ok(rig.claim(4)?.1)
    };
    let (few, many) = (cost(1)?, cost(200)?);
    assert!(many < few + 100, "{few} and {many}");
    Ok(())
}
