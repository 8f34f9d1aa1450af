//! Child processes that end with their run.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use crate::{Context, Error, Result};

const GUARD_PATIENCE: Duration = Duration::from_secs(2);

/// A platform that signals every process may reach the child this long before the worker.
const SIGNAL_SKEW: Duration = Duration::from_millis(500);

/// The process groups of a run. Each is listed only while its leader is unreaped, so its id cannot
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

const MOST_OUTPUT: usize = 16 << 20;

/// A child process of a run, from [`Context::spawn_child`]. Dropping it kills its process group.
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
    /// The group that it leads if it makes one of its own, as `timeout` does.
    own_group: Option<Pid>,
    guard: Guard,
    ctx: Context,
}

impl Context {
    /// Starts a program in a process group of its own, which never outlives the run.
    ///
    /// The group gets SIGTERM when the run is cancelled, and SIGKILL before the job goes back to the
    /// queue or if the worker is killed. A terminal's Ctrl-C does not reach it, so it gets the soft
    /// stop timeout as the handler does. The program is followed if it makes a new group for itself,
    /// but a descendant that does so escapes all this.
    ///
    /// The system stops a child that uses the terminal from there, so give it `Stdio::null()` or a pipe
    /// as its standard input.
    ///
    /// Unix only, and `/bin/sh` must exist. Fails if the run is already cancelled. Cancel safe.
    pub async fn spawn_child(&self, command: &mut Command) -> Result<Child> {
        let guard = match Guard::start().await {
            Ok(guard) => guard,
            Err(error) => {
                self.blame_stop().await?;
                return Err(Error::os("start /bin/sh to guard a child process", error));
            }
        };
        self.check()?;
        let program = command.as_std().get_program().to_owned();
        let spawned = command.process_group(guard.group.as_raw_pid()).spawn();
        let mut process =
            spawned.map_err(|error| Error::os(format!("start {program:?}"), error))?;
        let own_group = pid(&process);
        self.0.state.lock().children.0.extend(own_group.into_iter().chain([guard.group]));
        let mut child = Child {
            stdin: process.stdin.take(),
            stdout: process.stdout.take(),
            stderr: process.stderr.take(),
            process,
            own_group,
            guard,
            ctx: self.clone(),
        };
        if let Some(group) = own_group {
            child.guard.also_kill(group).await;
        }
        // A cancel that came before the groups were listed has missed them.
        self.check()?;
        Ok(child)
    }

    /// Fails as interrupted if a stop has begun, or begins soon enough to have sent a signal.
    async fn blame_stop(&self) -> Result<()> {
        match tokio::time::timeout(SIGNAL_SKEW, self.stopping()).await {
            Ok(interrupted) => Err(interrupted.into()),
            Err(_no_stop) => Ok(()),
        }
    }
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
    /// platform's own SIGTERM or SIGINT reached the child along with the worker. Pass that error on.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.stdin = None;
        let waited = self.process.wait().await;
        let status = waited.map_err(|error| Error::os("wait for a child process", error))?;
        // Now that it is reaped, its id may pass to another process.
        self.end_own_group();
        let cancelled = self.ctx.check();
        let signalled = self.guard.was_signalled().await;
        cancelled?;
        // A shell reports a signal as 128 more than its number.
        let signal = status.signal().or(status.code().map(|code| code - 128));
        if signalled || [Signal::TERM, Signal::INT].iter().any(|stop| signal == Some(stop.as_raw()))
        {
            self.ctx.blame_stop().await?;
        }
        Ok(status)
    }

    /// As [`wait`](Self::wait), and reads whichever of its standard output and error are piped. Fails
    /// with [`Error::TooLarge`] once either passes 16 MiB. Dropping the future kills the child.
    pub async fn wait_with_output(mut self) -> Result<Output> {
        let (stdout, stderr) = (read_all(self.stdout.take()), read_all(self.stderr.take()));
        let wait = async move {
            // Dropping it then ends any descendant that keeps the pipes open.
            self.wait().await
        };
        let (status, stdout, stderr) = tokio::try_join!(wait, stdout, stderr)?;
        Ok(Output { status, stdout, stderr })
    }

    fn end_own_group(&mut self) {
        if let Some(group) = self.own_group.take() {
            self.end(group);
        }
    }

    fn end(&self, group: Pid) {
        self.ctx.0.state.lock().children.0.retain(|&listed| listed != group);
        signal(group, Signal::KILL);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end_own_group();
        self.end(self.guard.group);
    }
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let read = pipe.take(MOST_OUTPUT as u64 + 1).read_to_end(&mut bytes).await;
        read.map_err(|error| Error::os("read from a child process", error))?;
    }
    if bytes.len() <= MOST_OUTPUT {
        return Ok(bytes);
    }
    Err(Error::TooLarge {
        what: "a child's output so far".to_owned(),
        size: bytes.len(),
        limit: MOST_OUTPUT,
        advice: "send it to a file, or read the pipe yourself".to_owned(),
    })
}

fn pid(process: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(process.id()?.try_into().ok()?)
}

/// A shell that leads the child's process group, and kills it when the worker's end of the pipe
/// closes, as it does when the worker is killed. A parent-death signal would miss grandchildren.
///
/// It also witnesses the signals that a platform sends to every process, writing `T` for each. A
/// child that catches one and exits would otherwise look as if it had ended of its own accord.
#[derive(Debug)]
struct Guard {
    group: Pid,
    orders: ChildStdin,
    answers: ChildStdout,
    signalled: bool,
    _process: tokio::process::Child,
}

impl Guard {
    async fn start() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", include_str!("guard.sh")]).env_clear().process_group(0);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let parts = pid(&process).zip(process.stdin.take()).zip(process.stdout.take());
        let ((group, orders), mut answers) = parts.ok_or(io::ErrorKind::BrokenPipe)?;
        // Until it has spoken, a SIGTERM for the group would end it.
        answers.read_u8().await?;
        Ok(Self { group, orders, answers, signalled: false, _process: process })
    }

    async fn also_kill(&mut self, group: Pid) {
        // It fails only if the guard has been killed, and the child's end will tell of that.
        drop(self.orders.write_all(format!("-{}\n", group.as_raw_pid()).as_bytes()).await);
    }

    /// Withdraws [`also_kill`](Self::also_kill) with an empty line. The guard answers in kind, but
    /// only after it has told of any signal that came before.
    async fn was_signalled(&mut self) -> bool {
        let answer = async {
            self.orders.write_all(b"\n").await?;
            self.answers.read_u8().await
        };
        // One that has been killed or stopped has nothing to tell.
        let answer = tokio::time::timeout(GUARD_PATIENCE, answer).await;
        self.signalled |= matches!(answer, Ok(Ok(b'T')));
        self.signalled
    }
}
