use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// A running example. Dropping it kills it.
pub(crate) struct Example {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Example {
    pub(crate) fn start(name: &str, folder: &Path, arguments: &[&str]) -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("../examples").join(name);
        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder).kill_on_drop(true);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.context("build the examples first: cargo build --examples")?;
        Ok(Self { stdout: BufReader::new(child.stdout.take().context("no output")?), child })
    }

    pub(crate) async fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        timeout(PATIENCE, self.stdout.read_line(&mut line)).await??;
        Ok(line.trim_end().to_owned())
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(kill_process(pid.context("it has ended")?, signal)?)
    }

    /// Its status, and the rest of its standard output followed by its standard error.
    pub(crate) async fn end(mut self) -> Result<(ExitStatus, String)> {
        let mut text = String::new();
        timeout(PATIENCE, self.stdout.read_to_string(&mut text)).await??;
        let output = self.child.wait_with_output().await?;
        Ok((output.status, text + &String::from_utf8(output.stderr)?))
    }
}

#[test]
fn the_readme_opens_with_the_minimal_example() {
    let block = include_str!("../../README.md").split("```rust,no_run\n").nth(1).unwrap();
    let (_, program) = include_str!("../../examples/minimal.rs").split_once("\n\n").unwrap();
    assert_eq!(block.split("```").next(), Some(program));
}

#[tokio::test]
async fn minimal_puts_its_job_back_and_takes_it_up_again() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (jobs, signal) in [(1, Signal::INT), (2, Signal::TERM)] {
        let mut example = Example::start("minimal", folder.path(), &[])?;
        for _ in 0..jobs {
            assert_eq!(example.line().await?, "resizing cat.png, attempt 1");
        }
        example.signal(signal)?;
        let (status, text) = example.end().await?;
        assert!(
            status.success() && text.contains(&format!("{jobs} interrupted: resize")),
            "{text}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn two_phase_finishes_the_short_job_and_cancels_the_long_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (status, text) = Example::start("two_phase", folder.path(), &[])?.end().await?;
    let expected = ["so cancelling", "1 completed", "1 interrupted", "1 back in the queue"];
    assert!(status.success() && expected.iter().all(|part| text.contains(part)), "{text}");
    Ok(())
}

#[tokio::test]
async fn supervisor_closes_the_pool_after_both_tasks_have_used_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut example = Example::start("supervisor", folder.path(), &[])?;
    assert_eq!(example.line().await?, "wrote a feed item");
    example.signal(Signal::TERM)?;
    let (status, text) = example.end().await?;
    let (before, after) = text.split_once("pool closed").context("the pool did not close")?;
    assert!(
        before.contains("the feed's position") && before.contains("the last metrics"),
        "{text}"
    );
    assert!(status.success() && after.contains("stopped by SIGTERM"), "{text}");
    Ok(())
}
