//! Child processes that end with their run.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::sleep;

use super::context::Context;
use super::guard::Guard;
use super::session::{Pipe, Session};
use super::shortage::is_shortage;
use crate::error::{Error, Interrupted, Permanent, Result};
use crate::retry::Pauses;

/// How long a child's descendants may go on after it has exited.
const GRACE: Duration = Duration::from_secs(1);

/// How long the pipes are read once the session has ended. Only a detached process keeps them open.
const LINGER: Duration = Duration::from_secs(2);

/// A platform that signals every process may reach the child this long before the worker.
const SIGNAL_SKEW: Duration = Duration::from_millis(500);

const MOST_OUTPUT: usize = 16 << 20;

/// A child process of a run, from [`Context::spawn_child`]. Dropping it kills it and its descendants.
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
    /// Until it has been ended.
    session: Option<Session>,
    input: Option<Pipe>,
    exit: Option<Exit>,
    guard: Guard,
    ctx: Context,
}

/// What is known once the child has exited. It is kept, so that a wait can be dropped and made again.
#[derive(Debug)]
struct Exit {
    grace_ends: Instant,
    /// Whether its output was still passing through another process.
    filtered: bool,
    /// A cancel that may have cut its work or its output short.
    cancel: Result<(), Interrupted>,
    output_was_cut: bool,
}

impl Context {
    /// Starts a program in a session of its own, which never outlives the run.
    ///
    /// The program and its descendants get SIGTERM when the run is cancelled, and SIGKILL before the
    /// job goes back to the queue or if the worker is killed. A descendant detaches itself from all
    /// this by starting a session, as `setsid` and daemons do. On systems other than Linux, a new
    /// process group detaches it too.
    ///
    /// The session has no terminal, so a Ctrl-C does not reach it, and it gets the soft stop timeout
    /// as the handler does. The program leads it, and so cannot call `setsid` or `setpgid`.
    /// This sets the command's process group, and `WINDDOWN_GUARD` in its environment.
    ///
    /// Unix only, and `/bin/sh` and `grep` must exist. Fails if the run is already cancelled.
    /// If the worker is short of descriptors or processes, pass the error on, and the job goes back
    /// with no attempt used. An at-most-once job cannot, so for that this waits. Cancel safe.
    pub async fn spawn_child(&self, command: &mut Command) -> Result<Child> {
        self.0.point("before it starts a process", "").await;
        let mut pauses = Pauses::new();
        loop {
            match self.try_spawn_child(command).await {
                Err(error) if self.0.options.policy.at_most_once() && is_shortage(&error) => {
                    tokio::time::sleep(pauses.next()).await;
                    self.0.check()?;
                }
                child => {
                    self.0.point("after it has started a process", "").await;
                    return child;
                }
            }
        }
    }

    async fn try_spawn_child(&self, command: &mut Command) -> Result<Child> {
        let guard = match Guard::start(self.0.claim.token.worker).await {
            Ok(guard) => guard,
            Err(error) => {
                self.blame_stop().await?;
                return Err(Error::os("start /bin/sh to guard a child process", error));
            }
        };
        self.0.check()?;
        let program = command.as_std().get_program().to_owned();
        let (session, mut process) =
            guard.spawn(command).map_err(|error| Error::os(format!("start {program:?}"), error))?;
        self.0.state.lock().children.0.push(session);
        let input = Pipe::input_of(&process);
        let mut child = Child {
            stdin: process.stdin.take(),
            stdout: process.stdout.take(),
            stderr: process.stderr.take(),
            process,
            session: Some(session),
            input,
            exit: None,
            guard,
            ctx: self.clone(),
        };
        child.guard.watch(session).await;
        // A cancel that came before the session was listed has missed it.
        self.0.check()?;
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

    /// Closes its standard input and waits for it to exit. What it leaves running has one second to
    /// finish, or the rest of the hard stop timeout after a cancel, and is then killed. Cancel safe.
    ///
    /// Fails with [`Error::Interrupted`] if the run was cancelled first, whatever the status, since
    /// a program may answer SIGTERM by exiting with 0 and half its work done. It does so too if the
    /// platform's own SIGTERM or SIGINT reached the child along with the worker. Pass that error on.
    ///
    /// On Linux, a process that is left reading a pipe gets one second more, since it may be passing on
    /// the child's output, as `sort` is after `exec > >(sort)`. If it must be killed although the child
    /// succeeded, this fails with a [`Permanent`] error: another attempt would repeat the child's effects.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.stdin = None;
        let waited = self.process.wait().await;
        let status = waited.map_err(|error| Error::os("wait for a child process", error))?;
        self.end_session().await;
        let signalled = self.guard.was_signalled().await;
        self.exit.iter().try_for_each(|exit| exit.cancel.clone())?;
        // A shell reports a signal as 128 more than its number.
        let signal = status.signal().or(status.code().map(|code| code - 128));
        let stops = [Signal::SIGTERM, Signal::SIGINT].map(|stop| Some(stop as i32));
        if signalled || stops.contains(&signal) {
            self.ctx.blame_stop().await?;
        }
        if status.success() && self.exit.as_ref().is_some_and(|exit| exit.output_was_cut) {
            let cause = Permanent::new(
                "it succeeded, but left behind a process that reads a pipe and may have been passing \
                 on its output; make the program end that process or wait for it, as `work | sort` does",
            );
            return Err(Error::os("let the program finish its output", io::Error::other(cause)));
        }
        Ok(status)
    }

