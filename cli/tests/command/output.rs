//! A program's output is kept exactly, or its job fails.

use serde_json::{Value, json};

use crate::support::{Queue, tally};

on_every_backend![output_that_is_not_json_becomes_the_same_string];

fn output_that_is_not_json_becomes_the_same_string(queue: &Queue) {
    for (script, output) in
        [("true", ""), ("echo 007", "007\n"), (r"printf ' é\0\r\n\n'", " é\0\r\n\n")]
    {
        assert_eq!(queue.outcome("", script)["output"], output);
    }
}

#[track_caller]
pub(crate) fn failed_at_once(job: &Value, words: &str) {
    assert_eq!((&job["state"], tally(job)), (&json!("failed"), [1, 0, 0]), "{words}");
    let error = job["last_error"].as_str().unwrap();
    assert!(error.contains(words) && error.contains("--discard-output"), "{error}");
}

#[test]
fn output_that_cannot_be_kept_fails_the_job_for_good() {
    let queue = Queue::sqlite();
    for (script, words) in [
        (r"printf 'caf\351'", "is not UTF-8 at byte 4"),
        ("echo a | gzip", "is not UTF-8"),
        // Any start of this is a number.
        (r"head -c 1200000 /dev/zero | tr '\0' 7", "over the limit"),
        // This grows sixfold as JSON.
        ("head -c 900000 /dev/zero", "over the limit"),
    ] {
        failed_at_once(&queue.outcome("", script), words);
    }
}

#[test]
fn output_at_the_limit_is_kept() {
    let script = r#"printf '"'; head -c 1048574 /dev/zero | tr '\0' x; printf '"'"#;
    assert!(Queue::sqlite().outcome("", script)["output"] == "x".repeat((1 << 20) - 2));
}

#[test]
fn a_chatty_programs_output_can_be_discarded() {
    let job = Queue::sqlite().outcome("--discard-output", "head -c 5000000 /dev/urandom");
    assert_eq!([&job["state"], &job["output"]], [&json!("completed"), &Value::Null]);
}

#[test]
fn output_that_passes_through_another_process_is_whole() {
    let queue = Queue::sqlite();
    assert_eq!(queue.outcome("", "exec > >(sleep 0.2; sort); echo b; echo a")["output"], "a\nb\n");
    let job = queue.outcome("", "exec 2> >(sleep 0.1; cat >&2); echo broke >&2; exit 3");
    assert_eq!(job["last_error"], "exit status: 3\nbroke");
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_is_held_up_for_too_long_fails_the_job_for_good() {
    let queue = Queue::sqlite();
    for (flags, filter) in [("", "sleep 600; cat"), ("--discard-output", "exec sleep 600 >file")] {
        let job = queue.outcome(flags, &format!("echo a; exec > >({filter}); echo b"));
        assert_eq!((&job["state"], tally(&job)), (&json!("failed"), [1, 0, 0]));
        assert!(job["last_error"].as_str().unwrap().contains("passing on its output"), "{job}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_process_in_the_background_does_not_hold_up_a_filter() {
    let job = Queue::sqlite().outcome("", "exec > >(sort); sleep 600 & echo b; echo a");
    assert_eq!((&job["output"], tally(&job)), (&json!("a\nb\n"), [1, 0, 0]));
}
