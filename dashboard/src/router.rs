//! Which path leads where, and through which guards.

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::routing::{get, post};

use crate::access::Access;
use crate::dashboard::Dashboard;
use crate::{actions, assets, guard, pages};

impl Dashboard {
    /// The pages, for any path, and for those whom `access` lets in. Only the style sheet, the
    /// script and the icon are open to all.
    ///
    /// Mount them with [`Router::nest_service`], which answers at the path both with and without a
    /// trailing slash. [`Router::nest`] answers only at the path as it was given.
    pub fn router(self, access: Access) -> Router {
        let actions = Router::new()
            .route("/jobs/{job}/{action}", post(actions::job))
            .route("/actions/queues/{action}", post(actions::queue))
            .route("/actions/tenants/{action}", post(actions::tenant))
            .route("/actions/schedules/remove", post(actions::remove_schedule))
            .route_layer(from_fn(guard::same_origin))
            .route_layer(from_fn_with_state(self.read_only, guard::writable));
        let guarded = Router::new()
            .route("/", get(pages::queues::show))
            .route("/queues", get(pages::queues::show))
            .route("/tenants", get(pages::tenants::show))
            .route("/jobs", get(pages::jobs::show))
            .route("/jobs/{job}", get(pages::job::show))
            .route("/workers", get(pages::workers::show))
            .route("/stops", get(pages::stops::show))
            .route("/schedules", get(pages::schedules::show))
            .merge(actions);
        (access.guard(guarded, &self))
            .merge(assets::routes())
            .route_layer(map_response(guard::headers))
            .with_state(self)
    }
}
