use std::time::SystemTime;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use serde::Deserialize;
use winddown_core::{Client, Error, JobId, JobRecord, JobState, Result, RunEnd, RunRecord};

use super::{Why, label, short};
use crate::actions;
use crate::dashboard::Dashboard;
use crate::page::Frame;
use crate::text::{Moment, cut, json, number, span};

/// Each is a read of its own.
const MOST_PARENTS: usize = 20;
const MOST_METADATA: usize = 20;
const MOST_STEPS: usize = 50;

#[derive(Deserialize)]
pub(crate) struct Named {
    job: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Asked {
    notice: String,
}

#[derive(Template)]
#[template(path = "job.html")]
struct Page<'a> {
    frame: &'a Frame,
    notice: Option<&'static str>,
    job: JobRecord,
    why: Vec<Why>,
    parents: Vec<Parent>,
    now: SystemTime,
}

struct Parent {
    id: JobId,
    /// Its kind and [label], if it is still stored.
    found: Option<(String, &'static str)>,
}

pub(crate) async fn show(
    State(dashboard): State<Dashboard>,
    frame: Frame,
    Path(named): Path<Named>,
    Query(asked): Query<Asked>,
) -> Response {
    frame.show(read(&dashboard.client, &frame, &named.job, &asked).await)
}

async fn read<'a>(client: &Client, frame: &'a Frame, id: &str, asked: &Asked) -> Result<Page<'a>> {
    let id = id.parse()?;
    let (job, why, now) = tokio::try_join!(client.job(id), client.why(id), client.now())?;
    let job = job.ok_or(Error::NotFound(id))?;
    let mut parents = Vec::new();
    for &id in job.parents().iter().take(MOST_PARENTS) {
        let found = client.job(id).await?.map(|job| (job.kind().to_owned(), label(&job)));
        parents.push(Parent { id, found });
    }
    let why = if job.state() == JobState::Completed { Vec::new() } else { Why::all(&why) };
    Ok(Page { frame, notice: actions::notice(&asked.notice), job, why, parents, now })
}

/// How a run's end is shown: its class in the style sheet, its name, and what it cost the job.
fn describe(run: &RunRecord) -> (&'static str, &'static str, &'static str) {
    match run.end() {
        RunEnd::Completed => ("completed", "Completed", ""),
        RunEnd::Failed => ("failed", "Failed", "It used an attempt."),
        RunEnd::TimedOut => ("failed", "Timed out", "It used an attempt."),
        RunEnd::Parked => ("scheduled", "Parked", "The handler came to a wait."),
        RunEnd::Snoozed => ("scheduled", "Snoozed", "The handler asked to run again later."),
        RunEnd::Interrupted => (
            "interrupted",
            "Interrupted",
            "A stop or a lost lease cut it short. It used no attempt.",
        ),
        RunEnd::Cancelled => ("cancelled", "Cancelled", "The job was cancelled while it ran."),
        RunEnd::Crashed => ("crashed", "Crashed", "It used no attempt."),
        _ => ("cancelled", "Ended", ""),
    }
}

impl Page<'_> {
    fn at(&self, time: SystemTime) -> Moment {
        Moment::new(time, self.now)
    }
}
