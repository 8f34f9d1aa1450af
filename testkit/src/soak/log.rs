//! What a worker process writes down, outside the store: one line of JSON for each event.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use super::clock::{Time, now};
use super::records::Event;

#[derive(Debug)]
pub(super) struct Log(File);

impl Log {
    pub(super) fn create(path: &Path) -> Result<Self> {
        Ok(Self(File::options().append(true).create_new(true).open(path)?))
    }

    /// Appends with one system call, so that the line survives a kill and threads need no lock.
    pub(super) fn write(&self, event: Event) {
        let line = serde_json::to_string(&(now(), event)).map_err(std::io::Error::from);
        if let Err(error) = line.and_then(|line| (&self.0).write_all((line + "\n").as_bytes())) {
            // A log with a hole in it would mislead the checker.
            eprintln!("could not write the soak's log: {error}");
            std::process::abort();
        }
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<(Time, Event)>> {
    let text = std::fs::read_to_string(path)?;
    // A kill can cut the last line short.
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let events = whole.map(serde_json::from_str).collect::<Result<_, _>>();
    events.with_context(|| format!("could not read {}", path.display()))
}
