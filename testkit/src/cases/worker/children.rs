//! Child processes of a run.

use std::process::Stdio;

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, maybe_done};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};
use winddown_core::JobState::{Completed, Failed, Ready};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, Started, expect, last_error, ms, soon, until};

cases![
    a_child_gives_its_status_and_leaves_nothing_behind,
    a_childs_output_is_read_up_to_a_limit,
    what_a_child_leaves_running_has_a_moment_to_finish,
    a_cancel_after_the_childs_exit_does_not_undo_its_work,
    a_descendant_that_detaches_lives_on_and_holds_nothing_up,
    a_descendant_in_another_group_gets_sigterm_at_cancel,
    a_child_gets_sigterm_at_cancel_and_its_exit_is_an_interruption,
    a_child_that_ignores_sigterm_is_killed_with_its_own_children,
    a_child_ended_by_the_platforms_stop_signal_is_an_interruption,
    a_child_ended_by_a_signal_with_no_stop_is_a_failure,
];

struct Script {
    pid: Pid,
    /// Ends only once every process that the script started has gone.
    output: Lines<BufReader<ChildStdout>>,
}

impl Script {
    /// Makes the handler wait for a shell script, which must first print a line.
    async fn run(run: Started, script: &str) -> Result<Self> {
        let (script, wait) = Self::start(&run, script).await?;
        run.then(wait);
        Ok(script)
    }

    /// As [`run`](Self::run), but returns the wait instead of giving it to the handler.
    async fn start(
        run: &Started,
        script: &str,
    ) -> Result<(Self, BoxFuture<'static, Result<String>>)> {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = run.ctx.spawn_child(&mut command).await?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("no pid")?;
        let mut output = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        soon("the script to start", output.next_line()).await??;
        let wait: BoxFuture<'static, Result<String>> = Box::pin(async move {
            let status = child.wait().await?;
            ensure!(status.success(), "{status}");
            Ok(String::new())
        });
        Ok((Self { pid, output }, wait))
    }

    async fn next_line(&mut self) -> Result<Option<String>> {
        Ok(soon("the script's output", self.output.next_line()).await??)
    }
}

async fn a_child_gives_its_status_and_leaves_nothing_behind(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    Script::run(rig.started().await?, "echo; exit 3").await?;
    let run = rig.started().await?;
    ensure!(last_error(&rig.job(id).await?) == "exit status: 3");
    let missing = run.ctx.spawn_child(&mut Command::new("no-such-program")).await;
    ensure!(missing.is_err_and(|error| error.to_string().contains("\"no-such-program\"")));
    let mut script =
        Script::run(run, "sleep 600 & timeout 600 sh -c 'echo; exec sleep 600' &").await?;
    rig.reaches(id, Completed).await?;
    ensure!(script.next_line().await?.is_none());
    Ok(())
}

async fn a_childs_output_is_read_up_to_a_limit(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    let output = async |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdout(Stdio::piped()).stderr(Stdio::piped());
        soon("the output", run.ctx.spawn_child(&mut command).await?.wait_with_output()).await
    };
    // More than a pipe holds, and a descendant that would keep both pipes open.
    let both = output("head -c 200000 /dev/zero >&2; echo out; sleep 600 & exit 3").await??;
    ensure!(
        both.status.code() == Some(3) && both.stdout == b"out\n" && both.stderr.len() == 200_000
    );
    ensure!(matches!(output("cat /dev/zero").await?, Err(winddown_core::Error::TooLarge { .. })));
    Ok(())
}

async fn what_a_child_leaves_running_has_a_moment_to_finish(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    let mut command = Command::new("sh");
    command.args(["-c", "printf 'b\na\n' | (sleep 0.1; sort) &"]).stdout(Stdio::piped());
    // A command may be used again.
    for _ in 0..2 {
        let output = run.ctx.spawn_child(&mut command).await?.wait_with_output();
        ensure!(soon("the output", output).await??.stdout == b"a\nb\n");
    }
    Ok(())
}

