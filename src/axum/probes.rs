use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::ServiceContext;

/// The paths of the probes.
#[derive(Clone, Debug, Default)]
pub(super) struct Probes {
    pub(super) liveness: Option<String>,
    pub(super) readiness: Option<String>,
}

impl Probes {
    pub(super) fn check(&self) -> Result<(), String> {
        match self.liveness.iter().chain(&self.readiness).find(|path| !path.starts_with('/')) {
            Some(path) => Err(format!("the probe's path {path:?} must begin with a slash")),
            None if self.liveness.is_some() && self.liveness == self.readiness => {
                Err("liveness and readiness have the same path; change one".to_owned())
            }
            None => Ok(()),
        }
    }

    /// The answer, if `path` is a probe's.
    pub(super) fn answer(&self, path: &str, ctx: &ServiceContext) -> Option<Response> {
        let liveness = self.liveness.as_deref() == Some(path);
        if !liveness && self.readiness.as_deref() != Some(path) {
            return None;
        }
        let health = ctx.health();
        let good = if liveness { health.is_live() } else { health.is_ready() };
        let status = if good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        // Anyone may ask, and a store's error can name its host and its user.
        let fault = match health.store_error() {
            _ if !health.is_live() => "; the runtime is blocked",
            Some(_) if !liveness => "; the store is unavailable",
            _ => "",
        };
        let body = format!("{}{fault}\n", health.phase());
        Some((status, [(header::CACHE_CONTROL, "no-store")], body).into_response())
    }
}
