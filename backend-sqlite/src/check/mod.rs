//! Finding damage and mending it, in bounded steps. A step sees one snapshot, and every commit leaves
//! a sound store sound, so nothing that is under way can look like damage.

mod cursor;
mod rules;

use std::time::{Duration, Instant};

use rusqlite::Connection;
use winddown_core::JobId;
use winddown_core::store::{Checked, Damage, Mend, UnixMs};

pub(crate) use self::cursor::Cursor;
use self::rules::{Cure, RULES, Rule};
use crate::cells::{Maybe, Stored};
use crate::clock::now;
use crate::database::{write, write_again};
use crate::fault::{Fault, Outcome};
use crate::statements::{Driver, Statements, Tuple};
use crate::transition::Transition;
use crate::{jobs, mailbox, watch};

/// A step ends once it reaches any of these. The time is for rows that are costly to judge.
const MOST_ROWS: usize = 5000;
const MOST_DAMAGE: usize = 100;
const MOST_TIME: Duration = Duration::from_millis(50);

/// Takes one step, and changes nothing.
pub(crate) fn look(connection: &mut Connection, at: Cursor) -> Outcome<Checked> {
    step(&*connection.transaction()?, at, None, MOST_DAMAGE, now())
}

/// Takes one step, and mends what it finds. A savepoint cannot contain `RAISE(ROLLBACK)` or a deferred
/// foreign key. After those it takes the first damage alone, and goes past that if it is the cause.
pub(crate) fn mend(connection: &mut Connection, at: &Cursor, mend: &Mend) -> Outcome<Checked> {
    let up_to = |most| move |own: &Connection, now| step(own, at.clone(), Some(mend), most, now);
    match write(connection, up_to(MOST_DAMAGE)) {
        Err(fault) if fault.is_rejection() => {}
        result => return result,
    }
    match write_again(connection, up_to(1)) {
        Err(fault) if fault.is_rejection() => {
            let mut checked = step(&*connection.transaction()?, at.clone(), None, 1, now())?;
            checked.damage.iter_mut().for_each(|damage| note_rejection(damage, &fault));
            Ok(checked)
        }
        result => result,
    }
}

fn note_rejection(damage: &mut Damage, fault: &Fault) {
    damage.problem = format!("{}; its mend was rejected: {:?}", damage.problem, fault.to_string());
}

/// Takes one step, inside the caller's transaction.
fn step(
    connection: &Connection,
    mut at: Cursor,
    mend: Option<&Mend>,
    most_damage: usize,
    now: UnixMs,
) -> Outcome<Checked> {
    let mut step = Step { connection, now, most_damage, rows: 0, began: Instant::now() };
    let mut found = Vec::new();
    // Damage ends the step with its rule, which bounds the mends.
    while let Some(rule) = RULES.get(at.rule).filter(|_| found.is_empty() && !step.is_spent()) {
        at.row = step.walk(rule, at.row.as_ref(), &mut found)?;
        at.rule += usize::from(at.row.is_none());
        if let Some(mend) = mend.filter(|_| !found.is_empty()) {
            watch::wake_workers(connection)?;
            Transition::run(connection, now, |transition| {
                found.iter_mut().try_for_each(|(row, damage)| {
                    match transition.attempt(|own| step.cure(own, rule, row, damage.job, mend))? {
                        Ok(mended) => damage.mended = mended,
                        Err(fault) => note_rejection(damage, &fault),
                    }
                    Ok(())
                })
            })?;
        }
    }
    Ok(Checked {
        damage: found.into_iter().map(|(_, damage)| damage).collect(),
        next: (at.rule < RULES.len()).then(|| at.to_string()),
    })
}

struct Step<'a> {
    connection: &'a Connection,
    now: UnixMs,
    most_damage: usize,
    rows: usize,
    began: Instant,
}

impl Step<'_> {
    /// Never before the first row, so that every step gets further.
    fn is_spent(&self) -> bool {
        self.rows >= MOST_ROWS || self.rows > 0 && self.began.elapsed() >= MOST_TIME
    }

    /// Judges rows by one rule. Returns the first that it has left, if it has left any.
    fn walk(
        &mut self,
        rule: &Rule,
        from: Option<&Stored>,
        found: &mut Vec<(Stored, Damage)>,
    ) -> Outcome<Option<Stored>> {
        let (mut last, mut left) = (None, None);
        let connection = self.connection;
        connection.scan(rule.find, &[&from.map(Stored::param)], usize::MAX, &mut |row| {
            let (row, Maybe(job), broken): (Stored, _, Option<bool>) = Tuple::read(row)?;
            // Rows that begin with the same value go together, and are damaged together.
            let is_new = last.as_ref().is_some_and(|last| *last != row);
            if is_new && (self.is_spent() || found.len() >= self.most_damage) {
                left = Some(row);
                return Ok(false);
            }
            self.rows += 1;
            let job = job.map(JobId::from_bytes);
            if broken == Some(true)
                && found.last().is_none_or(|(known, _)| *known != row)
                && let Some(problem) = self.problem(rule, &row, job)?
            {
                found.push((row.clone(), Damage { job, problem, mended: false }));
            }
            last = Some(row);
            Ok(true)
        })?;
        Ok(left)
    }

    fn problem(&self, rule: &Rule, row: &Stored, job: Option<JobId>) -> Outcome<Option<String>> {
        if let (Cure::Fail | Cure::Admit, Some(id)) = (&rule.cure, job) {
            return Ok(jobs::read(self.connection, id, self.now)?.and_then(|job| job.damage));
        }
        let name = match row {
            Stored::Integer(seq) => seq.to_string(),
            Stored::Text(name) => format!("{:?}", String::from_utf8_lossy(name)),
            Stored::Blob(id) => hex::encode(id),
        };
        Ok(Some(rule.problem.replace("{}", &name)))
    }

    /// Returns whether the damage is mended.
    fn cure(
        &self,
        transition: &mut Transition<'_>,
        rule: &Rule,
        row: &Stored,
        job: Option<JobId>,
        mend: &Mend,
    ) -> Outcome<bool> {
        match (&rule.cure, job) {
            (Cure::Run(statements), _) => {
                for sql in *statements {
                    self.connection.run(sql, [row.param()])?;
                }
            }
            (Cure::Reopen, _) => transition.reopen(row)?,
            (Cure::ReopenItsKey, _) => {
                let read = "SELECT key FROM winddown_jobs WHERE id = ?1";
                if let Some((key,)) = self.connection.first(read, [row.param()])? {
                    transition.reopen(&key)?;
                }
            }
            (Cure::Fail, Some(id)) => return transition.fail(id, mend),
            (Cure::Admit, Some(id)) => return transition.admit_again(id, mend),
            (Cure::Close, Some(id)) => transition.close(id, mend)?,
            (Cure::Resume, Some(id)) => transition.resume(id)?,
            (Cure::Renumber, _) => mailbox::renumber(self.connection, row.param())?,
            (Cure::Report, _) => transition.report_lost(row, job)?,
            (Cure::CancelChild, Some(id)) => transition.cancel_lost(id)?,
            (Cure::Wake, Some(id)) => transition.wake_parked(id)?,
            (_, None) => return Ok(false),
        }
        Ok(true)
    }
}
