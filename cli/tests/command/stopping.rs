//! The stop promises, for programs.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};

use crate::support::{Queue, STUBBORN, WINDDOWN, run, tally, until, until_gone};

on_every_backend![
    ctrl_c_lets_the_program_finish,
    a_killed_worker_leaves_no_process_and_its_job_comes_back,
    a_cancel_ends_the_program,
    a_worker_is_steered_and_its_stop_is_accounted_for,
];

fn ctrl_c_lets_the_program_finish(queue: &Queue) {
    let (id, next) = (queue.ok("enqueue k"), queue.ok("enqueue k"));
    let mut command = queue.command("work k --soft-stop-timeout 10m --close-timeout 1m -- sh -c");
    command.arg("echo $$ >pids; until [ -e go ]; do sleep 0.05; done; echo true");
    let mut worker = queue.start(command.process_group(0));
    queue.pids();
    // A terminal signals the whole foreground group.
    kill_process_group(worker.pid(), Signal::INT).unwrap();
    until("the stop", || (queue.json("workers")[0]["phase"] == "draining").then_some(()));
    queue.write("go", "");
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(queue.job(&id)["output"], true);
    assert_eq!(queue.job(&next)["state"], "ready");
}

fn a_killed_worker_leaves_no_process_and_its_job_comes_back(queue: &Queue) {
    let id = queue.ok("enqueue k --max-attempts 1");
    let worker = queue.worker("--lease 1h --lock-folder locks", STUBBORN);
    let pids = queue.pids();
    drop(worker);
    until_gone(&pids);
    let _next = queue.worker("--lock-folder locks", "true");
    assert_eq!(tally(&queue.reaches(&id, "completed")), [1, 0, 1]);
}

fn a_worker_is_steered_and_its_stop_is_accounted_for(queue: &Queue) {
    queue.ok("enqueue k");
    assert_eq!(queue.json("stops"), serde_json::json!([]));
    let mut worker = queue.worker("--hard-stop-timeout 100ms", STUBBORN);
    queue.pids();
    let id = queue.json("workers")[0]["id"].as_str().unwrap().to_owned();
    let shows = |words: &str| until(words, || queue.ok("workers").contains(words).then_some(()));
    queue.ok(&format!("quiet-worker {id}"));
    queue.ok(&format!("stop-worker {id} --within 10h"));
    shows("quiet, gone in 9h 59m");
    queue.ok(&format!("resume-worker {id}"));
    shows("running, gone in");
    until("a cost", || (queue.json("workers")[0]["stop_cost_ms"] != 0).then_some(()));

    queue.run(&format!("stop-worker {id} --at 2020-01-01T00:00:00Z")).fails(2, "has passed");
    queue.ok(&format!("stop-worker {id} --within 0s"));
    assert_eq!(worker.exit_code(), Some(0));
    queue.run(&format!("quiet-worker {id}")).fails(3, "no live worker");
    let cost = &queue.json("stops")[0];
    assert!(cost["kind"] == "k" && cost["cut_short"] == 1 && cost["needs_more"] == true, "{cost}");
    assert!(cost["lost_ms"].as_u64() >= Some(1000), "{cost}");
    assert!(queue.ok("stops").contains(" over "));
    assert!(queue.ok("stops --each").contains("the time that it was to be gone by"));
    assert_eq!(queue.json("stops --each")[0]["lost_ms"], cost["lost_ms"]);
}

fn a_cancel_ends_the_program(queue: &Queue) {
    let id = queue.ok("enqueue k");
    let _worker = queue.worker("--hard-stop-timeout 100ms", STUBBORN);
    let pids = queue.pids();
    queue.run(&format!("delete {id}")).fails(4, "is running");
    queue.ok(&format!("cancel {id}"));
    queue.reaches(&id, "cancelled");
    until_gone(&pids);
}

#[test]
fn a_platform_that_signals_every_process_interrupts_the_job_however_the_program_exits() {
    for trap in ["-", "'exit 1'", "'exit 0'"] {
        let queue = Queue::sqlite();
        let id = queue.ok("enqueue k --max-attempts 1");
        let script = format!("trap {trap} TERM; sleep 600 & echo $$ >pids; wait");
        let mut worker = queue.worker("--soft-stop-timeout 10m", &script);
        let program = queue.pids()[0];
        let children = run(Command::new("pgrep").args(["-P", &worker.0.id().to_string()])).ok();
        let mut children = children.lines().filter_map(|id| Pid::from_raw(id.parse().unwrap()));
        let guard = children.find(|&child| child != program).unwrap();
        worker.signal(Signal::TERM);
        until("the stop", || (queue.json("workers")[0]["phase"] == "draining").then_some(()));
        kill_process(guard, Signal::TERM).unwrap();
        kill_process_group(getpgid(Some(program)).unwrap(), Signal::TERM).unwrap();
        assert_eq!(worker.exit_code(), Some(0));
        assert_eq!(tally(&queue.job(&id)), [0, 1, 0], "trap {trap}");
    }
}

#[test]
fn a_program_that_makes_its_own_group_is_followed() {
    for signal in [Signal::TERM, Signal::KILL] {
        let queue = Queue::sqlite();
        queue.ok("enqueue k");
        let line = "work k --soft-stop-timeout 0s --hard-stop-timeout 100ms -- timeout 600 sh -c";
        let worker = queue.start(queue.command(line).arg(STUBBORN));
        let pids = queue.pids();
        worker.signal(signal);
        until_gone(&pids);
    }
}

#[test]
fn a_timeout_ends_every_descendant() {
    let queue = Queue::sqlite();
    let id = queue.ok("enqueue k --max-attempts 1 --timeout 3s");
    let _worker = queue.worker("--hard-stop-timeout 100ms", STUBBORN);
    let pids = queue.pids();
    queue.reaches(&id, "failed");
    until_gone(&pids);
}

#[test]
fn a_program_that_is_a_worker_leaves_no_process_either() {
    let queue = Queue::sqlite();
    queue.ok("enqueue k");
    queue.ok("enqueue inner");
    let mut command = queue.command("work k --");
    let worker = queue.start(command.args([WINDDOWN, "work", "inner", "--", "sh", "-c", STUBBORN]));
    let pids = queue.pids();
    drop(worker);
    until_gone(&pids);
}
