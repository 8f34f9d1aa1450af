//! A web dashboard for a winddown queue: its queues, jobs, workers and schedules.
//!
//! It is rendered on the server, and loads nothing from anywhere else. [`Dashboard::router`] is for
//! an application to mount behind its own authentication, and [`Dashboard::standalone`] for a
//! server of its own.

mod access;
mod actions;
mod chart;
mod counts;
mod guard;
mod page;
mod pages;
mod text;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::routing::{get, post};
use winddown_core::{Client, Result};

use crate::access::Access;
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

    /// The pages, for any path. **They have no authentication**, so put yours around them.
    ///
    /// Mount them with [`Router::nest_service`], which answers at the path both with and without a
    /// trailing slash. [`Router::nest`] answers only at the path as it was given.
    pub fn router(self) -> Router {
        let actions = Router::new()
            .route("/jobs/{job}/{action}", post(actions::job))
            .route("/actions/queues/{action}", post(actions::queue))
            .route_layer(from_fn(guard::same_origin))
            .route_layer(from_fn_with_state(self.read_only, guard::writable));
        Router::new()
            .route("/", get(pages::queues::show))
            .route("/queues", get(pages::queues::show))
            .route("/jobs", get(pages::jobs::show))
            .route("/jobs/{job}", get(pages::job::show))
            .route("/workers", get(pages::workers::show))
            .route("/schedules", get(pages::schedules::show))
            .merge(pages::assets())
            .merge(actions)
            .route_layer(map_response(guard::headers))
            .with_state(self)
    }

    /// The pages, guarded for a server of their own that listens on `address`.
    ///
    /// Without a token, the address must be loopback, and a request's `Host` must name loopback too.
    /// With one, every request must carry it, as a bearer token or as the password that the browser
    /// asks for (with any user name). Fails with [`Error::Invalid`](winddown_core::Error::Invalid)
    /// if a token is needed and missing, or is not at least 16 visible ASCII characters.
    pub fn standalone(self, address: SocketAddr, token: Option<&str>) -> Result<Router> {
        let access = Access::new(address, token)?;
        Ok(self.router().layer(from_fn_with_state(access, access::check)))
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/dashboard.md")]
struct Manual;
