//! The buttons. Each answers with a redirect, so that reloading repeats nothing.

use axum::Form;
use axum::extract::rejection::FormRejection;
use axum::extract::{Path, RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use winddown_core::{Error, JobId, JobRecord, Result, RetryFrom};

use crate::dashboard::Dashboard;
use crate::page::Frame;

/// Paths are read by name, because the application's own may have parameters too.
#[derive(Deserialize)]
pub(crate) struct OnJob {
    job: String,
    action: JobAction,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum JobAction {
    Retry,
    Cancel,
    Delete,
}

/// Where a retry goes on. The job's other buttons share its form, so `step` may come alone.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Choice {
    from: Option<Place>,
    step: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    Start,
    Step,
    WhereItStopped,
}

#[derive(Deserialize)]
pub(crate) struct OnQueue {
    action: QueueAction,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum QueueAction {
    Pause,
    Resume,
}

/// In the body, since a browser would rewrite a path that has a name such as `..`.
#[derive(Deserialize)]
pub(crate) struct Named {
    queue: String,
}

#[derive(Deserialize)]
pub(crate) struct NamedTenant {
    queue: String,
    /// Empty for the jobs with no tenant.
    tenant: String,
}

#[derive(Deserialize)]
pub(crate) struct NamedSchedule {
    schedule: String,
}

/// What the page after an action says. A link can carry only the key, and so no words of its own.
pub(crate) fn notice(key: &str) -> Option<&'static str> {
    Some(match key {
        "retried" => "The job has a full set of attempts again.",
        "cancelled" => "The job was cancelled. If it was running, its handler is told to end.",
        "deleted" => "The job was deleted.",
        "not-cancelled" => "The job was not cancelled: it had ended, or had been told to already.",
        "not-deleted" => {
            "The job was not deleted. If it is running, cancel it first. If it is a parent that \
             another job still needs, delete that job first."
        }
        _ => return None,
    })
}

pub(crate) async fn job(
    State(dashboard): State<Dashboard>,
    frame: Frame,
    Path(on): Path<OnJob>,
    choice: Result<Form<Choice>, FormRejection>,
) -> Response {
    let Choice { from, step } = match choice {
        Ok(Form(choice)) => choice,
        // A program may post no body.
        Err(FormRejection::InvalidFormContentType(_)) => Choice::default(),
        Err(rejection) => return rejection.into_response(),
    };
    let from = from.map(|place| match place {
        Place::Start => RetryFrom::Start,
        Place::Step => RetryFrom::Step(step),
        Place::WhereItStopped => RetryFrom::WhereItStopped,
    });
    let changed = async { change(&dashboard, on.job.parse()?, on.action, from).await };
    go(&frame, changed.await)
}

pub(crate) async fn queue(
    State(Dashboard { client, .. }): State<Dashboard>,
    frame: Frame,
    Path(on): Path<OnQueue>,
    RawQuery(place): RawQuery,
    Form(Named { queue }): Form<Named>,
) -> Response {
    let changed = match on.action {
        QueueAction::Pause => client.pause(&queue).await,
        QueueAction::Resume => client.resume(&queue).await,
    };
    go(&frame, changed.map(|()| back("queues", place)))
}

pub(crate) async fn tenant(
    State(Dashboard { client, .. }): State<Dashboard>,
    frame: Frame,
    Path(on): Path<OnQueue>,
    RawQuery(place): RawQuery,
    Form(NamedTenant { queue, tenant }): Form<NamedTenant>,
) -> Response {
    let tenant = match tenant.as_str() {
        "" => client.no_tenant(&queue),
        name => client.tenant(&queue, name),
    };
    let changed = match on.action {
        QueueAction::Pause => tenant.pause().await,
        QueueAction::Resume => tenant.resume().await,
    };
    go(&frame, changed.map(|()| back("tenants", place)))
}

pub(crate) async fn remove_schedule(
    State(Dashboard { client, .. }): State<Dashboard>,
    frame: Frame,
    RawQuery(place): RawQuery,
    Form(NamedSchedule { schedule }): Form<NamedSchedule>,
) -> Response {
    go(&frame, client.unschedule(&schedule).await.map(|_| back("schedules", place)))
}

/// The place in a list where a button was, which the action's query gives.
fn back(list: &str, place: Option<String>) -> String {
    place.map_or(list.to_owned(), |place| format!("{list}?{place}"))
}

/// Returns the page to go to.
async fn change(
    dashboard: &Dashboard,
    id: JobId,
    action: JobAction,
    from: Option<RetryFrom>,
) -> Result<String> {
    let Dashboard { client, counts, .. } = dashboard;
    let before = client.job(id).await?.ok_or(Error::NotFound(id))?;
    let (changed, word) = match (action, from) {
        (JobAction::Retry, None) => (client.retry(id).await?, "retried"),
        (JobAction::Retry, Some(from)) => (client.retry_from(id, from).await?, "retried"),
        (JobAction::Cancel, _) => (client.cancel(id).await?, "cancelled"),
        (JobAction::Delete, _) => (client.delete(id).await?, "deleted"),
    };
    if !changed {
        return Ok(format!("jobs/{id}?notice=not-{word}"));
    }
    let after = client.job(id).await?;
    counts.moved(before.queue(), before.state(), after.as_ref().map(JobRecord::state));
    Ok(match after {
        Some(_) => format!("jobs/{id}?notice={word}"),
        None => format!("jobs?notice={word}"),
    })
}

fn go(frame: &Frame, page: Result<String>) -> Response {
    match page {
        Ok(page) => Redirect::to(&format!("{}{page}", frame.base)).into_response(),
        Err(error) => frame.fail(&error),
    }
}
