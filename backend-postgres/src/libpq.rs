//! libpq's settings, from where libpq takes them. The driver passes over some without a word.

use std::collections::HashMap;
use std::env;
use std::net::IpAddr;
use std::path::PathBuf;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use winddown_core::{Error, Result};

/// A setting that can ask for a protection which the driver lacks.
struct Unsupported {
    name: &'static str,
    /// The values, beside the empty one, that ask for no such thing.
    harmless: &'static [&'static str],
    lack: &'static str,
    cure: &'static str,
}

const VERIFY: &str = "check the server with sslmode=verify-full instead";

const UNSUPPORTED: [Unsupported; 10] = [
    Unsupported {
        name: "channel_binding",
        harmless: &["disable", "prefer"],
        lack: "has no channel binding",
        cure: VERIFY,
    },
    Unsupported {
        name: "gssencmode",
        harmless: &["disable", "prefer"],
        lack: "has no GSSAPI encryption",
        cure: VERIFY,
    },
    Unsupported {
        name: "require_auth",
        harmless: &[],
        lack: "cannot limit how the server asks for the password",
        cure: VERIFY,
    },
    Unsupported {
        name: "requirepeer",
        harmless: &[],
        lack: "cannot check who is behind a socket",
        cure: "keep the socket in a folder that only the server can write to",
    },
    Unsupported {
        name: "service",
        harmless: &[],
        lack: "reads no service file",
        cure: "put the service's settings in the URL",
    },
    Unsupported {
        name: "ssl_min_protocol_version",
        harmless: &["TLSv1", "TLSv1.1", "TLSv1.2"],
        lack: "cannot refuse TLS 1.2",
        cure: "set ssl_min_protocol_version on the server",
    },
    Unsupported {
        name: "sslcertmode",
        harmless: &["allow"],
        lack: "shows a client certificate whenever it has one and is asked",
        cure: "give or leave out sslcert and sslkey",
    },
    Unsupported {
        name: "sslcrldir",
        harmless: &[],
        lack: "reads no folder of revocations",
        cure: "join them in one file and name that in sslcrl",
    },
    Unsupported {
        name: "sslnegotiation",
        harmless: &["postgres"],
        lack: "always asks the server before it starts TLS",
        cure: "use sslmode=require or stronger",
    },
    Unsupported {
        name: "sslsni",
        harmless: &["1"],
        lack: "always sends the host name",
        cure: "give the server's IP address as the host if its name is secret",
    },
];

/// Whether this is a URL parameter that is read here, and that the driver does not know.
pub(crate) fn is_parameter(name: &str) -> bool {
    name == "sslcrl" || UNSUPPORTED.iter().any(|setting| setting.name == name)
}

/// What a URL or a pool has set. The environment has the rest.
pub(crate) struct Settings(HashMap<String, String>);

impl Settings {
    /// Fails if a setting cannot be honoured, or if the driver would put a default in its place.
    pub(crate) fn new(given: HashMap<String, String>) -> Result<Self> {
        let settings = Self(given);
        for Unsupported { name, harmless, lack, cure } in UNSUPPORTED {
            let asks = |value: String| !value.is_empty() && !harmless.contains(&value.as_str());
            if settings.get(name).is_some_and(asks) {
                let (place, undo) = match settings.0.contains_key(name) {
                    true => (format!("the URL parameter {name}"), "remove it"),
                    false => (format!("the variable {}", variable(name)), "unset it"),
                };
                return Err(Error::Invalid(format!(
                    "{place} cannot be honoured, since winddown's PostgreSQL driver {lack}; \
                     {undo}, and {cure}"
                )));
            }
        }
        let modes = "disable, allow, prefer, require, verify-ca or verify-full";
        settings.check("sslmode", modes, |value| value.parse::<PgSslMode>().is_ok())?;
        settings.check("port", "one port number", |value| {
            value.is_empty() || value.parse::<u16>().is_ok()
        })?;
        settings.check("hostaddr", "one IP address", |value| {
            value.is_empty() || value.parse::<IpAddr>().is_ok()
        })?;
        Ok(settings)
    }

    /// Those of an application's pool. Its `sslmode=prefer` is taken for the driver's default.
    pub(crate) fn of_pool(options: &PgConnectOptions) -> Result<Self> {
        // Only its URL shows the files. The driver panics on a host or user that a URL cannot hold.
        let url = options.clone().socket("socket").username("user").to_url_lossy();
        let given = (url.query_pairs().into_owned())
            .filter(|(name, value)| name != "sslmode" || value != "prefer")
            .map(|(name, value)| (name, value.strip_prefix("file: ").unwrap_or(&value).to_owned()));
        Self::new(given.collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let in_environment = || Some(env::var_os(variable(name))?.to_string_lossy().into_owned());
        self.0.get(name).cloned().or_else(in_environment)
    }

    /// The file that a setting names, or else the user's file `default` if there is one.
    pub(crate) fn file(&self, name: &str, default: &str) -> Option<String> {
        self.get(name).filter(|file| !file.is_empty()).or_else(|| {
            let file = user_file(&format!(".postgresql/{default}"), default)?;
            file.exists().then(|| file.to_string_lossy().into_owned())
        })
    }

    /// Whether `PGREQUIRESSL`, the old way to say `sslmode=require`, is on.
    pub(crate) fn requires_ssl(&self) -> bool {
        self.get("requiressl").is_some_and(|value| value.starts_with('1'))
    }

    /// Only a variable can fail this: the driver has refused a bad value in a URL.
    fn check(&self, name: &str, right: &str, is_right: fn(&str) -> bool) -> Result<()> {
        match self.get(name) {
            Some(value) if !is_right(&value) => Err(Error::Invalid(format!(
                "the variable {} is {value:?}, which is not a valid {name}; set it to {right}",
                variable(name)
            ))),
            _ => Ok(()),
        }
    }
}

fn variable(name: &str) -> String {
    format!("PG{}", name.replace('_', "").to_ascii_uppercase())
}

/// Where libpq looks for one of the user's files.
pub(crate) fn user_file(in_home: &str, on_windows: &str) -> Option<PathBuf> {
    match cfg!(windows) {
        true => Some(PathBuf::from(env::var_os("APPDATA")?).join("postgresql").join(on_windows)),
        false => Some(env::home_dir()?.join(in_home)),
    }
}

/// The folder of the server's Unix socket, unless it is reached over TCP.
pub(crate) fn socket(options: &PgConnectOptions) -> Option<String> {
    let host = Some(options.get_host()).filter(|host| host.starts_with('/')).map(str::to_owned);
    options.get_socket().map(|folder| folder.display().to_string()).or(host)
}
