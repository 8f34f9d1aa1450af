//! An enqueue, on whichever connection it is made.

use std::time::Duration;

use sqlx::postgres::PgRow;
use winddown_core::Result;
use winddown_core::store::{Collision, NewJob};

use crate::decode::{self, get};
use crate::encode;
use crate::hints::TransactionId;
use crate::sql::{Query, Statements};

/// Whose transaction a write is made in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    /// It waits about this long for a lock on a unique key or another job.
    Store { wait: Duration },
    /// It may stay open for any time, so it must take no lock that workers wait for. How it
    /// commits is the application's choice.
    Application,
}

/// What an enqueue did.
pub(crate) struct Enqueued {
    pub(crate) transaction: TransactionId,
    pub(crate) collisions: Vec<Collision>,
    /// The queues of other jobs that it unblocked.
    woken: Vec<String>,
}

/// Plain jobs are only inserted. Any others must be admitted, which is slower.
pub(crate) fn query(statements: &Statements, jobs: &[NewJob], owner: Owner) -> Query {
    let in_application = owner == Owner::Application;
    if jobs.iter().all(NewJob::is_plain) {
        let longest = jobs.iter().map(|job| job.args.len()).max().unwrap_or(0);
        let query = encode::plain_jobs(statements.enqueue.query(), jobs);
        return query.bind(encode::limit(longest)).bind(in_application);
    }
    let wait = match owner {
        Owner::Store { wait } => Some(encode::lock_wait(wait, jobs.len())),
        Owner::Application => None,
    };
    encode::jobs(statements.admit.query(), jobs).bind(wait)
}

impl Enqueued {
    pub(crate) fn read(rows: &[PgRow]) -> Result<Self> {
        let row = decode::last(rows)?;
        let pairs = decode::ids(row, "collided")?.into_iter().zip(decode::ids(row, "holders")?);
        let collisions = pairs.map(|(job, holder)| Collision { job, holder });
        Ok(Self {
            transaction: get(row, 0)?,
            collisions: collisions.collect(),
            woken: decode::woken(row)?,
        })
    }

    /// The queues whose workers are to be woken.
    pub(crate) fn queues<'a>(&'a self, jobs: &'a [NewJob]) -> Vec<&'a str> {
        jobs.iter().map(|job| &job.queue).chain(&self.woken).map(String::as_str).collect()
    }
}
