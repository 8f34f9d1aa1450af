//! Faults that the store cases catch.

use std::time::Duration;

use winddown_core::store::{Due, Expired, Next, Token};
use winddown_core::{JobId, WorkerId};

use super::Fault;
use crate::reference::State;

const STEADY: &str = "store::model::random_calls_from_steady_workers_match_the_reference";
const CHURN: &str = "store::model::random_calls_from_workers_that_come_and_go_match_the_reference";

/// The token that would be accepted for a job.
fn current(state: &State, job: JobId) -> Option<Token> {
    state.jobs.get(&job)?.token()
}

fn set_live(state: &mut State, worker: WorkerId, live: bool) {
    state.workers.entry(worker).and_modify(|record| record.live = live);
}

// Enqueueing.
faults! {
    a_repeated_enqueue_doubles: ["store::enqueue::a_repeat_makes_no_second_job", STEADY]
    => Fault::NewJob(|state, job| {
        if state.jobs.contains_key(&job.id) {
            job.id = JobId::generate();
        }
    });

    a_repeated_enqueue_restarts_a_finished_job: [
        "store::enqueue::a_repeat_leaves_a_running_or_finished_job_alone",
        "store::link::an_enqueue_that_arrives_after_its_job_has_run_changes_nothing",
    ] => Fault::NewJob(|state, job| {
        state.jobs.retain(|id, old| *id != job.id || !old.stored.state.is_final());
    });

    an_enqueue_is_not_atomic: ["store::enqueue::a_dropped_call_stores_all_or_nothing"]
    => Fault::EnqueueInParts;

    json_is_rewritten: ["store::text::json_is_kept_byte_for_byte"]
    => Fault::NewJob(|_, job| {
        job.args = serde_json::from_str::<serde_json::Value>(&job.args).unwrap().to_string();
    });

    long_json_is_cut: ["store::text::a_mebibyte_of_json_is_kept_in_every_field"]
    => Fault::NewJob(|_, job| job.args = job.args.chars().take(65_535).collect());

    names_ignore_case: ["store::text::odd_names_are_kept_and_never_collide"]
    => Fault::NewJob(|_, job| job.kind.make_ascii_lowercase());

    priority_is_ignored: ["store::claim::higher_priority_goes_first", STEADY]
    => Fault::NewJob(|_, job| job.priority = 0);

    delays_are_ignored: ["store::delays::a_delay_runs_from_the_stores_present_time", STEADY]
    => Fault::NewJob(|_, job| {
        if let Due::After(delay) = &mut job.due {
            *delay = Duration::ZERO;
        }
    });
}

