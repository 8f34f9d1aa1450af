//! Finds the calls that may have more than one right result, which cannot be compared.

use std::collections::BTreeSet;

use super::generate::Call;
use crate::cases::store::support::*;
use crate::reference::State;

pub(super) fn is_left_open(call: &Call, before: &State, now: UnixMs) -> bool {
    match call {
        Call::Change { jobs, action: Action::Retry | Action::RetryWith(_), .. } => {
            return jobs.iter().any(|id| retry_is_left_open(*id, before, now));
        }
        // It is open whether the marks that have woken a job wake it again.
        Call::Change { jobs, action: Action::Reschedule(due), .. }
            if due.resolve(now) > now && jobs.iter().any(|id| before.is_woken(*id)) =>
        {
            return true;
        }
        _ => {}
    }
    let Some(after) = rehearse(call, before, now) else { return false };
    // It is open whether a late job that another's end cancels first is counted.
    if let Call::CancelLate { keep, limit, .. } = call
        && before.clone().cancel_late(*keep, *limit, now) != too_late(&after) - too_late(before)
    {
        return true;
    }
    order_of_ends_shows(before, &after)
        || a_child_has_two_causes(before, &after)
        || order_of_due_times_shows(&after, now)
}

/// The state after a call, if it is one that can end a job.
pub(super) fn rehearse(call: &Call, before: &State, now: UnixMs) -> Option<State> {
    let mut after = before.clone();
    match call {
        Call::Change { jobs, states, action } => {
            _ = after.change(jobs, states, action.clone(), now)
        }
        Call::Enqueue(jobs) => _ = after.enqueue(jobs, now),
        Call::Fire { firing, .. } => _ = after.fire(&firing[0], now),
        Call::Exchange { by, exchange } => _ = after.exchange(*by, exchange, now),
        Call::Settle { settlements, .. } => _ = after.settle(settlements, now),
        Call::CancelLate { keep, limit, .. } => _ = after.cancel_late(*keep, *limit, now),
        _ => return None,
    }
    Some(after)
}

fn is_open(state: &State, id: &JobId) -> bool {
    state.jobs.get(id).is_some_and(|job| !job.stored.state.is_final())
}

fn too_late(state: &State) -> usize {
    state.jobs.values().filter(|job| job.stored.cancel_cause == Some(CancelCause::TooLate)).count()
}

/// A job that is woken, or that its key lets through, becomes due at some moment of the call. That may
/// be before, with or after another job that the call makes due.
fn order_of_due_times_shows(after: &State, now: UnixMs) -> bool {
    let jobs = after.jobs.values().map(|job| &job.stored);
    let due: Vec<_> = jobs.filter(|job| job.due_at == now).collect();
    let unblocked = |job: &StoredJob| job.key.is_some() && job.state != Waiting;
    // A claim in the same call takes the marks away, so only the mailbox tells.
    due.iter().filter(|job| unblocked(job) || after.mailboxes.contains_key(&job.id)).any(|job| {
        let place = (&job.queue, &job.tenant, job.priority);
        due.iter().any(|other| {
            other.id != job.id && (&other.queue, &other.tenant, other.priority) == place
        })
    })
}

/// It is open whether a dependant that still waits must now wait for this job again, and whether
/// another holder keeps out a job whose own key has a window.
fn retry_is_left_open(id: JobId, state: &State, now: UnixMs) -> bool {
    let mut dependants = state.dependants.get(&id).into_iter().flatten();
    let unique = state.jobs.get(&id).and_then(|job| job.unique.as_ref());
    let holder = unique.filter(|u| u.window.is_some()).and_then(|u| state.holder(&u.key, now));
    dependants.any(|id| !state.jobs[id].awaited.is_empty()) || holder.is_some_and(|job| job != id)
}

/// When one call ends several jobs, their dependants may be unblocked in any order. That shows in
/// which parent a cancel names, and in the order of a line.
fn order_of_ends_shows(before: &State, after: &State) -> bool {
    let ended = |id: &&JobId| is_open(before, id) && !is_open(after, id);
    if before.jobs.keys().filter(ended).count() < 2 {
        return false;
    }
    let mut joined = BTreeSet::new();
    before.jobs.iter().filter(|(_, job)| !job.awaited.is_empty()).any(|(id, job)| {
        match after.jobs.get(id) {
            Some(now) if !now.awaited.is_empty() => false,
            Some(_) if is_open(after, id) => {
                job.stored.key.as_ref().is_some_and(|key| !joined.insert(&key.name))
            }
            _ => job.awaited.iter().filter(ended).count() > 1,
        }
    })
}

/// When a call ends a child's caller, and a parent or a replacement cancels the child too, either may
/// come first. That shows in the cause, and in how long the child is kept.
fn a_child_has_two_causes(before: &State, after: &State) -> bool {
    let is_new = |id: &JobId| !before.jobs.contains_key(id) && after.jobs.contains_key(id);
    let ended = |id: &JobId| (is_open(before, id) || is_new(id)) && !is_open(after, id);
    let new = after.jobs.iter().filter(|(id, _)| is_new(id));
    before.jobs.iter().chain(new).any(|(id, job)| {
        let StoredJob { caller, parents, cancel_cause, .. } = &job.stored;
        let by_parent =
            job.keep_after_parent.is_some() && (is_new(id) || parents.iter().any(ended));
        let replaced = job.held.is_some() && matches!(cancel_cause, Some(CancelCause::Replaced(_)));
        ended(id) && caller.as_ref().is_some_and(ended) && (by_parent || replaced)
    })
}
