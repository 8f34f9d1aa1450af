//! `{schema}` stands only where an identifier may, and never inside a function's body or a
//! string, so quoting it as an identifier is enough.

use winddown_core::{Error, Result};

/// The longest name of a schema or a channel. The server would cut a longer one short.
const NAME_LIMIT: usize = 63;

/// A schema's name, which is known to be usable.
#[derive(Clone, Debug)]
pub(crate) struct Schema(String);

impl Schema {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let fault = if name.is_empty() || name.len() > NAME_LIMIT {
            "must be 1 to 63 bytes long"
        } else if name.contains(char::is_control) {
            "must have no control characters"
        } else if name.starts_with("pg_") || name == "$user" {
            "is reserved by PostgreSQL; choose another"
        } else {
            return Ok(Self(name.to_owned()));
        };
        Err(Error::Invalid(format!("the schema name {name:?} {fault}")))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// The channel of its hints. If two long names come to share one, workers only wake in vain.
    pub(crate) fn channel(&self) -> String {
        let mut channel = format!("winddown:{}", self.0);
        channel.truncate(channel.floor_char_boundary(NAME_LIMIT));
        channel
    }

    /// Fills in a template. The name goes in last, so that no part of it is taken for a marker.
    pub(crate) fn fill(&self, template: &str) -> String {
        template
            .replace("{settings}", &(without_comments(include_str!("v2/settings.sql")) + "\n"))
            .replace("{settlements}", include_str!("calls/settlements.sql"))
            .replace("{synchronous}", &without_comments(include_str!("calls/synchronous.sql")))
            .replace("{new_jobs}", include_str!("calls/new_jobs.sql"))
            .replace("{schema}", &format!("\"{}\"", self.0.replace('"', "\"\"")))
    }
}

pub(super) fn without_comments(sql: &str) -> String {
    sql.lines().filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n")
}
