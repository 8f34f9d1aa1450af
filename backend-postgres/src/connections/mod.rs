//! Where calls get their connections.
//!
//! A call owns its connection, and gives it back only once the server has answered. So one that is
//! dropped closes it, and no later call can wait behind it or land in its transaction. The
//! exception is a worker's call on a full server: see [`Reserve`].

mod lent;
mod own;

use std::sync::Arc;

use sqlx::postgres::PgRow;
use winddown_core::Result;

use self::lent::Lent;
pub(crate) use self::own::{Own, Reserve};
use crate::error;
use crate::idle::Purpose;
use crate::options::Options;
use crate::route::Route;
use crate::session::{CLIENT_PATIENCE, Session};
use crate::shared::Shared;
use crate::sql::Query;

/// The most connections for enqueues and reads, when there is no pool to borrow from.
const CLIENT_CONNECTIONS: usize = 8;

#[derive(Debug)]
pub(crate) enum Connections {
    Own(Own),
    /// The application's pool.
    Lent(Lent),
}

impl Connections {
    /// Those for enqueues and reads, and how many there can be. `first` has set the store up.
    pub(crate) fn for_client(
        shared: &Arc<Shared>,
        first: Session,
        options: &Options,
    ) -> Result<(Self, usize)> {
        if let Some(pool) = shared.source.trusted_pool()? {
            let most = pool.options().get_max_connections().try_into().unwrap_or(usize::MAX);
            return Ok((Self::Lent(Lent::new(pool.clone(), Arc::clone(shared), most)), most));
        }
        let most = options.connection_limit.map_or(usize::MAX, usize::from).min(CLIENT_CONNECTIONS);
        let own = Own::new(Arc::clone(shared), Purpose::Client, most, CLIENT_PATIENCE);
        own.keep(first, false);
        Ok((Self::Own(own), most))
    }

    /// Runs a statement and commits it.
    pub(crate) async fn run(&self, query: Query) -> Result<Vec<PgRow>> {
        match self {
            Self::Own(own) => own.run(query).await,
            Self::Lent(lent) => lent.run(lent.shared.route, query).await.map_err(error::call),
        }
    }

    /// The same, whichever isolation level a pool has. It begins a transaction, as behind a pooler.
    pub(crate) async fn run_read_committed(&self, query: Query) -> Result<Vec<PgRow>> {
        let Self::Lent(lent) = self else { return self.run(query).await };
        lent.run(Route::Pooler, query).await.map_err(error::call)
    }
}
