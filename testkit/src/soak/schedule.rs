//! The faults that a seed stands for.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::mix::{Burst, Lot};
use super::plan::{LEASE, LONG_LEASE, NARROW, Plan};
use super::sort::Sort;
use crate::backend::Refusal;
use crate::proxy::Switch;

/// A change to one process's link to the store.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum LinkFault {
    Delay(Duration),
    Narrow(u64),
    DropReplies,
    HoldRequests,
    Silence,
    SilenceExisting,
    Cut,
    /// Ends the fault. What is held stays held, so that its retry overtakes it.
    Heal,
    Deliver,
}

impl LinkFault {
    pub(super) fn apply(self, switch: &Switch) {
        match self {
            Self::Delay(latency) => switch.delay(latency),
            Self::Narrow(bytes_per_second) => switch.narrow(bytes_per_second),
            Self::DropReplies => switch.drop_replies(),
            Self::HoldRequests => switch.hold_requests(),
            Self::Silence => switch.silence(),
            Self::SilenceExisting => switch.silence_existing(),
            Self::Cut => switch.cut(),
            Self::Heal => switch.heal(),
            // One poll begins the delivery.
            Self::Deliver => _ = switch.deliver().now_or_never(),
        }
    }
}

/// What a worker process is told to do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Order {
    Link(LinkFault),
    /// Takes all the descriptors but so many.
    Hoard {
        spare: usize,
    },
    EndHoard,
    /// Enqueues jobs that are numbered from `first`.
    Enqueue {
        lot: Lot,
        first: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Wait(Duration),
    Signal(Signal),
    Tell(Order),
    /// Enqueues jobs for the fault to hit.
    Burst(Burst),
    /// Waits for the process to end. Another takes its place once the fault is over.
    AwaitExit,
}

impl Action {
    pub(super) fn link(fault: LinkFault) -> Self {
        Self::Tell(Order::Link(fault))
    }
}

/// One fault: what is done to one worker, from health back to health.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fault {
    pub(super) name: &'static str,
    pub(super) actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StoreFault {
    Outage,
    Refusal(Refusal),
}

impl StoreFault {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Outage => "outage",
            Self::Refusal(Refusal::Writes(way)) => way,
            Self::Refusal(_) => "denied command",
        }
    }
}

pub(super) fn sort_of(refusal: Refusal) -> Sort {
    match refusal {
        Refusal::Writes(_) => Sort::Refusal,
        Refusal::Command(_) => Sort::CutShort,
        Refusal::Outputs => Sort::Rejection,
    }
}

/// The kinds of a worker's faults, by their sorts.
const KINDS: [(Sort, Range<usize>); 3] =
    [(Sort::General, 0..16), (Sort::Shortage, 16..19), (Sort::Narrow, 19..20)];
const LINK_KINDS: usize = 6;

/// Each worker's faults. Kinds are dealt from shuffled decks, so even a short soak has them all.
pub(super) fn for_workers(plan: Plan, rng: &mut Rng) -> Vec<Vec<Fault>> {
    let chosen = KINDS.into_iter().filter(|(sort, _)| plan.sorts.has(*sort));
    let (kinds, mut deck) = (Vec::from_iter(chosen.flat_map(|(_, kinds)| kinds)), Vec::new());
    let mut deal = || {
        if deck.is_empty() {
            deck.clone_from(&kinds);
            rng.shuffle(&mut deck);
        }
        deck.pop().map(|kind| fault(kind, rng))
    };
    (0..plan.workers)
        .map(|_| (0..plan.faults_per_worker).filter_map(|_| deal()).collect())
        .collect()
}

/// A fault for a producer's link.
pub(super) fn for_producer(rng: &mut Rng) -> Fault {
    fault(rng.usize(..LINK_KINDS), rng)
}

/// One round of the store's faults that come and go: the pause before each, and how long it lasts.
pub(super) fn for_store(
    plan: Plan,
    refusals: Vec<Refusal>,
    rng: &mut Rng,
) -> Vec<(Duration, StoreFault, Duration)> {
    let chosen =
        |refusal: &Refusal| *refusal != Refusal::Outputs && plan.sorts.has(sort_of(*refusal));
    let mut faults: Vec<_> = refusals.into_iter().filter(chosen).map(StoreFault::Refusal).collect();
    faults.extend(plan.sorts.has(Sort::General).then_some(StoreFault::Outage));
    rng.shuffle(&mut faults);
    let millis = Duration::from_millis;
    let timed = |fault| match fault {
        // There are many, and a script is cut short at once if at all.
        StoreFault::Refusal(Refusal::Command(_)) => {
            (millis(rng.u64(200..600)), fault, millis(rng.u64(200..700)))
        }
        _ => (millis(rng.u64(2000..4000)), fault, spell(rng)),
    };
    faults.into_iter().map(timed).collect()
}

/// How long each silence for the whole fleet lasts: less than a lease, and then more.
pub(super) fn silences(plan: Plan, rng: &mut Rng) -> Vec<Duration> {
    // These end just after every worker has sent a heartbeat, which it will wait for in vain.
    let worst = [0.82, 1.17];
    let others = (1..plan.rounds).flat_map(|_| [0.6 + rng.f64() * 0.4, 1.0 + rng.f64() * 0.4]);
    worst.into_iter().chain(others).map(|leases| LONG_LEASE.mul_f64(leases)).collect()
}

