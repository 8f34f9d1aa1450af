//! Seeded random calls give the same results on the backend as on the reference store.
//!
//! The order of tenants' turns is open, so there the reference follows the backend as far as that
//! is allowed, and `shares` checks the bounds. It also takes the backend's ids for follow-ups, and its
//! order for the reports of one call. A call that may have several other results is not made.
//!
//! `WINDDOWN_TEST_SEED` sets the first round's seed, and `WINDDOWN_TEST_ROUNDS` how many rounds
//! there are. A round depends on its seed alone. All the rounds must fit in the time limit of
//! one case, so a long search is many runs from different seeds.

mod generate;
mod open;
mod round;
mod shares;

use std::env::{self, VarError};
use std::time::{Duration, Instant};

use self::generate::Mix;
use self::round::Round;
use super::support::*;

cases! {
    random_calls_from_steady_workers_match_the_reference,
    random_calls_from_workers_that_come_and_go_match_the_reference,
    random_management_matches_the_reference,
    random_calls_on_related_jobs_match_the_reference,
    random_calls_on_jobs_with_time_limits_match_the_reference,
    random_management_of_tenants_matches_the_reference,
    random_claims_from_backlogs_keep_the_bounds_on_turns,
    random_messages_to_parked_jobs_match_the_reference,
    random_calls_on_children_and_follow_ups_match_the_reference,
}

const ROUNDS: u64 = 4;
const CALLS_PER_ROUND: usize = 150;
/// Ends a long search before the limit on a case does, so that it can say how far it got.
const TIME_LIMIT: Duration = Duration::from_secs(100);

async fn random_calls_from_steady_workers_match_the_reference(fixture: &Fixture) -> Result<()> {
    run(fixture, Mix::Steady).await
}

async fn random_calls_from_workers_that_come_and_go_match_the_reference(
    fixture: &Fixture,
) -> Result<()> {
    run(fixture, Mix::Churn).await
}

async fn random_management_matches_the_reference(fixture: &Fixture) -> Result<()> {
    run(fixture, Mix::Managed).await
}

async fn random_calls_on_related_jobs_match_the_reference(fixture: &Fixture) -> Result<()> {
    run(fixture, Mix::Related).await
}

async fn random_calls_on_jobs_with_time_limits_match_the_reference(
    fixture: &Fixture,
) -> Result<()> {
    run(fixture, Mix::Late).await
}

async fn random_management_of_tenants_matches_the_reference(fixture: &Fixture) -> Result<()> {
    run(fixture, Mix::Tenants).await
}

async fn random_claims_from_backlogs_keep_the_bounds_on_turns(fixture: &Fixture) -> Result<()> {
    run(fixture, Mix::Turns).await
}

async fn random_messages_to_parked_jobs_match_the_reference(fixture: &Fixture) -> Result<()> {
    run(fixture, Mix::Mail).await
}

async fn random_calls_on_children_and_follow_ups_match_the_reference(
    fixture: &Fixture,
) -> Result<()> {
    run(fixture, Mix::Children).await
}

async fn run(fixture: &Fixture, mix: Mix) -> Result<()> {
    let store = Store::open(fixture).await?;
    let observer = store.rescuer().await?;
    let start = Instant::now();
    let first = setting("WINDDOWN_TEST_SEED", 1)?;
    for offset in 0..setting("WINDDOWN_TEST_ROUNDS", ROUNDS)? {
        let seed = first.wrapping_add(offset);
        ensure!(
            start.elapsed() < TIME_LIMIT,
            "{offset} rounds matched, but no more fit in {TIME_LIMIT:?}; \
             go on with WINDDOWN_TEST_SEED={seed}"
        );
        let mut round = Round::new(&store, &observer, seed, mix).await?;
        if let Err(error) = round.play(CALLS_PER_ROUND).await {
            anyhow::bail!(
                "{}\nTo repeat: WINDDOWN_TEST_SEED={seed} WINDDOWN_TEST_ROUNDS=1",
                round.explain(&error)
            );
        }
    }
    Ok(())
}

fn setting(name: &str, default: u64) -> Result<u64> {
    match env::var(name) {
        // This crate's own tests count on what the default seeds catch.
        _ if cfg!(test) => Ok(default),
        Err(VarError::NotPresent) => Ok(default),
        text => text?.parse().with_context(|| format!("{name} must be a whole number")),
    }
}
