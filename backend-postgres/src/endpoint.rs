//! A server, and how to reach it no less safely than libpq would.

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use winddown_core::{Error, Result};

use crate::libpq::{self, Settings};

#[cfg(feature = "tls")]
mod trust;
#[cfg(feature = "tls")]
mod tunnel;

/// The value of `sslrootcert` that names the system's authorities.
const SYSTEM: &str = "system";

/// It has no `Debug`, since that of the options would show the password.
pub(crate) struct Endpoint {
    pub(crate) options: PgConnectOptions,
    /// Is there if a file names the authorities. sqlx would trust the system's too, whatever its
    /// features, so it cannot be left to make such a connection.
    #[cfg(feature = "tls")]
    tunnel: Option<tunnel::Tunnel>,
}

impl Endpoint {
    /// Honours or refuses each of the settings that the driver would pass over.
    pub(crate) fn new(options: PgConnectOptions, settings: &Settings) -> Result<Self> {
        // PgBouncer refuses the first. The control thread must not block on a log.
        let mut options = options.extra_float_digits(None).disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name("winddown");
        }
        // As in libpq, a Unix socket has no TLS.
        if let Some(folder) = libpq::socket(&options) {
            // libpq would go to the address, which may be another server.
            if settings.get("hostaddr").is_some_and(|address| !address.is_empty()) {
                return Err(invalid(&format!(
                    "hostaddr is set, but the host is the Unix socket in {folder:?}; give the \
                     server's name or address as the host, or remove hostaddr"
                )));
            }
            return Ok(Self::plain(with_mode(options, PgSslMode::Disable)));
        }
        let root = settings.file("sslrootcert", "root.crt");
        let is_system = root.as_deref() == Some(SYSTEM);
        let mode = match settings.get("sslmode") {
            Some(_) => options.get_ssl_mode(),
            None if settings.requires_ssl() => PgSslMode::Require,
            None if is_system => PgSslMode::VerifyFull,
            None => PgSslMode::Prefer,
        };
        let options = with_mode(options, mode);
        match (mode, root) {
            (PgSslMode::VerifyFull, Some(_)) if is_system => {
                // The driver took the word for a file's name.
                Self::with_system_authorities(options.ssl_root_cert_from_pem(Vec::new()), settings)
            }
            _ if is_system => Err(invalid(
                "with sslrootcert=system, anyone who has a public certificate could pose as the \
                 server unless its name is checked; use sslmode=verify-full",
            )),
            // Whoever poses as the server can say that it has no TLS, so a check would not help.
            (PgSslMode::Disable | PgSslMode::Allow | PgSslMode::Prefer, _)
            | (PgSslMode::Require, None) => Ok(Self::plain(options)),
            (PgSslMode::VerifyCa, None) => Err(invalid(
                "sslmode=verify-ca needs the server's authority; name its file in sslrootcert, or \
                 use sslmode=verify-full to trust the system's authorities",
            )),
            (PgSslMode::VerifyFull, None) => Self::with_system_authorities(options, settings),
            (_, Some(root)) => Self::with_authorities(options, root, settings),
        }
    }

    fn plain(options: PgConnectOptions) -> Self {
        Self {
            options,
            #[cfg(feature = "tls")]
            tunnel: None,
        }
    }

    fn with_system_authorities(options: PgConnectOptions, settings: &Settings) -> Result<Self> {
        match settings.file("sslcrl", "root.crl") {
            None => Ok(Self::plain(options)),
            Some(file) => Err(invalid(&format!(
                "the revocations in {file:?} cannot be checked with the system's authorities; name \
                 the file of the server's authority in sslrootcert"
            ))),
        }
    }

    #[cfg(feature = "tls")]
    fn with_authorities(
        options: PgConnectOptions,
        root: String,
        settings: &Settings,
    ) -> Result<Self> {
        let named = |name| settings.get(name).filter(|value| !value.is_empty());
        let identity = match (named("sslcert"), named("sslkey")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(invalid("a client certificate needs both sslcert and sslkey")),
        };
        let trust = trust::Trust {
            root,
            revocations: settings.file("sslcrl", "root.crl"),
            identity,
            checks_name: matches!(options.get_ssl_mode(), PgSslMode::VerifyFull),
        };
        Ok(Self { options, tunnel: Some(tunnel::Tunnel { trust, address: named("hostaddr") }) })
    }

    #[cfg(not(feature = "tls"))]
    fn with_authorities(_: PgConnectOptions, _: String, _: &Settings) -> Result<Self> {
        Err(invalid(
            "sqlx cannot trust only the authorities in sslrootcert or root.crt; turn on the \
             feature `tls` of winddown-postgres, or use sslrootcert=system",
        ))
    }

    /// Has `connect` open one connection. The options that it is given serve for no other.
    pub(crate) async fn open<T, F>(
        &self,
        connect: impl FnOnce(PgConnectOptions) -> F,
    ) -> sqlx::Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        #[cfg(feature = "tls")]
        if let Some(tunnel) = &self.tunnel {
            return tunnel.open(&self.options, connect).await;
        }
        connect(self.options.clone()).await
    }
}

/// Setting the mode makes the driver read all its certificates again, so that is done only if needed.
fn with_mode(options: PgConnectOptions, mode: PgSslMode) -> PgConnectOptions {
    match std::mem::discriminant(&options.get_ssl_mode()) == std::mem::discriminant(&mode) {
        true => options,
        false => options.ssl_mode(mode),
    }
}

fn invalid(fault: &str) -> Error {
    Error::Invalid(format!("cannot connect to PostgreSQL safely: {fault}"))
}
