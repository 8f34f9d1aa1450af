//! Faults in turns, tenants' settings, and the limits on a job's time.

use std::collections::BTreeMap;

use winddown_core::store::{
    Action, Due, Exchange, QueueSetting, Reply, TenantSetting, Token, UnixMs,
};
use winddown_core::{JobId, JobState, WorkerId};

use super::Fault;
use crate::reference::State;

const RELATED: &str = "store::model::random_calls_on_related_jobs_match_the_reference";
const LATE: &str = "store::model::random_calls_on_jobs_with_time_limits_match_the_reference";
const TENANTS: &str = "store::model::random_management_of_tenants_matches_the_reference";
const TURNS: &str = "store::model::random_claims_from_backlogs_keep_the_bounds_on_turns";

/// Makes an exchange with the settings changed for as long as it takes.
fn with_settings(
    state: &mut State,
    (worker, exchange, now): (WorkerId, &Exchange, UnixMs),
    change: fn(&mut State),
) -> Reply {
    let (queues, tenants) = (state.queues.clone(), state.tenants.clone());
    change(state);
    let reply = state.exchange(worker, exchange, now);
    // The claims that it counted stay.
    for (name, mut queue) in queues {
        queue.limits.claims = state.queues[&name].limits.claims.clone();
        state.queues.insert(name, queue);
    }
    for (name, mut tenant) in tenants {
        tenant.limits.claims = state.tenants[&name].limits.claims.clone();
        state.tenants.insert(name, tenant);
    }
    reply
}

// Turns.
faults! {
    there_are_no_turns: [
        "store::turns::tenants_share_by_weight_in_claims_of_any_size",
        "store::turns::a_new_tenant_waits_for_no_backlog",
        TURNS,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        state.exchange_favouring(worker, exchange, now, &mut |state, queue| {
            state.ready(queue, now).first().map(|job| job.stored.tenant.clone())
        })
    });

    a_job_that_a_stop_put_back_waits_for_the_backlog: [
        "worker::tenants::a_new_tenants_job_starts_within_three_of_a_backlog_also_after_a_stop",
    ] => Fault::Exchange(|state, worker, exchange, now| {
        state.exchange_favouring(worker, exchange, now, &mut |state, queue| {
            let (put_back, rest): (Vec<_>, Vec<_>) =
                state.ready(queue, now).into_iter().partition(|job| job.stored.tally.interruptions > 0);
            put_back.first().and(rest.first()).map(|job| job.stored.tenant.clone())
        })
    });

    each_claim_starts_the_turns_again: ["store::turns::workers_take_turns_together", TURNS]
    => Fault::Exchange(|state, worker, exchange, now| {
        state.turns.clear();
        state.exchange(worker, exchange, now)
    });

    weights_are_ignored: [
        "store::turns::tenants_share_by_weight_in_claims_of_any_size",
        "store::turns::a_new_weight_applies_to_the_backlog",
        TURNS,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        with_settings(state, (worker, exchange, now), |state| {
            state.tenants.values_mut().for_each(|tenant| tenant.weight = None);
        })
    });

    a_closed_tenant_saves_up_turns: ["store::tenant_limits::a_closed_tenant_saves_up_no_turns", TURNS]
    => Fault::Exchange(|state, worker, exchange, now| {
        // The present falls back to the lane that has waited longest.
        for turns in state.turns.values_mut() {
            for present in turns.present.values_mut() {
                *present = turns.lanes.values().copied().fold(*present, u64::min);
            }
        }
        state.exchange(worker, exchange, now)
    });

    a_new_tenant_goes_far_back: ["store::turns::a_new_tenant_waits_for_no_backlog", TURNS]
    => Fault::NewJob(|state, job| {
        if let Some(turns) = state.turns.get_mut(&job.queue) {
            let lane = (job.tenant.clone(), job.priority, job.kind.clone());
            turns.lanes.entry(lane).or_insert(turns.present.get(&job.priority).unwrap_or(&0) + (4 << 20));
        }
    });
}

