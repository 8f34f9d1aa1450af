//! Reading ids and states from text. It is apart from them because errors name them.

use std::str::FromStr;

use uuid::Uuid;

use crate::error::Error;
use crate::id::{JobId, WorkerId};
use crate::state::JobState;

impl FromStr for JobId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = |error| Error::Invalid(format!("a job id must be a UUID: {error}"));
        Uuid::parse_str(text).map(|id| Self::from_bytes(id.into_bytes())).map_err(invalid)
    }
}

impl FromStr for WorkerId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = |error| Error::Invalid(format!("a worker id must be a UUID: {error}"));
        Uuid::parse_str(text).map(|id| Self::from_bytes(id.into_bytes())).map_err(invalid)
    }
}

impl FromStr for JobState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().copied().find(|state| state.as_str() == text);
        found.ok_or_else(|| Error::Invalid(format!("{text:?} is not a job state")))
    }
}
