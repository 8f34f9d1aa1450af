//! The style sheet, the script and the icon.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

use crate::dashboard::Dashboard;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/style.css", "text/css; charset=utf-8", include_str!("../assets/style.css")),
    ("/live.js", "text/javascript; charset=utf-8", include_str!("../assets/live.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// Goes in the assets' addresses, so that browsers can keep them until they change.
pub(crate) fn version() -> u64 {
    static VERSION: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        ASSETS.hash(&mut hasher);
        hasher.finish()
    });
    *VERSION
}

pub(crate) fn routes() -> Router<Dashboard> {
    ASSETS.into_iter().fold(Router::new(), |router, (path, kind, body)| {
        let headers = [(CONTENT_TYPE, kind), (CACHE_CONTROL, "private, max-age=86400")];
        router.route(path, get((headers, body)))
    })
}