    /// As [`wait`](Self::wait), and reads whichever of its standard output and error are piped. Fails
    /// with [`Error::TooLarge`] once either passes 16 MiB. Dropping the future kills the child.
    pub async fn wait_with_output(mut self) -> Result<Output> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let out = read_all(self.stdout.take(), &mut stdout);
        let errors = read_all(self.stderr.take(), &mut stderr);
        let status = self.wait_beside(async { tokio::try_join!(out, errors).map(drop) }).await?;
        Ok(Output { status, stdout, stderr })
    }

    /// As [`wait`](Self::wait), while `piping` uses the pipes that you have taken. An error from it
    /// kills the child, as does dropping the future.
    ///
    /// A detached process can keep the pipes open for ever, so `piping` is dropped if it has not
    /// ended two seconds after the wait.
    pub async fn wait_beside(
        mut self,
        piping: impl Future<Output = Result<()>>,
    ) -> Result<ExitStatus> {
        let mut piping = std::pin::pin!(piping);
        let mut wait = std::pin::pin!(self.wait());
        tokio::select! {
            piped = &mut piping => {
                piped?;
                wait.await
            }
            status = &mut wait => {
                let status = status?;
                tokio::time::timeout(LINGER, piping).await.ok().transpose()?;
                Ok(status)
            }
        }
    }

    async fn end_session(&mut self) {
        let (Some(session), now) = (self.session, Instant::now()) else { return };
        // Children that end together then share a census.
        tokio::task::yield_now().await;
        let (ctx, filters) = (&self.ctx, |since| session.filters(self.input.as_ref(), since));
        let exit = self.exit.get_or_insert_with(|| {
            let (filtered, cancel) = (!filters(now).is_empty(), ctx.0.check());
            // A shell dies of SIGTERM at once, and its descendants are still owed their time to tidy up.
            let owed = ctx.time_left().filter(|_| cancel.is_err()).unwrap_or_default();
            Exit { grace_ends: now + GRACE.max(owed), filtered, cancel, output_was_cut: false }
        });
        let mut emptied = empties(session, now, exit.grace_ends).await;
        if !emptied && let left @ [_, ..] = filters(Instant::now()).as_slice() {
            exit.filtered = true;
            session.kill_writers(left);
            emptied = empties(session, Instant::now(), exit.grace_ends + GRACE).await;
            exit.output_was_cut = !emptied && !filters(Instant::now()).is_empty();
        }
        // With no filter, all was done before any later cancel.
        if exit.filtered {
            exit.cancel = ctx.0.check();
        }
        if emptied { self.forget_session() } else { self.kill_session() }
    }

    fn kill_session(&mut self) {
        // One that is not listed has been killed by the worker.
        let listed = |session: &Session| self.ctx.0.state.lock().children.0.contains(session);
        self.session.filter(listed).into_iter().for_each(Session::kill);
        // Only now, so that the job cannot go back in between.
        self.forget_session();
    }

    fn forget_session(&mut self) {
        if let Some(session) = self.session.take() {
            self.ctx.0.state.lock().children.0.retain(|&listed| listed != session);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill_session();
    }
}

/// Waits for the session to be empty, but not past `until`. Returns whether it is.
async fn empties(session: Session, mut since: Instant, until: Instant) -> bool {
    let mut pause = Duration::from_millis(2);
    while !session.is_empty(since) {
        since = Instant::now();
        if since >= until {
            return false;
        }
        sleep(pause.min(until - since)).await;
        pause = (pause * 2).min(GRACE / 10);
    }
    true
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) -> Result<()> {
    if let Some(pipe) = pipe {
        let read = pipe.take(MOST_OUTPUT as u64 + 1).read_to_end(bytes).await;
        read.map_err(|error| Error::os("read from a child process", error))?;
    }
    if bytes.len() <= MOST_OUTPUT {
        return Ok(());
    }
    Err(Error::TooLarge {
        what: "a child's output so far".to_owned(),
        size: bytes.len(),
        limit: MOST_OUTPUT,
        advice: "send it to a file, or read the pipe yourself".to_owned(),
    })
}
