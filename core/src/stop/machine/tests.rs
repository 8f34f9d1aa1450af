use super::*;

const STOP: Event = Event::Stop(StopCause::Requested);
const CANCEL: Event = Event::Cancel(StopCause::RuntimeDropped);
const INT: Event = Event::Signal(Signal::Interrupt);
const TERM: Event = Event::Signal(Signal::Terminate);

/// Every event, and waits that fall short of, hit and pass each limit.
const STEPS: [(Event, u64); 11] = [
    (Event::Ready, 0),
    (STOP, 0),
    (CANCEL, 0),
    (INT, 0),
    (TERM, 0),
    (Event::Drained, 0),
    (Event::Closed, 0),
    (Event::Tick, 400),
    (Event::Tick, 6000),
    (TERM, 1000),
    (INT, 7500),
];

fn explore(before: &StopMachine, then: Instant, depth: u32, stopped: &mut u64) {
    let ends = [4000, 12_000].map(|ms| (Event::StopAt(then + Duration::from_millis(ms)), 0));
    for (event, wait) in
        STEPS.into_iter().chain(ends.into_iter().filter(|_| depth.is_multiple_of(2)))
    {
        let (now, mut after) = (then + Duration::from_millis(wait), before.clone());
        after.handle(event.clone(), now);
        check(before, &event, now, &after);
        *stopped += u64::from(after.phase == Phase::Stopped);
        if depth > 1 && before.phase != Phase::Stopped {
            explore(&after, now, depth - 1, stopped);
        }
    }
}

fn check(before: &StopMachine, event: &Event, now: Instant, after: &StopMachine) {
    let holds = |invariant: u8, holds: bool| {
        assert!(holds, "invariant {invariant}: {before:?} given {event:?} became {after:?}");
    };
    let passed = |phase| before.latest_entry(phase).is_some_and(|at| at <= now);
    let entered = |phase| before.phase < phase && after.phase >= phase;

    holds(1, after.phase >= before.phase);
    holds(2, before.cause.is_none() || after.cause == before.cause);
    holds(2, after.cause.is_some() == (after.phase >= Phase::Draining));

    let deadline = after.latest_entry(Phase::Stopped);
    let limit = after.latest_entry(Phase::Draining).map(|began| began + after.policy.total());
    holds(
        3,
        deadline.is_some() == (after.cause.is_some() || after.end.is_some()) && deadline <= limit,
    );
    holds(3, before.latest_entry(Phase::Stopped).is_none_or(|old| deadline <= Some(old)));
    holds(3, !passed(Phase::Stopped) || after.phase == Phase::Stopped);
    holds(3, after.next_deadline().is_none_or(|at| at > now));

    let closed = *event == Event::Closed && passed(Phase::Closing);
    holds(4, !entered(Phase::Stopped) || closed || passed(Phase::Stopped));

    let urged = match event {
        Event::Signal(_) => before.signals > 0,
        event => matches!(event, Event::Cancel(_) | Event::StopAt(_) | Event::Drained),
    };
    holds(5, !entered(Phase::Cancelling) || urged || passed(Phase::Cancelling));

    if let Some(KnownEnd { at, heard_at }) = after.end {
        holds(7, deadline <= Some(at.max(heard_at + after.policy.close)));
    }

    if *event != INT {
        let mut again = after.clone();
        again.handle(event.clone(), now);
        holds(6, again == *after);
    }
}

#[test]
fn the_invariants_hold_in_every_order_of_six_events() {
    let (now, mut stopped) = (Instant::now(), 0);
    explore(&StopMachine::new(StopPolicy::default(), now), now, 6, &mut stopped);
    assert!(stopped > 100_000, "only {stopped} orders reached the end");
}

/// The phase after each event, given at a time in milliseconds.
fn phases<const N: usize>(events: [(Event, u64); N]) -> [Phase; N] {
    let began = Instant::now();
    let mut machine = StopMachine::new(StopPolicy::default(), began);
    events.map(|(event, ms)| {
        machine.handle(event, began + Duration::from_millis(ms));
        machine.phase()
    })
}

#[test]
fn each_signal_moves_on_one_phase_as_far_as_closing() {
    use Phase::*;
    let seen = phases([(INT, 0), (TERM, 1), (INT, 2), (INT, 3)]);
    assert_eq!(seen, [Draining, Cancelling, Closing, Closing]);
}

#[test]
fn a_quickly_repeated_sigterm_is_one_request() {
    use Phase::*;
    let seen = phases([(TERM, 0), (TERM, 900), (TERM, 1800), (TERM, 2800)]);
    assert_eq!(seen, [Draining, Draining, Draining, Cancelling]);
}

#[test]
fn a_first_signal_does_not_cut_short_a_stop_that_had_begun() {
    assert_eq!(phases([(STOP, 0), (TERM, 10)]), [Phase::Draining; 2]);
}

#[test]
fn limits_end_each_phase() {
    use Phase::*;
    let tick = |ms| (Event::Tick, ms);
    let seen = phases([(STOP, 0), tick(5999), tick(6000), tick(7000), tick(8799), tick(8800)]);
    assert_eq!(seen, [Draining, Draining, Cancelling, Closing, Closing, Stopped]);
}

#[test]
fn a_known_end_begins_the_stop_as_late_as_it_can_and_shortens_the_early_phases() {
    let entries = |seconds| {
        let began = Instant::now();
        let mut machine = StopMachine::new(StopPolicy::default(), began);
        machine.handle(Event::StopAt(began + Duration::from_secs(seconds)), began);
        machine.handle(Event::StopAt(began + Duration::from_secs(600)), began);
        [Phase::Draining, Phase::Cancelling, Phase::Closing]
            .map(|phase| (machine.latest_entry(phase).unwrap() - began).as_secs())
    };
    assert_eq!([60, 5, 0].map(entries), [[51, 57, 58], [0, 2, 3], [0, 0, 0]]);
}
