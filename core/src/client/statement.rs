//! An enqueue as one SQL statement, for a driver that winddown does not know.

use serde::Serialize;
use serde_json::value::RawValue;

use super::connection::DEFAULT_PAYLOAD;
use crate::error::{Error, Result};
use crate::id::JobId;
use crate::job::{Due, StoredOptions};
use crate::json::not_json;
use crate::store::{FollowUp, NewJob};
use crate::time::millis;

/// The most bytes of JSON that a store takes in one statement.
const MAX_JSON: usize = 128 * 1024 * 1024;

/// An enqueue that your own driver runs. See [`Enqueue::statement`](crate::Enqueue::statement).
///
/// Running it again stores no second job, so a transaction that is repeated can use it again. But a
/// [unique](crate::Unique) job that was left out as a duplicate is judged again, and is stored if its
/// key is free by then.
#[derive(Clone, Debug)]
#[must_use = "nothing is enqueued until your driver runs this"]
pub struct Statement {
    sql: String,
    json: String,
    ids: Vec<JobId>,
}

impl Statement {
    pub(super) fn new(sql: String, jobs: &[NewJob], max_payload: usize) -> Result<Self> {
        let fields = jobs.iter().map(|job| Fields::of(job, max_payload));
        let json = fields
            .collect::<serde_json::Result<Vec<_>>>()
            .and_then(|jobs| serde_json::to_string(&jobs))
            .map_err(|error| not_json("a job", error))?;
        if json.len() > MAX_JSON {
            return Err(Error::TooLarge {
                what: "the JSON of a statement".to_owned(),
                size: json.len(),
                limit: MAX_JSON,
                advice: "split the jobs over several statements".to_owned(),
            });
        }
        Ok(Self { sql, json, ids: jobs.iter().map(|job| job.id).collect() })
    }

    /// The SQL. It is the same for every enqueue on one store, and holds nothing of the jobs.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Its one parameter, to bind as text.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The jobs' ids, in order. A [unique](crate::Unique) job that turns out to be a duplicate is not
    /// stored, so its id then finds nothing.
    pub fn ids(&self) -> &[JobId] {
        &self.ids
    }
}

/// One job, in the form that the manual's page on transactions gives.
#[derive(Serialize)]
struct Fields<'a> {
    id: JobId,
    kind: &'a str,
    args: &'a RawValue,
    queue: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    tenant: &'a str,
    priority: i16,
    #[serde(flatten)]
    due: When,
    #[serde(flatten)]
    start_by: Option<StartBy>,
    #[serde(flatten)]
    options: StoredOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    unique: Option<UniqueFields<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<KeyFields<'a>>,
    #[serde(flatten)]
    parents: Option<ParentFields<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on_failure: Option<FollowUpFields<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keep_cancelled_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_payload: Option<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum When {
    DelayMs(i64),
    StartAtMs(i64),
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum StartBy {
    StartWithinMs(i64),
    StartByMs(i64),
}

#[derive(Serialize)]
struct UniqueFields<'a> {
    digest: &'a str,
    within_ms: Option<i64>,
    replace: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_wait_ms: Option<i64>,
}

#[derive(Serialize)]
struct KeyFields<'a> {
    name: &'a str,
    limit: u32,
}

#[derive(Serialize)]
struct ParentFields<'a> {
    after: &'a [JobId],
    run_anyway: bool,
}

#[derive(Serialize)]
struct FollowUpFields<'a> {
    kind: &'a str,
    args: &'a RawValue,
    queue: &'a str,
    priority: i16,
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<&'a RawValue>,
}

impl<'a> FollowUpFields<'a> {
    fn of(follow_up: &'a FollowUp) -> serde_json::Result<Self> {
        let FollowUp { queue, kind, args, options, priority, never_ahead: _ } = follow_up;
        let options = options.as_deref().map(serde_json::from_str).transpose()?;
        Ok(Self { kind, args: serde_json::from_str(args)?, queue, priority: *priority, options })
    }
}

impl<'a> Fields<'a> {
    fn of(job: &'a NewJob, max_payload: usize) -> serde_json::Result<Self> {
        // A store works out `never_ahead` from the other fields.
        let NewJob { id, queue, kind, args, options, priority, due, never_ahead: _, .. } = job;
        let (unique, parents) = (job.unique.as_ref(), job.parents.as_ref());
        let keep = parents.and_then(|parents| parents.cancel);
        Ok(Self {
            id: *id,
            kind,
            args: serde_json::from_str(args)?,
            queue,
            tenant: &job.tenant,
            priority: *priority,
            due: match *due {
                Due::After(delay) => When::DelayMs(millis(delay)),
                Due::At(time) => When::StartAtMs(time),
            },
            start_by: job.start_by.map(|time| match time {
                Due::After(within) => StartBy::StartWithinMs(millis(within)),
                Due::At(time) => StartBy::StartByMs(time),
            }),
            options: StoredOptions::decode(options.as_deref())?,
            unique: unique.map(|unique| UniqueFields {
                digest: &unique.key,
                within_ms: unique.window.map(millis),
                replace: unique.replace.is_some(),
                max_wait_ms: unique.max_wait.map(millis),
            }),
            key: job.key.as_ref().map(|key| KeyFields { name: &key.name, limit: key.limit }),
            parents: parents.map(|parents| ParentFields {
                after: &parents.ids,
                run_anyway: parents.cancel.is_none(),
            }),
            on_failure: job.follow_up.as_deref().map(FollowUpFields::of).transpose()?,
            keep_cancelled_ms: keep.or(unique.and_then(|unique| unique.replace)).map(millis),
            max_payload: (job.args_bytes() > DEFAULT_PAYLOAD).then_some(max_payload),
        })
    }
}
