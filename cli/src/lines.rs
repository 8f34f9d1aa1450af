//! Reads JSON Lines on a thread of its own, a bounded way ahead of the store.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde::de::IgnoredAny;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use winddown::JobSpec;

use crate::decode::decode;
use crate::exit::Code;
use crate::jobs::BATCH;
use crate::store::MAX_PAYLOAD;

/// Room for a line's ending.
const MAX_LINE: usize = MAX_PAYLOAD + "\r\n".len();

/// The most bytes that have been read and not yet stored.
const READ_AHEAD: usize = 8 * MAX_PAYLOAD;

/// For input that is one array of jobs, and not JSON Lines.
pub(crate) const SPLIT: &str =
    "to make a job of each item of an array, pipe `jq -c '.[]' FILE` to `--from -`";

/// A line that holds one JSON value.
pub(crate) struct Line {
    pub(crate) number: u64,
    pub(crate) json: String,
    /// How much of the input has been read, counted as UTF-8.
    pub(crate) offset: u64,
    _room: OwnedSemaphorePermit,
}

pub(crate) struct Lines {
    /// The size of a regular file.
    pub(crate) size: Option<u64>,
    /// Ends after the first error.
    pub(crate) read: mpsc::Receiver<Result<Line>>,
}

/// A file, or standard input for `-`. Also gives the size of a regular file.
pub(crate) fn input(path: &Path) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    if path == "-" {
        return Ok((Box::new(io::stdin()), None));
    }
    let unreadable = |error| Code::Usage.because(format!("could not open {path:?}: {error}"));
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
    Ok((Box::new(file), size))
}

pub(crate) fn open(path: &Path) -> Result<Lines> {
    let (input, size) = input(path)?;
    let (lines, read) = mpsc::channel(2 * BATCH);
    let runtime = tokio::runtime::Handle::current();
    // Not one of tokio's blocking threads, which the exit would wait for while stdin stays open.
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = send_all(input, &lines, &runtime) {
            drop(lines.blocking_send(Err(error)));
        }
    })?;
    Ok(Lines { size, read })
}

fn send_all(
    input: impl Read,
    lines: &mpsc::Sender<Result<Line>>,
    runtime: &tokio::runtime::Handle,
) -> Result<()> {
    let (mut input, room) = (decode(input), Arc::new(Semaphore::new(READ_AHEAD)));
    let (mut bytes, mut offset, mut first) = (Vec::new(), 0, true);
    for number in 1.. {
        bytes.clear();
        let read = input.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut bytes);
        if read.with_context(|| format!("could not read line {number}"))? == 0 {
            break;
        }
        offset += bytes.len() as u64;
        let refuse = |fault| Code::Usage.because(format!("line {number} {fault}"));
        let Some(json) = record(&bytes, first).map_err(refuse)? else { continue };
        first = false;
        let _room =
            runtime.block_on(Arc::clone(&room).acquire_many_owned(json.len().try_into()?))?;
        let line = Line { number, json: json.to_owned(), offset, _room };
        lines.blocking_send(Ok(line)).map_err(|_| anyhow!("the enqueue has ended"))?;
    }
    Ok(())
}

/// The line's JSON, `None` if it is blank, or what is wrong with it.
fn record(line: &[u8], first: bool) -> Result<Option<&str>, String> {
    // The whole input may be one array, which is too long for a job or has many lines.
    let or_split = |fault| match first && line.trim_ascii_start().starts_with(b"[") {
        true => format!("{fault}; {SPLIT}"),
        false => fault,
    };
    if line.len() > MAX_LINE || line.trim_ascii().len() > MAX_PAYLOAD {
        return Err(or_split(format!(
            "is over the limit of {MAX_PAYLOAD} bytes; keep the data elsewhere and pass a reference"
        )));
    }
    let text = str::from_utf8(line).map_err(|_| not_json("its encoding is not valid"))?;
    // Files that were joined end to end keep their byte order marks.
    let json = text.trim_start_matches('\u{feff}').trim_ascii_end();
    if json.is_empty() {
        return Ok(None);
    }
    let Some(fault) = JobSpec::raw("", json).args_error() else {
        return Ok(Some(json.trim_ascii_start()));
    };
    // Its own line number is always 1.
    let fault = fault.replace(" line 1 column ", " column ");
    Err(if is_json(json) {
        format!("cannot be stored: {fault}")
    } else {
        or_split(not_json(&fault))
    })
}

/// Whether the text is JSON by its grammar, which allows more than a job's arguments may hold.
pub(crate) fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn not_json(fault: &str) -> String {
    format!(
        "is not JSON: {fault}; write one whole value on each line, as `jq -c` does, \
         in UTF-8 with LF or CRLF"
    )
}
