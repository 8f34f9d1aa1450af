//! What the producers enqueue: mostly plain jobs, and now and then a group that uses one feature.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use winddown_core::{Backoff, Client, JobId, JobOptions, JobSpec, Result, Timing};

use super::clock::{micros, now};
use super::plan::{BULKY, BULKY_SLOTS, CAPPED, INTERVAL, KEYS, PACED, Plan, SCHEDULE, UNIQUE_KEYS};
use super::records::{Behaviour, Task, Uses};
use super::script::Flow;
use super::sort::Sorts;
use super::tenant::Tenant;

/// A job to enqueue.
pub(super) struct Drawn {
    pub(super) task: Task,
    pub(super) parents: Vec<JobId>,
    pub(super) spec: JobSpec,
}

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Capped,
    Paced,
    Keyed,
    Unique,
    Chain,
    FanIn,
}

/// The jobs of one call, numbered from `first`. A chain or a fan-in may also wait for `earlier`,
/// which is stored and may be ending just now.
pub(super) fn draw(
    first: usize,
    earlier: Option<JobId>,
    sorts: Sorts,
    rng: &mut Rng,
) -> Vec<Drawn> {
    use Group::{Capped, Chain, FanIn, Keyed, Paced, Unique};
    let size = if rng.bool() { 1 } else { rng.usize(2..50) };
    let plain = |number| {
        let (task, options) = Task::draw(number, sorts, rng);
        Drawn { task, parents: Vec::new(), spec: task.spec(options) }
    };
    let mut jobs: Vec<_> = (first..first + size).map(plain).collect();
    let group = rng.choice([Capped, Paced, Keyed, Keyed, Unique, Unique, Chain, FanIn]);
    let Some(group) = group.filter(|_| rng.bool()) else { return jobs };

    let (members, key) = (rng.usize(2..=8), rng.u8(..KEYS));
    let earlier = Vec::from_iter(earlier.filter(|_| rng.bool()));
    let mut ids = Vec::new();
    for member in 0..members {
        let (mut task, mut options) = brief(first + jobs.len(), sorts, rng);
        let mut parents = Vec::new();
        match group {
            Capped => options = options.queue(CAPPED),
            Paced => options = options.queue(PACED),
            Keyed => task.uses.key = Some(key),
            Unique => {
                // A delay keeps the key held for long enough to be met.
                let delay = Duration::from_millis(if rng.bool() { rng.u64(..1500) } else { 0 });
                (options, task.not_before) = (options.delay(delay), now() + micros(delay));
                task.uses.unique = Some(rng.u8(..UNIQUE_KEYS));
            }
            Chain | FanIn => {
                parents = match ids.last() {
                    Some(&last) if group == Chain => vec![last],
                    Some(_) if member + 1 == members => ids.clone(),
                    _ => earlier.clone(),
                };
                task.uses.run_anyway = !parents.is_empty() && rng.u8(..3) == 0;
                task.uses.key = (rng.u8(..5) == 0).then_some(key);
                if rng.u8(..10) == 0 {
                    task.behaviour = Behaviour::FailsPermanently;
                }
            }
        }
        let spec = task.spec(options).after(parents.iter().copied());
        ids.push(spec.id());
        jobs.push(Drawn { task, parents, spec });
    }
    jobs
}

/// A job that lasts long enough to overlap another, but does not hold up those behind it for long.
fn brief(number: usize, sorts: Sorts, rng: &mut Rng) -> (Task, JobOptions) {
    let (mut task, options) = Task::draw(number, sorts, rng);
    task.millis = rng.u64(10..70);
    if task.behaviour == Behaviour::Quick {
        task.behaviour = Behaviour::Slow;
    }
    (task, options)
}

