//! The faults that a seed stands for.

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::plan::{LEASE, Plan};
use crate::proxy::Switch;

/// A change to one process's link to the store.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum LinkFault {
    Delay(Duration),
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Wait(Duration),
    Signal(Signal),
    Link(LinkFault),
    /// Waits for the process to end. Another takes its place once the fault is over.
    AwaitExit,
}

/// One fault: what is done to one worker, from health back to health.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fault {
    pub(super) name: &'static str,
    pub(super) actions: Vec<Action>,
}

const KINDS: usize = 16;
const LINK_KINDS: usize = 6;

/// Each worker's faults. Kinds are dealt from shuffled decks, so even a short soak has them all.
pub(super) fn for_workers(plan: Plan, rng: &mut Rng) -> Vec<Vec<Fault>> {
    let mut deck = Vec::new();
    let mut deal = || {
        if deck.is_empty() {
            deck.extend(0..KINDS);
            rng.shuffle(&mut deck);
        }
        fault(deck.pop().unwrap_or_default(), rng)
    };
    (0..plan.workers).map(|_| (0..plan.faults_per_worker).map(|_| deal()).collect()).collect()
}

/// A fault for a producer's link.
pub(super) fn for_producer(rng: &mut Rng) -> Fault {
    fault(rng.usize(..LINK_KINDS), rng)
}

/// A length of time that is as likely to outlast a lease as not.
pub(super) fn spell(rng: &mut Rng) -> Duration {
    LEASE.mul_f64(if rng.bool() { rng.f64() / 2.0 } else { 1.0 + rng.f64() * 0.6 })
}

fn fault(kind: usize, rng: &mut Rng) -> Fault {
    use Action::{AwaitExit, Link, Wait};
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
    let (spell, link) = (Wait(spell(rng)), Link(links[rng.usize(..LINK_KINDS)].1));
    let mut signal = || if rng.bool() { term } else { int };
    let (heal, deliver) = (Link(LinkFault::Heal), Link(LinkFault::Deliver));
    let (name, actions) = match kind {
        ..LINK_KINDS => (links[kind].0, vec![Link(links[kind].1), spell, heal, moment, deliver]),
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
        _ => (
            "kill on a bad link",
            vec![link, moment, kill, AwaitExit, moment, heal, deliver, moment],
        ),
    };
    Fault { name, actions: [vec![calm], actions].concat() }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_fixes_the_faults_and_a_short_soak_has_every_kind() {
        let draw = |seed| for_workers(Plan::short().unwrap(), &mut Rng::with_seed(seed)).concat();
        assert_eq!(draw(1), draw(1));
        assert_ne!(draw(1), draw(2));
        let all = (0..KINDS).map(|kind| fault(kind, &mut Rng::new()).name).collect::<BTreeSet<_>>();
        assert_eq!(draw(1).iter().map(|fault| fault.name).collect::<BTreeSet<_>>(), all);
    }
}
