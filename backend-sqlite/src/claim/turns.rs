//! Sharing a claim among tenants.
//!
//! The open lane with the highest priority and the lowest turn goes first. Each job moves its tenant on
//! by one round divided by the tenant's weight. That counts from the present turn, so a tenant that was
//! closed goes first, but has saved nothing up.
//!
//! A large claim that took one job from each of many tenants would change a page for every job. So
//! there a tenant goes on for a *stint* of several rounds, and then waits that much longer. Stints end at
//! the same turns for all tenants, and among equal turns the older lane goes first. That keeps the
//! tenants in the order in which their jobs were stored.
//!
//! A *pass* reads the first lanes of one priority, takes turns in memory, and writes each lane once.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use super::tenant::{Contender, Tenant};
use super::{Ask, Claims};
use crate::cells::Lossy;
use crate::fault::Outcome;
use crate::lanes;
use crate::params::params;
use crate::statements::{Driver, Statements, Tuple, integer};

/// The schema has this number too.
pub(super) const ROUND: i64 = 1 << 20;

/// The turns start again from 0 when they pass this.
const LAST_TURN: i64 = 1 << 62;

/// Stints are for claims of more jobs than this, among more tenants than this. A stint has one round
/// for every so many jobs of the largest claim so far.
const MANY: usize = 100;

/// How many tenants with nothing to claim one exchange takes out of a queue's order.
const MOST_SKIPPED: usize = 1000;

/// The first tenants of one priority.
struct Pass {
    priority: i64,
    /// Its row in `winddown_turns`.
    present: i64,
    newest: i64,
    largest: i64,
    contenders: Vec<Contender>,
    /// The turn and the lane of the first tenant that is left out. The pass ends there.
    left_out: Option<(i64, i64)>,
    /// A stint ends when the tenant's turn reaches a multiple of this. With 1, each has one job.
    stint: i64,
}

impl<'a> Claims<'a> {
    pub(super) fn take_turns(&mut self, ask: &mut Ask<'a>) -> Outcome<()> {
        let mut skipped = 0;
        while ask.jobs > 0
            && let Some(pass) = self.next_pass(ask)?
        {
            if skipped >= MOST_SKIPPED {
                self.ask_again_at(self.now);
                break;
            }
            skipped += self.make_pass(ask, &pass)?;
        }
        Ok(())
    }

    fn next_pass(&self, ask: &Ask<'a>) -> Outcome<Option<Pass>> {
        // The rank and the turn of each kind's first lane.
        let mut firsts: Vec<((i64, i64), usize)> = Vec::new();
        for (kind, name) in self.kinds.iter().enumerate() {
            lanes::add_without_tenant(self.connection, ask.queue, name)?;
            let read = include_str!("../sql/lanes/first.sql");
            firsts
                .extend(self.connection.first(read, [ask.queue, name])?.map(|first| (first, kind)));
        }
        let Some(&((rank, turn), _)) = firsts.iter().min() else { return Ok(None) };
        let (priority, read) = (!rank, include_str!("../sql/lanes/read_present.sql"));
        let (present, newest, largest): (i64, i64, i64) =
            self.connection.first(read, (ask.queue, priority))?.unwrap_or_default();
        let rounds = largest / integer(MANY);
        // No stint may keep a lane waiting that is new, or is behind the present for having been closed.
        let in_stints =
            ask.taken + ask.jobs > MANY && rounds > 1 && turn > newest && turn >= present;
        let most = if in_stints { MANY } else { ask.jobs };

        let kinds = firsts.iter().filter(|((other, _), _)| *other == rank).map(|&(_, kind)| kind);
        let mut contenders = self.contenders(ask.queue, priority, kinds.collect(), most + 1)?;
        let left_out = contenders.get(most).map(|contender| (contender.turn, contender.lane));
        contenders.truncate(most);
        let stint = if in_stints && left_out.is_some() { rounds * ROUND } else { 1 };
        Ok(Some(Pass { priority, present, newest, largest, contenders, left_out, stint }))
    }

    /// The tenants of the first `most` lanes of each kind, in the order of their turns.
    fn contenders(
        &self,
        queue: &str,
        priority: i64,
        kinds: Vec<usize>,
        most: usize,
    ) -> Outcome<Vec<Contender>> {
        let mut contenders = Vec::new();
        for &kind in &kinds {
            let values = params![queue, self.kinds[kind], priority];
            self.connection.scan(
                include_str!("../sql/lanes/in_order.sql"),
                values,
                most,
                &mut |row| {
                    let (turn, lane, Lossy(name)) = Tuple::read(row)?;
                    contenders.push(Contender { turn, lane, kind, name });
                    Ok(true)
                },
            )?;
        }
        if kinds.len() > 1 {
            contenders.sort();
            let mut seen = HashSet::new();
            contenders.retain(|contender| seen.insert(contender.name.clone()));
        }
        Ok(contenders)
    }

    /// Returns how many tenants had nothing to claim.
    fn make_pass(&mut self, ask: &mut Ask<'a>, pass: &Pass) -> Outcome<usize> {
        let share = ask.jobs.div_ceil(pass.contenders.len().max(1));
        let share = share.max(usize::try_from(pass.stint / ROUND).unwrap_or_default());
        let mut order: BinaryHeap<_> = (pass.contenders.iter().enumerate())
            .map(|(index, contender)| Reverse((contender.turn, contender.lane, index)))
            .collect();
        // They are first met in the order of the contenders.
        let mut tenants: Vec<Tenant<'_>> = Vec::with_capacity(order.len());
        let (mut present, mut taken) = (pass.present, Vec::new());
        while ask.jobs > 0
            && let Some(Reverse((turn, lane, index))) = order.pop()
            && pass.left_out.is_none_or(|left_out| (turn, lane) < left_out)
        {
            if index == tenants.len() {
                tenants.push(Tenant::read(
                    self,
                    ask,
                    &pass.contenders[index],
                    pass.priority,
                    share,
                )?);
            }
            let tenant = &mut tenants[index];
            while ask.jobs > 0
                && let Some(job) = tenant.next_job()
                && self.take(ask, job.seq)?
            {
                taken.push(job.seq);
                present = present.max(turn);
                let next = tenant.take_turn(self, job, present)?;
                if next / pass.stint != turn / pass.stint {
                    order.push(Reverse((next, lane, index)));
                    break;
                }
            }
        }
        self.mark_each(taken)?;
        let skipped = tenants.iter().filter(|tenant| tenant.is_skipped()).count();
        tenants.into_iter().try_for_each(|tenant| tenant.write(self, ask.ahead))?;
        self.move_present(ask, pass, present).map(|()| skipped)
    }

    fn move_present(&self, ask: &Ask<'a>, pass: &Pass, mut present: i64) -> Outcome<()> {
        let largest = pass.largest.max(integer(ask.taken));
        if present > LAST_TURN {
            self.connection
                .run(include_str!("../sql/lanes/restart.sql"), (ask.queue, pass.priority))?;
            present = 0;
        } else if (present, largest) == (pass.present, pass.largest) {
            return Ok(());
        }
        let values = (ask.queue, pass.priority, present, pass.newest.min(present + ROUND), largest);
        self.connection.run(include_str!("../sql/lanes/set_present.sql"), values).map(drop)
    }
}
