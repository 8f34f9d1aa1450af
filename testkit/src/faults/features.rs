//! Faults in unique keys, management, schedules, limits, keys and parents.

use winddown_core::store::{Action, Next};

use super::Fault;

const MANAGED: &str = "store::model::random_management_matches_the_reference";
const RELATED: &str = "store::model::random_calls_on_related_jobs_match_the_reference";

// Unique keys.
faults! {
    unique_keys_are_ignored: [
        "store::unique::a_second_job_is_left_out_for_the_holder",
        "store::unique::concurrent_enqueuers_agree_on_one_holder",
        RELATED,
    ] => Fault::NewJob(|_, job| job.unique = None);

    a_settlement_leaks_the_unique_key: [
        "store::unique::every_way_of_ending_frees_the_key",
        "store::footprint::nothing_is_left_of_a_unique_key_however_its_holder_ends",
    ] => Fault::Settlement(|state, end| {
        state.jobs.entry(end.job).and_modify(|job| job.unique = None);
    });

    an_action_leaks_the_unique_key: [
        "store::unique::every_way_of_ending_frees_the_key",
        "store::cancelling::a_running_job_gives_up_its_unique_key_at_once",
        RELATED,
    ]
    => Fault::Action(|state, id, _| _ = state.jobs.entry(id).and_modify(|job| job.unique = None));

    windows_are_ignored: ["store::unique::a_window_holds_the_key_whatever_becomes_of_the_job"]
    => Fault::NewJob(|_, job| job.unique.iter_mut().for_each(|unique| unique.window = None));

    a_repeat_forgets_what_it_replaced: [
        "store::replacing::jobs_of_one_batch_replace_each_other_and_a_repeat_says_so_again",
    ] => Fault::NewJob(|state, new| {
        state.jobs.entry(new.id).and_modify(|job| job.replaced = None);
    });
}

// Management and schedules.
faults! {
    a_listing_ignores_the_key: ["store::listing::a_job_must_match_every_filter", MANAGED]
    => Fault::Query(|query| query.key = None);

    an_action_ignores_its_guard: [
        "store::actions::an_action_passes_over_jobs_in_other_states_than_those_given",
        MANAGED,
    ] => Fault::NoGuard;

    a_requeue_undoes_a_cancel: [
        "store::cancelling::a_requeue_or_a_retry_ends_it_as_cancelled",
        "store::cancelling::the_cancel_outlives_the_worker",
        "store::replacing::a_running_holder_never_starts_again",
        "store::replacing::a_running_holder_whose_worker_dies_never_starts_again",
        MANAGED,
    ] => Fault::Settlement(|state, end| {
        state.jobs.entry(end.job).and_modify(|job| job.keep_after_cancel = None);
    });

    a_retry_loses_the_journal: ["store::retrying::attempts_start_again_and_the_rest_stays"]
    => Fault::Action(|state, id, action| {
        if action == Action::Retry {
            state.jobs.entry(id).and_modify(|job| job.stored.journal.clear());
        }
    });

    the_phase_falls: ["store::workers::a_record_keeps_its_highest_phase"]
    => Fault::Heartbeat(|state, worker, phase, now| {
        state.workers.entry(worker).and_modify(|record| record.stored.phase = 0);
        state.heartbeat(worker, phase, now)
    });

    a_stop_request_is_told_once: [
        "store::workers::a_stop_request_reaches_every_heartbeat_of_that_worker",
    ] => Fault::Heartbeat(|state, worker, phase, now| {
        let heartbeat = state.heartbeat(worker, phase, now);
        state.workers.entry(worker).and_modify(|record| record.stored.requests.stop = false);
        heartbeat
    });

    putting_a_schedule_resets_it: [
        "store::schedules::putting_it_again_keeps_its_next_tick_unless_the_timing_changed",
        MANAGED,
    ] => Fault::PutSchedule(|state, schedule| _ = state.remove_schedule(&schedule.name));

    firing_is_not_fenced: [
        "store::schedules::firing_moves_the_schedule_on_and_enqueues_once",
        "store::schedules::a_schedule_that_was_retimed_or_removed_does_not_fire",
        MANAGED,
    ] => Fault::Firing(|state, firing| {
        if let Some(stored) = state.schedules.get(&firing.schedule.name) {
            firing.schedule = stored.clone();
        }
    });
}

