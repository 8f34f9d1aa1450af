//! What a soak did. A clean check says little unless the faults hit something.

use std::collections::BTreeMap;
use std::fmt::Display;

use winddown_core::{CancelCause, JobState, RunEnd};

use super::check::DEADLINE;
use super::check::tenants::{MOST_LEAD, contests, over_cap, over_pace};
use super::evidence::{Closure, Evidence, Run, Stored};
use super::notes::Answer;
use super::plan::{CAPPED, PACED, limit};
use super::records::{Behaviour, Fact, Outcome, Value};
use super::script::Point;
use super::tenant::Tenant;

pub(super) fn describe(evidence: &Evidence) -> String {
    let Evidence { acknowledged, faults, lives, runs, stored, .. } = evidence;
    let unacknowledged = stored.keys().filter(|job| !acknowledged.contains(job)).count();
    let states = tally(stored.values().map(|job| job.state.as_str()));
    let history = stored.values().flat_map(|job| &job.history);
    let ends = |end| history.clone().filter(|past| past.end == end).count();
    let rejected = |job: &Stored| job.task.behaviour == Behaviour::Rejected;
    let unkept = stored.iter().filter(|(_, job)| !rejected(job)).flat_map(|(&id, job)| {
        let returned = |run: &&Run| run.outcome == Some(Outcome::Completed);
        evidence.runs_of(id).iter().filter(returned).filter(|run| Some(run.id) != job.output)
    });
    let overlaps = tally(evidence.overlaps().map(|(_, pair, until)| {
        let frozen = |run: &Run| {
            lives.get(&run.id.0).is_some_and(|life| evidence.covers(&life.freezes, until))
        };
        match pair {
            [run, _] if run.task.behaviour.blocks() => "blocked thread",
            [a, b] if frozen(a) || frozen(b) => "frozen process",
            [a, b] if [a, b].iter().any(|run| evidence.paused(run.id.0, until)) => {
                "starved process"
            }
            _ => "forbidden",
        }
    }));
    let stops = lives.values().filter_map(|life| life.stop_time());
    let reported = lives.values().flat_map(|life| &life.report).flat_map(|report| &report.jobs);
    let fates = tally(reported.map(|job| if job.saved { job.fate.as_str() } else { "not saved" }));
    [
        format!(
            "jobs: {} acknowledged, {unacknowledged} more stored: {states}",
            acknowledged.len()
        ),
        format!("faults: {}: {}", faults.values().sum::<usize>(), list(faults)),
        format!(
            "runs: {} in {} processes: {} interrupted, {} crashed, {} outputs refused or lost",
            runs.values().map(Vec::len).sum::<usize>(),
            lives.len(),
            ends(RunEnd::Interrupted),
            ends(RunEnd::Crashed),
            unkept.count(),
        ),
        format!("overlaps: {overlaps}"),
        format!(
            "stops: {}, the longest {} ms of {} allowed: {}",
            stops.clone().count(),
            stops.max().unwrap_or_default() / 1000,
            DEADLINE / 1000,
            fates.to_lowercase(),
        ),
        features(evidence),
        flows(evidence),
        tenants(evidence),
        trouble(evidence),
    ]
    .join("\n")
}

fn trouble(evidence: &Evidence) -> String {
    let Evidence { damage, holdings, lives, not_tried, runs, stored, .. } = evidence;
    let short = runs.values().flatten().filter(|run| run.outcome == Some(Outcome::Short));
    let rejected = stored.values().filter(|job| job.task.behaviour == Behaviour::Rejected);
    let mut lines = vec![format!(
        "trouble: {} runs met a shortage, {} outputs rejected, {} large jobs at most unstarted on a \
         narrow link, {} workers spared, {} findings of damage",
        short.count(),
        rejected.filter(|job| job.state == JobState::Failed).count(),
        holdings.iter().map(|holding| evidence.unstarted(holding)).max().unwrap_or_default(),
        lives.values().filter(|life| life.spared).count(),
        damage.len(),
    )];
    if !not_tried.is_empty() {
        lines.push(format!("not tried, as this backend offers none: {}", not_tried.join(", ")));
    }
    lines.join("\n")
}

