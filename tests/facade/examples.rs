use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// A running example. Dropping it kills it.
pub(crate) struct Example {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Example {
    pub(crate) fn start(name: &str, folder: &Path, arguments: &[&str]) -> Result<Self> {
        Self::spawn(Command::new(Self::path(name)?).args(arguments), folder)
    }

    pub(crate) fn path(name: &str) -> Result<PathBuf> {
        Ok(std::env::current_exe()?.with_file_name("../examples").join(name))
    }

    pub(crate) fn spawn(command: &mut Command, folder: &Path) -> Result<Self> {
        command.current_dir(folder).kill_on_drop(true);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.context("build the examples first: cargo build --examples")?;
        Ok(Self { stdout: BufReader::new(child.stdout.take().context("no output")?), child })
    }

    pub(crate) async fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        timeout(PATIENCE, self.stdout.read_line(&mut line)).await??;
        Ok(line.trim_end().to_owned())
    }

    pub(crate) fn pid(&self) -> Result<Pid> {
        self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("it has ended")
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.pid()?, signal)?)
    }

    /// Its status, and the rest of its standard output followed by its standard error.
    pub(crate) async fn end(mut self) -> Result<(ExitStatus, String)> {
        let mut text = String::new();
        timeout(PATIENCE, self.stdout.read_to_string(&mut text)).await??;
        let output = self.child.wait_with_output().await?;
        Ok((output.status, text + &String::from_utf8(output.stderr)?))
    }
}

#[test]
fn the_readme_opens_with_the_minimal_example() {
    let block = include_str!("../../README.md").split("```rust,no_run\n").nth(1).unwrap();
    let (_, program) = include_str!("../../examples/minimal.rs").split_once("\n\n").unwrap();
    assert_eq!(block.split("```").next(), Some(program));
}

#[tokio::test]
async fn minimal_puts_its_job_back_and_takes_it_up_again() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (jobs, signal) in [(1, Signal::INT), (2, Signal::TERM)] {
        let mut example = Example::start("minimal", folder.path(), &[])?;
        for _ in 0..jobs {
            let mut line = example.line().await?;
            while line.contains("winddown_core") {
                line = example.line().await?;
            }
            assert_eq!(line, "resizing cat.png, attempt 1");
        }
        example.signal(signal)?;
        let (status, text) = example.end().await?;
        assert!(
            status.success() && text.contains(&format!("{jobs} interrupted: resize")),
            "{text}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn order_charges_each_once_across_a_deploy_and_refunds_those_that_fail() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (status, text) = Example::start("order", folder.path(), &[])?.end().await?;
    let expected = [
        (": charged", 3),
        ("the same callback again", 1),
        ("charge 1: 1999 cents, sent as parcel 1", 1),
        ("charge 2: refunded, since failed permanently: it was not paid in time", 1),
        ("charge 3: refunded, since child", 1),
        ("refunded", 2),
    ];
    let found = expected.map(|(part, _)| (part, text.matches(part).count()));
    assert!(status.success() && found == expected, "{text}");
    Ok(())
}

#[tokio::test]
async fn two_phase_finishes_the_short_job_and_cancels_the_long_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (status, text) = Example::start("two_phase", folder.path(), &[])?.end().await?;
    let expected = ["so cancelling", "1 completed", "1 interrupted", "1 back in the queue"];
    assert!(status.success() && expected.iter().all(|part| text.contains(part)), "{text}");
    Ok(())
}

#[tokio::test]
async fn supervisor_closes_the_pool_after_both_tasks_have_used_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut example = Example::start("supervisor", folder.path(), &[])?;
    assert_eq!(example.line().await?, "wrote a feed item");
    example.signal(Signal::TERM)?;
    let (status, text) = example.end().await?;
    let (before, after) = text.split_once("pool closed").context("the pool did not close")?;
    assert!(
        before.contains("the feed's position") && before.contains("the last metrics"),
        "{text}"
    );
    assert!(status.success() && after.contains("stopped by SIGTERM"), "{text}");
    Ok(())
}

