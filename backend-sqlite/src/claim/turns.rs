//! Sharing a claim among tenants.
//!
//! The open lane with the highest priority and the lowest turn goes first. Each job moves its tenant on
//! by one round divided by the tenant's weight. That counts from the present turn, so a tenant that was
//! closed goes first, but has saved nothing up. Among equal turns the older lane goes first, so that
//! jobs that were stored side by side are claimed together, and few pages change.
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

/// How many tenants share a large claim, unless one is waiting for its first turn.
const MOST_SHARING: usize = 100;

/// How many tenants with nothing to claim one exchange takes out of a queue's order.
const MOST_SKIPPED: usize = 1000;

/// The first tenants of one priority.
struct Pass {
    priority: i64,
    present: i64,
    newest: i64,
    contenders: Vec<Contender>,
    /// The turn and the lane of the first tenant that is left out.
    left_out: Option<(i64, i64)>,
    /// How far the others may go ahead of that one. They pay for it by waiting longer.
    lead: i64,
}

impl<'a> Claims<'a> {
    pub(super) fn take_turns(&mut self, ask: &mut Ask<'a>) -> Outcome<()> {
        for kind in self.kinds {
            lanes::add_without_tenant(self.connection, ask.queue, kind)?;
        }
        let mut skipped = 0;
        while ask.jobs > 0
            && let Some(pass) = self.next_pass(ask)?
        {
            if skipped >= MOST_SKIPPED {
                self.ask_again_at(self.now);
                break;
            }
            skipped += self.make_pass(ask, pass)?;
        }
        Ok(())
    }

    fn next_pass(&self, ask: &Ask<'a>) -> Outcome<Option<Pass>> {
        // The rank and the turn of each kind's first lane.
        let mut firsts: Vec<((i64, i64), usize)> = Vec::new();
        for (kind, name) in self.kinds.iter().enumerate() {
            let read = include_str!("../sql/lanes/first.sql");
            firsts
                .extend(self.connection.first(read, [ask.queue, name])?.map(|first| (first, kind)));
        }
        let Some(&((rank, turn), _)) = firsts.iter().min() else { return Ok(None) };
        let priority = !rank;
        let read = "SELECT present, newest FROM winddown_turns WHERE queue = ?1 AND priority = ?2";
        let (present, newest) =
            self.connection.first(read, (ask.queue, priority))?.unwrap_or((0, 0));
        let (mut most, mut lead) = (ask.jobs, 0);
        // A lane that is behind the present has been closed, and waits as a new one does.
        if most > MOST_SHARING && turn > newest && turn >= present {
            (most, lead) = (MOST_SHARING, integer(most.div_ceil(MOST_SHARING)) * ROUND);
        }

        let mut contenders = Vec::new();
        for &(_, kind) in firsts.iter().filter(|((other, _), _)| *other == rank) {
            let read = include_str!("../sql/lanes/in_order.sql");
            let values = params![ask.queue, self.kinds[kind], priority];
            self.connection.scan(read, values, most + 1, &mut |row| {
                let (turn, lane, Lossy(name)) = Tuple::read(row)?;
                contenders.push(Contender { turn, lane, kind, name });
                Ok(true)
            })?;
        }
        if firsts.len() > 1 {
            contenders.sort();
            let mut seen = HashSet::new();
            contenders.retain(|contender| seen.insert(contender.name.clone()));
        }
        let left_out = contenders.get(most).map(|contender| (contender.turn, contender.lane));
        contenders.truncate(most);
        Ok(Some(Pass { priority, present, newest, contenders, left_out, lead }))
    }

    /// Returns how many tenants had nothing to claim.
    fn make_pass(&mut self, ask: &mut Ask<'a>, pass: Pass) -> Outcome<usize> {
        let share = ask.jobs.div_ceil(pass.contenders.len().max(1));
        let mut order: BinaryHeap<_> = (pass.contenders.iter().enumerate())
            .map(|(index, contender)| Reverse((contender.turn, contender.lane, index)))
            .collect();
        // They are first met in the order of the contenders.
        let mut tenants: Vec<Tenant<'_>> = Vec::with_capacity(order.len());
        let mut present = pass.present;
        while ask.jobs > 0
            && let Some(Reverse((turn, lane, index))) = order.pop()
            && pass.allows(turn, lane)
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
            if let Some(job) = tenant.next_job()
                && self.take(ask, job.seq)?
            {
                present = present.max(turn);
                order.push(Reverse((tenant.take_turn(self, job, present)?, lane, index)));
            }
        }
        let skipped = tenants.iter().filter(|tenant| tenant.is_skipped()).count();
        tenants.into_iter().try_for_each(|tenant| tenant.write(self, ask.ahead))?;
        self.move_present(ask.queue, &pass, present).map(|()| skipped)
    }

    fn move_present(&self, queue: &str, pass: &Pass, taken: i64) -> Outcome<()> {
        let mut present = pass.left_out.map_or(taken, |(turn, _)| taken.min(turn));
        if present > LAST_TURN {
            self.connection
                .run(include_str!("../sql/lanes/restart.sql"), (queue, pass.priority))?;
            present = 0;
        } else if present <= pass.present {
            return Ok(());
        }
        let values = (queue, pass.priority, present, pass.newest.min(present + ROUND));
        self.connection.run(include_str!("../sql/lanes/set_present.sql"), values).map(drop)
    }
}

impl Pass {
    fn allows(&self, turn: i64, lane: i64) -> bool {
        self.left_out.is_none_or(|left_out| {
            (turn, lane) < left_out || turn < left_out.0.saturating_add(self.lead)
        })
    }
}
