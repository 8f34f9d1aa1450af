//! Which processes are in which session.
//!
//! No call lists a session, so this reads all of `/proc`. A stop asks for every child at once, and
//! they share one reading. On a system without Linux's `/proc` it finds nothing.

use std::fs;
use std::time::Instant;

use nix::unistd::{Pid, getsid};
use parking_lot::Mutex;

static LATEST: Mutex<Option<Census>> = Mutex::new(None);

struct Census {
    began: Instant,
    /// Each process after its session, in order.
    processes: Vec<(Pid, Pid)>,
}

/// The processes that were in the session at some time after `since`. Some may have ended.
pub(super) fn members(session: Pid, since: Instant) -> Vec<Pid> {
    let mut latest = LATEST.lock();
    latest.take_if(|census| census.began <= since);
    let all = &latest.get_or_insert_with(Census::take).processes;
    let from_first = all.iter().skip(all.partition_point(|&(of, _)| of < session));
    from_first.take_while(|&&(of, _)| of == session).map(|&(_, process)| process).collect()
}

impl Census {
    fn take() -> Self {
        let began = Instant::now();
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        // A process that cannot be asked about has ended.
        let with_session = |process| Some((getsid(Some(process)).ok()?, process));
        let mut processes: Vec<_> = ids.map(Pid::from_raw).filter_map(with_session).collect();
        processes.sort_unstable();
        Self { began, processes }
    }
}
