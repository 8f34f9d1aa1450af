//! Where a store's own connections lead, and which of several hosts or addresses each one takes.

use std::net::IpAddr;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use sqlx::{Executor, PgPool, Postgres, Row};
use winddown_core::store::first_to_succeed;
use winddown_core::{Error, Result};

use crate::endpoint::Endpoint;
use crate::error::{self, within};
use crate::libpq::Settings;

/// How long a host or an address has to itself, before the next is tried beside it. Waiting for it
/// to time out, as libpq does, would take longer than a call may.
const HEAD_START: Duration = Duration::from_secs(1);

/// The hosts of a URL or a pool, of which there is at least one.
pub(crate) struct Hosts {
    endpoints: Vec<Endpoint>,
    /// `connect_timeout`, if it is set.
    pub(crate) timeout: Option<Duration>,
    needs_writes: bool,
}

impl Hosts {
    pub(crate) fn new(endpoints: Vec<Endpoint>, settings: &Settings) -> Self {
        // Without the check, a queue could settle on a standby for good.
        let needs_writes = endpoints.len() > 1 || settings.needs_writes();
        Self { endpoints, timeout: settings.connect_timeout(), needs_writes }
    }

    /// Whether a connection requires TLS, and takes any certificate.
    pub(crate) fn skip_verification(&self) -> bool {
        self.endpoints.iter().any(Endpoint::skips_verification)
    }

    /// Refuses a new connection if it must take writes, and does not.
    pub(crate) async fn check<'c>(
        &self,
        connection: impl Executor<'c, Database = Postgres>,
    ) -> sqlx::Result<()> {
        if self.needs_writes {
            let rows = connection.fetch_all("SHOW transaction_read_only").await?;
            if rows.last().ok_or(sqlx::Error::RowNotFound)?.try_get::<&str, _>(0)? == "on" {
                return Err(io::Error::from(io::ErrorKind::ReadOnlyFilesystem).into());
            }
        }
        Ok(())
    }
}

pub(crate) enum Origin {
    Url(Arc<Hosts>),
    /// Asked anew for each connection, because the application may have rotated its credentials.
    Pool(PgPool),
}

/// Says how to connect.
pub(crate) struct Source {
    origin: Origin,
    /// Whether there is a pooler, if the user has said.
    pub(crate) pooler: Option<bool>,
    latest: Mutex<Latest>,
}

/// Where the last connection was opened.
#[derive(Clone, Copy, Default)]
struct Latest {
    /// The host's number.
    host: usize,
    address: Option<IpAddr>,
    /// Whether a call has found its server read-only since.
    read_only: bool,
}

impl Source {
    pub(crate) fn new(origin: Origin, pooler: Option<bool>) -> Self {
        Self { origin, pooler, latest: Mutex::default() }
    }

    pub(crate) fn hosts(&self) -> Result<Arc<Hosts>> {
        match &self.origin {
            Origin::Url(hosts) => Ok(Arc::clone(hosts)),
            Origin::Pool(pool) => {
                let options = PgConnectOptions::clone(&pool.connect_options());
                let settings = Settings::of_pool(&options)?;
                Ok(Arc::new(Hosts::new(vec![Endpoint::new(options, &settings)?], &settings)))
            }
        }
    }

    /// The application's pool, unless its connections lack a check that its settings ask for.
    pub(crate) fn trusted_pool(&self) -> Result<Option<&PgPool>> {
        let Origin::Pool(pool) = &self.origin else { return Ok(None) };
        let mode = pool.connect_options().get_ssl_mode();
        let weaker = self.hosts()?.endpoints.iter().any(|ours| ours.is_stricter_than(mode));
        if weaker {
            tracing::warn!(
                "the pool's connections do not check PostgreSQL's certificate as its settings \
                 ask, so winddown opens its own; give the pool sslmode=verify-full, and mind that \
                 sqlx reads no revocation list"
            );
        }
        Ok((!weaker).then_some(pool))
    }

    /// Makes the next connection start with the address after the latest, since a name may stand for
    /// both a standby and the primary. Starting at the first again could lead to the same standby.
    pub(crate) fn pass_over_latest(&self) {
        self.latest.lock().read_only = true;
    }

    /// Has `connect` open one connection. Each address gets `limit`, and the one that worked last
    /// goes first.
    pub(crate) async fn reach<T, F: Future<Output = sqlx::Result<T>>>(
        &self,
        hosts: &Hosts,
        limit: Duration,
        connect: impl Fn(PgConnectOptions) -> F,
    ) -> Result<T> {
        let latest = *self.latest.lock();
        let connect = &connect;
        let try_host = |number: usize| async move {
            let endpoint = &hosts.endpoints[number];
            let failed = |error| endpoint.failed(error);
            let mut addresses = within(limit, endpoint.addresses()).await.map_err(failed)?;
            if let Some(at) = addresses.iter().position(|address| *address == latest.address) {
                addresses.rotate_left(at + usize::from(latest.read_only));
            }
            let try_address = |address| async move {
                let opened = within(limit, endpoint.open(address, connect)).await;
                let latest = Latest { host: number, address, read_only: false };
                opened.map_err(failed).inspect(|_| *self.latest.lock() = latest)
            };
            first_open(addresses.into_iter().map(try_address).collect()).await
        };
        let mut numbers: Vec<_> = (0..hosts.endpoints.len()).collect();
        numbers.sort_by_key(|number| *number != latest.host);
        first_open(numbers.into_iter().map(try_host).collect()).await
    }
}

/// As in libpq, no try is started after an error that someone must act on, such as a wrong password.
async fn first_open<T>(tries: Vec<impl Future<Output = Result<T>>>) -> Result<T> {
    let mut errors = Vec::new();
    let search = first_to_succeed(tries, HEAD_START, |error| {
        let may_pass = matches!(error, Error::Unavailable { .. });
        errors.push(error);
        if may_pass { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    search.await.ok_or_else(|| error::of_all(errors))
}

/// sqlx's `Debug` would show the password.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = match &self.origin {
            Origin::Url(hosts) => &hosts.endpoints[self.latest.lock().host].options,
            Origin::Pool(pool) => &*pool.connect_options(),
        };
        f.debug_struct("Source")
            .field("host", &options.get_host())
            .field("port", &options.get_port())
            .field("user", &options.get_username())
            .field("database", &options.get_database())
            .finish_non_exhaustive()
    }
}
