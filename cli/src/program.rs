//! One run of a program for one job.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use winddown::Context;

use crate::store::MAX_PAYLOAD;

/// A run's error holds 2,000 bytes, and must have room for the status as well.
const ERROR_BYTES: usize = 1900;

/// How long the pipes are read once the program has ended. Only a process that has left the group
/// can keep them open.
const LINGER: Duration = Duration::from_secs(2);

const CUT: &str = "[cut]";

pub(crate) struct Program {
    pub(crate) name: OsString,
    pub(crate) args: Vec<OsString>,
}

impl Program {
    /// Gives the job's output, as JSON.
    pub(crate) async fn run(self: Arc<Self>, args: String, ctx: Context) -> Result<String> {
        let mut command = Command::new(&self.name);
        command
            .args(&self.args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.env("WINDDOWN_JOB_ID", ctx.id().to_string());
        command.env("WINDDOWN_ATTEMPT", ctx.attempt().to_string());
        let mut child = ctx.spawn_child(&mut command).await?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.context("the program has no pipes")?;

        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let status = {
            let mut piping = std::pin::pin!(async {
                let reading = (read_start(stdout, &mut output), read_end(stderr, &mut errors));
                tokio::try_join!(feed(stdin, &args), reading.0, reading.1)
                    .context("could not use the program's pipes")
            });
            tokio::select! {
                piped = &mut piping => {
                    piped?;
                    child.wait().await?
                }
                status = child.wait() => {
                    let status = status?;
                    // Kills what the program left running, which may hold its pipes.
                    drop(child);
                    tokio::time::timeout(LINGER, piping).await.ok().transpose()?;
                    status
                }
            }
        };
        match error_text(&errors).as_str() {
            _ if status.success() => Ok(output_json(&output)),
            "" => bail!("{status}"),
            text => bail!("{status}\n{text}"),
        }
    }
}

async fn feed(mut stdin: ChildStdin, args: &str) -> io::Result<()> {
    match stdin.write_all(args.as_bytes()).await {
        // The program need not read its input.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Keeps a little more than can be stored, and reads the rest so that the program never blocks.
async fn read_start(mut stdout: ChildStdout, kept: &mut Vec<u8>) -> io::Result<()> {
    (&mut stdout).take(MAX_PAYLOAD as u64 + 1).read_to_end(kept).await?;
    tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await.map(drop)
}

async fn read_end(mut stderr: ChildStderr, kept: &mut Vec<u8>) -> io::Result<()> {
    kept.reserve(64 * 1024);
    while stderr.read_buf(kept).await? > 0 {
        kept.drain(..kept.len().saturating_sub(2 * ERROR_BYTES));
    }
    Ok(())
}

fn output_json(output: &[u8]) -> String {
    if output.len() <= MAX_PAYLOAD
        && let Ok(json) = serde_json::from_slice::<&RawValue>(output)
    {
        return json.get().to_owned();
    }
    let text = String::from_utf8_lossy(output);
    let quote = |text: &str| serde_json::Value::from(text).to_string();
    let (mut json, mut end) = (quote(&text), text.len());
    // Escapes make the string longer than its text, by a share that only quoting it tells.
    while json.len() > MAX_PAYLOAD {
        let fitting = end as u64 * MAX_PAYLOAD as u64 / json.len() as u64;
        end = text.floor_char_boundary((fitting as usize).saturating_sub(1024));
        json = quote(&format!("{} {CUT}", &text[..end]));
    }
    json
}

fn error_text(errors: &[u8]) -> String {
    // The worker would replace these itself, and then cut off the end to make up for their size.
    let unfit = |c: char| c.is_control() && c != '\n' && c != '\t';
    let text = String::from_utf8_lossy(errors).replace("\r\n", "\n").replace(unfit, "\u{fffd}");
    let text = text.trim_end();
    match text.ceil_char_boundary(text.len().saturating_sub(ERROR_BYTES)) {
        0 => text.to_owned(),
        start => format!("{CUT} {}", &text[start..]),
    }
}
