//! Each page reads what it needs, and hands it to its template.

pub(crate) mod job;
pub(crate) mod jobs;
pub(crate) mod queues;
pub(crate) mod schedules;
pub(crate) mod workers;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;
use winddown_core::Reason;

use crate::Dashboard;

/// The most queues, workers or schedules on their page.
const MOST_ROWS: usize = 200;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/style.css", "text/css; charset=utf-8", include_str!("../../assets/style.css")),
    ("/live.js", "text/javascript; charset=utf-8", include_str!("../../assets/live.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

/// Goes in the assets' addresses, so that browsers can keep them until they change.
pub(crate) fn assets_version() -> u64 {
    static VERSION: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        ASSETS.hash(&mut hasher);
        hasher.finish()
    });
    *VERSION
}

pub(crate) fn assets() -> Router<Dashboard> {
    ASSETS.into_iter().fold(Router::new(), |router, (path, kind, body)| {
        let headers = [(CONTENT_TYPE, kind), (CACHE_CONTROL, "private, max-age=86400")];
        router.route(path, get((headers, body)))
    })
}

/// A reason's words, in runs of text that each end with a job to link to, but for the last.
struct Why {
    linked: Vec<(String, String)>,
    rest: String,
}

impl Why {
    fn all(reasons: &[Reason]) -> Vec<Self> {
        reasons.iter().map(Self::new).collect()
    }

    fn new(reason: &Reason) -> Self {
        let (mut linked, mut rest) = (Vec::new(), reason.to_string());
        for id in reason.jobs().iter().map(ToString::to_string) {
            if let Some((before, after)) = rest.split_once(&id) {
                linked.push((before.to_owned(), id));
                rest = after.to_owned();
            }
        }
        Self { linked, rest }
    }
}

/// The random end of an id, which is what tells neighbours apart.
fn short(id: impl ToString) -> String {
    id.to_string().chars().skip(28).collect()
}
