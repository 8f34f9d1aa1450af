//! Reads a URL. No message here repeats a part of it that might be the password.

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;
use winddown_core::{Error, Result};

use crate::PostgresBuilder;

/// The parameters that sqlx knows. It would log any other with its value, and go on without it.
const DRIVER_PARAMETERS: [&str; 18] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "ssl-root-cert",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "statement-cache-capacity",
    "user",
];
const ENCODE: &str = "percent-encode any of / ? # @ in the user name and the password";

/// Splits a URL into winddown's settings and the driver's.
pub(crate) fn parse(text: &str) -> Result<(PostgresBuilder, PgConnectOptions)> {
    let scheme = text.trim_start().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("postgres" | "postgresql")) {
        return Err(malformed("it must start with postgres:// or postgresql://"));
    }
    let mut url = Url::parse(text).map_err(|error| malformed(format!("{error}; {ENCODE}")))?;
    // Such a character ends the host early, and a password would then be shown as something else.
    if url.fragment().is_some() || url.path().contains('@') {
        return Err(malformed(ENCODE));
    }
    let may_be_password = url.query().is_some_and(|query| query.contains('@'));

    let parameters: Vec<_> = url.query_pairs().into_owned().collect();
    url.set_query(None);
    let mut builder = PostgresBuilder::default();
    for (name, value) in parameters {
        match name.as_str() {
            "schema" => builder = builder.schema(value),
            "poll_only" => builder = builder.poll_only(flag(&name, &value)?),
            "verify_only" => builder = builder.verify_only(flag(&name, &value)?),
            _ if is_for_driver(&name) => drop(url.query_pairs_mut().append_pair(&name, &value)),
            _ if may_be_password => return Err(malformed(format!("unknown parameter; {ENCODE}"))),
            _ => return Err(malformed(format!("the parameter {name:?} is unknown; remove it"))),
        }
    }
    let options = PgConnectOptions::from_url(&url).map_err(|error| malformed(error.to_string()))?;
    Ok((builder, options))
}

fn is_for_driver(name: &str) -> bool {
    DRIVER_PARAMETERS.contains(&name) || name.starts_with("options[")
}

fn flag(name: &str, value: &str) -> Result<bool> {
    value.parse().map_err(|_| malformed(format!("{name} must be true or false")))
}

fn malformed(fault: impl AsRef<str>) -> Error {
    Error::Invalid(format!("the PostgreSQL URL is malformed: {}", fault.as_ref()))
}
