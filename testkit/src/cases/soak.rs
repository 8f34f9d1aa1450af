//! The short soak, in three parts that can run side by side. `WINDDOWN_SOAK` runs one soak with the
//! faults of your choice, in place of the suite.

use anyhow::Result;

use crate::backend::Fixture;
use crate::soak::Sort::{Clock, CutShort, General, Narrow, Refusal, Rejection, Shortage, Silence};
use crate::soak::{self, Plan, Sort, Sorts};

cases!(
    ; alone: the_promises_hold_under_random_faults,
    live_workers_keep_their_jobs_through_silence_for_all,
    work_goes_on_through_steps_of_the_clock,
);

async fn the_promises_hold_under_random_faults(fixture: &Fixture) -> Result<()> {
    run(fixture, &[General, Shortage, Refusal, Rejection, CutShort, Narrow]).await
}

async fn live_workers_keep_their_jobs_through_silence_for_all(fixture: &Fixture) -> Result<()> {
    run(fixture, &[Silence]).await
}

async fn work_goes_on_through_steps_of_the_clock(fixture: &Fixture) -> Result<()> {
    run(fixture, &[Clock]).await
}

async fn run(fixture: &Fixture, sorts: &[Sort]) -> Result<()> {
    println!("{}", soak::run(fixture, Plan::short(Sorts::of(sorts))?).await?);
    Ok(())
}
