//! One tenant's part in a [pass](super::turns).

use std::collections::VecDeque;

use super::turns::ROUND;
use super::{Ask, Claims, Ready};
use crate::cells::Lossy;
use crate::fault::Outcome;
use crate::lanes;
use crate::limits::Limits;
use crate::params::params;
use crate::statements::{Driver, Statements};

/// A tenant, by the first of its lanes. These sort in the order of their turns.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Contender {
    pub(super) turn: i64,
    pub(super) lane: i64,
    /// An index into the worker's kinds.
    pub(super) kind: usize,
    pub(super) name: String,
}

pub(super) struct Tenant<'a> {
    queue: &'a str,
    name: &'a str,
    priority: i64,
    limits: Limits<'a>,
    room: usize,
    /// Whether its turn has come while it had no room.
    closes: bool,
    /// Its lanes of the worker's kinds, which all move on together.
    lanes: Vec<Lane>,
    turn: i64,
    taken: usize,
}

struct Lane {
    seq: i64,
    kind: usize,
    /// Its first jobs that are not taken. It has none only if the lane is empty.
    head: VecDeque<Ready>,
    /// How many jobs have been read, and whether those were all.
    read: usize,
    whole: bool,
}

impl<'a> Tenant<'a> {
    /// `share` is a guess at how many jobs it will get.
    pub(super) fn read<'c: 'a>(
        claims: &Claims<'c>,
        ask: &Ask<'c>,
        first: &'a Contender,
        priority: i64,
        share: usize,
    ) -> Outcome<Self> {
        let (queue, name) = (ask.queue, &*first.name);
        let mut limits = ask.limits.of_tenant(name)?;
        let room = limits.room(claims.now)?;
        let (lanes, turn, taken) = (Vec::new(), first.turn, 0);
        let mut tenant =
            Self { queue, name, priority, limits, room, closes: false, lanes, turn, taken };
        if room > 0 {
            for (seq, kind) in tenant.find_lanes(claims, first)? {
                let mut lane = Lane { seq, kind, head: VecDeque::new(), read: 0, whole: false };
                lane.read_on(claims, (queue, name, priority), share.min(room) + 1)?;
                tenant.lanes.push(lane);
            }
        }
        Ok(tenant)
    }

    /// The `seq` and the kind of each.
    fn find_lanes(&self, claims: &Claims<'_>, first: &Contender) -> Outcome<Vec<(i64, usize)>> {
        let mut lanes = vec![(first.lane, first.kind)];
        if claims.kinds.len() > 1 {
            let read = include_str!("../sql/lanes/of_tenant.sql");
            for (seq, Lossy(name)) in
                claims.connection.all(read, (self.queue, self.name, self.priority))?
            {
                let kind = claims.kinds.iter().position(|kind| *kind == name);
                lanes.extend(kind.filter(|kind| *kind != first.kind).map(|kind| (seq, kind)));
            }
        }
        Ok(lanes)
    }

    /// Call this when its turn has come.
    pub(super) fn next_job(&mut self) -> Option<Ready> {
        self.closes = self.room == 0;
        self.lanes
            .iter()
            .filter_map(|lane| lane.head.front())
            .min()
            .copied()
            .filter(|_| !self.closes)
    }

    /// Notes that its next job is taken, and returns its next turn.
    pub(super) fn take_turn(
        &mut self,
        claims: &Claims<'_>,
        job: Ready,
        present: i64,
    ) -> Outcome<i64> {
        if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.kind == job.kind) {
            lane.head.pop_front();
            if lane.head.is_empty() && !lane.whole {
                lane.read_on(claims, (self.queue, self.name, self.priority), 2 * lane.read)?;
            }
        }
        (self.taken, self.room) = (self.taken + 1, self.room - 1);
        let weight = self.limits.settings.weight.unwrap_or(1).max(1);
        self.turn = self.turn.max(present).saturating_add(1 + (ROUND - 1) / weight);
        Ok(self.turn)
    }

    pub(super) fn is_skipped(&self) -> bool {
        self.taken == 0
    }

    /// `ahead` tells whether the queue was asked for any jobs ahead.
    pub(super) fn write(mut self, claims: &Claims<'_>, ahead: bool) -> Outcome<()> {
        let connection = claims.connection;
        self.limits.count_claims(self.taken, ahead, claims.now)?;
        for lane in &self.lanes {
            if lane.head.is_empty() {
                connection.run("DELETE FROM winddown_lanes WHERE seq = ?1", [lane.seq])?;
            } else if self.taken > 0 {
                let move_on = "UPDATE winddown_lanes SET turn = ?2 WHERE seq = ?1";
                connection.run(move_on, [lane.seq, self.turn])?;
            }
        }
        if self.closes {
            lanes::close(connection, self.queue, self.name, &self.limits, claims.now)?;
        }
        Ok(())
    }
}

impl Lane {
    /// Reads its first `most` jobs. Those that it has read before are still ready, and are passed over.
    fn read_on(
        &mut self,
        claims: &Claims<'_>,
        (queue, tenant, priority): (&str, &str, i64),
        most: usize,
    ) -> Outcome<()> {
        let (kind, mut seen) = (self.kind, 0);
        let values = params![queue, claims.kinds[kind], tenant, priority];
        claims.connection.scan(
            include_str!("../sql/lanes/head.sql"),
            values,
            most,
            &mut |row| {
                seen += 1;
                if seen > self.read {
                    let (due_at, seq) = (row.get(0)?, row.get(1)?);
                    self.head.push_back(Ready { rank: !priority, due_at, seq, kind });
                }
                Ok(true)
            },
        )?;
        (self.read, self.whole) = (seen, seen < most);
        Ok(())
    }
}
