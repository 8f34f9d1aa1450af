//! Faults in mailboxes, parking, children and follow-ups.

use std::time::Duration;

use winddown_core::store::{
    Action, Address, Caller, Delivery, Exchange, FollowUp, Next, Reply, UnixMs,
};
use winddown_core::{JobId, JobState, WorkerId};

use super::Fault;
use crate::reference::State;

const MAIL: &str = "store::model::random_messages_to_parked_jobs_match_the_reference";
const CHILDREN: &str = "store::model::random_calls_on_children_and_follow_ups_match_the_reference";

fn untie(state: &mut State, child: JobId) {
    state.children.values_mut().for_each(|children| _ = children.remove(&child));
}

fn drop_follow_up(state: &mut State, id: JobId) {
    state.jobs.entry(id).and_modify(|job| job.stored.follow_up = None);
}

/// An exchange whose claims leave the jobs' marks as they were. A parking adds to them.
fn keep_marks(state: &mut State, worker: WorkerId, ask: &mut Exchange, now: UnixMs) -> Reply {
    for end in &mut ask.settlements {
        if let (Next::Park { marks, .. }, Some(job)) = (&mut end.next, state.jobs.get(&end.job)) {
            marks.extend(job.marks.clone());
        }
    }
    let before = state.jobs.clone();
    let reply = state.exchange(worker, ask, now);
    for (id, old) in before.into_iter().filter(|(_, job)| job.held.is_none()) {
        state.jobs.entry(id).and_modify(|job| job.marks = old.marks);
    }
    reply
}

/// An exchange that wakes no worker.
fn wake_no_one(state: &mut State, worker: WorkerId, ask: &mut Exchange, now: UnixMs) -> Reply {
    let reply = state.exchange(worker, ask, now);
    state.hints.clear();
    reply
}

// Mailboxes.
faults! {
    a_repeat_is_delivered_twice: [
        "store::mail::a_name_and_key_arrive_once",
        "store::mail::senders_at_once_lose_nothing_and_double_nothing",
        MAIL,
    ] => Fault::Send(|state, message, now| {
        message.key = JobId::generate().to_string();
        state.send(message, now)
    });

    keys_ignore_case: ["store::mail::names_keys_and_texts_are_kept_exactly"]
    => Fault::Send(|state, message, now| {
        message.key.make_ascii_lowercase();
        state.send(message, now)
    });

    a_final_job_is_unknown: ["store::mail::a_job_takes_messages_in_every_state_but_a_final_one", MAIL]
    => Fault::Send(|state, message, now| match state.send(message, now) {
        Delivery::Final(..) => Delivery::Unknown,
        delivery => delivery,
    });

    a_message_goes_to_a_former_holder: ["store::mail::a_unique_key_names_its_present_holder", MAIL]
    => Fault::Send(|state, message, now| {
        let had_it = |key: &String| {
            let mut jobs = state.jobs.iter();
            jobs.find(|(_, job)| job.unique.as_ref().is_some_and(|unique| unique.key == *key))
        };
        if let Address::Holder(key) = &message.to && let Some((id, _)) = had_it(key) {
            message.to = Address::Job(*id);
        }
        state.send(message, now)
    });

    a_mailbox_is_never_full: ["store::mail::a_full_mailbox_takes_only_repeats_and_reports"]
    => Fault::Send(|state, message, now| match state.send(message, now) {
        Delivery::Full(id) => Delivery::Delivered(id),
        delivery => delivery,
    });

    a_read_goes_by_name: [
        "store::mail::messages_are_read_beyond_their_marks_in_the_order_of_arrival",
        "store::mail::a_read_stops_at_eight_mebibytes",
        MAIL,
    ] => Fault::Mailbox(|state, job, marks, limit, now| {
        let mut read = state.mailbox(job, marks, limit, now);
        read.messages.sort_by_key(|message| message.name.clone());
        read
    });

    the_limit_is_for_all_the_marks: [
        "store::mail::messages_are_read_beyond_their_marks_in_the_order_of_arrival",
        MAIL,
    ] => Fault::Mailbox(|state, job, marks, limit, now| {
        let mut read = state.mailbox(job, marks, limit, now);
        read.messages.truncate(limit);
        read
    });

    a_retry_empties_the_mailbox: ["store::mail::a_mailbox_outlasts_a_retry_and_goes_with_its_job", CHILDREN]
    => Fault::Changed(|state, id, action| {
        if matches!(action, Action::Retry | Action::RetryWith(_)) {
            state.mailboxes.remove(&id);
        }
    });

    a_prune_leaves_the_mailbox: [
        "store::mail::a_mailbox_outlasts_a_retry_and_goes_with_its_job",
        "store::footprint::nothing_is_left_of_a_mailbox_however_its_job_ends",
        "store::footprint::nothing_is_left_of_a_parked_job_or_its_marks",
        "store::footprint::nothing_is_left_of_a_follow_up_whether_or_not_it_is_made",
        CHILDREN,
    ] => Fault::Prune(|state, limit, now| {
        let mailboxes = state.mailboxes.clone();
        let pruned = state.prune(limit, now);
        state.mailboxes = mailboxes;
        pruned
    });
}

