//! Admitting the jobs that `winddown_enqueue` has left in the inbox, in the order of their arrival.

use std::sync::Once;

use serde::Deserialize;
use winddown_core::store::{Mend, UniqueKey};
use winddown_core::{JobId, JobState};

use super::admit::Contest;
use super::end::Cause;
use super::{Standing, Transition};
use crate::cells::{Lossy, Maybe};
use crate::fault::{Fault, Outcome};
use crate::rows::{self, Id};
use crate::statements::Statements;

/// How many jobs one transaction admits. A job counts as more if it has many parents, or long
/// arguments to make a digest of.
pub(crate) const BATCH: usize = 1000;
const PARENTS_PER_JOB: i64 = 20;
const BYTES_PER_JOB: usize = 4096;

/// A job's field `unique`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Uniqueness {
    key: Option<String>,
    by_args: Option<bool>,
    digest: Option<String>,
    within_ms: Option<i64>,
    replace: Option<bool>,
    max_wait_ms: Option<i64>,
}

/// What a job's row in the inbox says.
struct Arrival {
    keep_replaced: i64,
    /// The inner `None` is a unique key that cannot be read.
    unique: Option<Option<UniqueKey>>,
    /// How many bytes of arguments were read.
    bytes: usize,
}

/// What becomes of a duplicate.
#[derive(Clone, Copy)]
enum Duplicate {
    Remove,
    /// After a rejection, which may have been of its removal.
    Cancel,
}

