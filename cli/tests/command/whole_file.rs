//! What the commands leave of a SQLite store.

use rustix::process::Signal;

use crate::support::{Queue, until};

#[test]
fn after_each_command_the_file_alone_is_the_store() {
    let queue = Queue::sqlite();
    let is_whole = |after: &str| {
        let left = ["jobs.db-wal", "jobs.db-shm"].map(|name| queue.path(name).exists());
        assert_eq!(left, [false; 2], "after {after}");
    };
    let lines = ["migrate", "enqueue k {}", "stats", "list", "pause q", "resume q", "workers"];
    for line in lines.into_iter().chain(["work k --close-timeout 1m --stop-when-done -- true"]) {
        queue.ok(line);
        is_whole(line);
    }
    let mut dashboard = queue.start(&mut queue.command("dashboard --listen 127.0.0.1:0"));
    until("the dashboard", || queue.read("log").contains("http://").then_some(()));
    dashboard.signal(Signal::TERM);
    assert_eq!(dashboard.exit_code(), Some(0));
    is_whole("dashboard");
}