// Queues' settings.
faults! {
    claims_ignore_the_settings: [
        "store::queues::nothing_is_claimed_from_a_paused_queue",
        "store::concurrency::simultaneous_claims_take_exactly_the_limit",
        "store::concurrency::busy_workers_never_exceed_the_limit",
        "store::rates::simultaneous_claims_take_exactly_the_allowance",
        MANAGED,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        let queues = std::mem::take(&mut state.queues);
        let reply = state.exchange(worker, exchange, now);
        state.queues = queues;
        reply
    });

    a_rate_is_counted_in_fixed_windows: [
        "store::rates::next_due_is_when_the_rate_allows_another_claim",
    ] => Fault::Exchange(|state, worker, exchange, now| {
        let claims = state.queues.values_mut().flat_map(|queue| &mut queue.limits.claims);
        claims.for_each(|until| *until -= *until % 3_600_000);
        state.exchange(worker, exchange, now)
    });

    any_setting_restarts_the_rate: [
        "store::rates::the_count_starts_afresh_only_when_the_rate_changes",
        MANAGED,
    ] => Fault::Setting(|state, name, _| {
        state.queues.entry(name.into()).and_modify(|queue| queue.limits.claims.clear());
    });
}

// Keys and parents.
faults! {
    a_key_lets_one_too_many_through: ["store::keys::jobs_over_the_limit_wait_for_the_key", RELATED]
    => Fault::NewJob(|_, job| job.key.iter_mut().for_each(|key| key.limit += 1));

    a_requeue_frees_the_slot: [
        "store::keys::order_is_kept_through_requeues_retries_and_rescue",
        RELATED,
    ] => Fault::Settlement(|state, end| {
        if end.next == Next::Requeue {
            state.leave_line(end.job, 0);
        }
    });

    a_delete_leaks_the_slot: ["store::keys::every_way_of_ending_frees_one_slot"]
    => Fault::Action(|state, id, action| {
        if action == Action::Delete {
            state.jobs.entry(id).and_modify(|job| job.stored.key = None);
        }
    });

    a_line_goes_by_id: ["store::keys::the_line_is_in_order_of_arrival_alone"]
    => Fault::Settlement(|state, _| {
        state.lines.values_mut().for_each(|line| line.waiting.make_contiguous().sort());
    });

    only_the_first_parent_is_awaited: [
        "store::fans::a_job_waits_for_ten_thousand_parents",
        "store::parents::a_job_waits_until_all_its_parents_have_completed",
        RELATED,
    ] => Fault::NewJob(|_, job| job.parents.iter_mut().for_each(|parents| parents.ids.truncate(1)));

    every_dependant_runs_anyway: [
        "store::parents::every_end_but_completion_cancels_those_that_do_not_run_anyway",
        RELATED,
    ] => Fault::NewJob(|_, job| job.parents.iter_mut().for_each(|parents| parents.cancel = None));

    a_delete_forgets_the_dependants: [
        "store::retention::a_delete_passes_over_a_pinned_parent",
        "store::parents::every_end_but_completion_cancels_those_that_do_not_run_anyway",
        "store::fans::a_wide_cancel_is_finished_though_the_parent_was_deleted",
        RELATED,
    ] => Fault::Action(|state, id, action| {
        if action == Action::Delete {
            state.dependants.remove(&id);
        }
    });

    unblocking_stops_after_one_batch: ["store::fans::any_workers_exchanges_finish_a_fan_out"]
    => Fault::Settlement(|state, end| {
        let dependants = state.dependants.entry(end.job);
        dependants.and_modify(|ids| *ids = ids.iter().copied().take(1000).collect());
    });

    parents_are_pruned_too_early: [
        "store::retention::a_parent_stays_until_its_last_dependant_is_final",
        "store::retention::a_completed_parent_stays_while_a_dependant_can_be_retried",
        "store::retention::a_dependant_that_one_parent_cancels_pins_the_others",
        RELATED,
    ] => Fault::Prune(|state, limit, now| {
        let dependants = std::mem::take(&mut state.dependants);
        let pruned = state.prune(limit, now);
        state.dependants = dependants;
        pruned
    });
}
