//! Each test gives tenants their due, and then more or less.

use std::ops::Range;

use winddown_core::CancelCause;

use super::features::{NONE, id};
use super::*;
use crate::soak::evidence::{Cancel, Closure};
use crate::soak::records::{Event, ExchangeId};
use crate::soak::tenant::Tenant;

fn exchange(number: u8) -> ExchangeId {
    ExchangeId("worker".to_owned(), number.into())
}

impl Evidence {
    /// Adds a job that is claimed at the start of these seconds, and runs for them.
    fn add_for(&mut self, number: u8, tenant: Tenant, seconds: Range<Time>) -> &mut Stored {
        let start = seconds.start * SECOND;
        self.add_claimed(number, tenant, start - 1..start, seconds)
    }

    fn add_claimed(
        &mut self,
        number: u8,
        tenant: Tenant,
        claim: Range<Time>,
        seconds: Range<Time>,
    ) -> &mut Stored {
        self.claims.ask(exchange(number), claim.start);
        self.claims.see(id(number), exchange(number), claim.end, Some(2));
        let job = self.add(number, Uses { tenant: Some(tenant), ..NONE }, seconds);
        job.tenant = tenant.name();
        job
    }

    /// Adds jobs that are all enqueued at first, and are claimed a second apart in this order.
    fn add_in_order(&mut self, tenants: &[Tenant]) {
        for (number, &tenant) in (0..).zip(tenants) {
            self.add_for(number, tenant, Time::from(number) + 1..Time::from(number) + 2);
        }
    }
}

#[test]
fn a_job_keeps_its_tenant_and_a_child_inherits_it() {
    let child = |stored: Option<String>| {
        move |e: &mut Evidence| {
            let job = e.add_for(0, Tenant::Small(0), 1..2);
            (job.task.uses.child, job.task.number, job.tenant) = (true, 0, stored);
        }
    };
    allowed(child(Tenant::Small(0).name()));
    caught(Rule::Tenant, "should be Some", child(None));
    caught(Rule::Tenant, "should be None", |e| e.job().tenant = Tenant::Noisy.name());
    caught(Rule::Tenant, "no claim", |e| {
        e.add_for(0, Tenant::Noisy, 1..2);
        e.claims = Default::default();
    });
}

#[test]
fn a_tenant_keeps_its_own_concurrency_limit_or_else_the_default() {
    let at_once = |tenant, jobs| {
        move |e: &mut Evidence| {
            (0..jobs).for_each(|n| _ = e.add_for(n, tenant, Time::from(n) + 1..9))
        }
    };
    for (tenant, cap) in [(Tenant::Usual, 2), (Tenant::UsualUnnamed, 2), (Tenant::Capped, 3)] {
        allowed(at_once(tenant, cap));
        caught(Rule::Limit, "ran at once", at_once(tenant, cap + 1));
    }
    allowed(at_once(Tenant::Noisy, 5));
}

#[test]
fn a_tenant_keeps_its_own_rate_or_else_the_default() {
    for tenant in [Tenant::Usual, Tenant::Paced] {
        let (jobs, period) = tenant.pace().unwrap();
        let last_claimed_in = |last: Range<Time>| {
            move |e: &mut Evidence| {
                for number in 0..=jobs as u8 {
                    let claim = if number == 0 { last.clone() } else { 0..1 };
                    let second = Time::from(number) + 1;
                    e.add_claimed(number, tenant, claim, second..second + 1);
                }
            }
        };
        allowed(last_claimed_in(2..micros(period)));
        caught(Rule::Limit, "faster", last_claimed_in(2..micros(period) - 2 * ROUNDING));
    }
}

#[test]
fn nothing_is_claimed_for_a_tenant_that_is_held_or_paused() {
    let claimed_in = |tenant, claim: Range<Time>| {
        move |e: &mut Evidence| {
            e.closures.push(Closure { tenant: Tenant::Paused, span: 2 * SECOND..5 * SECOND });
            e.add_claimed(0, tenant, claim.start * SECOND..claim.end * SECOND, claim.end..9);
        }
    };
    caught(Rule::Closed, "was closed", claimed_in(Tenant::Paused, 3..4));
    allowed(claimed_in(Tenant::Paused, 1..4));
    allowed(claimed_in(Tenant::Paused, 3..6));
    allowed(claimed_in(Tenant::Held, 3..4));
}

