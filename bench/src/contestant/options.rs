//! Arguments of the form `NAME=VALUE`.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

pub(crate) struct Options<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Options<'a> {
    pub(crate) fn parse(words: &[&'a str]) -> Result<Self> {
        let pair = |word: &&'a str| {
            word.split_once('=').with_context(|| format!("{word:?} is not NAME=VALUE"))
        };
        words.iter().map(pair).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn take<T>(&mut self, name: &str) -> Result<Option<T>>
    where
        T: FromStr<Err: Into<anyhow::Error>>,
    {
        let value = self.0.remove(name).map(str::parse).transpose();
        value.map_err(Into::into).with_context(|| format!("{name} has a bad value"))
    }

    /// Refuses what was not taken: a misspelt option would measure the wrong thing.
    pub(crate) fn finish(self) -> Result<()> {
        ensure!(self.0.is_empty(), "unknown options: {:?}", self.0.keys());
        Ok(())
    }
}
