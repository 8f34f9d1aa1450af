//! Where a check goes on, and the text that stands for that.

use std::fmt;
use std::str::FromStr;

use winddown_core::Error;

use crate::cells::Stored;

#[derive(Clone, Default)]
pub(crate) struct Cursor {
    /// An index into the table of rules.
    pub(super) rule: usize,
    /// The first row that the rule has yet to look at, unless that is the first of all.
    pub(super) row: Option<Stored>,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sort, value) = match &self.row {
            None => ("start", String::new()),
            Some(Stored::Integer(integer)) => ("integer", integer.to_string()),
            Some(Stored::Text(text)) => ("text", hex::encode(text)),
            Some(Stored::Blob(blob)) => ("blob", hex::encode(blob)),
        };
        write!(f, "{}:{sort}:{value}", self.rule)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (rule, rest) = text.split_once(':')?;
            let row = match rest.split_once(':')? {
                ("start", "") => None,
                ("integer", value) => Some(Stored::Integer(value.parse().ok()?)),
                ("text", value) => Some(Stored::Text(hex::decode(value).ok()?)),
                ("blob", value) => Some(Stored::Blob(hex::decode(value).ok()?)),
                _ => return None,
            };
            Some(Self { rule: rule.parse().ok()?, row })
        };
        let invalid = || Error::Invalid(format!("no check stopped at {text:?}; start a new one"));
        parse().ok_or_else(invalid)
    }
}