// Parking.
faults! {
    a_settlement_misses_the_messages_that_came_first: [
        "store::parking::a_message_that_came_first_wakes_it_at_once",
        "store::parking::no_race_of_a_message_and_a_settlement_loses_a_wake_up",
        "store::children::no_race_of_a_childs_end_and_a_settlement_loses_a_wake_up",
        MAIL,
    ] => Fault::Settlement(|state, end| {
        if let (Next::Park { marks, .. }, Some(mail)) = (&mut end.next, state.mailboxes.get(&end.job)) {
            for mark in marks {
                mark.count = mark.count.max(*mail.counts.get(&mark.name).unwrap_or(&0));
            }
        }
    });

    a_mark_has_no_count: [
        "store::parking::only_a_message_beyond_a_mark_wakes_it",
        "store::children::a_large_fan_out_wakes_its_caller_once_it_has_all_ended",
        MAIL,
    ] => Fault::Settlement(|_, end| {
        if let Next::Park { marks, .. } = &mut end.next {
            marks.iter_mut().for_each(|mark| mark.count = 0);
        }
    });

    only_the_first_mark_is_kept: ["store::parking::only_a_message_beyond_a_mark_wakes_it", MAIL]
    => Fault::Settlement(|_, end| {
        if let Next::Park { marks, .. } = &mut end.next {
            marks.truncate(1);
        }
    });

    marks_outlast_a_claim: [
        "store::parking::marks_do_not_outlast_a_claim_or_an_end",
        "store::footprint::marks_do_not_pile_up_while_their_job_lives",
        MAIL,
    ] => Fault::Exchange(keep_marks);

    a_reschedule_drops_the_marks: ["store::parking::marks_do_not_outlast_a_claim_or_an_end"]
    => Fault::Changed(|state, id, _| _ = state.jobs.entry(id).and_modify(|job| job.marks.clear()));

    a_message_puts_a_due_job_back: ["store::parking::its_time_wakes_it_too", MAIL]
    => Fault::Send(|state, message, now| {
        let delivery = state.send(message, now);
        if let Delivery::Delivered(id) = delivery && state.is_woken(id) {
            state.jobs.entry(id).and_modify(|job| job.stored.due_at = now);
        }
        delivery
    });

    parking_undoes_a_cancel: ["store::parking::a_cancel_ends_a_job_that_is_parked_or_about_to_be", CHILDREN]
    => Fault::Settlement(|state, end| {
        if let Next::Park { .. } = end.next {
            state.jobs.entry(end.job).and_modify(|job| job.keep_after_cancel = None);
        }
    });

    parking_gives_up_the_key: ["store::parking::a_parked_job_is_scheduled_and_keeps_its_keys", CHILDREN]
    => Fault::Settlement(|state, end| {
        if let Next::Park { .. } = end.next {
            state.leave_line(end.job, 0);
        }
    });

    a_message_wakes_no_worker: ["store::parking::a_message_wakes_the_workers"]
    => Fault::Send(|state, message, now| {
            let delivery = state.send(message, now);
        state.hints.clear();
        delivery
    });
}

