//! The connections for all of a worker's calls but its heartbeats.

use std::sync::Arc;

use sqlx::postgres::PgRow;
use winddown_core::Result;

use crate::connections::{Connections, Own};
use crate::decode;
use crate::hints::{COMMITTED, Hints};
use crate::shared::Shared;
use crate::sql::Query;

#[derive(Clone)]
pub(super) struct Calls {
    pub(super) shared: Arc<Shared>,
    connections: Arc<Connections>,
    pub(super) hints: Hints,
}

impl Calls {
    pub(super) fn new(shared: Arc<Shared>, connections: Own) -> Self {
        let connections = Arc::new(Connections::Own(connections));
        let hints = Hints::new(Arc::clone(&shared), Arc::clone(&connections));
        Self { shared, connections, hints }
    }

    /// Runs a statement and commits it.
    pub(super) async fn run(&self, query: Query) -> Result<Vec<PgRow>> {
        self.connections.run(query).await
    }

    /// Wakes the workers of the queues in which a call has made a job claimable.
    pub(super) fn wake(&self, summary: &PgRow) -> Result<()> {
        self.hints.add(COMMITTED, decode::woken(summary)?.iter().map(String::as_str));
        Ok(())
    }
}
