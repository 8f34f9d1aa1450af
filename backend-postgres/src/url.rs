//! Reads a URL. No message here repeats a part of it that might be the password.

use std::collections::HashMap;

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;
use winddown_core::{Error, Result};

use crate::endpoint::Endpoint;
use crate::libpq::{self, Settings};
use crate::options::Options;
use crate::password_file;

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
const ENCODE: &str = "percent-encode any of / ? # @ & in the user name and the password";

/// Splits a URL into winddown's settings and the server's.
pub(crate) fn parse(text: &str) -> Result<(Options, Endpoint)> {
    let scheme = text.trim_start().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("postgres" | "postgresql")) {
        return Err(malformed("it must start with postgres:// or postgresql://"));
    }
    let mut url = Url::parse(text).map_err(|error| malformed(format!("{error}; {ENCODE}")))?;
    // Such a character ends the host early, and a password would then be shown as something else.
    if url.fragment().is_some() || url.path().contains('@') {
        return Err(malformed(ENCODE));
    }
    let parameters: Vec<_> = url.query_pairs().into_owned().collect();
    if has_stray_password(&url, &parameters) {
        return Err(malformed("write ?password= as the first parameter, or &password= after one"));
    }
    let may_be_password = url.query().is_some_and(|query| query.contains('@'))
        || parameters.iter().any(|(name, _)| name == "password");

    url.set_query(None);
    let mut own = Options::default();
    let mut given = HashMap::new();
    given.extend(url.port().map(|port| ("port".to_owned(), port.to_string())));
    given.extend(url.password().map(|password| ("password".to_owned(), password.to_owned())));
    for (name, value) in parameters {
        match name.as_str() {
            "schema" => own.schema = Some(value.clone()),
            "poll_only" => own.poll_only = Some(flag(&name, &value)?),
            "verify_only" => own.verify_only = Some(flag(&name, &value)?),
            _ if is_for_driver(&name) => drop(url.query_pairs_mut().append_pair(&name, &value)),
            _ if libpq::is_parameter(&name) => {}
            _ if may_be_password => return Err(malformed(format!("unknown parameter; {ENCODE}"))),
            _ => return Err(malformed(format!("the parameter {name:?} is unknown; remove it"))),
        }
        // The driver has further spellings of the settings for TLS.
        given.insert(name.replace("ssl-ca", "sslrootcert").replace('-', ""), value);
    }

    // Any password, even an empty one, keeps the driver from reading the password file.
    let has_password = given.contains_key("password") || std::env::var("PGPASSWORD").is_ok();
    if !has_password {
        url.query_pairs_mut().append_pair("password", "");
    }
    let mut options =
        PgConnectOptions::from_url(&url).map_err(|error| malformed(error.to_string()))?;
    if !has_password && let Some(password) = password_file::find(&options) {
        options = options.password(&password);
    }
    Ok((own, Endpoint::new(options, &Settings::new(given)?)?))
}

/// Whether a wrong separator has made the password part of something that an error would show.
fn has_stray_password(url: &Url, parameters: &[(String, String)]) -> bool {
    (parameters.iter())
        .filter(|(name, _)| name != "password" && !name.starts_with("options"))
        .flat_map(|(name, value)| [name.as_str(), value])
        .chain([url.host_str().unwrap_or_default(), url.path()])
        .any(|part| part.to_ascii_lowercase().contains("password="))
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
