//! A web dashboard for a winddown queue: its queues, jobs, workers and schedules.
//!
//! It is rendered on the server, and loads nothing from anywhere else. An application mounts
//! [`Dashboard::router`], and says with an [`Access`] who may enter.

mod access;
mod actions;
mod chart;
mod counts;
mod guard;
mod page;
mod pages;
mod text;
mod token;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::routing::{get, post};
use winddown_core::Client;

pub use crate::access::Access;
use crate::counts::SharedCounts;

/// The dashboard of one queue store.
///
/// It calls the store only for requests, on the runtime that serves them. A count that has begun
/// goes on after its request, or the router, is dropped.
#[derive(Clone, Debug)]
#[must_use = "a dashboard does nothing until its router is served"]
pub struct Dashboard {
    client: Client,
    read_only: bool,
    counts: Arc<SharedCounts>,
}

impl Dashboard {
    /// A dashboard of the store that `client` is connected to.
    pub fn new(client: Client) -> Self {
        Self { client, read_only: false, counts: Arc::default() }
    }

    /// Hides the buttons, and refuses every action. Default: off.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// The pages, for any path, and for those whom `access` lets in. Only the style sheet, the
    /// script and the icon are open to all.
    ///
    /// Mount them with [`Router::nest_service`], which answers at the path both with and without a
    /// trailing slash. [`Router::nest`] answers only at the path as it was given.
    pub fn router(self, access: Access) -> Router {
        let actions = Router::new()
            .route("/jobs/{job}/{action}", post(actions::job))
            .route("/actions/queues/{action}", post(actions::queue))
            .route_layer(from_fn(guard::same_origin))
            .route_layer(from_fn_with_state(self.read_only, guard::writable));
        let guarded = Router::new()
            .route("/", get(pages::queues::show))
            .route("/queues", get(pages::queues::show))
            .route("/jobs", get(pages::jobs::show))
            .route("/jobs/{job}", get(pages::job::show))
            .route("/workers", get(pages::workers::show))
            .route("/schedules", get(pages::schedules::show))
            .merge(actions);
        (access.guard(guarded, &self))
            .merge(pages::assets())
            .route_layer(map_response(guard::headers))
            .with_state(self)
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/dashboard.md")]
struct Manual;
