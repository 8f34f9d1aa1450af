//! What `work` gives a program, and makes of its end.

use serde_json::{Value, json};

use crate::support::{Queue, WINDDOWN, run, tally, until_gone};

on_every_backend![
    arguments_and_output_pass_through_exactly,
    a_failure_keeps_the_end_of_standard_error,
    a_program_enqueues_in_its_workers_store,
];

fn arguments_and_output_pass_through_exactly(queue: &Queue) {
    let args = r#"{"z": 123456789012345678901234567890, "a": [1.10, "$(touch x) \u0000 é"]}"#;
    let id = run(queue.command("enqueue k --queue q").arg(args)).ok();
    let script = r#"echo "$WINDDOWN_JOB_ID $WINDDOWN_ATTEMPT $#" >env; tee input"#;
    let _worker = queue.worker("--queue q", script);
    assert_eq!(tally(&queue.reaches(&id, "completed")), [1, 0, 0]);
    assert_eq!([queue.read("input"), queue.read("env")], [args, &format!("{id} 1 0\n")]);
    let shown = queue.ok(&format!("show {id} --json"));
    assert!(["args", "output"].iter().all(|name| shown.contains(&format!("\"{name}\":{args}"))));
}

fn a_failure_keeps_the_end_of_standard_error(queue: &Queue) {
    let id = queue.ok("enqueue k --max-attempts 2");
    let script =
        r#"head -c 300000 /dev/zero >&2; echo "attempt $WINDDOWN_ATTEMPT broke" >&2; exit 3"#;
    let _worker = queue.worker("", script);
    let job = queue.reaches(&id, "failed");
    assert_eq!((tally(&job), &job["history"][1]["end"]), ([2, 0, 0], &json!("failed")));
    assert!(job["history"][1]["worker_name"].is_string(), "{job}");
    let error = job["last_error"].as_str().unwrap();
    assert!(error.starts_with("exit status: 3\n[cut] ") && error.ends_with("attempt 2 broke"));
}

/// Runs a job through a script, until it is in `state`.
fn outcome(flags: &str, script: &str, state: &str) -> (Queue, Value) {
    let queue = Queue::sqlite();
    // More than a pipe holds, and no script here reads it.
    queue.write("jobs", json!("x".repeat(500_000)).to_string());
    let id = queue.ok(format!("enqueue k --from jobs --max-attempts 1 {flags}").trim());
    let _worker = queue.worker("", script);
    let job = queue.reaches(&id, state);
    (queue, job)
}

#[test]
fn what_a_program_leaves_running_is_killed() {
    let script = "sleep 600 & plain=$!; timeout 600 sleep 600 & echo $plain $! >pids; echo 5";
    let (queue, job) = outcome("", script, "completed");
    assert_eq!(job["output"], 5);
    until_gone(&queue.pids());
}

#[test]
fn a_signal_with_no_stop_fails_the_job() {
    for name in ["KILL", "TERM"] {
        let (_queue, job) = outcome("", &format!("kill -s {name} $$"), "failed");
        assert!(
            job["last_error"].as_str().unwrap().contains(&format!("SIG{name}")),
            "{}",
            job["last_error"]
        );
    }
}

#[test]
fn a_program_that_outlasts_its_timeout_fails_the_job() {
    let (_queue, job) = outcome("--timeout 200ms", "sleep 600", "failed");
    assert_eq!(job["history"][0]["end"], "timed_out");
}

#[test]
fn a_missing_program_is_refused_before_any_job_is_taken() {
    let queue = Queue::sqlite();
    let id = queue.ok("enqueue k");
    queue.write("plain", "echo");
    queue.run("work k -- no-such-program").fails(2, "cannot run \"no-such-program\"");
    queue.run("work k -- ./plain").fails(2, "executable");
    queue.run("work k --lease 1ms -- true").fails(2, "the lease");
    queue.run("work k --close-timeout 1ms -- true").fails(2, "close_timeout");
    assert_eq!(queue.job(&id)["history"], json!([]));
}

/// `work` is a command line with no `WINDDOWN_URL` set, for a worker of `queue`'s store.
fn enqueues_from_another_folder(queue: &Queue, work: &str) {
    let id = queue.ok("enqueue k --max-attempts 1");
    let script = r#"mkdir elsewhere; cd elsewhere; "$0" enqueue next --json"#;
    let mut command = queue.command(work);
    let _worker =
        queue.start(command.env_remove("WINDDOWN_URL").args(["--", "sh", "-c", script, WINDDOWN]));
    let next = queue.reaches(&id, "completed")["output"]["id"].clone();
    assert_eq!(queue.job(next.as_str().unwrap())["kind"], "next");
}

fn a_program_enqueues_in_its_workers_store(queue: &Queue) {
    enqueues_from_another_folder(queue, &format!("--url {} work k", queue.url));
}

#[test]
fn a_relative_path_reaches_the_program_as_a_full_one() {
    for (url, work) in [
        ("sqlite://winddown.db", "work k"),
        ("sqlite:a%3F%2541.db", "work k --url sqlite:a%3F%2541.db?synchronous=normal"),
    ] {
        let mut queue = Queue::sqlite();
        queue.url = url.to_owned();
        enqueues_from_another_folder(&queue, work);
    }

    let mut queue = Queue::postgres();
    queue.write("root.crt", "");
    queue.url += "&sslmode=disable&sslrootcert=root.crt";
    queue.outcome("", r#"printf %s "${WINDDOWN_URL##*sslrootcert=}" >path"#);
    let path = queue.path("root.crt").canonicalize().unwrap();
    assert_eq!(queue.read("path"), path.to_str().unwrap());
}
