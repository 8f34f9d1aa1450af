//! A drill's hold on a worker process.

use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::program::{Act, Plan, VARIABLE};
use crate::backend::Fixture;
use crate::cases::rig::{AGES, ms, soon};

impl Plan {
    pub(super) fn new(fixture: &Fixture, act: Act) -> Self {
        Self {
            url: fixture.backend.url(),
            act,
            lease: ms(15_000),
            lock_folder: None,
            keep_running_without_lease: false,
            soft_stop_timeout: ms(200),
            concurrency: 16,
            keep: AGES * 10,
            current_thread: false,
            brief: false,
            flood: false,
            announce: false,
        }
    }

    /// For a worker that is to die with no other beside it. Its lease is short, so that its jobs
    /// soon come back, and yet it cannot lose that lease by being held up.
    pub(super) fn doomed(fixture: &Fixture, act: Act) -> Self {
        Self { lease: ms(1500), keep_running_without_lease: true, ..Self::new(fixture, act) }
    }

    pub(super) fn start(&self) -> Result<Process> {
        self.start_with([])
    }

    pub(super) fn start_with<const N: usize>(
        &self,
        variables: [(&str, &str); N],
    ) -> Result<Process> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env(VARIABLE, serde_json::to_string(self)?).envs(variables);
        // In a group of its own, the system wakes and ends it if it is left frozen.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
        let mut child = command.spawn()?;
        Ok(Process {
            id: child.id().context("no process id")?,
            input: child.stdin.take().context("no input")?,
            output: BufReader::new(child.stdout.take().context("no output")?).lines(),
            child,
        })
    }
}

/// Dropping it kills the process.
pub(super) struct Process {
    pub(super) id: u32,
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_raw(self.id.try_into()?).context("no process id")?, signal)?)
    }

    /// Lets its [`Act::Wait`] and [`Act::Block`] return.
    pub(super) async fn open_gate(&mut self) -> Result<()> {
        Ok(self.input.write_all(b"\n").await?)
    }

    /// Skips to the next line that begins with `word`, and returns the rest of it.
    pub(super) async fn says(&mut self, word: &str) -> Result<String> {
        let read = async {
            loop {
                let line = self.output.next_line().await?.context("the process has ended")?;
                if let Some(rest) = line.strip_prefix(word) {
                    return Ok(rest.trim().to_owned());
                }
            }
        };
        soon(&format!("a process to say {word:?}"), read).await?
    }

    /// Returns once the process and all that share its output have gone.
    pub(super) async fn output_ends(&mut self) -> Result<()> {
        while soon("the output to end", self.output.next_line()).await??.is_some() {}
        Ok(())
    }

    pub(super) async fn exit(&mut self) -> Result<ExitStatus> {
        Ok(soon("a process to exit", self.child.wait()).await??)
    }

    /// Sends `signal`, and waits for the process to exit after a clean stop.
    pub(super) async fn stop(&mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let status = self.exit().await?;
        ensure!(status.success(), "{status}: {:?}", self.says("report").await);
        Ok(())
    }

    pub(super) async fn kill(&mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}
