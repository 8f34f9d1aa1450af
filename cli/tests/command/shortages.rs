//! A worker that runs out of descriptors.

use winddown::{JobOptions, JobSpec};

use crate::support::{Queue, WINDDOWN};

/// Works 150 jobs, 100 at a time, with descriptors for about 20. Returns what the worker logged.
fn work_short_of_descriptors(options: JobOptions) -> String {
    let queue = Queue::sqlite();
    queue.with_client(async |client| {
        let jobs = (0..150).map(|_| JobSpec::raw("k", "0"));
        client.enqueue_many(jobs).options(options).await.unwrap();
    });
    let work = "work k --concurrency 100 --stop-when-done --close-timeout 1m -- sleep 0.3";
    let mut limited = queue.command_of("sh", "-c");
    limited.arg(format!("ulimit -n 200 && exec \"$0\" {work}")).arg(WINDDOWN);
    assert_eq!(queue.start(&mut limited).exit_code(), Some(0), "{}", queue.read("log"));
    assert_eq!(
        queue.json("list --state completed --limit 1000").as_array().map(Vec::len),
        Some(150)
    );
    queue.read("log")
}

#[test]
fn a_shortage_fails_no_job_and_is_logged() {
    assert!(
        work_short_of_descriptors(JobOptions::new().max_attempts(1))
            .contains("Too many open files")
    );
}

#[test]
fn an_at_most_once_job_waits_for_its_descriptors() {
    work_short_of_descriptors(JobOptions::new().at_most_once());
}