// Settlements and entries.
faults! {
    settlements_are_not_fenced: [
        "store::fencing::a_settlement_from_an_earlier_run_is_refused",
        "store::fencing::a_second_rescuer_cannot_take_the_job_from_its_new_owner",
        STEADY,
    ] => Fault::Settlement(|state, end| end.token = current(state, end.job).unwrap_or(end.token));

    entries_are_not_fenced: [
        "store::fencing::an_entry_from_an_earlier_run_is_refused",
        STEADY,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        for write in &mut exchange.entries {
            write.token = current(state, write.job).unwrap_or(write.token);
        }
        state.exchange(worker, exchange, now)
    });

    the_fence_ignores_the_worker: ["store::fencing::a_rescued_worker_cannot_write_over_the_new_owner"]
    => Fault::Settlement(|state, end| {
        end.token.worker = current(state, end.job).unwrap_or(end.token).worker;
    });

    a_requeue_charges_an_attempt: [
        "store::settle::a_requeue_changes_nothing_that_it_was_not_told_to",
        STEADY,
    ] => Fault::Settlement(|_, end| end.tally.attempts += i32::from(end.next == Next::Requeue));

    a_requeue_loses_its_place: ["store::settle::a_requeued_job_keeps_its_place_in_the_queue", STEADY]
    => Fault::Settlement(|_, end| {
        if end.next == Next::Requeue {
            end.next = Next::Schedule(Duration::ZERO);
        }
    });

    a_settlement_loses_the_journal: [
        "store::journal::it_reaches_the_next_run_and_outlasts_the_job",
        STEADY,
    ] => Fault::Settlement(|state, end| {
        state.jobs.entry(end.job).and_modify(|job| job.stored.journal.clear());
    });

    every_entry_replaces_the_rest: [
        "store::journal::entries_are_added_in_order_and_one_can_replace_the_rest",
        STEADY,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        exchange.entries.iter_mut().for_each(|write| write.replaces = true);
        state.exchange(worker, exchange, now)
    });

    any_job_is_claimed_ahead: ["store::claim::a_job_that_is_never_claimed_ahead_waits_for_a_free_slot"]
    => Fault::NewJob(|_, job| job.never_ahead = false);

    every_entry_counts_as_advanced: [
        "store::journal::only_an_advanced_entry_ends_the_crash_streak",
        STEADY,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        exchange.entries.iter_mut().for_each(|write| write.advanced = true);
        state.exchange(worker, exchange, now)
    });

    suspects_are_not_set_apart: ["store::suspects::a_suspect_is_claimed_only_when_asked_for", STEADY]
    => Fault::Settlement(|_, end| end.suspect = false);
}

// Claims.
faults! {
    a_repeated_exchange_claims_again: [
        "store::numbering::a_repeat_returns_the_same_jobs_and_claims_no_more",
        "store::link::a_claim_whose_reply_was_lost_is_found_by_the_retry",
        STEADY,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        let record = state.workers.entry(worker);
        record.and_modify(|record| record.number -= i64::from(record.number == exchange.number));
        state.exchange(worker, exchange, now)
    });

    a_late_exchange_is_applied: [
        "store::numbering::a_late_exchange_claims_nothing",
        "store::numbering::a_late_entry_does_not_overtake_a_newer_one",
        "store::link::an_exchange_that_arrives_after_its_retry_changes_nothing",
        STEADY,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        if let Some(record) = state.workers.get_mut(&worker).filter(|r| r.number > exchange.number) {
            record.number = 0;
        }
        state.exchange(worker, exchange, now)
    });

    a_repeat_forgets_its_refusals: ["store::numbering::a_repeat_returns_the_first_refusals", STEADY]
    => Fault::Exchange(|state, worker, exchange, now| {
        state.workers.entry(worker).and_modify(|record| record.refusals.stale.clear());
        state.exchange(worker, exchange, now)
    });

    a_gone_worker_claims: [
        "store::leave::a_worker_that_has_left_cannot_claim",
        "store::rescue::a_rescued_worker_cannot_claim",
        CHURN,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        let live = state.is_live(worker);
        set_live(state, worker, true);
        let mut reply = state.exchange(worker, exchange, now);
        set_live(state, worker, live);
        reply.live = live;
        reply
    });

    unknown_kinds_are_claimed: ["store::claim::unknown_kinds_wait_for_a_worker_that_knows_them", STEADY]
    => Fault::Exchange(|state, worker, exchange, now| {
        let kinds = state.jobs.values().map(|job| job.stored.kind.clone()).collect();
        state.workers.entry(worker).and_modify(|record| record.stored.info.kinds = kinds);
        state.exchange(worker, exchange, now)
    });

    a_claim_takes_too_many: ["store::claim::each_queue_has_its_own_limit", STEADY]
    => Fault::Exchange(|state, worker, exchange, now| {
        exchange.wants.iter_mut().for_each(|want| want.limit += 1);
        state.exchange(worker, exchange, now)
    });

    next_due_is_left_out: [
        "store::delays::next_due_is_the_first_scheduled_job_of_the_wanted_queues",
        STEADY,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        let mut reply = state.exchange(worker, exchange, now);
        reply.next_due = None;
        reply
    });
}

