//! Periodic jobs. A schedule is stored with its next tick, and whichever worker first moves that on
//! enqueues the tick's job in the same commit. So there is no leader, and no tick is doubled.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::connection::Client;
use super::prepare::never_ahead;
use super::spec::JobSpec;
use crate::check::check_name;
use crate::error::{Error, Result};
use crate::id::JobId;
use crate::job::{Due, Key, Rule, StoredOptions, Ticks, Timing};
use crate::json::not_json;
use crate::store::{Firing, FollowUp, NewJob, Schedule, UniqueKey};
use crate::text::{named, unreadable};
use crate::time::{LAST_TIME, UnixMs, millis, system_time};

/// The stored form of what a schedule enqueues.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Template {
    catch_up: u16,
    queue: String,
    kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    tenant: String,
    args: String,
    priority: i16,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_within_ms: Option<i64>,
    options: StoredOptions,
    unique: Option<UniqueTemplate>,
    key: Option<KeyTemplate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    follow_up: Option<FollowUpTemplate>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct FollowUpTemplate(#[serde(with = "FollowUpFields")] FollowUp);

#[derive(Serialize, Deserialize)]
#[serde(remote = "FollowUp")]
struct FollowUpFields {
    queue: String,
    kind: String,
    args: String,
    options: Option<String>,
    priority: i16,
    never_ahead: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct UniqueTemplate {
    digest: String,
    window_ms: Option<u64>,
    keep_replaced_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct KeyTemplate {
    name: String,
    limit: u32,
}

/// If a call's future is dropped, its change may still be made.
impl Client {
    /// Stores a periodic job under a name, or changes the one that has that name.
    ///
    /// Each tick is enqueued exactly once, by any running worker, until you
    /// [`unschedule`](Self::unschedule) it. It is safe to call this at every start of every process:
    /// with the same timing, the next tick stays as it is. A timing that is invalid or never ticks is
    /// refused, as is a job with a start time, a fixed time to start by, or parents.
    pub async fn schedule(
        &self,
        name: &str,
        timing: Timing,
        job: impl Into<JobSpec>,
    ) -> Result<()> {
        let refuse = |message: String| Err(Error::Invalid(message));
        check_name("schedule's name", name)?;
        let (ticks, job) = (timing.rule.compile()?, job.into().into_job(&self.passing_on(None))?);
        if job.parents.is_some() || job.due != Due::After(Duration::ZERO) {
            return refuse("a periodic job cannot have a start time or parents".to_owned());
        }
        if matches!(job.start_by, Some(Due::At(_))) {
            return refuse("a periodic job cannot have start_by; use start_within".to_owned());
        }
        if !fits(timing.catch_up.into(), job.args_bytes()) {
            return refuse(
                "catch_up must be from 1 to 1000 ticks, and 64 MiB of arguments".to_owned(),
            );
        }
        let Some(next_at) = ticks.after(self.call(|| self.store.now()).await?) else {
            return refuse(format!("the timing {timing} never ticks"));
        };
        let schedule =
            encode(name, &timing, job, next_at).map_err(|e| not_json("the schedule", e))?;
        self.call(|| self.store.put_schedule(&schedule)).await
    }

    /// Removes a schedule, and returns whether there was one. Jobs that it has enqueued stay.
    pub async fn unschedule(&self, name: &str) -> Result<bool> {
        check_name("schedule's name", name)?;
        self.call(|| self.store.remove_schedule(name)).await
    }

    /// All the schedules, by name. Cancel safe.
    pub async fn schedules(&self) -> Result<Vec<ScheduleRecord>> {
        let mut records: Vec<ScheduleRecord> = Vec::new();
        loop {
            let after = records.last().map(ScheduleRecord::name);
            let page = self.schedules_after(after, 100).await?;
            if page.is_empty() {
                return Ok(records);
            }
            records.extend(page);
        }
    }

    /// Up to `limit` schedules by name, from the first or from the one after `name`. A limit above
    /// 1,000 acts as 1,000. Cancel safe.
    pub async fn schedules_after(
        &self,
        name: Option<&str>,
        limit: usize,
    ) -> Result<Vec<ScheduleRecord>> {
        let page = self.call(|| self.store.schedules(name, limit.min(1000))).await?;
        Ok(page.iter().map(ScheduleRecord::new).collect())
    }
}

fn encode(
    name: &str,
    timing: &Timing,
    job: NewJob,
    next_at: UnixMs,
) -> serde_json::Result<Schedule> {
    let ms = |span: Option<Duration>| span.map(|span| millis(span).unsigned_abs());
    let template =
        Template {
            catch_up: timing.catch_up,
            queue: job.queue,
            kind: job.kind,
            tenant: job.tenant,
            args: job.args,
            priority: job.priority,
            start_within_ms: job.start_by.map(|within| within.resolve(0)),
            options: StoredOptions::decode(job.options.as_deref())?,
            // A tick is due at once, so it has no use for a longest wait.
            unique: job.unique.map(|UniqueKey { key, window, replace, max_wait: _ }| {
                UniqueTemplate { digest: key, window_ms: ms(window), keep_replaced_ms: ms(replace) }
            }),
            key: job.key.map(|Key { name, limit }| KeyTemplate { name, limit }),
            follow_up: job.follow_up.map(|follow_up| FollowUpTemplate(*follow_up)),
        };
    let (timing, template) =
        (serde_json::to_string(&timing.rule)?, serde_json::to_string(&template)?);
    Ok(Schedule { name: name.to_owned(), timing, template, next_at })
}

/// What a schedule that is due at `now` enqueues, and where it then stands. Ticks from before the
/// worker began count as missed; later ones are only late, and are all enqueued.
pub(crate) fn firing(schedule: Schedule, working_since: UnixMs, now: UnixMs) -> Result<Firing> {
    let (_, ticks, template) = decode(&schedule).map_err(|damage| {
        let name = &schedule.name;
        Error::store(format!("schedule {name:?} cannot tick; store it again, or remove it"), damage)
    })?;
    let job = |tick| {
        let Template { queue, kind, tenant, args, priority, mut options, unique, key, .. } =
            template.clone();
        options.tick = Some(tick);
        let unique = unique.map(|unique| UniqueKey {
            key: unique.digest,
            window: unique.window_ms.map(Duration::from_millis),
            replace: unique.keep_replaced_ms.map(Duration::from_millis),
            max_wait: None,
        });
        NewJob {
            id: JobId::generate(),
            queue,
            kind,
            tenant,
            args,
            options: options.encode(),
            priority,
            due: Due::At(tick),
            start_by: template
                .start_within_ms
                .map(|ms| Due::At(tick.saturating_add(ms).min(LAST_TIME))),
            never_ahead: never_ahead(&options, unique.as_ref()),
            unique,
            parents: None,
            key: key.map(|KeyTemplate { name, limit }| Key { name, limit }),
            caller: None,
            follow_up: template.follow_up.clone().map(|follow_up| follow_up.0.into()),
        }
    };
    let mut due = ticks.latest(schedule.next_at, working_since, template.catch_up.into());
    let mut next = if due.is_empty() { Some(schedule.next_at) } else { ticks.after(working_since) };
    let bytes = template.args.len() + template.follow_up.as_ref().map_or(0, |it| it.0.args.len());
    while let Some(tick) = next.filter(|&tick| tick <= now && fits(due.len() + 1, bytes)) {
        due.push(tick);
        next = ticks.after(tick);
    }
    let jobs = due.into_iter().map(job).collect();
    Ok(Firing { schedule, next_at: next.unwrap_or(LAST_TIME), jobs })
}

/// Moves a schedule to its first tick after `now`, if it lies so far ahead that the clock must have
/// been set back. One that would skip a single tick stays, so that a daily job does not run twice for
/// a step of an hour.
pub(crate) fn set_back(schedule: Schedule, now: UnixMs) -> Option<Firing> {
    let (_, ticks, _) = decode(&schedule).ok()?;
    let next_at = ticks.after(now)?;
    (schedule.next_at > ticks.after(next_at)?.max(next_at + 5000)).then_some(Firing {
        schedule,
        next_at,
        jobs: Vec::new(),
    })
}

/// The parts of a stored schedule, or its damage.
fn decode(schedule: &Schedule) -> Result<(Rule, Ticks, Template), String> {
    let rule: Rule = serde_json::from_str(&schedule.timing).map_err(|e| unreadable("timing", e))?;
    let ticks = rule.compile().map_err(|error| unreadable("timing", error))?;
    let template = serde_json::from_str(&schedule.template).map_err(|e| unreadable("job", e))?;
    Ok((rule, ticks, template))
}

/// Whether one firing can hold this many jobs.
fn fits(jobs: usize, args_bytes: usize) -> bool {
    (1..=1000).contains(&jobs) && jobs * args_bytes <= 64 << 20
}

/// A schedule as it stood when it was read.
#[derive(Clone, Debug)]
pub struct ScheduleRecord {
    name: String,
    rule: Rule,
    template: Template,
    next_at: UnixMs,
    damage: Option<String>,
}

impl ScheduleRecord {
    fn new(schedule: &Schedule) -> Self {
        let (rule, template, damage) = match decode(schedule) {
            Ok((rule, _, template)) => (rule, template, None),
            Err(damage) => (Rule::Every { every_ms: 0 }, Template::default(), Some(damage)),
        };
        Self { name: schedule.name.clone(), rule, template, next_at: schedule.next_at, damage }
    }

    /// Why this release cannot read it, if it cannot. It then does not tick, and only its name and
    /// next tick are known. Store it again, or remove it.
    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// When it ticks.
    pub fn timing(&self) -> Timing {
        Timing { rule: self.rule.clone(), catch_up: self.template.catch_up }
    }

    /// Its first tick that has not been enqueued, unless its timing has run out.
    pub fn next_tick(&self) -> Option<SystemTime> {
        (self.next_at < LAST_TIME).then(|| system_time(self.next_at))
    }

    /// The kind of its jobs.
    pub fn kind(&self) -> &str {
        &self.template.kind
    }

    /// Their queue.
    pub fn queue(&self) -> &str {
        &self.template.queue
    }

    /// Their tenant.
    pub fn tenant(&self) -> Option<&str> {
        named(&self.template.tenant)
    }

    /// Their arguments, as JSON.
    pub fn args(&self) -> &str {
        &self.template.args
    }
}
