//! What every page has around its content, and the page for a request that failed.

use std::convert::Infallible;

use askama::Template;
use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};
use winddown_core::{Error, Result};

use crate::dashboard::Dashboard;

#[derive(Clone)]
pub(crate) struct Frame {
    /// The dashboard's root, relative to this page. Links are relative to that, so they need no
    /// knowledge of where an application or a proxy has put it.
    pub(crate) base: String,
    /// The first segment of the page's path.
    pub(crate) section: String,
    pub(crate) read_only: bool,
}

impl FromRequestParts<Dashboard> for Frame {
    type Rejection = Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        dashboard: &Dashboard,
    ) -> Result<Self, Infallible> {
        let path = parts.uri.path().trim_start_matches('/');
        let whole = parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |whole| &whole.0);
        let (base, section) = match (path, whole.path().rsplit('/').next().unwrap_or_default()) {
            ("", "") => ("./".to_owned(), "queues"),
            ("", mount) => (format!("./{mount}/"), "queues"),
            _ => {
                let up = "../".repeat(path.matches('/').count());
                (format!("./{up}"), path.split('/').next().unwrap_or_default())
            }
        };
        Ok(Self { base, section: section.to_owned(), read_only: dashboard.read_only })
    }
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure<'a> {
    frame: &'a Frame,
    title: &'a str,
    message: String,
}

impl Frame {
    pub(crate) fn show(&self, page: Result<impl Template>) -> Response {
        page.map_or_else(|error| self.fail(&error), |page| render(StatusCode::OK, &page))
    }

    pub(crate) fn fail(&self, error: &Error) -> Response {
        let (status, title) = match error {
            Error::Invalid(_) => (StatusCode::BAD_REQUEST, "That cannot work"),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "No such job"),
            Error::ParentGone { .. } => (StatusCode::CONFLICT, "The job was not retried"),
            Error::Unavailable { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, "The store is out of reach")
            }
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "The store failed"),
        };
        let message = crate::text::cut(&error.to_string(), 1000);
        render(status, &Failure { frame: self, title, message })
    }
}

pub(crate) fn render(status: StatusCode, page: &impl Template) -> Response {
    match page.render() {
        Ok(html) => (status, Html(html)).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
