use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A job's identity: a UUID made by the client, so that a retried enqueue makes no second job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(Uuid);

impl JobId {
    /// Makes a new id (UUIDv7), greater than every id that this process has made before.
    pub fn generate() -> Self {
        Self(Uuid::now_v7())
    }

    /// The first of up to 2³¹ ids [in a row](Self::plus), among which no other id falls.
    pub(crate) fn generate_first() -> Self {
        // The last 32 bits are random. Those before them tell one process's ids apart.
        Self(Uuid::from_u128(Uuid::now_v7().as_u128() & !(1 << 31)))
    }

    pub(crate) fn plus(self, places: u32) -> Self {
        Self(Uuid::from_u128(self.0.as_u128().saturating_add(places.into())))
    }

    /// How many places this id is after `first`.
    pub(crate) fn place(self, first: Self) -> Option<u32> {
        self.0.as_u128().checked_sub(first.0.as_u128())?.try_into().ok()
    }

    /// The id with these bytes.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    /// The id's bytes, which sort as the ids do.
    pub fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A worker's identity in the store. It is random, and new each time a worker joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(Uuid);

impl WorkerId {
    /// Makes a random id.
    pub fn generate() -> Self {
        Self(Uuid::new_v4())
    }

    /// The id with these bytes.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    /// The id's bytes.
    pub fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
