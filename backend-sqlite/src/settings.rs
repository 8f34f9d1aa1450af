use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use winddown_core::{Error, Result};

/// How hard SQLite works to keep a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Synchronous {
    /// A commit survives a power loss.
    #[default]
    Full,
    /// A commit survives the death of the process, but a power loss can undo the latest ones.
    Normal,
}

/// The settings of a [`SqliteStore`](crate::SqliteStore).
#[derive(Clone, Debug)]
#[must_use]
pub struct SqliteBuilder {
    pub(crate) path: PathBuf,
    pub(crate) synchronous: Synchronous,
    pub(crate) verify_only: bool,
}

impl SqliteBuilder {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, synchronous: Synchronous::default(), verify_only: false }
    }

    pub(crate) fn from_url(url: &str) -> Result<Self> {
        let invalid = |fault: &str| {
            let form = "sqlite://jobs.db or sqlite:///var/lib/app/jobs.db?synchronous=normal";
            Error::Invalid(format!("the SQLite URL {fault}; write it like {form}"))
        };
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        if !scheme.eq_ignore_ascii_case("sqlite") {
            return Err(invalid("does not begin with sqlite:"));
        }
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let path = percent_decode_str(path).decode_utf8().map_err(|_| invalid("is not UTF-8"))?;
        let mut builder = Self::new(path.as_ref().into());
        for (name, value) in form_urlencoded::parse(query.to_ascii_lowercase().as_bytes()) {
            match (&*name, &*value) {
                ("synchronous", "full") => builder.synchronous = Synchronous::Full,
                ("synchronous", "normal") => builder.synchronous = Synchronous::Normal,
                ("verify_only", "true") => builder.verify_only = true,
                ("verify_only", "false") => builder.verify_only = false,
                // What sqlx needs in order to create the file, so that one URL serves both.
                ("mode", "rwc") => {}
                _ => {
                    return Err(invalid(&format!("has an unknown parameter or value in {name:?}")));
                }
            }
        }
        Ok(builder)
    }

    /// Sets the durability of commits. Default: [`Synchronous::Full`].
    pub fn synchronous(mut self, synchronous: Synchronous) -> Self {
        self.synchronous = synchronous;
        self
    }

    /// Sets whether to fail, instead of creating or migrating, if the store is missing or older than
    /// this release. Default: `false`.
    pub fn verify_only(mut self, verify_only: bool) -> Self {
        self.verify_only = verify_only;
        self
    }

    /// Refuses a path that cannot hold a store, before anything is created there.
    pub(crate) fn check_path(&self) -> Result<()> {
        if ["", ":memory:"].iter().any(|name| self.path.as_os_str() == *name) {
            let message = "winddown needs a file for its SQLite database, not memory; \
                           in tests, use one in a temporary folder";
            return Err(Error::Invalid(message.to_owned()));
        }
        // The bundled SQLite reads such a path as a URI, whatever flags it is opened with.
        if self.path.as_os_str().as_encoded_bytes().starts_with(b"file:") {
            let message = "winddown takes a path, not one of SQLite's file: URIs; \
                           leave out file:, or put ./ before a name that begins so";
            return Err(Error::Invalid(message.to_owned()));
        }
        if self.verify_only && self.path.try_exists().is_ok_and(|exists| !exists) {
            return Err(Error::not_migrated(format!("{:?}", self.path), 0));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_name_a_file_and_a_durability() {
        for (url, path, synchronous) in [
            ("sqlite://jobs.db", "jobs.db", Synchronous::Full),
            ("sqlite:jobs.db?mode=rwc", "jobs.db", Synchronous::Full),
            ("sqlite:///a b/c%3F.db?synchronous=NORMAL", "/a b/c?.db", Synchronous::Normal),
        ] {
            let found = SqliteBuilder::from_url(url).unwrap();
            assert_eq!((found.path, found.synchronous), (path.into(), synchronous));
            assert!(!found.verify_only);
        }
        for url in ["jobs.db", "sqlite://jobs.db?synchronous=off", "sqlite://%ff"] {
            assert!(matches!(SqliteBuilder::from_url(url), Err(Error::Invalid(_))), "{url}");
        }
    }
}
