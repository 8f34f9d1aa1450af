use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::folder::Folder;
use super::port::Port;

/// The file in a folder that its programs' output goes to.
const LOG: &str = "output.log";
/// Far above what a server needs on a loaded machine.
const START_LIMIT: Duration = Duration::from_secs(60);
const START_TRIES: usize = 5;

/// A command to run in a [`Folder`]. It must stay in the foreground, and log to its output.
#[derive(Clone, Debug)]
pub struct Program {
    path: PathBuf,
    args: Vec<OsString>,
    stop_signal: &'static str,
}

impl Program {
    /// The program at `path`, with no arguments.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), args: Vec::new(), stop_signal: "KILL" }
    }

    /// Looks for the program called `name` in the folders of `PATH`.
    pub fn find(name: &str) -> Option<PathBuf> {
        which::which(name).ok()
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Names the signal that ends the program and all its children at once. The default is `KILL`.
    #[must_use]
    pub fn stop_signal(mut self, name: &'static str) -> Self {
        self.stop_signal = name;
        self
    }

    /// Runs the program to its end. If it fails, the error has its output.
    pub fn run(&self, folder: &Folder) -> Result<()> {
        let mut process = self.spawn(folder, &[])?;
        // `wait` would close the pipe, which is the order to stop.
        let _pipe = process.0.stdin.take();
        let status = process.0.wait()?;
        ensure!(status.success(), "{:?} ended with {status}:\n{}", self.path, log(folder));
        Ok(())
    }

    fn spawn(&self, folder: &Folder, variables: &[(String, String)]) -> Result<Process> {
        folder.write(LOG, "")?;
        let child = folder
            .shell()?
            .args(["-c", include_str!("process.sh"), "winddown-server", LOG, self.stop_signal])
            .arg(&self.path)
            .args(&self.args)
            // Readiness is read from messages, so they must not be translated.
            .env("LC_ALL", "C")
            .envs(variables.iter().cloned())
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        child.map(Process).with_context(|| format!("could not run sh in {:?}", folder.path()))
    }
}

/// A running program, which is stopped when its standard input closes.
#[derive(Debug)]
pub(super) struct Process(pub(super) Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.stdin = None;
        if let Err(error) = self.0.wait() {
            eprintln!("could not wait for process {}: {error}", self.0.id());
        }
    }
}

/// A server on a port and in a folder of its own. Dropping it ends it and removes the folder.
#[derive(Debug)]
pub struct Server {
    // Dropped first, because the folder waits for it.
    process: Mutex<Option<Process>>,
    program: Program,
    ready: String,
    port: Port,
    folder: Folder,
}

impl Server {
    /// Starts the program that `program` makes for a free port, and waits until its output
    /// contains `ready`. If something else takes the port first, it tries another.
    ///
    /// The output is the evidence, because whatever answers on the port might be someone else.
    pub fn start(
        folder: Folder,
        ready: &str,
        mut program: impl FnMut(&Folder, u16) -> Result<Program>,
    ) -> Result<Self> {
        let (process, program, port) = retry_taken_port(&folder, || {
            let port = Port::reserve()?;
            let program = program(&folder, port.number())?;
            Ok((launch(&program, &folder, ready, &[])?, program, port))
        })?;
        Ok(Self { process: Mutex::new(Some(process)), program, ready: ready.into(), port, folder })
    }

    /// Sends the program's stop signal, and waits for it to end. Harmless if it is not running.
    pub fn stop(&self) {
        *self.process() = None;
    }

    /// Stops the server if it is running, and starts it on the same port with the same files.
    pub fn restart(&self) -> Result<()> {
        self.restart_with(&[])
    }

    /// Does as [`restart`](Self::restart), and adds environment variables until the next restart.
    pub fn restart_with(&self, variables: &[(String, String)]) -> Result<()> {
        let mut process = self.process();
        *process = None;
        let launch = || launch(&self.program, &self.folder, &self.ready, variables);
        *process = Some(retry_taken_port(&self.folder, launch)?);
        Ok(())
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Its folder, which is also its working directory.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The id of its main process, unless it was stopped.
    pub fn pid(&self) -> Option<u32> {
        self.process().as_ref().map(|process| process.0.id())
    }

    /// What it has printed since it last started.
    pub fn log(&self) -> String {
        log(&self.folder)
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn launch(
    program: &Program,
    folder: &Folder,
    ready: &str,
    variables: &[(String, String)],
) -> Result<Process> {
    let mut process = program.spawn(folder, variables)?;
    let deadline = Instant::now() + START_LIMIT;
    while !log(folder).contains(ready) {
        if let Some(status) = process.0.try_wait()? {
            bail!("{:?} ended with {status}:\n{}", program.path, log(folder));
        }
        ensure!(Instant::now() < deadline, "{:?} never got ready:\n{}", program.path, log(folder));
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(process)
}

fn retry_taken_port<T>(folder: &Folder, mut start: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..START_TRIES {
        match start() {
            Err(_) if log(folder).contains("in use") => {
                std::thread::sleep(Duration::from_millis(100));
            }
            result => return result,
        }
    }
    start()
}

fn log(folder: &Folder) -> String {
    match fs::read(folder.path().join(LOG)) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => format!("(its output could not be read: {error})"),
    }
}
