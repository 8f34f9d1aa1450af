//! `work --stop-when-done`, and how long finished jobs are kept.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use winddown::{JobOptions, JobSpec, Unique};

use crate::support::{Queue, WINDDOWN, run, until};

on_every_backend![
    the_work_fails_until_its_failed_jobs_are_dealt_with,
    a_cancelled_job_fails_the_work_unless_it_was_replaced,
];

/// The exit code of a worker that stops when done, in which each job's arguments are its program's status.
fn work_until_done(queue: &Queue, flags: &str) -> Option<i32> {
    let flags = format!("--stop-when-done --soft-stop-timeout 1m {flags}");
    queue.worker(&flags, "exit $(cat)").exit_code()
}

fn the_work_fails_until_its_failed_jobs_are_dealt_with(queue: &Queue) {
    let parent = queue.ok("enqueue k 0 --delay 500ms");
    let child = queue.ok(&format!("enqueue k 0 --after {parent}"));
    let failing = queue.ok("enqueue k 1 --max-attempts 1");
    let elsewhere = queue.ok("enqueue k 0 --queue other");
    assert_eq!(work_until_done(queue, ""), Some(1));
    let states = [&parent, &child, &failing, &elsewhere].map(|id| queue.job(id)["state"].clone());
    assert_eq!(states, ["completed", "completed", "failed", "ready"]);
    assert!(queue.read("log").contains(&format!("job {failing} of queue \"default\" is failed")));

    assert_eq!(work_until_done(queue, ""), Some(1), "a second run, with nothing to do");
    assert_eq!(work_until_done(queue, "--queue other"), Some(0));
    queue.ok(&format!("delete {failing}"));
    assert_eq!(work_until_done(queue, ""), Some(0));
}

fn a_cancelled_job_fails_the_work_unless_it_was_replaced(queue: &Queue) {
    queue.with_client(async |client| {
        let options = JobOptions::new().unique(Unique::by_key("u").replace());
        for status in ["1", "0"] {
            client.enqueue(JobSpec::raw("k", status).options(options.clone())).await.unwrap();
        }
    });
    assert_eq!(queue.json("stats")["queues"]["default"]["cancelled"], 1);
    assert_eq!(work_until_done(queue, ""), Some(0));

    let parent = queue.ok("enqueue k 0 --queue other");
    queue.ok(&format!("enqueue k 0 --after {parent}"));
    queue.ok(&format!("cancel {parent}"));
    assert_eq!([work_until_done(queue, ""), work_until_done(queue, "--queue other")], [Some(1); 2]);
}

#[test]
fn work_that_is_stopped_early_fails() {
    let queue = Queue::sqlite();
    queue.ok("enqueue k");
    queue.ok("enqueue k --delay 1h");
    let mut worker = queue.worker("--stop-when-done --soft-stop-timeout 1m", "echo $$ >pids");
    queue.pids();
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(1));
    assert!(queue.read("log").contains("stopped before its queues were done"));
}

#[test]
fn long_work_has_all_its_results_at_its_end() {
    let queue = Queue::sqlite();
    let (first, failing) = (queue.ok("enqueue k 0"), queue.ok("enqueue k 1 --max-attempts 1"));
    let (last, ordinary) = (queue.ok("enqueue k --delay 99d"), queue.ok("enqueue k --queue q"));
    let script = "status=$(cat); echo 7; exit $status";
    let workers = (queue.worker("--stop-when-done", script), queue.worker("--queue q", "true"));
    for (id, state) in [(&first, "completed"), (&failing, "failed"), (&ordinary, "completed")] {
        queue.reaches(id, state);
    }
    drop(workers);

    let library = run(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]));
    let mut later = queue.command("work k --stop-when-done --soft-stop-timeout 1m -- sh -c");
    later.env("LD_PRELOAD", library.ok()).env("FAKETIME", "+100d").env("DONT_FAKE_MONOTONIC", "1");
    // The last job ends once the worker has pruned the store.
    let script = format!(r#"while "$0" show {ordinary} >/dev/null; do sleep 0.1; done; echo 8"#);
    let code = queue.start(later.args([&script, WINDDOWN])).exit_code();
    assert_eq!([&first, &last].map(|id| queue.job(id)["output"].clone()), [7, 8]);
    assert_eq!((code, &queue.job(&failing)["state"]), (Some(1), &json!("failed")));
}

#[test]
fn each_retention_has_a_flag() {
    for (flag, gone, kept) in [("completed", 0, 1), ("failed", 1, 0)] {
        let queue = Queue::sqlite();
        let [kept, gone] =
            [kept, gone].map(|n| queue.ok(&format!("enqueue k {n} --max-attempts 1")));
        queue.ok("enqueue k --delay 1h");
        let _worker = queue.worker(&format!("--stop-when-done --keep-{flag} 0s"), "exit $(cat)");
        until("the prune", || (queue.run(&format!("show {gone}")).code == 3).then_some(()));
        assert!(queue.job(&kept)["finished_at"].is_string());
    }
}
