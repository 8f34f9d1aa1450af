//! Runs a soak: the `storm`, the `fleet`'s silences and narrow links, the drain, and the clock's `steps`.
//! The `load`, with that of the `tenants` and the `flows`, goes on until the drain.

mod fleet;
mod flows;
mod load;
mod state;
mod steps;
mod storm;
mod tenants;

use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::try_join_all;

use self::state::{Soak, Weather};
use super::evidence::Evidence;
use super::inspect;
use super::plan::{PRODUCERS, Plan};
use super::process::Process;
use super::records::Setup;
use super::sort::Sort;
use crate::backend::{Fixture, Refusal};
use crate::link::Link;

pub(super) async fn run(fixture: &Fixture, plan: Plan, folder: &Path) -> Result<Evidence> {
    let soak = Soak::new(fixture, plan, folder).await?;
    let (client, clock, mut rng) = (&soak.client, soak.clock, Rng::with_seed(plan.seed));
    let first_tick = inspect::prepare(client, clock).await?;
    if soak.has(Sort::Rejection) {
        fixture.backend.refuse(Refusal::Outputs, true).await?;
    }

    let links = try_join_all((0..PRODUCERS).map(|_| Link::new(fixture))).await?;
    let producers = try_join_all(links.iter().map(|link| soak.produce(link, rng.fork())));
    let cancels = try_join_all(links.iter().map(|link| soak.cancel(link, rng.fork())));
    let (workers, ..) = tokio::try_join!(
        faults(&soak, &links, rng.fork()),
        producers,
        cancels,
        soak.produce_for_tenants(rng.fork()),
        soak.pause_tenant(rng.fork()),
        soak.produce_flows(&links, rng.fork()),
        soak.check_meanwhile()
    )?;
    drop(links);

    let ticks_end = inspect::unschedule(client, clock).await?;
    inspect::drain(client).await?;
    soak.retire_all(workers).await?;

    let mut evidence = Evidence { ticks: first_tick..ticks_end, ..soak.evidence.take() };
    for number in Vec::from_iter(evidence.lives.keys().copied()) {
        evidence.add_log(number, soak.log(number)?)?;
    }
    inspect::read(client, clock, &mut evidence).await?;
    inspect::probe(client, &mut evidence).await?;
    inspect::check(client, &mut evidence).await?;
    // Last, since a step forwards lets all the jobs be pruned.
    if soak.has(Sort::Clock) {
        soak.step_clock(&mut evidence, &mut rng).await?;
        inspect::check(client, &mut evidence).await?;
    }
    Ok(evidence)
}

/// Inflicts the faults that come under load, and returns workers in good health.
async fn faults(soak: &Soak<'_>, links: &[Link], mut rng: Rng) -> Result<Vec<Process>> {
    let mut workers = soak.storm(links, &mut rng).await?;
    if soak.has(Sort::Silence) {
        soak.retire_all(workers).await?;
        soak.silence_fleet(&mut rng).await?;
        workers = soak.start_fleet(Setup::spared()).await?;
    }
    if soak.has(Sort::Narrow) {
        for _ in 0..soak.plan.rounds {
            soak.add_narrow_worker(&mut rng).await?;
        }
    }
    soak.weather.send_replace(Weather::Calm);
    Ok(workers)
}