#[test]
fn a_handlers_hold_must_be_sent_and_closes_its_tenant() {
    let held = |events: Vec<(Time, Event)>| {
        move |e: &mut Evidence| {
            e.run(0).outcome = Some(Outcome::Held);
            let again = Run {
                start: 3 * SECOND,
                end: 3 * SECOND,
                id: RunId(0, 1),
                saved: Vec::new(),
                ..e.run(0).clone()
            };
            e.runs.get_mut(&job()).unwrap().push(again);
            e.add_for(0, Tenant::Held, 3..4);
            e.add_log(0, events).unwrap();
        }
    };
    let at = |sent| vec![(sent, Event::Holding), (sent + 1, Event::Held { sent })];
    allowed(held(at(SECOND)));
    caught(Rule::Closed, "was closed", held(at(3 * SECOND - SECOND / 2)));
    caught(Rule::Closed, "were sent", held(Vec::new()));
}

#[test]
fn no_run_starts_after_the_time_to_start_by() {
    let run = |claim: Range<Time>, start: Time| {
        move |e: &mut Evidence| {
            let claim = claim.start * SECOND..claim.end * SECOND;
            e.add_claimed(0, Tenant::Urgent, claim, start..9).task.uses.start_by = Some(3 * SECOND);
        }
    };
    allowed(run(1..2, 2));
    caught(Rule::Late, "too late", run(4..4, 4));
    caught(Rule::Late, "too late", run(2..2, 4));
    // The reply was slow.
    caught(Rule::Late, "too late", run(2..4, 4));
}

#[test]
fn a_job_is_cancelled_as_late_only_once_it_is() {
    let cancelled = |start_by| {
        move |e: &mut Evidence| {
            let job = e.add_cancelled(0, Uses { start_by, ..NONE }, CancelCause::TooLate);
            job.finished = Some(2 * SECOND);
        }
    };
    allowed(cancelled(Some(2 * SECOND)));
    caught(Rule::Cancelling, "for the cause", cancelled(Some(3 * SECOND)));
    caught(Rule::Cancelling, "for the cause", cancelled(None));
}

#[test]
fn no_tenant_waits_while_another_gets_over_three_turns() {
    use Tenant::{Heavy, Noisy, Small, Unnamed};
    let after = |other, jobs, waiting| {
        move |e: &mut Evidence| e.add_in_order(&[vec![other; jobs], vec![waiting]].concat())
    };
    allowed(after(Noisy, 3, Small(0)));
    caught(Rule::Turns, "4.0 turns ahead of Small(0)", after(Noisy, 4, Small(0)));
    caught(Rule::Turns, "ahead of Unnamed", after(Noisy, 4, Unnamed));
    allowed(after(Heavy, 9, Noisy));
    caught(Rule::Turns, "ahead of Noisy", after(Heavy, 10, Noisy));

    // Weights count over a long time too.
    allowed(|e| e.add_in_order(&[Noisy, Heavy, Heavy, Heavy].repeat(9)));
    caught(Rule::Turns, "ahead of Heavy", |e| e.add_in_order(&[Noisy, Heavy].repeat(9)));
}

#[test]
fn a_tenant_waits_only_while_it_surely_has_a_ready_job() {
    let starved = |change: fn(&mut Evidence)| {
        move |e: &mut Evidence| {
            e.add_in_order(&[vec![Tenant::Noisy; 6], vec![Tenant::Small(0)]].concat());
            change(e);
        }
    };
    caught(Rule::Turns, "6.0 turns", starved(|_| {}));
    allowed(starved(|e| e.sent(6).answered = None));
    allowed(starved(|e| e.sent(6).answered = Some(4 * SECOND)));
    allowed(starved(|e| {
        e.cancels.insert(id(6), Cancel { seen: JobState::Ready, sent: SECOND, accepted: None });
    }));
    // It was claimed at once, but the reply was lost, and it was rescued much later.
    allowed(starved(|e| {
        e.claims.ask(exchange(99), SECOND);
        e.claims.see(id(6), exchange(99), 6 * SECOND, None);
    }));
}
