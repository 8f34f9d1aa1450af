use std::sync::Arc;

use sqlx::PgPool;
use winddown_core::Result;

use crate::PostgresStore;
use crate::migrate::SCRIPTS;
use crate::session::Source;

/// The settings of a [`PostgresStore`]. Each overrides the URL parameter of the same name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PostgresBuilder {
    pub(crate) schema: Option<String>,
    pub(crate) poll_only: Option<bool>,
    pub(crate) verify_only: Option<bool>,
}

impl PostgresBuilder {
    /// The schema that holds the store. The default is `winddown`.
    ///
    /// The name is taken as it is, case included. Connecting fails unless it is 1 to 63 bytes with
    /// no control characters, and not one that PostgreSQL reserves.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.schema = Some(name.into());
        self
    }

    /// Whether to do without `LISTEN` and `NOTIFY`, so that workers find jobs only by polling.
    /// The default is `false`.
    pub fn poll_only(mut self, poll_only: bool) -> Self {
        self.poll_only = Some(poll_only);
        self
    }

    /// Whether to fail, instead of migrating, if the store is missing or older than this release.
    /// The default is `false`. See [`migrations`](crate::migrations).
    pub fn verify_only(mut self, verify_only: bool) -> Self {
        self.verify_only = Some(verify_only);
        self
    }

    /// Connects to a `postgres://` or `postgresql://` URL, and sets up or checks the store.
    ///
    /// What the URL leaves out comes from the `PG*` environment variables and `.pgpass`. It makes
    /// one try, and gives a server 5 seconds to answer.
    ///
    /// # Errors
    ///
    /// [`Invalid`] for a malformed URL, an unknown parameter, a bad schema name, or a libpq setting
    /// for safety that cannot be honoured; [`Unavailable`] if the server cannot be reached;
    /// [`Store`] if it refuses, or its certificate is refused; [`Incompatible`] if it is too old,
    /// the database is not UTF8, or the store's format is too new; [`NotMigrated`] under
    /// [`verify_only`](Self::verify_only).
    ///
    /// # Cancel safety
    ///
    /// A migration happens wholly or not at all.
    ///
    /// [`Invalid`]: winddown_core::Error::Invalid
    /// [`Unavailable`]: winddown_core::Error::Unavailable
    /// [`Store`]: winddown_core::Error::Store
    /// [`Incompatible`]: winddown_core::Error::Incompatible
    /// [`NotMigrated`]: winddown_core::Error::NotMigrated
    pub async fn connect(self, url: &str) -> Result<PostgresStore> {
        let (in_url, endpoint) = crate::url::parse(url)?;
        let settings = Self {
            schema: self.schema.or(in_url.schema),
            poll_only: self.poll_only.or(in_url.poll_only),
            verify_only: self.verify_only.or(in_url.verify_only),
        };
        PostgresStore::open(settings, Source::Url(Arc::new(endpoint)), &SCRIPTS).await
    }

    /// Like [`connect`](Self::connect), but with the application's pool, which is never closed.
    ///
    /// Enqueues and reads borrow the pool's connections. Migrations and workers open their own, so
    /// that a busy pool cannot cost a worker its lease. Each of those takes the pool's connect
    /// options as they are at that moment, and does not run its `after_connect` hook. They
    /// check the server as libpq would, while the pool's connections have only sqlx's checks.
    pub async fn connect_pool(self, pool: PgPool) -> Result<PostgresStore> {
        PostgresStore::open(self, Source::Pool(pool), &SCRIPTS).await
    }
}
