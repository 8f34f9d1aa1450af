//! Ends a child's session if the worker is killed.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use uuid::Uuid;

use super::session::Session;
use crate::id::WorkerId;
use crate::store::LockFile;

const PATIENCE: Duration = Duration::from_secs(2);

/// A shell that kills the session when the worker's end of a pipe closes, as it does when the worker
/// is killed. A parent-death signal would miss grandchildren. Dropping it kills only the shell.
///
/// It also witnesses the signals that a platform sends to every process, writing `T` for each. A
/// child that catches one and exits would otherwise look as if it had ended of its own accord.
#[derive(Debug)]
pub(super) struct Guard {
    /// First, so that it is killed before its pipe closes.
    _process: Child,
    orders: ChildStdin,
    answers: ChildStdout,
    mark: String,
    signalled: bool,
}

impl Guard {
    /// It shares the worker's lock file, so that no job is rescued before its child has been killed.
    pub(super) async fn start(worker: WorkerId) -> io::Result<Self> {
        let (mut command, mark) = (Command::new("/bin/sh"), Uuid::new_v4().to_string());
        command.args(["-c", include_str!("guard.sh"), "winddown-guard", &mark]);
        command.env_clear().kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped());
        if let Some(lock) = LockFile::share(worker)? {
            command.stderr(lock);
        }
        // In a session of its own, so that it outlives whatever kills the worker's.
        let (_, mut process) = Session::spawn(&mut command)?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (orders, mut answers) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        // Until it has spoken, a SIGTERM would end it.
        answers.read_u8().await?;
        Ok(Self { _process: process, orders, answers, mark, signalled: false })
    }

    /// Starts the child, with a mark by which the guard can find it until [`watch`](Self::watch).
    pub(super) fn spawn(&self, command: &mut Command) -> io::Result<(Session, Child)> {
        Session::spawn(command.env("WINDDOWN_GUARD", &self.mark))
    }

    pub(super) async fn watch(&mut self, session: Session) {
        // It fails only if the guard has been killed, and the child's end will tell of that.
        drop(self.orders.write_all(format!("{}\n", session.id).as_bytes()).await);
    }

    /// Withdraws [`watch`](Self::watch) with an empty line. The guard answers in kind, but only
    /// after it has told of any signal that came before.
    pub(super) async fn was_signalled(&mut self) -> bool {
        let answer = async {
            self.orders.write_all(b"\n").await?;
            self.answers.read_u8().await
        };
        // One that has been killed or stopped has nothing to tell.
        let answer = tokio::time::timeout(PATIENCE, answer).await;
        self.signalled |= matches!(answer, Ok(Ok(b'T')));
        self.signalled
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use tokio::io::{AsyncBufReadExt, BufReader};

    use super::*;

    #[tokio::test]
    async fn a_workers_lock_lasts_until_its_guard_has_ended() -> anyhow::Result<()> {
        let (folder, worker) = (tempfile::tempdir()?, WorkerId::generate());
        let (new, path) = (folder.path().join("new"), folder.path().join("lock"));
        let lock = LockFile::take(worker, std::fs::File::create(&new)?, &new, path.clone())?;
        let guard = Guard::start(worker).await?;
        drop(lock);
        assert!(LockFile::probe(&path)?.is_some_and(|found| !found.is_free));
        drop(guard.orders);
        let file = std::fs::File::open(&path)?;
        Ok(tokio::task::spawn_blocking(move || file.lock()).await??)
    }

    #[tokio::test]
    async fn a_child_is_found_if_the_worker_dies_before_naming_it() -> anyhow::Result<()> {
        let (guard, mut command) = (Guard::start(WorkerId::generate()).await?, Command::new("sh"));
        command.args(["-c", "echo; sleep 60; :"]).stdout(Stdio::piped());
        let (_, mut child) = guard.spawn(&mut command)?;
        let output = child.stdout.take().ok_or(io::Error::other("no pipe"))?;
        BufReader::new(output).lines().next_line().await?;
        drop(guard.orders);
        assert_eq!(child.wait().await?.signal(), Some(9));
        Ok(())
    }
}