fn features(evidence: &Evidence) -> String {
    let Evidence { cancels, duplicates, sent, stored, .. } = evidence;
    let jobs = |wanted: &dyn Fn(&Stored) -> bool| stored.values().filter(|job| wanted(job)).count();
    let accepted = cancels.values().filter(|cancel| cancel.accepted.is_some());
    let dependants = sent.iter().filter(|(_, sent)| !sent.parents.is_empty());
    let dependants = dependants.filter(|(job, _)| stored.contains_key(job));
    let told = |job: &Stored| job.history.iter().any(|past| past.end == RunEnd::Cancelled);
    [
        format!(
            "unique jobs: {} stored, {duplicates} left out, {} replaced",
            jobs(&|job| job.task.uses.unique.is_some()),
            jobs(&|job| matches!(job.cause, Some(CancelCause::Replaced(_)))),
        ),
        format!("ticks: {}", jobs(&|job| job.task.uses.periodic)),
        format!(
            "cancels: {} asked, {} handlers told; accepted: {}",
            cancels.len(),
            jobs(&told),
            tally(accepted.map(|cancel| cancel.seen.as_str())),
        ),
        format!(
            "limited jobs: {} by concurrency, {} by rate, {} by a key of limit 1, {} by a wider key",
            jobs(&|job| job.queue == CAPPED),
            jobs(&|job| job.queue == PACED),
            jobs(&|job| job.task.uses.key.is_some_and(|key| limit(key) == 1)),
            jobs(&|job| job.task.uses.key.is_some_and(|key| limit(key) > 1)),
        ),
        format!(
            "dependants: {}, {} to run anyway, {} cancelled by a parent",
            dependants.count(),
            jobs(&|job| job.task.uses.run_anyway),
            jobs(&|job| matches!(job.cause, Some(CancelCause::Parent(_)))),
        ),
    ]
    .join("\n")
}

/// Whether any flow was parked, and any ended by itself. Otherwise the rules for flows prove nothing.
pub(super) fn flows_ran(evidence: &Evidence) -> bool {
    let flows = || evidence.flows.values().filter_map(|flow| evidence.stored.get(&flow.job));
    flows().flat_map(|job| &job.history).any(|past| past.end == RunEnd::Parked)
        && flows().any(|job| matches!(job.state, JobState::Completed | JobState::Failed))
}

fn flows(evidence: &Evidence) -> String {
    let Evidence { flows, stored, .. } = evidence;
    let jobs = || flows.values().map(|flow| stored.get(&flow.job));
    let ends = jobs().flatten().flat_map(|job| &job.history).map(|past| past.end.as_str());
    let (mut passed, mut replays) = (Vec::new(), 0);
    for flow in flows.values() {
        let notes = evidence.notes_of(flow.job);
        let results = notes.results();
        let given = notes.0.iter().filter(|note| matches!(note.fact, Fact::Gave(..)));
        replays += given.count() - results.len();
        passed.extend(results.into_iter().map(|(point, (_, value))| match (point, value) {
            (_, Value::Message(Some(sent))) if flow.acknowledged(*sent) < notes.began(point) => {
                "messages sent early"
            }
            (_, Value::Message(Some(_))) => "messages waited for",
            (Point::Message(..), _) => "timeouts",
            (Point::Step(_), _) => "steps",
            (Point::Sleep(_), _) => "sleeps",
            (Point::Children(_), _) => "waits for children",
        }));
    }
    let answers = flows.values().flat_map(|flow| &flow.sendings).map(|it| match it.answer {
        Answer::Delivered => "delivered",
        Answer::Duplicate if it.repeat => "repeated",
        Answer::Duplicate => "delivered by an earlier try",
        Answer::Refused => "too late",
    });
    let children = stored.values().filter_map(|job| match (job.task.behaviour, job.cause) {
        (_, Some(CancelCause::Caller(_))) => Some("cancelled by their caller's end"),
        (Behaviour::Child(..), _) => Some(job.state.as_str()),
        _ => None,
    });
    let follows = |job: &&Stored| matches!(job.task.behaviour, Behaviour::FollowUp(_));
    [
        format!(
            "flows: {}: {}; their runs: {}",
            flows.len(),
            tally(jobs().map(|job| job.map_or("deleted", |job| job.state.as_str()))),
            tally(ends),
        ),
        format!("flows passed: {}; {replays} results were replayed", tally(passed.into_iter())),
        format!("messages: {}", tally(answers)),
        format!(
            "children: {}; follow-ups: {}",
            tally(children),
            stored.values().filter(follows).count(),
        ),
    ]
    .join("\n")
}

