//! What the soak does for its tenants while the faults last: gives them jobs, and pauses one.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep};
use winddown_core::{Client, Error};

use super::load::IMPATIENT;
use super::state::{Soak, Weather};
use crate::soak::clock::now;
use crate::soak::evidence::Closure;
use crate::soak::inspect::steer;
use crate::soak::mix;
use crate::soak::tenant::Tenant;

/// The noisy tenant gets more jobs once it has fewer than this.
const BACKLOG: u64 = 40;
/// How often one of the others does.
const GAP: Duration = Duration::from_millis(250);

impl Soak<'_> {
    /// Keeps up the noisy tenant's backlog, and gives each of the others jobs in a shuffled order.
    pub(super) async fn produce_for_tenants(&self, mut rng: Rng) -> Result<()> {
        let (client, mut deck) = (self.client.clone().with_timeout(IMPATIENT), Vec::new());
        // How many jobs the noisy tenant needs is up to the machine, so they have their own draws.
        let (mut noise, mut next) = (rng.fork(), Instant::now());
        while self.worse_after(GAP, Weather::Calm).await {
            // After a slow call, several get theirs at once, so that a busy machine leaves none out.
            let mut jobs = Vec::new();
            next = next.max(Instant::now() - GAP * 8);
            while next <= Instant::now() {
                if deck.is_empty() {
                    deck.extend(Tenant::ALL.into_iter().filter(|tenant| *tenant != Tenant::Noisy));
                    rng.shuffle(&mut deck);
                }
                let first = self.tasks.get() + jobs.len();
                jobs.extend(
                    deck.pop()
                        .into_iter()
                        .flat_map(|tenant| mix::draw_for(tenant, first, &mut rng)),
                );
                next += GAP;
            }
            let began = now();
            let both = async {
                self.enqueue(&client, jobs).await?;
                self.keep_backlog(&client, &mut noise).await
            };
            match both.await {
                Err(error) if self.explains(&error, began) => {}
                result => result?,
            }
        }
        Ok(())
    }

    async fn keep_backlog(&self, client: &Client, rng: &mut Rng) -> Result<(), Error> {
        let name = Tenant::Noisy.name();
        if steer(client, Tenant::Noisy, &name).read().await?.backlog() < BACKLOG {
            self.enqueue(client, mix::draw_for(Tenant::Noisy, self.tasks.get(), rng)).await?;
        }
        Ok(())
    }

    /// Its calls wait out the store's faults: one that failed might still arrive, after the next.
    pub(super) async fn pause_tenant(&self, mut rng: Rng) -> Result<()> {
        let (tenant, name) = (Tenant::Paused, Tenant::Paused.name());
        let paused = steer(&self.client, tenant, &name);
        while self.worse_after(Duration::from_millis(rng.u64(500..2000)), Weather::Calm).await {
            let writable = self.writable.read().await;
            paused.pause().await?;
            let began = now();
            self.enqueue(&self.client, mix::draw_for(tenant, self.tasks.get(), &mut rng)).await?;
            drop(writable);
            sleep(Duration::from_millis(rng.u64(500..2000))).await;

            let _writable = self.writable.read().await;
            self.evidence.borrow_mut().closures.push(Closure { tenant, span: began..now() });
            paused.resume().await?;
        }
        Ok(())
    }
}
