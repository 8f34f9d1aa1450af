//! The unit in the manual, under systemd's rules for restarts, and a store that is down at boot.

use std::time::Duration;

use rustix::process::Signal;
use winddown_testkit::servers::Redis;

use crate::support::{Queue, tally, until};

/// A setting of the unit. systemd ignores one that is in the wrong section.
fn setting(section: &str, name: &str) -> Option<&'static str> {
    let (_, unit) = include_str!("../../../docs/deployment.md").split_once("```ini\n").unwrap();
    let lines = unit.lines().take_while(|line| *line != "```");
    let lines = lines.skip_while(|line| *line != section).skip(1);
    let lines = lines.take_while(|line| !line.starts_with('['));
    lines.filter_map(|line| line.strip_prefix(name)?.strip_prefix('=')).last()
}

fn time_span(text: &str) -> Duration {
    text.parse().map_or_else(|_| humantime::parse_duration(text).unwrap(), Duration::from_secs)
}

/// Starts a service as systemd.unit(5) and systemd.service(5) say, until `run` returns true. That
/// gets the time since the boot.
///
/// Only the pauses pass on this clock, as if the machine were very fast. That is the worst case for
/// the limit, and the test need not sleep.
fn restart_until(mut run: impl FnMut(Duration) -> bool) {
    let interval = time_span(setting("[Unit]", "StartLimitIntervalSec").unwrap_or("10"));
    let burst: usize = setting("[Unit]", "StartLimitBurst").unwrap_or("5").parse().unwrap();
    let pause = time_span(setting("[Service]", "RestartSec").unwrap_or("100ms"));
    let mut starts = vec![Duration::ZERO];
    while let Some(&now) = starts.last().filter(|now| !run(**now)) {
        assert_eq!(setting("[Service]", "Restart"), Some("always"));
        assert!(starts.len() < 100, "it restarts without end");
        let next = now + pause;
        let recent = starts.iter().filter(|start| **start + interval > next).count();
        assert!(recent < burst, "systemd gives up for good after {next:?}");
        starts.push(next);
    }
}

/// A server that is down, and has one job.
fn store_that_is_down() -> (Queue, Redis, String) {
    let (mut queue, server) = (Queue::sqlite(), Redis::start(&["appendfsync always"]).unwrap());
    queue.url = server.url();
    let id = queue.ok("enqueue k");
    server.server().stop();
    (queue, server, id)
}

#[test]
fn the_unit_outlasts_a_store_that_is_down_at_boot() {
    for outage in [3, 12].map(Duration::from_secs) {
        let (queue, server, id) = store_that_is_down();
        restart_until(|now| {
            let up = now >= outage;
            if up {
                server.server().restart().unwrap();
            }
            // With `--stop-when-done` it does not wait for its store, and so ends as a library's program does.
            let code = queue.worker("--stop-when-done", "true").exit_code();
            assert_eq!(code, Some(if up { 0 } else { 5 }), "{}", queue.read("log"));
            up
        });
        assert_eq!(queue.job(&id)["state"], "completed");
    }
}

#[test]
fn the_unit_outlasts_a_job_that_kills_its_worker() {
    let queue = Queue::sqlite();
    let (bad, good) = (queue.ok("enqueue k true"), queue.ok("enqueue k false"));
    let script = r#"if [ "$(cat)" = true ]; then kill -s KILL $PPID; sleep 600; fi"#;
    restart_until(|_| queue.worker("--stop-when-done", script).exit_code().is_some());
    assert_eq!(queue.job(&good)["state"], "completed");
    let bad = queue.job(&bad);
    assert_eq!((bad["state"].as_str(), tally(&bad)), (Some("failed"), [0, 0, 5]));
}

#[test]
fn a_worker_waits_for_its_store_until_a_signal() {
    let (queue, server, id) = store_that_is_down();
    let mut workers = [(); 2].map(|()| queue.worker("", "true"));
    until("both to wait", || {
        let log = queue.read("log");
        assert!(workers.iter_mut().all(|worker| worker.0.try_wait().unwrap().is_none()), "{log}");
        (log.matches("waiting for the store").count() == 2).then_some(())
    });
    workers[0].signal(Signal::TERM);
    assert_eq!(workers[0].exit_code(), None);
    server.server().restart().unwrap();
    queue.reaches(&id, "completed");
}

#[test]
fn a_worker_does_not_wait_for_a_store_that_refuses_it() {
    let (mut queue, server) = (Queue::sqlite(), Redis::start(&[]).unwrap());
    queue.url = server.url().replace(Redis::password(), "wrong");
    assert_eq!(queue.worker("", "true").exit_code(), Some(1), "{}", queue.read("log"));
}
