// scripts/check-test-queue adds these to tests/facade/test_queue.rs. They need tokio's `test-util`,
// which the workspace leaves off so that its other tests use tokio as applications build it.

#[tokio::test(start_paused = true)]
async fn the_queues_time_follows_the_paused_clock() -> Result<()> {
    let (queue, mut worker) = set_up(echo).await?;
    queue.client().enqueue(Task(1)).delay(HOUR).await?;
    tokio::time::advance(HOUR - Duration::from_millis(1)).await;
    assert!(worker.drain().await?.is_empty());
    tokio::time::advance(Duration::from_millis(1)).await;
    assert_eq!(outputs(worker.drain().await?)?, [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_sleeping_handler_meets_its_limits_and_heartbeats_put_one_off() -> Result<()> {
    let (_, mut worker) = set_up(async |Task(pause), ctx: Context| {
        for _ in 0..100 {
            tokio::time::sleep(Duration::from_secs(pause.into())).await;
            ctx.note_progress();
        }
        Ok(0)
    })
    .await?;
    let options = JobOptions::new().progress_timeout(Duration::from_secs(60));
    for (pause, error) in
        [(30, ""), (59, "timed out after 3600s"), (70, "made no progress for 60s")]
    {
        let job = worker.run(JobSpec::from(Task(pause)).options(options.clone())).await?;
        assert_eq!(last_error(&job), error);
    }
    Ok(())
}
