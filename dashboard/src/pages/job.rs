use std::time::SystemTime;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use serde::Deserialize;
use winddown_core::{
    Children, Client, Error, JobId, JobRecord, JobState, MailboxRecord, Result, RunEnd, RunRecord,
};

use super::{Why, label, short};
use crate::actions;
use crate::dashboard::Dashboard;
use crate::page::Frame;
use crate::text::{Moment, cut, json, number, span};

/// Each is a read of its own.
const MOST_PARENTS: usize = 20;
const MOST_METADATA: usize = 20;
const MOST_STEPS: usize = 50;
const MOST_UNREAD: usize = 20;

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
    notice: Option<String>,
    job: JobRecord,
    mailbox: MailboxRecord,
    children: Vec<Children>,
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
    let (job, mut why, now) = tokio::try_join!(client.job(id), client.why(id), client.now())?;
    let job = job.ok_or(Error::NotFound(id))?;
    let mut parents = Vec::new();
    for &id in job.parents().iter().take(MOST_PARENTS) {
        let found = client.job(id).await?.map(|job| (job.kind().to_owned(), label(&job)));
        parents.push(Parent { id, found });
    }
    // The details have these.
    why.retain(|reason| !reason.is_background() && job.state() != JobState::Completed);
    let notice = match asked.notice.as_str() {
        "not-retried" => Some(format!("The job was not retried: {}.", job.why_not_retried(now))),
        key => actions::notice(key).map(str::to_owned),
    };
    let (mailbox, children) = (client.mailbox(&job).await?, job.children());
    Ok(Page { frame, notice, job, mailbox, children, why: Why::all(&why), parents, now })
}

/// How many of the first steps a page leaves out.
fn left_out(steps: usize) -> usize {
    steps.saturating_sub(MOST_STEPS)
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
        RunEnd::Undecodable => (
            "scheduled",
            "Not decoded",
            "It went back for a worker that can decode it, and used no attempt.",
        ),
        RunEnd::Crashed => ("crashed", "Crashed", "It used no attempt."),
        _ => ("cancelled", "Ended", ""),
    }
}

impl Page<'_> {
    fn at(&self, time: SystemTime) -> Moment {
        Moment::new(time, self.now)
    }

    /// The latest steps, in order.
    fn steps(&self) -> Vec<(&str, &str)> {
        self.job.steps().skip(self.earlier_steps()).collect()
    }

    fn earlier_steps(&self) -> usize {
        left_out(self.job.steps().count())
    }

    /// Those of the latest steps that have any, each with how many have ended and how many they are.
    fn children(&self) -> Vec<(&Children, u64, u64)> {
        let shown = self.children.iter().skip(self.earlier_children());
        shown.map(|it| (it, self.mailbox.ended(it).into(), it.count().into())).collect()
    }

    fn earlier_children(&self) -> usize {
        left_out(self.children.len())
    }

    /// Whether a retry must be told where to go on.
    fn has_choice(&self) -> bool {
        let may_be_undone = self.job.follow_up().is_some() && self.job.checkpoint().is_some();
        may_be_undone || self.job.steps().next().is_some() || !self.children.is_empty()
    }
}
