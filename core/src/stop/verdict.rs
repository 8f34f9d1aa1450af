use std::sync::{Arc, OnceLock};

/// Whether a batch succeeded. It has not until its worker says so, however early the stop comes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Verdict(Arc<OnceLock<Option<String>>>);

impl Verdict {
    pub(crate) fn give(&self, fault: Option<String>) {
        self.0.get_or_init(|| fault);
    }

    pub(crate) fn fault(&self) -> Option<&str> {
        let early = "stopped before its queues were done; run it again to go on";
        self.0.get().map_or(Some(early), Option::as_deref)
    }
}