#[tokio::test]
async fn traces_exports_a_run_that_links_to_its_enqueuer() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (status, text) = Example::start("traces", folder.path(), &[])?.end().await?;
    // A run that a stalled runtime hands back unstarted has a span too, before the real one.
    let span = |name| {
        text.lines().rev().find_map(|line| line.strip_prefix(name)?.split_once(" links to "))
    };
    let (enqueuer, _) = span("sign_up ").context(text.clone())?;
    let (run, links) = span("job ").context(text.clone())?;
    assert!(status.success(), "{text}");
    assert_eq!(links, format!("[{enqueuer}]"));
    assert_ne!(run.split('-').next(), enqueuer.split('-').next(), "a run has a trace of its own");
    Ok(())
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn webhooks_keeps_order_and_no_customer_holds_up_another() -> Result<()> {
    let (folder, began) = (tempfile::tempdir()?, std::time::Instant::now());
    let (status, text) = Example::start("webhooks", folder.path(), &[])?.end().await?;
    let seen = |tenant| Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix(tenant)));
    assert_eq!(seen("flaky event "), ["1: 503", "1: 200", "2: 200", "3: 503", "3: 200", "4: 200"]);
    assert_eq!(seen("picky event "), ["1: 200", "2: 400", "3: 200", "4: 200"]);
    // Only those that were running when it was held: at most its concurrency limit.
    assert!((1..=2).contains(&seen("busy event ").len()), "{text}");
    // All of the noisy customer's events were enqueued first.
    let thirtieth = text.match_indices("noisy event ").nth(29).context(text.clone())?.0;
    for other in ["busy event ", "flaky event ", "picky event "] {
        assert!(text[..thirtieth].contains(other), "{text}");
    }
    let summary = "flaky: 4 delivered, 2 retried, 0 failed\n\
                   noisy: 40 delivered, 0 retried, 0 failed\n\
                   picky: 3 delivered, 0 retried, 1 failed\n\
                   busy: held, with 10 to deliver\n";
    assert!(status.success() && text.ends_with(summary), "{text}");
    assert!(began.elapsed() >= Duration::from_secs(2), "over 50 tries at 20 a second");
    Ok(())
}

#[cfg(all(feature = "axum", feature = "postgres", feature = "sqlx-sqlite"))]
mod web {
    use super::*;
    use crate::http::{Connection, get, until_status};

    #[tokio::test]
    async fn on_sqlite() -> Result<()> {
        an_order_that_comes_during_the_stop_is_shipped_next_time("sqlite://shop.db").await
    }

    #[tokio::test]
    async fn on_postgres() -> Result<()> {
        let postgres = winddown_testkit::servers::Postgres::start()?;
        an_order_that_comes_during_the_stop_is_shipped_next_time(&postgres.url()).await
    }

    /// The line that the example prints when it ships the order of this answer.
    fn shipped((status, body): (u16, String)) -> String {
        assert!(status == 200 && body.starts_with("order "), "{status} {body}");
        format!("shipped {}", body.trim_end())
    }

    async fn an_order_that_comes_during_the_stop_is_shipped_next_time(url: &str) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let start = || Example::start("web", folder.path(), &[url, "127.0.0.1:0"]);
        let mut example = start()?;
        let address = example.line().await?.trim_start_matches("listening on ").parse()?;
        until_status(address, "/ready", 200).await?;
        let mut first = Connection::begin_post(address, "/orders", "teapot").await?;
        let first = shipped(first.finish_post("teapot").await?);
        assert_eq!(example.line().await?, first);

        let mut last = Connection::begin_post(address, "/orders", "kettle").await?;
        example.signal(Signal::TERM)?;
        // Draining during the delay, and refusing after it. A stall alone can make it unready.
        while get(address, "/ready").await.is_ok_and(|(_, body)| body.starts_with("running")) {}
        let last = shipped(last.finish_post("kettle").await?);
        let (status, text) = example.end().await?;
        assert!(status.success() && text.starts_with("pool closed\n"), "{text}");
        assert!(text.contains("stopped by SIGTERM"), "{text}");

        let mut example = start()?;
        let lines = [example.line().await?, example.line().await?];
        assert!(lines.contains(&last), "{lines:?}");
        Ok(())
    }
}
