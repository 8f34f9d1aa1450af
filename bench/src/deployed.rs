//! The application that `bench/deploy` deploys. It is built against the last release of format 1 too, so it uses
//! nothing newer.
//!
//! | Subcommand | Does | Prints |
//! |---|---|---|
//! | `setup URL` | creates the schema | |
//! | `fill URL steps N` | enqueues jobs of ten steps of a second; those with an odd number honour cancellation | |
//! | `fill URL changed N` | enqueues jobs of 50 ms and 3 attempts, which only a new worker can decode | |
//! | `work URL old\|new SLOTS` | works until a signal | `ready`, `step JOB STEP` as one begins, `ran US` |
//! | `unfinished URL` | counts | `unfinished COUNT`, `failed COUNT` |

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use winddown::{Context, Job, JobState, Worker};

#[derive(Serialize, Deserialize)]
struct Steps(u32);

impl Job for Steps {
    const KIND: &'static str = "steps";
    type Output = ();
}

#[derive(Serialize, Deserialize)]
struct Old(u32);

impl Job for Old {
    const KIND: &'static str = "changed";
    type Output = ();
}

#[derive(Serialize, Deserialize)]
struct New {
    number: u32,
}

impl Job for New {
    const KIND: &'static str = "changed";
    type Output = ();
}

async fn steps(Steps(job): Steps, ctx: Context) -> Result<()> {
    for step in 1..=10 {
        let work = async {
            println!("step {job} {step}");
            let second = sleep(Duration::from_secs(1));
            match job % 2 {
                0 => second.await,
                _ => ctx.until_cancelled(second).await?,
            }
            anyhow::Ok(())
        };
        ctx.step(&format!("step {step}"), work).await?;
    }
    Ok(())
}

async fn changed<J>(_: J, _: Context) -> Result<()> {
    sleep(Duration::from_millis(50)).await;
    println!("ran {}", SystemTime::UNIX_EPOCH.elapsed()?.as_micros());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let [command, url, rest @ ..] = &args[..] else { bail!("usage: deployed SUBCOMMAND URL ...") };
    let client = winddown::connect(url).await?;
    match (*command, rest) {
        ("setup", []) => {}
        ("fill", ["steps", jobs]) => {
            drop(client.enqueue_many((0..jobs.parse()?).map(Steps)).await?)
        }
        ("fill", ["changed", jobs]) => {
            let jobs = (0..jobs.parse()?).map(|number| New { number });
            client.enqueue_many(jobs).max_attempts(3).await?;
        }
        ("work", [version, slots]) => {
            let worker = Worker::builder(client).concurrency(slots.parse()?).handle(steps);
            let worker = match *version {
                "old" => worker.handle(changed::<Old>),
                _ => worker.handle(changed::<New>),
            };
            println!("ready");
            worker.build()?.run_and_exit().await
        }
        ("unfinished", []) => {
            let counts = client.counts().await?;
            println!(
                "unfinished {}\nfailed {}",
                counts.unfinished(),
                counts.total(JobState::Failed)
            );
        }
        _ => bail!("unknown subcommand, or the wrong arguments for it"),
    }
    Ok(())
}