fn tenants(evidence: &Evidence) -> String {
    let Evidence { closures, stored, .. } = evidence;
    let jobs = |wanted: &dyn Fn(&Stored) -> bool| stored.values().filter(|job| wanted(job)).count();
    let claims = || Tenant::ALL.into_iter().flat_map(|tenant| evidence.claims_for(tenant));
    let contests = contests(evidence);
    let noise = contests.iter().filter(|contest| contest.other == Tenant::Noisy);
    // How often a limit was reached, as the default and as a tenant's own.
    let reached = |over: &dyn Fn(Tenant) -> usize, own: Tenant| {
        let all: usize = Tenant::ALL.into_iter().map(over).sum();
        format!("{} by default, {} by its own", all - over(own), over(own))
    };
    let closed = |tenant| {
        let spans = closures.iter().filter(|closure| closure.tenant == tenant);
        let kept_waiting = |Closure { span, .. }: &&Closure| {
            let mut ready =
                evidence.jobs_of(tenant).filter_map(|(job, _)| evidence.surely_ready(job));
            ready.any(|ready| ready.start.max(span.start) < ready.end.min(span.end))
        };
        format!(
            "{} ({} with a job ready)",
            spans.clone().count(),
            spans.filter(kept_waiting).count()
        )
    };
    let claimed_late = claims().filter(|(job, claim)| {
        stored[job].task.uses.start_by.is_some_and(|time| time < claim.earliest)
    });
    [
        format!(
            "tenants' jobs: {}, {} inherited; {} claims, {} with the reply lost",
            jobs(&|job| job.task.uses.tenant.is_some()),
            jobs(&|job| job.task.uses.child && job.tenant.is_some()),
            claims().count(),
            claims().filter(|(_, claim)| claim.reply.is_none()).count(),
        ),
        format!(
            "turns: the noisy tenant passed a waiting one {} times; the greatest lead was {:.1} of {MOST_LEAD} allowed",
            noise.map(|contest| contest.claims).sum::<usize>(),
            contests.iter().map(|contest| contest.lead).fold(0.0, f64::max),
        ),
        format!(
            "a tenant was full: {}; its rate was spent: {}",
            reached(&|tenant| over_cap(evidence, tenant, 1).len(), Tenant::Capped),
            reached(&|tenant| over_pace(evidence, tenant, 1).len(), Tenant::Paced),
        ),
        format!("holds: {}; pauses: {}", closed(Tenant::Held), closed(Tenant::Paused)),
        format!(
            "jobs with a time to start by: {}, {} claimed after it, {} cancelled as late",
            jobs(&|job| job.task.uses.start_by.is_some()),
            claimed_late.count(),
            jobs(&|job| job.cause == Some(CancelCause::TooLate)),
        ),
    ]
    .join("\n")
}

pub(super) fn tally(names: impl Iterator<Item = impl Display + Ord>) -> String {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    list(&counts)
}

fn list(counts: &BTreeMap<impl Display, usize>) -> String {
    let items: Vec<_> = counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}
