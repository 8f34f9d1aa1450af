//! Seconds of the soak. `WINDDOWN_SOAK=long` runs the long form in place of the suite.

use anyhow::Result;

use crate::backend::Fixture;
use crate::soak::{self, Plan};

cases!(; alone: the_promises_hold_under_random_faults);

async fn the_promises_hold_under_random_faults(fixture: &Fixture) -> Result<()> {
    println!("{}", soak::run(fixture, Plan::short()?).await?);
    Ok(())
}
