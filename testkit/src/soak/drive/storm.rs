//! The faults that come side by side: of each worker, of the producers' links, and of the store.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use super::state::{Soak, Weather};
use crate::link::Link;
use crate::soak::clock::{Time, now};
use crate::soak::process::Process;
use crate::soak::records::Setup;
use crate::soak::schedule::{self, Action, Fault, Order, StoreFault};
use crate::soak::sort::Sort;

impl Soak<'_> {
    /// Returns the workers, in good health.
    pub(super) async fn storm(&self, links: &[Link], rng: &mut Rng) -> Result<Vec<Process>> {
        let (faults, dealt) = (schedule::for_workers(self.plan, rng), SetOnce::new());
        let workers = try_join_all(faults.into_iter().map(|faults| self.work(faults, rng.fork())));
        let workers = async { workers.await.inspect(|_| _ = dealt.set(())) };
        let broken = links.iter().filter(|_| self.has(Sort::General));
        let link_faults = join_all(broken.map(|link| self.break_link(link, rng.fork())));
        let faults = async {
            let ended = tokio::try_join!(workers, self.break_store(&dealt, rng));
            self.weather.send_replace(Weather::Showers);
            ended
        };
        Ok(tokio::join!(faults, link_faults).0?.0)
    }

    /// Keeps one worker going through its faults, and returns it in good health.
    async fn work(&self, faults: Vec<Fault>, mut rng: Rng) -> Result<Process> {
        let setup = if faults.is_empty() { Setup::spared() } else { Setup::usual() };
        let mut process = self.start(setup).await?;
        for Fault { name, actions } in faults {
            for action in actions {
                process.perform(action).await?;
                if let Action::Burst(burst) = action {
                    self.burst(burst, &mut rng).await?;
                }
            }
            self.count(name);
            if process.life.exit.is_some() {
                self.record(std::mem::replace(&mut process, self.start(setup).await?));
            }
        }
        Ok(process)
    }

    async fn break_link(&self, link: &Link, mut rng: Rng) {
        while self.worse_after(Duration::from_millis(rng.u64(1000..8000)), Weather::Showers).await {
            for action in schedule::for_producer(&mut rng).actions {
                match action {
                    Action::Wait(time) => sleep(time).await,
                    Action::Tell(Order::Link(fault)) => fault.apply(link),
                    _ => {}
                }
            }
            self.count("producer's link");
        }
    }

    /// Deals the plan's rounds of the store's faults, and more until the workers' are all `dealt`.
    async fn break_store(&self, dealt: &SetOnce<()>, rng: &mut Rng) -> Result<()> {
        let backend = &self.fixture.backend;
        for round in 1.. {
            for (pause, fault, spell) in schedule::for_store(self.plan, backend.refusals(), rng) {
                sleep(pause).await;
                match fault {
                    StoreFault::Outage => {
                        backend.take_down().await?;
                        sleep(spell).await;
                        backend.bring_up().await?;
                    }
                    StoreFault::Refusal(refusal) => {
                        let _unwritable = self.writable.write().await;
                        self.refused_until.set(Time::MAX);
                        backend.refuse(refusal, true).await?;
                        sleep(spell).await;
                        backend.refuse(refusal, false).await?;
                        self.refused_until.set(now());
                    }
                }
                self.count(fault.name());
            }
            let rest = Duration::from_millis(rng.u64(5000..15_000));
            if timeout(rest, dealt.wait()).await.is_ok() && round >= self.plan.rounds {
                break;
            }
        }
        Ok(())
    }
}