// Children.
faults! {
    a_failure_does_not_report: [
        "store::children::every_end_of_a_child_wakes_its_caller_with_a_report",
        "store::children::a_report_has_the_output_or_else_the_history",
        CHILDREN,
    ] => Fault::Settlement(|state, end| {
        if let Next::Finish { state: JobState::Failed, .. } = end.next {
            untie(state, end.job);
        }
    });

    a_delete_does_not_report: [
        "store::children::every_end_of_a_child_wakes_its_caller_with_a_report",
        "store::damage::a_child_in_an_unknown_state_reports_when_it_is_mended_or_deleted",
        CHILDREN,
    ] => Fault::Action(|state, id, action| {
        if action == Action::Delete {
            untie(state, id);
        }
    });

    a_late_child_does_not_report: ["store::children::ends_that_the_store_makes_are_reported", CHILDREN]
    => Fault::CancelLate(|state, keep, limit, now| {
        let children = std::mem::take(&mut state.children);
        let late = state.cancel_late(keep, limit, now);
        state.children = children;
        late
    });

    a_report_wakes_no_worker: ["store::children::a_report_wakes_the_workers_of_the_callers_queue"]
    => Fault::Exchange(wake_no_one);

    a_retried_child_reports_again: ["store::children::only_the_first_end_counts", CHILDREN]
    => Fault::Changed(|state, id, action| {
        let caller = state.jobs.get(&id).and_then(|job| job.stored.caller);
        if let (Action::Retry | Action::RetryWith(_), Some(job)) = (action, caller) {
            let caller = Caller::builder().job(job).name("children").build();
            state.children.entry(job).or_default().insert(id, caller);
        }
    });

    a_child_is_stored_twice: [
        "store::children::a_child_that_has_ended_is_never_stored_again",
        "store::children::ends_that_the_store_makes_are_reported",
        "store::damage::a_mend_reports_a_removed_child_and_wakes_its_caller",
        CHILDREN,
    ] => Fault::NewJob(|state, job| {
        state.removed.remove(&job.id);
        state.mailboxes.values_mut().for_each(|mail| _ = mail.reported.remove(&job.id));
    });

    children_are_spared: [
        "store::children::every_end_of_a_caller_cancels_the_children_that_are_not_detached",
        "store::children::a_child_that_is_also_a_dependant_ends_once",
        "store::children::no_race_of_an_enqueue_and_a_cancel_spares_a_child",
        CHILDREN,
    ] => Fault::NewJob(|_, job| job.caller.iter_mut().for_each(|caller| caller.cancel = None));

    running_children_are_spared: ["store::children::a_cancel_reaches_running_children_and_their_children", CHILDREN]
    => Fault::Exchange(|state, worker, exchange, now| {
        let reply = state.exchange(worker, exchange, now);
        let children = state.children.values_mut().flatten();
        let running = children.filter(|(id, _)| reply.claimed.iter().any(|job| job.claim.job == **id));
        running.for_each(|(_, caller)| caller.cancel = None);
        reply
    });

    a_child_that_comes_after_its_callers_end_is_spared: [
        "store::children::a_child_of_a_caller_that_has_ended_is_cancelled_at_once",
        CHILDREN,
    ] => Fault::NewJob(|state, job| {
        if let Some(caller) = &mut job.caller
            && state.jobs.get(&caller.job).is_none_or(|job| job.stored.state.is_final())
        {
            caller.cancel = None;
        }
    });

    a_cancel_stops_after_one_batch_of_children: [
        "store::fans::a_cancel_reaches_the_end_of_a_deep_chain_of_callers",
        "store::children::a_retried_caller_keeps_its_new_children",
    ] => Fault::Action(|state, _, _| {
        let children = state.children.values_mut().flatten();
        children.skip(1000).for_each(|(_, caller)| caller.cancel = None);
    });

    a_detached_child_is_cancelled: [
        "store::children::every_end_of_a_caller_cancels_the_children_that_are_not_detached",
        "store::children::a_child_of_a_caller_that_has_ended_is_cancelled_at_once",
        CHILDREN,
    ] => Fault::NewJob(|_, job| {
        job.caller.iter_mut().for_each(|caller| _ = caller.cancel.get_or_insert(Duration::MAX));
    });

    a_delete_leaves_the_list_of_children: [
        "store::footprint::nothing_is_left_of_children_however_they_or_their_caller_end",
        "store::footprint::nothing_is_left_of_children_that_took_many_calls_to_cancel",
    ] => Fault::Changed(|state, id, action| {
        if action == Action::Delete {
            state.children.entry(id).or_default();
        }
    });

    a_check_misses_a_removed_child: ["store::damage::a_mend_reports_a_removed_child_and_wakes_its_caller"]
    => Fault::Check(|State { jobs, children, .. }| {
        children.values_mut().for_each(|children| children.retain(|id, _| jobs.contains_key(id)));
    });

    a_message_reaches_a_removed_job: ["store::damage::a_removed_caller_holds_up_no_child"]
    => Fault::Send(|state, message, now| match (state.send(message, now), &message.to) {
        (Delivery::Unknown, Address::Job(id)) if state.mailboxes.contains_key(id) => Delivery::Delivered(*id),
        (delivery, _) => delivery,
    });
}