// Leases, leaving and rescue.
faults! {
    the_lease_is_too_long: ["store::lease::joining_starts_the_lease", CHURN]
    => Fault::Join(|info| info.lease *= 2);

    a_heartbeat_revives_a_gone_worker: [
        "store::lease::a_heartbeat_does_not_revive_a_gone_worker",
        CHURN,
    ] => Fault::Heartbeat(|state, worker, phase, now| {
        set_live(state, worker, true);
        state.heartbeat(worker, phase, now)
    });

    a_heartbeat_renews_nothing: ["store::lease::a_heartbeat_renews_its_own_lease_and_no_other"]
    => Fault::Heartbeat(|state, worker, phase, now| {
        let renewed_at = state.workers[&worker].stored.renewed_at;
        let heartbeat = state.heartbeat(worker, phase, now);
        state.workers.entry(worker).and_modify(|record| record.stored.renewed_at = renewed_at);
        heartbeat
    });

    a_heartbeat_clears_the_stopping_flag: [
        "store::rescue::the_stopping_flag_stays_and_reaches_the_orphans",
    ] => Fault::Heartbeat(|state, worker, phase, now| {
        state.workers.entry(worker).and_modify(|record| record.stopping = false);
        state.heartbeat(worker, phase, now)
    });

    leaving_takes_another_workers_jobs: ["store::leave::leaving_touches_no_other_workers_jobs", CHURN]
    => Fault::Leave(|state, _, limit| {
        let workers: Vec<_> = state.workers.keys().copied().collect();
        workers.into_iter().flat_map(|worker| state.leave(worker, limit)).take(limit).collect()
    });

    leaving_does_not_fence_an_idle_worker: [
        "store::link::a_claim_that_arrives_after_its_worker_has_left_strands_nothing",
        CHURN,
    ] => Fault::Leave(|state, worker, limit| {
        if state.holders().contains(&worker) { state.leave(worker, limit) } else { Vec::new() }
    });

    leaving_deletes_a_record_that_holds_jobs: ["store::leave::another_worker_can_finish_a_leave", CHURN]
    => Fault::Leave(|state, worker, limit| {
        let orphans = state.leave(worker, limit);
        state.workers.remove(&worker);
        orphans
    });

    rescue_takes_live_workers: ["store::rescue::rescue_spares_live_workers", CHURN]
    => Fault::Rescue(|state, expired, limit| {
        state.rescue(expired.map(|_| Expired::before(i64::MAX)), limit)
    });

    rescue_ignores_its_limit: ["store::rescue::another_worker_can_finish_a_rescue_in_batches", CHURN]
    => Fault::Rescue(|state, expired, _| state.rescue(expired, usize::MAX));

    gone_records_are_never_deleted: ["store::prune::the_footprint_returns_to_idle"]
    => Fault::Rescue(|state, expired, limit| {
        for record in state.workers.values_mut() {
            record.live &= expired.as_ref().is_none_or(|expired| !record.has(expired));
        }
        state.orphans().take(limit).collect()
    });
}

// Pruning and wake-ups.
faults! {
    pruning_is_too_early: ["store::prune::a_final_job_is_pruned_only_after_its_time", STEADY]
    => Fault::Prune(|state, limit, _| state.prune(limit, i64::MAX));

    pruning_ignores_its_limit: ["store::prune::pruning_works_in_batches"]
    => Fault::Prune(|state, _, now| state.prune(usize::MAX, now));

    there_are_no_wake_ups: ["store::wake::an_enqueue_wakes_every_worker_of_the_queue"]
    => Fault::NoWakeUps;

    wake_ups_are_lost_between_waits: ["store::wake::a_wake_up_is_kept_between_waits"]
    => Fault::WakeUpsNotKept;

    empty_exchanges_wake_workers: ["store::wake::empty_exchanges_wake_no_one"]
    => Fault::ExchangesWake;
}