impl Transition<'_> {
    /// Admits a batch. Runs `body` only if that has emptied the inbox.
    pub(crate) fn after_inbox<T>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        if self.admit_some(BATCH)? { Ok(None) } else { body(self).map(Some) }
    }

    /// For a transaction that cannot be split, since it is the application's.
    pub(super) fn empty_inbox(&mut self) -> Outcome<()> {
        while self.admit_some(BATCH)? {}
        Ok(())
    }

    /// Admits about `most` jobs, and returns whether more are left. One that is rejected is set aside.
    pub(crate) fn admit_some(&mut self, most: usize) -> Outcome<bool> {
        if self.next_arrival()?.is_none() {
            return Ok(false);
        }
        // A savepoint copies the pages that change under it, so one serves for all if it can.
        let admit = |own: &mut Self, job: &[u8]| own.admit_arrival(job, Duplicate::Remove);
        if self.attempt(|own| own.for_arrivals(most, admit))?.is_err() {
            self.for_arrivals(most, |own, job| {
                if let Ok(weight) = own.attempt(|own| admit(own, job))? {
                    return Ok(weight);
                }
                own.attempt(|own| own.admit_rejected(job))?
                    .or_else(|fault| own.set_aside(job, &rejected(&fault)).map(|()| 1))
            })?;
        }
        Ok(self.next_arrival()?.is_some())
    }

    /// The id of the job that is next to be admitted.
    pub(crate) fn next_arrival(&self) -> Outcome<Option<Vec<u8>>> {
        Ok(self.connection.first(include_str!("../sql/next_arrival.sql"), [])?.map(|(job,)| job))
    }

    /// Admits a job whose admission has been rejected, and returns how many jobs it counts as.
    pub(crate) fn admit_rejected(&mut self, job: &[u8]) -> Outcome<usize> {
        self.admit_arrival(job, Duplicate::Cancel)
    }

    /// Sets aside a job whose admission has had its whole transaction rejected.
    pub(crate) fn reject_arrival(&self, job: &[u8], fault: &Fault) -> Outcome<()> {
        self.set_aside(job, &rejected(fault))
    }

    /// Tries a job that was set aside once more. If its row in the inbox cannot be read, it fails.
    pub(crate) fn admit_again(&mut self, id: JobId, mend: &Mend) -> Outcome<bool> {
        let job = id.as_bytes();
        self.admit_rejected(job)?;
        if self.connection.any("SELECT 1 FROM winddown_inbox WHERE job = ?1", [job])? {
            return self.fail(id, mend);
        }
        Ok(true)
    }

    /// Moves the unique key of a job that ends in the inbox to its own row, where a retry looks.
    pub(super) fn keep_unique_key(&self, job: &Standing) -> Outcome<()> {
        if job.state == JobState::Waiting
            && !job.in_line
            && let Some(Arrival { unique: Some(Some(unique)), .. }) = self.arrival(job)?
            && unique.window.is_none()
        {
            let note = "UPDATE winddown_jobs SET unique_key = ?2 WHERE seq = ?1";
            self.connection.run(note, (job.seq, &unique.key))?;
        }
        Ok(())
    }

    pub(super) fn leave_inbox(&self, job: &[u8]) -> Outcome<()> {
        self.connection.run("DELETE FROM winddown_inbox WHERE job = ?1", [job]).map(drop)
    }

    /// `admit` returns how many jobs its job counts as.
    fn for_arrivals(
        &mut self,
        most: usize,
        admit: impl Fn(&mut Self, &[u8]) -> Outcome<usize>,
    ) -> Outcome<()> {
        let mut done = 0;
        while done < most
            && let Some(job) = self.next_arrival()?
        {
            done += admit(self, &job)?;
        }
        Ok(())
    }

    /// Returns how many jobs it counts as.
    fn admit_arrival(&mut self, id: &[u8], duplicate: Duplicate) -> Outcome<usize> {
        let Some(mut job) = self.unadmitted(id)? else {
            // Plain SQL has changed or deleted it.
            return self.leave_inbox(id).map(|()| 1);
        };
        let Some(arrival) = self.arrival(&job)? else { return Ok(1) };
        let parents = usize::try_from(job.rows / PARENTS_PER_JOB).unwrap_or_default();
        let weight = 1 + parents + arrival.bytes / BYTES_PER_JOB;
        if let Some(unique) = arrival.unique {
            let Some(unique) = unique else {
                return self.set_aside(id, "its unique key cannot be read").map(|()| weight);
            };
            match self.contest(job.id, &unique, job.created_at, job.created_at)? {
                Contest::Lost { holder } => {
                    // The client would not have stored it, so it has not failed.
                    job.has_follow_up = false;
                    match duplicate {
                        Duplicate::Remove => self.remove_duplicate(&job)?,
                        Duplicate::Cancel => {
                            self.cancel(&job, Cause::Replaced(holder), arrival.keep_replaced)?;
                        }
                    }
                    return self.unblock().map(|()| weight);
                }
                Contest::Won { replaced, latest_due } => {
                    job.unique_key = unique.window.is_none().then_some(unique.key);
                    job.due_at = latest_due.map_or(job.due_at, |latest| latest.min(job.due_at));
                    let note = "UPDATE winddown_jobs \
                                SET unique_key = ?2, replaced = ?3, due_at = ?4, latest_due = ?5 \
                                WHERE seq = ?1";
                    let replaced = replaced.as_ref().map(JobId::as_bytes);
                    let values = (job.seq, &job.unique_key, replaced, job.due_at, latest_due);
                    self.connection.run(note, values)?;
                }
            }
        }
        self.leave_inbox(id)?;
        self.readmit(&job)?;
        self.unblock().map(|()| weight)
    }

    fn arrival(&self, job: &Standing) -> Outcome<Option<Arrival>> {
        let read = include_str!("../sql/read_arrival.sql");
        type Row = (i64, Option<Lossy>, Lossy, Lossy, Maybe<String>);
        let row: Option<Row> = self.connection.first(read, [job.id.as_bytes()])?;
        Ok(row.map(|(keep_replaced, uniqueness, Lossy(kind), Lossy(tenant), Maybe(args))| {
            let args = args.unwrap_or_default();
            let unique = uniqueness
                .map(|Lossy(text)| unique_key(&text, keep_replaced, &kind, &tenant, &args));
            Arrival { keep_replaced, unique, bytes: args.len() }
        }))
    }

    fn unadmitted(&self, id: &[u8]) -> Outcome<Option<Standing>> {
        let Ok(id) = Id::try_from(id) else { return Ok(None) };
        let job = Standing::read(self.connection, JobId::from_bytes(id))?;
        Ok(job.filter(|job| job.state == JobState::Waiting && !job.in_line))
    }

    fn set_aside(&self, job: &[u8], problem: &str) -> Outcome<()> {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "a job stays waiting, since {problem}. `winddown check` lists such jobs"
            );
        });
        let note = "UPDATE winddown_inbox SET problem = ?2 WHERE job = ?1";
        self.connection.run(note, (job, problem)).map(drop)
    }
}

fn rejected(fault: &Fault) -> String {
    format!("its admission was rejected: {:?}", fault.to_string())
}

fn unique_key(
    uniqueness: &str,
    keep: i64,
    kind: &str,
    tenant: &str,
    args: &str,
) -> Option<UniqueKey> {
    let Uniqueness { key, by_args, digest, within_ms, replace, max_wait_ms } =
        serde_json::from_str(uniqueness).ok()?;
    let key = match (digest, key, by_args == Some(true)) {
        (Some(digest), None, false) => digest,
        (None, key @ Some(_), false) | (None, key @ None, true) => {
            UniqueKey::digest(kind, tenant, key.as_deref(), args).ok()?
        }
        _ => return None,
    };
    let replace = (replace == Some(true)).then(|| rows::duration(keep));
    Some(UniqueKey {
        key,
        window: within_ms.map(rows::duration),
        replace,
        max_wait: max_wait_ms.map(rows::duration),
    })
}