// Tenants' settings.
faults! {
    holds_are_ignored: [
        "store::tenant_limits::a_closed_tenant_leaves_every_claim_to_the_others",
        "store::tenant_limits::a_hold_binds_jobs_that_come_later_and_only_in_its_queue",
        TENANTS,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        with_settings(state, (worker, exchange, now), |state| {
            state.tenants.values_mut().for_each(|tenant| tenant.held_until = None);
        })
    });

    a_later_hold_shortens_an_earlier: [
        "store::tenant_limits::a_hold_ends_by_itself_and_never_gets_shorter",
        TENANTS,
    ] => Fault::Setting(|state, queue, setting| {
        if let QueueSetting::Tenant(name, TenantSetting::Hold(_)) = setting {
            state.tenants.entry((queue.into(), name)).and_modify(|it| it.held_until = None);
        }
    });

    a_tenants_pause_is_ignored: [
        "store::tenant_limits::a_closed_tenant_leaves_every_claim_to_the_others",
        TENANTS,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        with_settings(state, (worker, exchange, now), |state| {
            state.tenants.values_mut().for_each(|tenant| tenant.limits.paused = false);
        })
    });

    the_default_concurrency_is_ignored: [
        "store::tenant_limits::a_tenants_own_limit_replaces_the_default",
        TENANTS,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        with_settings(state, (worker, exchange, now), |state| {
            state.queues.values_mut().for_each(|queue| queue.tenant_concurrency = None);
        })
    });

    the_default_rate_is_ignored: [
        "store::tenant_limits::a_tenants_own_limit_replaces_the_default",
        TENANTS,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        with_settings(state, (worker, exchange, now), |state| {
            state.queues.values_mut().for_each(|queue| queue.tenant_rate = None);
        })
    });

    the_default_caps_a_tenants_own_limit: [
        "store::tenant_limits::a_tenants_own_limit_replaces_the_default",
    ] => Fault::Exchange(|state, worker, exchange, now| {
        with_settings(state, (worker, exchange, now), |state| {
            for ((queue, _), tenant) in &mut state.tenants {
                if let Some(default) = state.queues.get(queue).and_then(|it| it.tenant_concurrency) {
                    tenant.limits.concurrency = tenant.limits.concurrency.min(Some(default));
                }
            }
        })
    });

    the_empty_name_has_no_settings: [
        "store::tenant_limits::a_closed_tenant_leaves_every_claim_to_the_others",
        TENANTS,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        with_settings(state, (worker, exchange, now), |state| {
            let unnamed = state.tenants.iter_mut().filter(|((_, name), _)| name.is_empty());
            unnamed.for_each(|(_, tenant)| *tenant = Default::default());
        })
    });

    a_limit_counts_scheduled_jobs: [
        "store::tenant_limits::only_running_jobs_count_against_a_tenants_concurrency",
        TENANTS,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        let scheduled = state.jobs.values().filter(|job| job.state(now) == JobState::Scheduled);
        let scheduled = Vec::from_iter(scheduled.map(|job| job.stored.id));
        let token = Token { worker, exchange: 0 };
        let set = |state: &mut State, held| {
            scheduled.iter().for_each(|id| _ = state.jobs.entry(*id).and_modify(|job| job.held = held));
        };
        set(state, Some((token, now)));
        let reply = state.exchange(worker, exchange, now);
        set(state, None);
        reply
    });

    a_limit_counts_only_this_workers_jobs: [
        "store::tenant_limits::only_running_jobs_count_against_a_tenants_concurrency",
        "store::tenant_limits::simultaneous_claims_keep_every_tenants_limits",
        TENANTS,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        let others = state.jobs.values_mut().filter(|job| job.token().is_some_and(|t| t.worker != worker));
        let hidden = Vec::from_iter(others.map(|job| (job.stored.id, std::mem::replace(&mut job.stored.tenant, "?".into()))));
        let reply = state.exchange(worker, exchange, now);
        for (id, tenant) in hidden {
            state.jobs.entry(id).and_modify(|job| job.stored.tenant = tenant);
        }
        reply
    });

    a_prune_forgets_a_tenants_claims: [
        "store::tenant_limits::a_rate_counts_across_a_tenants_lanes_and_its_empty_times",
    ] => Fault::Prune(|state, limit, now| {
        state.tenants.values_mut().for_each(|tenant| tenant.limits.claims.clear());
        state.prune(limit, now)
    });

    any_setting_restarts_a_tenants_rate: [
        "store::tenant_limits::a_change_opens_a_closed_tenant_and_wakes_workers",
        TENANTS,
    ] => Fault::Setting(|state, _, _| {
        state.tenants.values_mut().for_each(|tenant| tenant.limits.claims.clear());
    });

    a_listing_ignores_the_tenant: [
        "store::tenants::a_listing_finds_a_tenants_jobs_in_every_state",
        TENANTS,
    ] => Fault::Query(|query| query.tenant = None);
}

