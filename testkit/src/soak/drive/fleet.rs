//! The faults whose rules need workers that have no other: silence for all of them, and a narrow link.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::state::Soak;
use crate::soak::clock::now;
use crate::soak::evidence::Holding;
use crate::soak::inspect;
use crate::soak::mix::Burst;
use crate::soak::plan::{BULKY_SLOTS, NARROW};
use crate::soak::process::Process;
use crate::soak::records::Setup;
use crate::soak::schedule::{self, Action, LinkFault};

/// Long enough for a wrong rescue to happen.
const RECOVERY: Duration = Duration::from_secs(7);

const NARROW_SPELL: Duration = Duration::from_secs(4);

impl Soak<'_> {
    /// Silences all the workers at once, and leaves the connections that this hits silent for good.
    pub(super) async fn silence_fleet(&self, rng: &mut Rng) -> Result<()> {
        let mut fleet = Vec::new();
        for _ in 0..self.plan.workers {
            fleet.push(self.start(Setup::spared()).await?);
            // Their heartbeats come once a second, and should not come together.
            sleep(Duration::from_millis(200)).await;
        }
        for length in schedule::silences(self.plan, rng) {
            self.burst(Burst::Slow, rng).await?;
            sleep(Duration::from_millis(300)).await;
            for_all(&mut fleet, LinkFault::Silence).await?;
            sleep(length).await;
            // The first worker is back at once, and may judge the others while they still wait.
            for_all(&mut fleet[1..], LinkFault::SilenceExisting).await?;
            for_all(&mut fleet, LinkFault::Heal).await?;
            sleep(RECOVERY).await;
            fleet.rotate_left(1);
            self.count("silence for all");
        }
        self.retire_all(fleet).await
    }

    /// Starts a worker that has a narrow link and many slots for large jobs, and notes what it holds.
    pub(super) async fn add_narrow_worker(&self, rng: &mut Rng) -> Result<()> {
        let setup = Setup { bulky_slots: BULKY_SLOTS, narrow: Some(NARROW), ..Setup::spared() };
        let mut process = self.start(setup).await?;
        self.burst(Burst::Large, rng).await?;
        let began = Instant::now();
        while began.elapsed() < NARROW_SPELL {
            sleep(Duration::from_millis(250)).await;
            let jobs = inspect::large_jobs_of(&self.client, process.life.pid).await?;
            let holding = Holding { process: process.number, at: now(), jobs };
            self.evidence.borrow_mut().holdings.push(holding);
        }
        process.perform(Action::link(LinkFault::Heal)).await?;
        self.count("worker on a narrow link");
        self.retire(process).await
    }
}

async fn for_all(fleet: &mut [Process], fault: LinkFault) -> Result<()> {
    for process in fleet {
        process.perform(Action::link(fault)).await?;
    }
    Ok(())
}
