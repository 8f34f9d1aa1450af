use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::folder::Folder;
use super::process::Process;

const FILE: &str = "offset";

/// A wall clock that a test can step, for the programs that are started with its
/// [`variables`](Self::variables). Their monotonic clocks stay true. It needs `faketime`.
#[derive(Debug)]
pub struct SteppedClock {
    variables: Vec<(String, String)>,
    /// Owns the library's shared memory, which a program that is killed would otherwise leave behind.
    _faketime: Process,
    folder: Folder,
}

impl SteppedClock {
    /// Makes a clock that shows the true time.
    pub fn new() -> Result<Self> {
        let child = Command::new("faketime")
            .args(["-m", "-f", "+0", "sh", "-c", "printenv LD_PRELOAD FAKETIME_SHARED; read -r _"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn();
        let mut faketime = Process(child.context("this needs faketime: apt-get install faketime")?);
        let output = faketime.0.stdout.take().context("faketime has no output")?;
        let mut lines = BufReader::new(output).lines();
        let mut line = || anyhow::Ok(lines.next().context("faketime failed to start sh")??);
        let (library, shared, folder) = (line()?, line()?, Folder::new()?);
        let file = folder.path().join(FILE).display().to_string();
        let variables = [
            // jemalloc, which Redis has, hangs beside the library. So the C library's allocator goes first.
            ("LD_PRELOAD", &*format!("{library} libc.so.6")),
            ("FAKETIME_SHARED", &shared),
            ("FAKETIME_TIMESTAMP_FILE", &file),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            // A real step leaves the times of files as they are.
            ("NO_FAKE_STAT", "1"),
            ("FAKE_UTIME", "0"),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let clock = Self { variables, _faketime: faketime, folder };
        clock.set(0)?;
        Ok(clock)
    }

    /// The environment variables that put a program on this clock.
    pub fn variables(&self) -> &[(String, String)] {
        &self.variables
    }

    /// Sets the clock so many seconds ahead of the true time, at once for all its programs.
    pub fn set(&self, seconds: i64) -> Result<()> {
        // A program must never read half of the file.
        let next = self.folder.write("next", format!("{seconds:+}\n"))?;
        Ok(fs::rename(next, self.folder.path().join(FILE))?)
    }
}
