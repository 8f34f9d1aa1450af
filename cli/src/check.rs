//! `check`.

use anyhow::Result;
use clap::Args;
use winddown::Damage;

use crate::exit::{self, Code};
use crate::json;
use crate::output::{Output, note};
use crate::store::Store;
use crate::table::Table;
use crate::text::count;

#[derive(Args)]
pub(crate) struct Check {
    /// Also put right what can be; this deletes no job, and one that cannot run ends as failed
    #[arg(long)]
    mend: bool,
}

#[derive(Default)]
struct Tally {
    found: u64,
    mended: u64,
}

impl Check {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let check = store.open().await?.check();
        let mut tally = Tally::default();
        let walked = self.walk(check, &mut tally, out).await;
        out.end_progress();
        if out.json {
            out.end_array()?;
        }
        let summary = self.summary(&tally);
        walked.map_err(|error| {
            exit::after(&error, &format!("the check did not finish; so far it {summary}"))
        })?;
        match tally {
            Tally { found: 0, .. } => note(summary),
            Tally { found, mended } if mended == found => note(format!(
                "{summary}; jobs that could not run have ended as failed or cancelled, so retry or \
                 delete them"
            )),
            _ if self.mend => {
                return Err(Code::Failed.because(format!(
                    "{summary}; for the rest, `winddown delete` the job, or `winddown unschedule` \
                     the schedule and store it again; if a job is running, check again once it has \
                     ended"
                )));
            }
            _ => {
                return Err(Code::Failed.because(format!(
                    "{summary}; `winddown check --mend` puts right what it can, and deletes no job"
                )));
            }
        }
        Ok(())
    }

    /// Goes on past a closed pipe, since the exit code is about the whole store.
    async fn walk(
        &self,
        check: winddown::Check,
        tally: &mut Tally,
        out: &mut Output,
    ) -> Result<()> {
        let mut check = if self.mend { check.mend() } else { check };
        let mut table = Table::new(["job", "mended", "problem"]);
        out.start_progress(None)?;
        while let Some(found) = check.step().await? {
            tally.found += found.len() as u64;
            tally.mended += found.iter().filter(|damage| damage.mended).count() as u64;
            if out.json {
                out.items(found.iter().map(json::damage))?;
            } else {
                table.print(out, found.into_iter().map(row))?;
            }
            out.progress(tally.found, format!("checking; so far it {}", self.summary(tally)));
        }
        Ok(())
    }

    fn summary(&self, &Tally { found, mended }: &Tally) -> String {
        match found {
            0 => "found no damage".to_owned(),
            _ if self.mend => format!("mended {mended} of {}", count(found, "problem")),
            _ => format!("found {}", count(found, "problem")),
        }
    }
}

fn row(Damage { job, problem, mended }: Damage) -> [String; 3] {
    // As wide as an id, so that the columns of a later step line up.
    let job = job.map_or(format!("{:36}", "-"), |id| id.to_string());
    [job, if mended { "yes" } else { "no" }.to_owned(), problem]
}
