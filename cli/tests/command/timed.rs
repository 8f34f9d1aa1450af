//! The command's stop keeps its times. `scripts/test` runs these by themselves.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use winddown_testkit::servers::Redis;

use crate::support::{Process, Queue, STUBBORN, tally, until_gone};

on_every_backend![a_stop_costs_no_attempt_and_leaves_no_process];

/// Sends SIGTERM, and checks that the worker exits within `limit` and a margin of a second.
#[track_caller]
fn stop_within(limit: Duration, worker: &mut Process) -> Option<i32> {
    let began = Instant::now();
    worker.signal(Signal::TERM);
    let (code, took) = (worker.exit_code(), began.elapsed());
    assert!(took <= limit + Duration::from_secs(1), "it took {took:?}, with a limit of {limit:?}");
    code
}

fn a_stop_costs_no_attempt_and_leaves_no_process(queue: &Queue) {
    let id = queue.ok("enqueue k --max-attempts 1");
    let mut worker = queue.worker("--soft-stop-timeout 100ms --hard-stop-timeout 100ms", STUBBORN);
    let pids = queue.pids();
    // Once the program is killed, nothing is left to wait for.
    assert_eq!(stop_within(Duration::from_millis(200), &mut worker), Some(0));
    until_gone(&pids);
    let job = queue.job(&id);
    assert_eq!((job["state"].as_str(), tally(&job)), (Some("ready"), [0, 1, 0]));
    let log = queue.read("log");
    assert!(log.contains(&format!("1 interrupted: k {id}")), "{log}");

    let _next = queue.worker("", "echo $WINDDOWN_ATTEMPT");
    assert_eq!(queue.reaches(&id, "completed")["output"], 1);
}

#[test]
fn a_job_that_cannot_be_put_back_makes_the_stop_unclean() {
    let (mut queue, server) = (Queue::sqlite(), Redis::start(&[]).unwrap());
    queue.url = server.url().to_string();
    queue.ok("enqueue k");
    let flags = "--soft-stop-timeout 0s --hard-stop-timeout 100ms --close-timeout 1s";
    let mut command = queue.command(&format!("work k {flags} -- sh -c"));
    let mut worker = queue.start(command.arg("echo $$ >pids; exec sleep 600"));
    queue.pids();
    server.server().stop();
    let code = stop_within(Duration::from_millis(1100), &mut worker);
    assert_eq!(code, Some(75), "{}", queue.read("log"));
    for line in ["--help", "work --help", "dashboard --help"] {
        assert!(queue.ok(line).contains("75  the stop"), "{line}");
    }
}
