//! What the producers enqueue: mostly plain jobs, and now and then a group that uses one feature.

use std::time::Duration;

use fastrand::Rng;
use winddown_core::{Client, JobId, JobOptions, JobSpec, Result, Timing};

use super::clock::{micros, now};
use super::plan::{CAPPED, INTERVAL, KEYS, PACED, SCHEDULE, UNIQUE_KEYS};
use super::records::{Behaviour, Task, Uses};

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
pub(super) fn draw(first: usize, earlier: Option<JobId>, rng: &mut Rng) -> Vec<Drawn> {
    use Group::{Capped, Chain, FanIn, Keyed, Paced, Unique};
    let size = if rng.bool() { 1 } else { rng.usize(2..50) };
    let plain = |number| {
        let (task, options) = Task::draw(number, rng);
        Drawn { task, parents: Vec::new(), spec: task.spec(options) }
    };
    let mut jobs: Vec<_> = (first..first + size).map(plain).collect();
    let group = rng.choice([Capped, Paced, Keyed, Keyed, Unique, Unique, Chain, FanIn]);
    let Some(group) = group.filter(|_| rng.bool()) else { return jobs };

    let (members, key) = (rng.usize(2..=8), rng.u8(..KEYS));
    let earlier = Vec::from_iter(earlier.filter(|_| rng.bool()));
    let mut ids = Vec::new();
    for member in 0..members {
        let (mut task, mut options) = brief(first + jobs.len(), rng);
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
fn brief(number: usize, rng: &mut Rng) -> (Task, JobOptions) {
    let (mut task, options) = Task::draw(number, rng);
    task.millis = rng.u64(10..70);
    if task.behaviour == Behaviour::Quick {
        task.behaviour = Behaviour::Slow;
    }
    (task, options)
}

/// Registers the schedule, as every process does at its start.
pub(super) async fn schedule(client: &Client) -> Result<()> {
    let job = Task::quick(Uses { periodic: true, ..Uses::default() }).spec(JobOptions::new());
    client.schedule(SCHEDULE, Timing::every(INTERVAL).catch_up(1000), job).await
}