// Due times and times to start by.
faults! {
    a_job_that_is_let_through_keeps_its_due_time: [
        "store::turns::a_job_that_its_key_lets_through_goes_behind_other_keys",
        RELATED,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        let waiting = state.jobs.values().filter(|job| job.stored.state == JobState::Waiting);
        let due: BTreeMap<JobId, _> = waiting.map(|job| (job.stored.id, job.stored.due_at)).collect();
        let reply = state.exchange(worker, exchange, now);
        for (id, due_at) in due {
            state.jobs.entry(id).and_modify(|job| job.stored.due_at = due_at);
        }
        reply
    });

    the_longest_wait_starts_again: [
        "store::lateness::a_burst_of_replacements_keeps_its_first_latest_time",
        LATE,
    ] => Fault::NewJob(|state, _| state.jobs.values_mut().for_each(|job| job.latest_due = None));

    the_longest_wait_is_ignored: [
        "store::lateness::a_burst_of_replacements_keeps_its_first_latest_time",
        LATE,
    ] => Fault::NewJob(|_, job| job.unique.iter_mut().for_each(|unique| unique.max_wait = None));

    a_late_job_stays: ["store::lateness::a_late_job_is_cancelled_whatever_it_waits_for", LATE]
    => Fault::CancelLate(|_, _, _, _| 0);

    a_late_job_stays_while_it_waits: [
        "store::lateness::a_late_job_is_cancelled_whatever_it_waits_for",
        LATE,
    ] => Fault::CancelLate(|state, keep, limit, now| {
        let waiting = state.jobs.values_mut().filter(|job| job.stored.state == JobState::Waiting);
        let hidden = Vec::from_iter(waiting.map(|job| (job.stored.id, job.stored.start_by.take())));
        let cancelled = state.cancel_late(keep, limit, now);
        for (id, start_by) in hidden {
            state.jobs.entry(id).and_modify(|job| job.stored.start_by = start_by);
        }
        cancelled
    });

    a_job_is_late_too_soon: ["store::lateness::the_time_to_start_by_is_stored_and_claimed", LATE]
    => Fault::CancelLate(|state, keep, limit, now| state.cancel_late(keep, limit, now + 7_200_000));

    cancelling_late_jobs_ignores_its_limit: [
        "store::lateness::late_jobs_are_cancelled_earliest_first_and_kept_as_asked",
        LATE,
    ] => Fault::CancelLate(|state, keep, _, now| state.cancel_late(keep, usize::MAX, now));

    a_late_job_can_be_retried: [
        "store::lateness::a_retry_keeps_the_time_and_is_refused_after_it",
        LATE,
    ] => Fault::Action(|state, id, action| {
        if action == Action::Retry {
            state.jobs.entry(id).and_modify(|job| _ = job.stored.start_by.take_if(|time| *time < 1 << 20));
        }
    });

    a_time_to_start_within_is_lost: [
        "store::lateness::the_time_to_start_by_is_stored_and_claimed",
        LATE,
    ] => Fault::NewJob(|_, job| _ = job.start_by.take_if(|time| matches!(time, Due::After(_))));
}
