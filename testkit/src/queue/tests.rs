use std::time::Duration;

use winddown_core::{BoxError, Context, JobSpec, Worker};

use super::TestQueue;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_handler_and_its_history_go_by_the_systems_clock() -> Result<(), BoxError> {
    let queue = TestQueue::new();
    let skipping = queue.clone();
    let handler = move |_, ctx: Context| {
        skipping.advance(HOUR * 5);
        async move { Ok::<_, BoxError>((ctx.time_left() > Some(HOUR * 9)).to_string()) }
    };
    let builder = Worker::builder(queue.client()).handle_raw("skip", handler);
    let mut worker = queue.worker(builder).await?;
    let job = JobSpec::raw("skip", "null").timeout(HOUR * 10);
    // Spawned, so that this stops compiling if a run cannot move between threads.
    let job = tokio::spawn(async move { worker.run(job).await }).await??;
    assert_eq!(job.output(), Some("true"));
    assert!(job.history()[0].duration().is_some_and(|took| took < HOUR));
    Ok(())
}
