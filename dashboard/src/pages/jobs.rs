use std::time::{Duration, SystemTime};

use askama::Template;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use winddown_core::{Batch, Client, Error, Filter, JobId, JobRecord, JobState, Result};

use super::{Why, label, short};
use crate::actions;
use crate::dashboard::Dashboard;
use crate::page::Frame;
use crate::text::{Moment, cut};

const PAGE_JOBS: usize = 50;
/// A filter that few jobs match could otherwise read them all.
const SEARCH_TIME: Duration = Duration::from_millis(250);

/// A form sends its empty fields too, so an empty one is not set.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Asked {
    queue: String,
    tenant: String,
    kind: String,
    key: String,
    state: String,
    /// With `step`, for the children of one step.
    caller: String,
    step: String,
    before: String,
    id: String,
    notice: String,
}

#[derive(Template)]
#[template(path = "jobs.html")]
struct Page<'a> {
    frame: &'a Frame,
    asked: &'a Asked,
    jobs: Batch<JobRecord>,
    why: Vec<Why>,
    now: SystemTime,
}

pub(crate) async fn show(
    State(dashboard): State<Dashboard>,
    frame: Frame,
    Query(asked): Query<Asked>,
) -> Response {
    match asked.id.trim() {
        "" => frame.show(read(&dashboard.client, &frame, &asked).await),
        id => match id.parse::<JobId>() {
            Ok(id) => Redirect::to(&format!("jobs/{id}")).into_response(),
            Err(error) => frame.fail(&error),
        },
    }
}

async fn read<'a>(client: &Client, frame: &'a Frame, asked: &'a Asked) -> Result<Page<'a>> {
    let why = async {
        // It is about the whole queue, so it would mislead above a part of one.
        let parts = [&asked.tenant, &asked.kind, &asked.key, &asked.caller, &asked.before];
        let whole = parts.iter().all(|part| part.is_empty());
        match whole && !asked.queue.is_empty() && matches!(asked.state.as_str(), "" | "ready") {
            true => client.why_queue(&asked.queue).await,
            false => Ok(Vec::new()),
        }
    };
    let listed = client.list(asked.filter(client).await?.search_time(SEARCH_TIME));
    let (jobs, why, now) = tokio::try_join!(listed, why, client.now())?;
    Ok(Page { frame, asked, jobs, why: Why::all(&why), now })
}

impl Asked {
    async fn filter(&self, client: &Client) -> Result<Filter> {
        let mut filter = Filter::new().limit(PAGE_JOBS);
        if !self.queue.is_empty() {
            filter = filter.queue(&self.queue);
        }
        if !self.tenant.is_empty() {
            filter = filter.tenant(&self.tenant);
        }
        if !self.kind.is_empty() {
            filter = filter.kind(&self.kind);
        }
        if !self.key.is_empty() {
            filter = filter.key(&self.key);
        }
        if !self.state.is_empty() {
            filter = filter.state(self.state.parse()?);
        }
        if !self.before.is_empty() {
            filter = filter.before(self.before.parse()?);
        }
        if !self.caller.is_empty() {
            let (id, step) = (self.caller.parse()?, &self.step);
            let steps = client.job(id).await?.ok_or(Error::NotFound(id))?.children();
            let children = steps.iter().find(|children| children.step() == step);
            let none = || Error::Invalid(format!("job {id} has no children in step {step:?}"));
            filter = filter.children(children.ok_or_else(none)?);
        }
        Ok(filter)
    }
}

impl Page<'_> {
    /// The time that says most about a job in its state.
    fn time(&self, job: &JobRecord) -> (&'static str, Moment) {
        let (verb, time) = match (job.finished_at(), job.state()) {
            (Some(time), _) => ("ended", time),
            (None, JobState::Scheduled | JobState::Ready) if job.has_due_time() => {
                (if job.waits().is_empty() { "due" } else { "wait ends" }, job.due_at())
            }
            (None, _) => ("enqueued", job.created_at()),
        };
        (verb, Moment::new(time, self.now))
    }

    /// What a parked job waits for. How many children have ended would take a call for each row.
    fn waits(&self, job: &JobRecord) -> Option<String> {
        let waits = Vec::from_iter(job.waits().iter().map(ToString::to_string));
        (!waits.is_empty()).then(|| cut(&waits.join(", "), 160))
    }

    /// Whether the search stopped before it had filled the page.
    fn is_partial(&self) -> bool {
        self.jobs.next().is_some() && self.jobs.items().len() < PAGE_JOBS
    }
}