async fn a_cancel_after_the_childs_exit_does_not_undo_its_work(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().hard_stop_timeout(AGES).build()?.start().await?;
    let run = rig.started().await?;
    let (script, wait) = Script::start(&run, "sleep 600 & echo").await?;
    // The wait is left in the time that it gives to the sleep.
    let mut wait = Box::pin(maybe_done(wait));
    let mut polls_since_exit = 0;
    let has_seen_the_exit = async || {
        wait.as_mut().now_or_never();
        polls_since_exit += u8::from(test_kill_process(script.pid).is_err());
        Ok(polls_since_exit == 2)
    };
    until("the exit", has_seen_the_exit).await?;
    let stopped = worker.stop();
    let _ = soon("the cancel", run.ctx.cancelled()).await?;
    run.then(async move {
        wait.as_mut().await;
        wait.as_mut().take_output().context("no result")?
    });
    soon("the stop", stopped).await?;
    expect(&rig.job(id).await?, Completed, [1, 0, 0])
}

async fn a_descendant_that_detaches_lives_on_and_holds_nothing_up(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.enqueue(0).await?;
    let _worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    // The daemon keeps standard output, and answers each line of input on standard error.
    let script = "exec 3<&0 4>&1; (setsid sh -c 'echo; exec cat <&3 >&2' &) | head -n 1";
    let mut command = Command::new("sh");
    command.args(["-c", script]).stdin(Stdio::piped());
    let mut child =
        run.ctx.spawn_child(command.stdout(Stdio::piped()).stderr(Stdio::piped())).await?;
    let (mut ask, answers) = child.stdin.take().zip(child.stderr.take()).context("no pipes")?;
    ensure!(soon("the output", child.wait_with_output()).await??.stdout == b"\n");
    ask.write_all(b"alive\n").await?;
    let answer = soon("the daemon", BufReader::new(answers).lines().next_line()).await??;
    ensure!(answer.as_deref() == Some("alive"));
    Ok(())
}

async fn a_descendant_in_another_group_gets_sigterm_at_cancel(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().hard_stop_timeout(AGES).build()?.start().await?;
    // It takes longer than what is left behind by a child that ends of its own accord may.
    let work = "trap 'trap \\\"\\\" TERM; sleep 1.5; echo tidied; exit' TERM; echo; while :; do sleep 0.1; done";
    let script = format!("timeout 600 sh -c \"{work}\"; :");
    let mut script = Script::run(rig.started().await?, &script).await?;
    ensure!(soon("the stop", worker.stop()).await?.is_clean());
    ensure!(script.next_line().await?.as_deref() == Some("tidied"));
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_child_gets_sigterm_at_cancel_and_its_exit_is_an_interruption(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().hard_stop_timeout(AGES).build()?.start().await?;
    let script = "trap 'echo tidied; exit 0' TERM; echo; while :; do sleep 0.1; done";
    let mut script = Script::run(rig.started().await?, script).await?;
    ensure!(soon("the stop", worker.stop()).await?.is_clean());
    ensure!(script.next_line().await?.as_deref() == Some("tidied"));
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_child_that_ignores_sigterm_is_killed_with_its_own_children(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    // Held outside the handler, so that only the worker can be what kills it.
    let mut command = Command::new("sh");
    let script =
        r#"trap '' TERM; sleep 600 & timeout 600 sh -c "trap '' TERM; echo; sleep 600"; :"#;
    command.args(["-c", script]).stdout(Stdio::piped());
    let mut child = run.ctx.spawn_child(&mut command).await?;
    let mut output = BufReader::new(child.stdout.take().context("no stdout")?).lines();
    soon("the script to start", output.next_line()).await??;
    ensure!(soon("the stop", worker.stop()).await?.is_clean());
    ensure!(soon("them all to die", output.next_line()).await??.is_none());
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_child_ended_by_the_platforms_stop_signal_is_an_interruption(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let worker = rig.worker().soft_stop_timeout(AGES).build()?.start().await?;
    let run = rig.started().await?;
    let (script, mut wait) = Script::start(&run, "echo; exec sleep 600").await?;
    // The child hears first, as it may under systemd. The wait is not polled again until the stop
    // has begun, so it cannot run out of patience in between.
    kill_process(script.pid, Signal::TERM)?;
    tokio::select! {
        biased;
        () = tokio::time::sleep(ms(100)) => {}
        ended = &mut wait => bail!("it did not wait for a stop: {ended:?}"),
    }
    let stopped = worker.stop();
    run.then(wait);
    soon("the stop", stopped).await?;
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_child_ended_by_a_signal_with_no_stop_is_a_failure(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    let _worker = rig.worker().build()?.start().await?;
    let script = Script::run(rig.started().await?, "echo; exec sleep 600").await?;
    kill_process(script.pid, Signal::TERM)?;
    ensure!(last_error(&rig.reaches(id, Failed).await?).contains("SIGTERM"));
    Ok(())
}
