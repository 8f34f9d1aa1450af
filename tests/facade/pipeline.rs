use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::process::Signal;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::net::unix::pipe;
use winddown::{Client, JobState, Rate};

use crate::examples::{Example, PATIENCE};

const FILES: u64 = 150;
const QUEUE: &str = "pipeline";

/// Every tenth is empty.
fn input_file(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("in/part {}/é {number}.txt", number % 7))
}

/// A folder with an `in` of files that compress slowly, nested and oddly named.
fn folder() -> Result<TempDir> {
    let (folder, mut rng) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
    for number in 0..FILES {
        let path = input_file(folder.path(), number);
        fs::create_dir_all(path.parent().context("no folder")?)?;
        let length = if number % 10 == 0 { 0 } else { 40_000 };
        fs::write(path, (0..length).map(|_| rng.u8(b'a'..=b'c')).collect::<Vec<_>>())?;
    }
    Ok(folder)
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = walkdir::WalkDir::new(folder).into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(entries.into_iter().map(|entry| entry.into_path()).filter(|path| path.is_file()).collect())
}

fn check_output(folder: &Path) -> Result<()> {
    let (input, output) = (folder.join("in"), folder.join("out"));
    ensure!(files(&output)?.len() as u64 == FILES, "a file is missing or left over");
    for path in files(&input)? {
        let packed = output.join(path.strip_prefix(&input)?).with_added_extension("gz");
        let (mut gzip, mut unpacked) =
            (flate2::read::GzDecoder::new(fs::File::open(packed)?), Vec::new());
        gzip.read_to_end(&mut unpacked)?;
        ensure!(unpacked == fs::read(&path)?, "{path:?} differs");
        let hash = hex::encode(Sha256::digest(&unpacked));
        ensure!(gzip.header().and_then(|header| header.comment()) == Some(hash.as_bytes()));
    }
    Ok(())
}

async fn until_count(client: &Client, state: JobState, least: u64) -> Result<()> {
    let wait = async {
        while client.counts().await?.total(state) < least {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, wait).await?
}

/// Waits until a named pipe has a reader, which is then held until the result is dropped.
async fn hold_reader(path: &Path) -> Result<pipe::Sender> {
    let open = async {
        loop {
            match pipe::OpenOptions::new().open_sender(path) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                opened => return opened,
            }
        }
    };
    Ok(tokio::time::timeout(PATIENCE, open).await??)
}

#[tokio::test]
async fn it_resumes_after_each_kind_of_stop_and_leaves_no_temporary_file() -> Result<()> {
    let folder = folder()?;
    let client =
        winddown::connect(&format!("sqlite://{}/pipeline.db", folder.path().display())).await?;
    let start = || Example::start("pipeline", folder.path(), &["in", "out"]);
    for (signal, opening) in
        [(Signal::INT, "packing 150"), (Signal::TERM, "resuming"), (Signal::KILL, "resuming")]
    {
        let done = client.counts().await?.total(JobState::Completed);
        // However late the signals come, three runs of 40 files leave some for the last.
        client.limit_rate(QUEUE, Some(Rate::new(40, Duration::from_secs(3600)))).await?;
        let mut example = start()?;
        until_count(&client, JobState::Completed, done + 5).await?;
        example.signal(signal)?;
        assert!(example.line().await?.starts_with(opening));
        let (status, text) = example.end().await?;
        client.limit_rate(QUEUE, None).await?;
        if signal != Signal::KILL {
            assert!(status.success() && text.contains("winddown: stopped by SIG"), "{text}");
            let packed = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "gz");
            assert!(files(&folder.path().join("out"))?.iter().all(packed));
        }
    }
    let (status, text) = start()?.end().await?;
    assert!(status.success() && text.contains("resuming") && text.contains("all done"), "{text}");
    assert_eq!(client.counts().await?.total(JobState::Completed), FILES);
    check_output(folder.path())
}

/// One worker has two slots, so three jobs running at once show that two share the work.
async fn two_workers_share_the_work(url: &str) -> Result<()> {
    let (folder, client) = (folder()?, winddown::connect(url).await?);
    let start = || Example::start("pipeline", folder.path(), &["in", "out", url]);
    client.pause(QUEUE).await?;
    let mut first = start()?;
    ensure!(first.line().await?.starts_with("packing 150"));

    // Three empty files are pipes for a while, so their jobs cannot end before all have started.
    let pipes = [0, 10, 20].map(|number| input_file(folder.path(), number));
    pipes.iter().try_for_each(fs::remove_file)?;
    ensure!(Command::new("mkfifo").args(&pipes).status()?.success());
    client.resume(QUEUE).await?;
    let (second, mut held) = (start()?, Vec::new());
    for path in &pipes {
        held.push(hold_reader(path).await?);
        fs::remove_file(path)?;
        fs::write(path, "")?;
    }
    drop(held);

    for example in [first, second] {
        let (status, text) = example.end().await?;
        ensure!(status.success() && text.contains("all done"), "{text}");
    }
    ensure!(client.counts().await?.total(JobState::Completed) == FILES);
    check_output(folder.path())
}

#[tokio::test]
async fn two_workers_share_the_work_on_sqlite() -> Result<()> {
    let folder = tempfile::tempdir()?;
    two_workers_share_the_work(&format!("sqlite://{}/jobs.db", folder.path().display())).await
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn two_workers_share_the_work_on_postgres() -> Result<()> {
    let server = winddown_testkit::servers::Postgres::start()?;
    two_workers_share_the_work(&server.url()).await
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn two_workers_share_the_work_on_redis() -> Result<()> {
    use winddown_testkit::servers::Redis;
    let server = Redis::start(Redis::DURABLE)?;
    two_workers_share_the_work(&server.url()).await
}