/// One call's jobs for a tenant. All have one priority, so only turns decide between tenants.
pub(super) fn draw_for(tenant: Tenant, first: usize, rng: &mut Rng) -> Vec<Drawn> {
    let (size, millis) = match tenant {
        Tenant::Noisy => (40, 100..250),
        Tenant::Heavy => (rng.usize(20..40), 100..250),
        Tenant::Small(_) => (rng.usize(1..=2), 100..250),
        Tenant::Unnamed | Tenant::Held | Tenant::Paused | Tenant::Urgent => {
            (rng.usize(3..8), 100..250)
        }
        Tenant::Usual | Tenant::UsualUnnamed | Tenant::Capped | Tenant::Paced => {
            (rng.usize(8..14), 20..80)
        }
    };
    let job = |number| {
        let behaviour = match (tenant, rng.u8(..3)) {
            (Tenant::Small(_), 0) => Behaviour::Enqueues,
            (Tenant::Held, _) if number == first => Behaviour::Holds,
            (Tenant::Urgent, 0) => Behaviour::Lingers,
            (Tenant::Usual | Tenant::Capped, 0) if rng.bool() => Behaviour::Snoozes,
            _ => Behaviour::Slow,
        };
        let timed = tenant == Tenant::Urgent || (tenant == Tenant::Paused && rng.u8(..4) == 0);
        let start_by = timed.then(|| now() + micros(Duration::from_millis(rng.u64(100..2500))));
        let uses = Uses { tenant: Some(tenant), start_by, ..Uses::default() };
        let task = Task { number, behaviour, millis: rng.u64(millis.clone()), ..Task::quick(uses) };
        Drawn { task, parents: Vec::new(), spec: task.spec(JobOptions::new()) }
    };
    (first..first + size).map(job).collect()
}

/// About one flow a second has a tenant, which that tenant's rate can bear.
pub(super) fn draw_flow(number: usize, flow: Flow, plan: Plan, rng: &mut Rng) -> Drawn {
    let tenant = rng.choice([Tenant::Usual, Tenant::Capped]);
    let tenant = tenant.filter(|_| rng.u32(..plan.flows_per_second) == 0);
    let (behaviour, uses) = (Behaviour::Flow(flow), Uses { tenant, ..Uses::default() });
    let longest = if rng.bool() { 30 } else { 350 };
    let task = Task { number, behaviour, millis: rng.u64(..longest), ..Task::quick(uses) };
    let options = JobOptions::new().backoff(Backoff::fixed(Duration::from_millis(rng.u64(..100))));
    Drawn { task, parents: Vec::new(), spec: task.spec(options) }
}

/// Jobs for a fault to hit. There are too many for the other workers to take them all at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Burst {
    Openers,
    Large,
    Slow,
}

impl Burst {
    pub(super) fn draw(self, first: usize, rng: &mut Rng) -> Vec<Drawn> {
        let size = if self == Self::Large { BULKY_SLOTS } else { 80 };
        let job = |number| {
            let (behaviour, queue, millis) = match self {
                Self::Openers if rng.u8(..8) == 0 => (Behaviour::StartsChild, "reports", 0),
                Self::Openers => (Behaviour::OpensFile, "reports", rng.u64(150..350)),
                Self::Large => (Behaviour::Large, BULKY, rng.u64(200..500)),
                Self::Slow => (Behaviour::Slow, "mail", rng.u64(500..3000)),
            };
            let task = Task { number, behaviour, millis, ..Task::quick(Uses::default()) };
            // Ahead of any backlog, which could outlast the fault.
            let options = JobOptions::new().queue(queue).priority(3);
            Drawn { task, parents: Vec::new(), spec: task.spec(options) }
        };
        (first..first + size).map(job).collect()
    }
}

/// The milliseconds of a job that outlasts the soak.
pub(super) const ENDLESS: u64 = 86_400_000;

/// Jobs that a worker enqueues when the clock is stepped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Lot {
    /// One job for a frozen worker to hold.
    Endless,
    /// More than a second's worth of jobs for the rate, and for one key.
    Limited,
}

impl Lot {
    pub(super) const PACED: usize = 50;
    pub(super) const KEYED: usize = 12;

    pub(super) fn specs(self, first: usize) -> Vec<JobSpec> {
        let slow = |millis, uses| Task { behaviour: Behaviour::Slow, millis, ..Task::quick(uses) };
        let (plain, keyed) = (Uses::default(), Uses { key: Some(0), ..Uses::default() });
        let tasks = match self {
            Self::Endless => vec![(slow(ENDLESS, plain), "reports")],
            Self::Limited => [
                vec![(Task::quick(plain), PACED); Self::PACED],
                vec![(slow(100, keyed), "mail"); Self::KEYED],
            ]
            .concat(),
        };
        let spec =
            |(number, (task, queue))| Task { number, ..task }.spec(JobOptions::new().queue(queue));
        (first..).zip(tasks).map(spec).collect()
    }
}

/// Registers the schedule, as every process does at its start.
pub(super) async fn schedule(client: &Client, catch_up: u16) -> Result<()> {
    let job = Task::quick(Uses { periodic: true, ..Uses::default() }).spec(JobOptions::new());
    client.schedule(SCHEDULE, Timing::every(INTERVAL).catch_up(catch_up), job).await
}
