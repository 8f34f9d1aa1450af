//! Each page reads what it needs, and hands it to its template.

pub(crate) mod job;
pub(crate) mod jobs;
mod paging;
pub(crate) mod queues;
pub(crate) mod schedules;
pub(crate) mod stops;
pub(crate) mod tenants;
pub(crate) mod workers;

use winddown_core::{JobRecord, Reason};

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

/// The one word on how a job stands, which is also its class in the style sheet.
fn label(job: &JobRecord) -> &'static str {
    job.damage().map_or(job.state().as_str(), |_| "damaged")
}

/// The random end of an id, which is what tells neighbours apart.
fn short(id: impl ToString) -> String {
    id.to_string().chars().skip(28).collect()
}
