use std::time::Duration;

use winddown::{Client, Context, Error, Job, JobOptions, StopPolicy, Supervisor, Worker};

#[derive(serde::Serialize, serde::Deserialize)]
struct Noop<const ATTEMPTS: u32>;

impl<const ATTEMPTS: u32> Job for Noop<ATTEMPTS> {
    const KIND: &'static str = "noop";
    type Output = ();

    fn options() -> JobOptions {
        JobOptions::new().max_attempts(ATTEMPTS)
    }
}

async fn noop<const ATTEMPTS: u32>(_: Noop<ATTEMPTS>, _: Context) -> anyhow::Result<()> {
    Ok(())
}

async fn client(folder: &tempfile::TempDir) -> winddown::Result<Client> {
    winddown::connect(&format!("sqlite://{}/jobs.db", folder.path().display())).await
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let client = client(&folder).await.unwrap();
    let bare = || Worker::builder(client.clone());
    let worker = || bare().handle(noop::<1>);
    let short_close = StopPolicy::default().with_close_timeout(Duration::ZERO);
    for (builder, cause) in [
        (bare(), "no handler"),
        (bare().handle(noop::<0>), "max_attempts must be at least 1"),
        (worker().handle(noop::<2>), "the kind \"noop\" is given twice"),
        (worker().concurrency(0), "is 0; use from 1"),
        (worker().queue("mail", 0), "\"mail\" is 0"),
        (worker().queue("mail", usize::MAX), "to 100000"),
        (worker().queue("", 1), "the queue name is empty"),
        (worker().queue("q".repeat(129), 1), "129 bytes"),
        (worker().queue("mail", 1).queue("mail", 2), "given twice"),
        (worker().queue("mail", 1).concurrency(2), "name every queue"),
        (worker().lease(Duration::from_millis(999)), "the lease is 999ms; use from 1s"),
        (worker().poll_interval(Duration::ZERO), "poll_interval"),
        (worker().keep_failed(Duration::MAX), "keep_failed"),
        (worker().soft_stop_timeout(Duration::MAX), "soft_stop_timeout"),
        (worker().stop_policy(short_close), "close_timeout"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(matches!(&error, Error::Invalid(text) if text.contains(cause)), "{error:?}");
    }
}

#[tokio::test]
async fn a_workers_own_stop_timeout_is_not_silently_overruled_by_a_supervisor() {
    let folder = tempfile::tempdir().unwrap();
    let worker = Worker::builder(client(&folder).await.unwrap()).handle(noop::<1>);
    let worker = worker.soft_stop_timeout(Duration::from_secs(60)).build().unwrap();
    let error = Supervisor::new().service("queue", worker).start().await.unwrap_err();
    assert!(error.to_string().contains("set the stop timeouts on it"), "{error}");
}
