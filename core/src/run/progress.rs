//! Signs of life from a handler.

use std::time::Duration;

use super::context::Context;
use crate::error::Error;
use crate::job::{Progress, Saved};

const SAVE_INTERVAL: Duration = Duration::from_millis(250);

impl Context {
    /// Says that the run is still getting somewhere, which restarts its
    /// [progress timeout](crate::JobOptions::progress_timeout). It does not touch the store.
    pub fn note_progress(&self) {
        self.0.state.lock().active_at = Some(self.0.link.clock.moment());
    }

    /// Reports progress, for [`JobRecord::progress`](crate::JobRecord::progress), and counts as a
    /// [`note_progress`](Self::note_progress).
    ///
    /// It never waits, so call it as often as you like, from blocking code too. The latest report is
    /// saved up to four times a second, and once more when the handler returns or panics. A handler
    /// whose future is dropped may lose its last report.
    pub fn report_progress(&self, done: u64, total: u64) {
        self.note_progress();
        let mut state = self.0.state.lock();
        state.unsaved_progress = Some(Progress { done, total });
        if !std::mem::replace(&mut state.saving_progress, true) {
            drop(state);
            self.0.link.application.spawn(self.clone().keep_saving_progress());
        }
    }

    /// Holds off the progress timeout until the result is dropped.
    pub(super) fn waiting_for_store(&self) -> impl Send + use<'_> {
        struct Waiting<'a>(&'a Context);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.note_progress();
                self.0.0.state.lock().saves_waiting -= 1;
            }
        }
        self.0.state.lock().saves_waiting += 1;
        Waiting(self)
    }

    /// Whether a report may not have reached the store yet.
    pub(crate) fn is_saving_progress(&self) -> bool {
        self.0.state.lock().saving_progress
    }

    /// Returns once the store has answered for the latest report, with whether the run still owns
    /// its job.
    pub(crate) async fn save_progress(&self) -> bool {
        let _saving = self.0.progress_save.lock().await;
        let Some(progress) = self.0.state.lock().unsaved_progress.take() else { return true };
        match self.save(Some(Saved { progress: Some(progress), ..Saved::default() })).await {
            Ok(()) => {}
            Err(Error::Stale) => return false,
            Err(error) => tracing::debug!(id = %self.id(), %error, "progress was not saved"),
        }
        true
    }

    async fn keep_saving_progress(self) {
        // Once the run is over, `saving_progress` stays set, so that no other such task is spawned.
        while self.save_progress().await {
            tokio::time::sleep(SAVE_INTERVAL).await;
            let mut state = self.0.state.lock();
            state.saving_progress = state.unsaved_progress.is_some();
            if !state.saving_progress {
                return;
            }
        }
    }
}
