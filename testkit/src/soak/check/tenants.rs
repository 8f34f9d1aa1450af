//! The rules for tenants, and for a time to start by.
//!
//! The logs put each claim between two times. A rule objects only if it is broken wherever between
//! them the claims were made, so the faults need no further slack.

use std::ops::Range;

use winddown_core::JobId;

use super::features::{crowds, surely_held};
use super::{Checker, ROUNDING, Rule, Violation};
use crate::soak::claims::Claim;
use crate::soak::clock::{Time, micros};
use crate::soak::evidence::{Closure, Evidence, Run, Stored};
use crate::soak::records::Outcome;
use crate::soak::tenant::Tenant;

/// By how many jobs for each weight one tenant may get ahead of another.
pub(in crate::soak) const MOST_LEAD: i64 = 3;

impl Checker<'_> {
    pub(super) fn tenants(&mut self) {
        let evidence = self.evidence;
        for (&job, stored) in &evidence.stored {
            self.job = Some(job);
            let name = stored.task.uses.tenant.and_then(Tenant::name);
            require!(self, Tenant, stored.tenant == name, "its tenant should be {name:?}");
            if stored.task.uses.tenant.is_some() {
                evidence.runs_of(job).iter().for_each(|run| self.start(job, stored, run));
            }
        }
        for tenant in Tenant::ALL {
            self.tenants_limits(tenant);
        }
        for Closure { tenant, span } in &evidence.closures {
            for (job, claim) in evidence.claims_for(*tenant) {
                self.job = Some(job);
                let within = span.start <= claim.earliest && claim.latest + ROUNDING <= span.end;
                require!(
                    self,
                    Closed,
                    !within,
                    "{claim:?} came while {tenant:?} was closed: {span:?}"
                );
            }
        }
        self.job = None;
        for Contest { waiting, other, lead, span, .. } in contests(evidence) {
            let fair = lead <= MOST_LEAD as f64;
            require!(
                self,
                Turns,
                fair,
                "{other:?} got {lead:.1} turns ahead of {waiting:?} in {span:?}"
            );
        }
        for (&process, life) in &evidence.lives {
            self.process = Some(process);
            let runs = evidence.runs.values().flatten().filter(|run| run.id.0 == process);
            let holds = runs.filter(|run| run.outcome == Some(Outcome::Held)).count();
            // One call may serve many runs, and the process may have ended just after the first.
            let passed_on = holds <= 1 || life.holds_sent > 0;
            require!(self, Closed, passed_on, "of {holds} holds, {} were sent", life.holds_sent);
        }
        self.process = None;
    }

    fn start(&mut self, job: JobId, stored: &Stored, run: &Run) {
        let claim = self.evidence.claims.of(job).into_iter().rev().find_map(|claim| {
            let (process, replied) = claim.reply?;
            (process == run.id.0 && replied <= run.start).then_some(claim.earliest)
        });
        require!(self, Tenant, claim.is_some(), "{:?} started with no claim", run.id);
        let Some((asked, start_by)) = claim.zip(stored.task.uses.start_by) else { return };
        let held_up = self.evidence.paused(run.id.0, run.start);
        let known = if held_up { asked } else { asked.max(run.start - self.evidence.slack) };
        require!(self, Late, known <= start_by + ROUNDING, "{:?} started too late", run.id);
    }

    fn tenants_limits(&mut self, tenant: Tenant) {
        for (job, all) in over_cap(self.evidence, tenant, 0) {
            self.job = Some(job);
            require!(self, Limit, false, "{all:?} ran at once, over the limit of {tenant:?}");
        }
        for (job, all) in over_pace(self.evidence, tenant, 0) {
            self.job = Some(job);
            require!(self, Limit, false, "{all:?} were claimed faster than the rate of {tenant:?}");
        }
    }
}

type Crowds = Vec<(JobId, Vec<JobId>)>;

