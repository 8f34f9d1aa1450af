//! A child and its descendants, as one session.
//!
//! A process group would not do, since ordinary tools such as `timeout` make groups of their own. A
//! process leaves its session only by `setsid`, which is how a daemon says that it means to.
//!
//! No call signals a session, so each of its groups is signalled. Where the census finds nothing,
//! only the child's own group is known.

use std::collections::HashSet;
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp, getsid};
use process_wrap::std::{CommandWrap, CommandWrapper, ProcessSession};
use tokio::process::{Child, Command};

use super::census::members;

/// Its id is the child's. That cannot pass to another process while the child is unreaped or the
/// session has a member, so forget the session once neither holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Session {
    pub(super) id: Pid,
    began: Instant,
}

impl Session {
    pub(super) fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        // The command may ask for a new group, whose leader could not start a session. Our own has
        // the id 0 if it began outside this container.
        if let group @ 1.. = getpgrp().as_raw() {
            command.process_group(group);
        }
        // Only its hook is wanted, for which the standard library has no stable, safe call. The
        // second argument is not read.
        ProcessSession.pre_spawn(command.as_std_mut(), &CommandWrap::with_new("", |_| {}))?;
        let child = command.spawn()?;
        let id = child.id().ok_or(io::ErrorKind::NotFound)?;
        Ok((Self { id: Pid::from_raw(id.cast_signed()), began: Instant::now() }, child))
    }

    /// Signals each group that it had at some time after `since`.
    pub(super) fn terminate(self, since: Instant) {
        let groups: HashSet<_> = self.groups(since).chain([self.id]).collect();
        groups.into_iter().for_each(|group| signal(group, Signal::SIGTERM));
    }

    /// Looks until it finds no new group, since a member may make one before the signal reaches it.
    pub(super) fn kill(self) {
        // An old census will do for a start, and mostly leaves the next one nothing to find.
        let mut killed: HashSet<_> = self.groups(self.began).chain([self.id]).collect();
        let mut found = Vec::from_iter(killed.iter().copied());
        while !found.is_empty() {
            found.into_iter().for_each(|group| signal(group, Signal::SIGKILL));
            found = self.groups(Instant::now()).filter(|&group| killed.insert(group)).collect();
        }
    }

    /// Whether it was found empty at some time after `since`. It then stays so.
    pub(super) fn is_empty(self, since: Instant) -> bool {
        if !cfg!(target_os = "linux") {
            return killpg(self.id, None).is_err();
        }
        let found = members(self.id, since);
        // A zombie may have started another process since it was found.
        found.is_empty()
            || found.iter().copied().all(is_zombie) && members(self.id, Instant::now()) == found
    }

    /// The pipes that are its members' standard input, other than the child's own `input`. Such a
    /// member is a *filter*, as `sort` is after a shell's `exec > >(sort)`. One that was merely left in
    /// the background has no such input.
    pub(super) fn filters(self, input: Option<&Pipe>, since: Instant) -> Vec<Pipe> {
        let inputs = members(self.id, since).into_iter().filter_map(|member| Pipe::of(member, 0));
        inputs.filter(|pipe| Some(pipe) != input).collect()
    }

    /// Kills the members that write to these filters and are none themselves. A filter cannot end
    /// while one of those is left in the background.
    pub(super) fn kill_writers(self, filters: &[Pipe]) {
        for member in members(self.id, Instant::now()) {
            let uses = |fd| Pipe::of(member, fd).is_some_and(|pipe| filters.contains(&pipe));
            if (uses(1) || uses(2)) && !uses(0) {
                // It fails only for a process that has ended, or that this one may not signal.
                kill(member, Signal::SIGKILL).unwrap_or(());
            }
        }
    }

    fn groups(self, since: Instant) -> impl Iterator<Item = Pid> {
        // The id of one that has ended may have passed to a stranger.
        let still_in = move |&member: &Pid| getsid(Some(member)) == Ok(self.id);
        let members = members(self.id, since).into_iter().filter(still_in);
        members.filter_map(|member| getpgid(Some(member)).ok())
    }
}

/// The system's name for a pipe.
#[derive(Debug, PartialEq)]
pub(super) struct Pipe(PathBuf);

impl Pipe {
    /// The child's standard input, if that is a pipe.
    pub(super) fn input_of(child: &Child) -> Option<Self> {
        Self::of(Pid::this(), child.stdin.as_ref().map_or(0, AsRawFd::as_raw_fd))
    }

    fn of(process: Pid, descriptor: RawFd) -> Option<Self> {
        let name = fs::read_link(format!("/proc/{process}/fd/{descriptor}")).ok();
        name.filter(|name| name.as_os_str().as_encoded_bytes().starts_with(b"pipe:")).map(Self)
    }
}

/// An orphan stays one where nothing reaps it, as in many containers.
fn is_zombie(process: Pid) -> bool {
    let status = fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    // The state is that of its first thread, which may have left the others running.
    status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n")
}

fn signal(group: Pid, signal: Signal) {
    // It fails only where no process is left that this one may signal.
    killpg(group, signal).unwrap_or(());
}

/// The sessions of a run's children.
#[derive(Debug, Default)]
pub(super) struct Sessions(pub(super) Vec<Session>);

impl Sessions {
    pub(super) fn terminate(&self, since: Instant) {
        self.0.iter().for_each(|session| session.terminate(since));
    }

    pub(super) fn kill(&mut self) {
        self.0.drain(..).for_each(Session::kill);
    }
}