// Follow-ups.
faults! {
    a_completion_is_followed_up: [
        "store::follow_ups::every_end_but_a_completion_makes_one_follow_up",
        "store::follow_ups::nothing_but_an_end_makes_one",
        CHILDREN,
    ] => Fault::Settlement(|state, end| {
        // A twin of the job is deleted, which makes the follow-up.
        let Some(mut twin) = state.jobs.get(&end.job).cloned() else { return };
        if let Next::Finish { state: JobState::Completed, .. } = end.next {
            let id = JobId::generate();
            (twin.stored.id, twin.stored.state, twin.held) = (id, JobState::Scheduled, None);
            state.jobs.insert(id, twin);
            state.change(&[id], &[], Action::Delete, 1);
        }
    });

    a_delete_is_not_followed_up: [
        "store::follow_ups::every_end_but_a_completion_makes_one_follow_up",
        "store::follow_ups::a_tick_can_have_one",
        CHILDREN,
    ] => Fault::Action(|state, id, action| {
        if action == Action::Delete && state.jobs.get(&id).is_some_and(|job| job.held.is_none()) {
            drop_follow_up(state, id);
        }
    });

    a_late_job_is_not_followed_up: ["store::follow_ups::ends_that_the_store_makes_are_followed_up"]
    => Fault::CancelLate(|state, keep, limit, now| {
        state.jobs.values_mut().for_each(|job| job.stored.follow_up = None);
        state.cancel_late(keep, limit, now)
    });

    only_the_first_failure_is_followed_up: ["store::follow_ups::each_failure_makes_its_own"]
    => Fault::Changed(|state, id, _| drop_follow_up(state, id));

    a_retry_loses_its_entry: ["store::follow_ups::each_failure_makes_its_own", CHILDREN]
    => Fault::Changed(|state, id, action| {
        if let Action::RetryWith(_) = action {
            state.jobs.entry(id).and_modify(|job| _ = job.stored.journal.pop());
        }
    });

    a_follow_up_has_no_journal: [
        "store::follow_ups::it_is_made_from_its_fields_and_has_the_journal_and_history",
        CHILDREN,
    ] => Fault::Mailbox(|state, job, marks, limit, now| {
        let mut read = state.mailbox(job, marks, limit, now);
        read.messages.retain(|message| message.name != FollowUp::JOURNAL);
        read
    });

    a_follow_up_has_no_tenant: [
        "store::follow_ups::it_is_made_from_its_fields_and_has_the_journal_and_history",
        CHILDREN,
    ] => Fault::Exchange(|state, worker, exchange, now| {
        let last = state.jobs.clone();
        let reply = state.exchange(worker, exchange, now);
        let made = state.jobs.iter_mut().filter(|(id, _)| !last.contains_key(id));
        made.for_each(|(_, job)| job.stored.tenant.clear());
        reply
    });

    a_follow_up_wakes_no_worker: ["store::follow_ups::a_follow_up_wakes_the_workers_of_its_queue"]
    => Fault::Exchange(wake_no_one);
}