/// The runs that went over the tenant's concurrency limit, had that been lower by `less`.
pub(in crate::soak) fn over_cap(evidence: &Evidence, tenant: Tenant, less: u32) -> Crowds {
    let Some(cap) = tenant.cap() else { return Vec::new() };
    let spans = evidence.jobs_of(tenant).flat_map(|(job, stored)| {
        evidence.runs_of(job).iter().map(move |run| (job, surely_held(evidence, stored, run)))
    });
    crowds(spans, (cap - less) as usize)
}

/// The same for its claims and its rate.
pub(in crate::soak) fn over_pace(evidence: &Evidence, tenant: Tenant, less: u32) -> Crowds {
    let Some((jobs, period)) = tenant.pace() else { return Vec::new() };
    let counting = |claim: Claim| claim.latest..claim.earliest + micros(period) - ROUNDING;
    let spans = evidence.claims_for(tenant).map(|(job, claim)| (job, counting(claim)));
    crowds(spans, (jobs - less) as usize)
}

/// How one tenant fared against another, over the times when it surely had a ready job.
pub(in crate::soak) struct Contest {
    waiting: Tenant,
    pub(in crate::soak) other: Tenant,
    /// How many claims the other got in those times.
    pub(in crate::soak) claims: usize,
    /// The most by which the other got ahead, in jobs for each weight, and when.
    pub(in crate::soak) lead: f64,
    span: Range<Time>,
}

pub(in crate::soak) fn contests(evidence: &Evidence) -> Vec<Contest> {
    let open = || Tenant::ALL.into_iter().filter(|tenant| tenant.is_always_open());
    let pairs = open().flat_map(|waiting| open().map(move |other| (waiting, other)));
    pairs
        .filter(|(a, b)| a != b)
        .map(|(waiting, other)| contest(evidence, waiting, other))
        .collect()
}

#[derive(Clone, Copy)]
enum Moment {
    /// A job of the waiting tenant is surely ready from here, or no longer surely.
    Ready(i64),
    /// A claim may have been made from here. It adds this much to the other's lead.
    Earliest(i64),
    /// It has been made by here.
    Latest(i64),
}

/// Over each span, counts the other's claims that were surely within it, against the waiting tenant's
/// that may have been.
fn contest(evidence: &Evidence, waiting: Tenant, other: Tenant) -> Contest {
    let (gain, loss) = (i64::from(waiting.weight()), -i64::from(other.weight()));
    let mut moments = Vec::new();
    let mut add = |claim: Claim, worth| {
        moments.extend([
            (claim.earliest, Moment::Earliest(worth)),
            (claim.latest, Moment::Latest(worth)),
        ]);
    };
    evidence.claims_for(waiting).for_each(|(_, claim)| add(claim, loss));
    // A later claim may be a suspect's, which takes no turn.
    let firsts =
        evidence.jobs_of(other).filter_map(|(job, _)| evidence.claims.of(job).first().copied());
    firsts.for_each(|claim| add(claim, gain));
    for span in evidence.jobs_of(waiting).filter_map(|(job, _)| evidence.surely_ready(job)) {
        moments.extend([(span.start, Moment::Ready(1)), (span.end, Moment::Ready(-1))]);
    }
    moments.sort_by_key(|&(at, _)| at);

    // A span's lead is `to` at its end, less `from` at its start.
    let (mut ready, mut from, mut to, mut best_start) = (0, 0, 0, None);
    let (mut claims, mut most, mut span) = (0, 0, 0..0);
    for (at, moment) in moments {
        match moment {
            Moment::Ready(change) => ready += change,
            Moment::Earliest(worth @ 1..) | Moment::Latest(worth @ ..=0) => from += worth,
            Moment::Earliest(worth) | Moment::Latest(worth) => to += worth,
        }
        if ready == 0 {
            best_start = None;
            continue;
        }
        claims += usize::from(matches!(moment, Moment::Latest(1..)));
        let (least, since) = best_start.filter(|&(least, _)| least < from).unwrap_or((from, at));
        best_start = Some((least, since));
        if to - least > most {
            (most, span) = (to - least, since..at);
        }
    }
    Contest { waiting, other, claims, lead: most as f64 / (gain * -loss) as f64, span }
}
