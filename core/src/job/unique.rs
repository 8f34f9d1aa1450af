use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::check::check_duration;
use crate::error::{Error, Result};

/// Makes a job the only one of its kind and tenant with some key. See [`JobOptions::unique`](crate::JobOptions::unique).
///
/// By default the key is held until the job is final, cancelled or deleted. Meanwhile the first job stays:
/// enqueueing another stores nothing, and gives the id of the first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Unique {
    key: Option<String>,
    pub(crate) window: Option<Duration>,
    pub(crate) replace: bool,
    pub(crate) max_wait: Option<Duration>,
}

impl Unique {
    /// Unique by a key of your own, which may be any text.
    pub fn by_key(key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..Self::by_args() }
    }

    /// Unique by its arguments, whatever the order of their fields or of a `HashSet`. The order of
    /// any other sequence counts, so sort a `Vec` that you collect from a set.
    pub fn by_args() -> Self {
        Self { key: None, window: None, replace: false, max_wait: None }
    }

    /// Holds the key for this long from the enqueue instead, whatever becomes of the job.
    pub fn within(mut self, window: Duration) -> Self {
        self.window = Some(window);
        self
    }

    /// Stores the new job, and cancels the old one unless that is running or final. With a
    /// [delay](crate::JobOptions::delay), this debounces: only the last of a burst runs. Give it a
    /// [`max_wait`](Self::max_wait) if a burst may never end.
    ///
    /// A holder that is running may finish that run, beside the new job, but never starts again. To
    /// keep the two from overlapping, also give them a [key](crate::JobOptions::key).
    pub fn replace(mut self) -> Self {
        self.replace = true;
        self
    }

    /// For a job that [replaces](Self::replace): however often it is replaced, it is due at most this
    /// long after the first job of the burst was enqueued. A burst ends when its job starts. Default: no limit.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = Some(wait);
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        for (what, time) in [("a unique key's window", self.window), ("max_wait", self.max_wait)] {
            time.map_or(Ok(()), |time| check_duration(what, time, Duration::from_millis(1)))?;
        }
        if self.max_wait.is_some() && !self.replace {
            return Err(Error::Invalid(
                "max_wait is for a job that replaces; add replace()".into(),
            ));
        }
        Ok(())
    }

    /// The stored key. It must never change for the same input.
    pub(crate) fn digest(
        &self,
        kind: &str,
        tenant: &str,
        args: &str,
    ) -> serde_json::Result<String> {
        // A name has no NUL, so no other kind, tenant and key give the same bytes.
        let mut hasher = Sha256::new().chain_update(kind);
        if !tenant.is_empty() {
            hasher.update(format!("\0tenant\0{tenant}"));
        }
        match &self.key {
            Some(key) => hasher.update(format!("\0key\0{key}")),
            None => {
                hasher.update("\0args\0");
                hash_json(serde_json::from_str(args)?, 0, &mut hasher)?;
            }
        }
        Ok(hasher.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect())
    }
}

/// Sorts fields, since a `HashMap` writes them in any order. Numbers stay as text, because parsing
/// would make different ones equal.
fn hash_json(json: &RawValue, depth: u8, hasher: &mut Sha256) -> serde_json::Result<()> {
    // A `RawValue` in the arguments is not held to the parser's own limit.
    if depth == 128 {
        return Err(serde::de::Error::custom("recursion limit exceeded"));
    }
    let text = json.get();
    if text.starts_with('{') {
        hasher.update("{");
        for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text)? {
            hasher.update(serde_json::to_string(&name)?);
            hash_json(value, depth + 1, hasher)?;
        }
    } else if text.starts_with('[') {
        hasher.update("[");
        for item in serde_json::from_str::<Vec<&RawValue>>(text)? {
            hash_json(item, depth + 1, hasher)?;
        }
    } else {
        hasher.update(text);
    }
    hasher.update(";");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn very_deep_nesting_is_refused() {
        assert!(
            Unique::by_args()
                .digest("kind", "", &("[".repeat(20_000) + &"]".repeat(20_000)))
                .is_err()
        );
    }

    /// The first 16 bytes of `printf 'kind\0args\0{"a"[2;1;;;' | sha256sum`.
    #[test]
    fn the_digest_is_the_one_that_stores_hold() {
        assert_eq!(
            Unique::by_args().digest("kind", "", r#"{"a":[2,1]}"#).unwrap(),
            "594e89ac9f54639f9b4614a6d9b86a5e"
        );
    }

    #[test]
    fn only_field_order_and_spacing_are_ignored() {
        let digest = |args| Unique::by_args().digest("kind", "", args).unwrap();
        assert_eq!(
            digest(r#"{"a":[{"x":1,"y":2}],"b":0}"#),
            digest(r#" {"b": 0, "a": [{"y":2,"x":1}]}"#)
        );
        let different = [
            "[1,2]",
            "[2,1]",
            "[12]",
            "[[1],2]",
            "[[1,2]]",
            r#"["1",2]"#,
            "100000000000000000000001",
            "100000000000000000000002",
        ];
        let digests: std::collections::BTreeSet<_> = different.map(digest).into();
        assert_eq!(digests.len(), different.len());
    }
}