/// Each step of the store's clock, and how many seconds it leaves that ahead of the true time.
pub(super) fn steps(plan: Plan, rng: &mut Rng) -> Vec<(&'static str, i64)> {
    let week = [("clock on a week", 7 * 86_400), ("clock back a week", 0)];
    let hour = [("clock back an hour", -3600), ("clock on an hour", 0)];
    let mut trips = [week, hour].repeat(plan.rounds);
    rng.shuffle(&mut trips);
    trips.concat()
}

/// A length of time that is as likely to outlast a lease as not.
fn spell(rng: &mut Rng) -> Duration {
    LEASE.mul_f64(if rng.bool() { rng.f64() / 2.0 } else { 1.0 + rng.f64() * 0.6 })
}

fn fault(kind: usize, rng: &mut Rng) -> Fault {
    use Action::{AwaitExit, Tell, Wait};
    let [term, int, kill, stop, cont] =
        [Signal::TERM, Signal::INT, Signal::KILL, Signal::STOP, Signal::CONT].map(Action::Signal);
    let mut up_to = |millis| Duration::from_millis(rng.u64(..millis));
    let (calm, moment, latency) = (Wait(up_to(1500)), Wait(up_to(400)), up_to(500));
    let links: [_; LINK_KINDS] = [
        ("delay", LinkFault::Delay(latency)),
        ("dropped replies", LinkFault::DropReplies),
        ("held requests", LinkFault::HoldRequests),
        ("silence", LinkFault::Silence),
        ("forgotten connections", LinkFault::SilenceExisting),
        ("cut", LinkFault::Cut),
    ];
    let (spell, link) = (Wait(spell(rng)), Action::link(links[rng.usize(..LINK_KINDS)].1));
    let (hoard, openers) =
        (Tell(Order::Hoard { spare: rng.usize(..4) }), Action::Burst(Burst::Openers));
    let mut signal = || if rng.bool() { term } else { int };
    let (heal, deliver) = (Action::link(LinkFault::Heal), Action::link(LinkFault::Deliver));
    let (name, actions) = match kind {
        ..LINK_KINDS => {
            (links[kind].0, vec![Action::link(links[kind].1), spell, heal, moment, deliver])
        }
        6 => ("stop", vec![signal(), AwaitExit]),
        7 => ("repeated signals", vec![signal(), moment, signal(), moment, signal(), AwaitExit]),
        8 => ("kill", vec![kill, AwaitExit]),
        9 | 10 => ("freeze", vec![stop, spell, cont]),
        11 => ("kill in a stop", vec![signal(), moment, kill, AwaitExit]),
        12 => ("freeze in a stop", vec![signal(), moment, stop, spell, cont, AwaitExit]),
        13 => {
            ("stop on a bad link", vec![link, moment, signal(), AwaitExit, heal, deliver, moment])
        }
        14 => {
            ("stop as a link heals", vec![link, spell, signal(), moment, heal, AwaitExit, deliver])
        }
        15 => (
            "kill on a bad link",
            vec![link, moment, kill, AwaitExit, moment, heal, deliver, moment],
        ),
        16 | 17 => {
            ("shortage", vec![hoard, openers, Wait(LEASE / 2), spell, Tell(Order::EndHoard)])
        }
        18 => ("stop in a shortage", vec![hoard, openers, moment, signal(), AwaitExit]),
        _ => ("narrowed link", vec![Action::link(LinkFault::Narrow(NARROW / 4)), spell, heal]),
    };
    Fault { name, actions: [vec![calm], actions].concat() }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::soak::sort::Sorts;

    #[test]
    fn a_seed_fixes_the_faults_and_a_short_soak_has_every_kind() {
        let draw = |seed| {
            for_workers(Plan::short(Sorts::ALL).unwrap(), &mut Rng::with_seed(seed)).concat()
        };
        assert_eq!(draw(1), draw(1));
        assert_ne!(draw(1), draw(2));
        let all = KINDS
            .into_iter()
            .flat_map(|(_, kinds)| kinds)
            .map(|kind| fault(kind, &mut Rng::new()).name)
            .collect::<BTreeSet<_>>();
        assert_eq!(draw(1).iter().map(|fault| fault.name).collect::<BTreeSet<_>>(), all);
    }

    #[test]
    fn only_the_chosen_sorts_are_dealt() {
        let plan = Plan::short(Sorts::of(&[Sort::Shortage, Sort::CutShort])).unwrap();
        let faults = for_workers(plan, &mut Rng::new()).concat();
        assert!(!faults.is_empty() && faults.iter().all(|fault| fault.name.contains("shortage")));
        let offered = vec![Refusal::Writes("all"), Refusal::Command("SET"), Refusal::Outputs];
        let faults = for_store(plan, offered, &mut Rng::new());
        assert!(matches!(faults[..], [(_, StoreFault::Refusal(Refusal::Command("SET")), _)]));
    }
}
