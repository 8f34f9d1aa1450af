//! Child processes that end with their run.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use crate::{CancelReason, Context, Error, Interrupted, Result};

/// Leads the child's process group, and kills it when the worker's end of the pipe closes, as it
/// does when the worker is killed. A parent-death signal would miss grandchildren.
const GUARD: &str = "trap '' TERM INT HUP; echo; read -r _; kill -s KILL 0";

/// A platform that signals every process may reach the child this long before the worker.
const SIGNAL_SKEW: Duration = Duration::from_millis(500);

/// The process groups of a run. Each is listed only while its guard is unreaped, so its id cannot
/// have passed to another process.
#[derive(Debug, Default)]
pub(super) struct Groups(Vec<Pid>);

impl Groups {
    pub(super) fn terminate(&self) {
        self.0.iter().for_each(|&group| signal(group, Signal::TERM));
    }

    pub(super) fn kill(&self) {
        self.0.iter().for_each(|&group| signal(group, Signal::KILL));
    }
}

fn signal(group: Pid, signal: Signal) {
    // It fails only where no process is left to signal.
    kill_process_group(group, signal).unwrap_or(());
}

/// A child process of a run, from [`Context::spawn`]. Dropping it kills its process group.
#[derive(Debug)]
#[must_use = "dropping the child kills it"]
pub struct Child {
    /// Its standard input, if the command piped it.
    pub stdin: Option<ChildStdin>,
    /// Its standard output, if the command piped it.
    pub stdout: Option<ChildStdout>,
    /// Its standard error, if the command piped it.
    pub stderr: Option<ChildStderr>,
    process: tokio::process::Child,
    group: Pid,
    ctx: Context,
    _guard: tokio::process::Child,
}

impl Context {
    /// Starts a program in a process group of its own, which never outlives the run.
    ///
    /// The group gets SIGTERM when the run is cancelled, and SIGKILL before the job goes back to the
    /// queue or if the worker is killed. A terminal's Ctrl-C does not reach it, so it gets the soft
    /// stop timeout as the handler does. A process that leaves the group escapes all this.
    ///
    /// Unix only, and `/bin/sh` must exist. Fails if the run is already cancelled. Cancel safe.
    pub async fn spawn(&self, command: &mut Command) -> Result<Child> {
        let guarded = start_guard().await;
        let (guard, group) =
            guarded.map_err(|error| Error::os("start /bin/sh to guard a child process", error))?;
        self.check()?;
        let program = command.as_std().get_program().to_owned();
        let spawned = command.process_group(group.as_raw_pid()).spawn();
        let mut process =
            spawned.map_err(|error| Error::os(format!("start {program:?}"), error))?;
        self.0.state.lock().children.0.push(group);
        let child = Child {
            stdin: process.stdin.take(),
            stdout: process.stdout.take(),
            stderr: process.stderr.take(),
            process,
            group,
            ctx: self.clone(),
            _guard: guard,
        };
        // A cancel that came before the group was listed has missed it.
        self.check()?;
        Ok(child)
    }
}

async fn start_guard() -> io::Result<(tokio::process::Child, Pid)> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", GUARD]).env_clear().process_group(0);
    let mut guard = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let pid = guard.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let (mut stdout, pid) = guard.stdout.take().zip(pid).ok_or(io::ErrorKind::BrokenPipe)?;
    // Until it has spoken, a SIGTERM for the group would end it.
    stdout.read_u8().await?;
    Ok((guard, pid))
}

impl Child {
    /// Its process id, until it has been waited for.
    pub fn id(&self) -> Option<u32> {
        self.process.id()
    }

    /// Closes its standard input and waits for it to exit. Cancel safe.
    ///
    /// Fails with [`Error::Interrupted`] if the run was cancelled first, whatever the status, since
    /// a program may answer SIGTERM by exiting with 0 and half its work done. It does so too if the
    /// platform's own SIGTERM or SIGINT ended the child along with the worker. Pass that error on.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.stdin = None;
        let waited = self.process.wait().await;
        let status = waited.map_err(|error| Error::os("wait for a child process", error))?;
        self.ctx.check()?;
        // A shell reports a signal as 128 more than its number.
        let signal = status.signal().or(status.code().map(|code| code - 128));
        if [Signal::TERM, Signal::INT].iter().any(|stop| signal == Some(stop.as_raw()))
            && tokio::time::timeout(SIGNAL_SKEW, self.ctx.stopping()).await.is_ok()
        {
            self.ctx.check()?;
            return Err(Interrupted::new(CancelReason::Stop).into());
        }
        Ok(status)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.ctx.0.state.lock().children.0.retain(|&group| group != self.group);
        signal(self.group, Signal::KILL);
    }
}
