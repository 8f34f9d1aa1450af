//! What all of a dashboard's requests share.

use std::sync::Arc;

use winddown_core::Client;

use crate::counts::SharedCounts;

/// The dashboard of one queue store.
///
/// It calls the store only for requests, on the runtime that serves them. A count that has begun
/// goes on after its request, or the router, is dropped.
#[derive(Clone, Debug)]
#[must_use = "a dashboard does nothing until its router is served"]
pub struct Dashboard {
    pub(crate) client: Client,
    pub(crate) read_only: bool,
    pub(crate) counts: Arc<SharedCounts>,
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
}
