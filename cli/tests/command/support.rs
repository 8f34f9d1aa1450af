use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use winddown::{Client, JobId};
use winddown_testkit::servers::{Postgres, Redis};

pub(crate) const WINDDOWN: &str = env!("CARGO_BIN_EXE_winddown");

/// A script that does not heed SIGTERM, and nor do its descendants. One of them is an orphan with no
/// environment, in the process group that `timeout` makes.
pub(crate) const STUBBORN: &str = r#"trap '' TERM; sleep 600 &
    (env -i timeout 600 sh -c "trap '' TERM; echo $$ $! \$\$ >pids; exec sleep 600" &); wait"#;

/// A store that does not exist yet, and a folder in which commands run.
pub(crate) struct Queue {
    pub(crate) url: String,
    folder: TempDir,
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Queue {
    pub(crate) fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            url: format!("sqlite://{}/jobs.db?synchronous=normal", folder.path().display()),
            folder,
        }
    }

    pub(crate) fn postgres() -> Self {
        Self::named(&Postgres::shared_url().unwrap(), "schema")
    }

    pub(crate) fn redis() -> Self {
        Self::named(&Redis::shared_url().unwrap(), "prefix")
    }

    fn named(url: &str, parameter: &str) -> Self {
        let separator = if url.contains('?') { '&' } else { '?' };
        let url = format!("{url}{separator}{parameter}=t{}", JobId::generate());
        Self { url, folder: TempDir::new().unwrap() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `line` is split at its spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        self.command_of(WINDDOWN, line)
    }

    pub(crate) fn command_of(&self, program: impl AsRef<OsStr>, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(line.split(' ')).current_dir(&self.folder).env("WINDDOWN_URL", &self.url);
        command.env_remove("WINDDOWN_DASHBOARD_TOKEN").env_remove("WINDDOWN_TENANT");
        command.stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line))
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn job(&self, id: &str) -> Value {
        self.json(&format!("show {id}"))
    }

    #[track_caller]
    pub(crate) fn reaches(&self, id: &str, state: &str) -> Value {
        until(&format!("job {id} to be {state}"), || {
            Some(self.job(id)).filter(|job| job["state"] == state)
        })
    }

    /// A worker of kind `k`, whose program is a shell script. No stall makes its stop unclean.
    pub(crate) fn worker(&self, flags: &str, script: &str) -> Process {
        let line = format!("work k --close-timeout 1m {flags}");
        self.start(self.command(line.trim()).args(["--", "sh", "-c", script]))
    }

    /// Runs a job with two attempts through a bash script, until it is final.
    pub(crate) fn outcome(&self, flags: &str, script: &str) -> Value {
        let id = self.ok("enqueue k --max-attempts 2");
        let line = format!("work k --close-timeout 1m {flags}");
        let _worker = self.start(self.command(line.trim()).args(["--", "bash", "-c", script]));
        until("the job to end", || Some(self.job(&id)).filter(|job| !job["finished_at"].is_null()))
    }

    /// Its standard error goes to the file `log`.
    pub(crate) fn start(&self, command: &mut Command) -> Process {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        Process(command.stderr(log).spawn().unwrap())
    }

    /// The ids on the line that a script writes to the file `pids`.
    pub(crate) fn pids(&self) -> Vec<Pid> {
        let line = until("the script", || Some(self.read("pids")).filter(|l| l.ends_with('\n')));
        fs::remove_file(self.path("pids")).unwrap();
        line.split_whitespace().map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()).collect()
    }

    pub(crate) fn with_client(&self, call: impl AsyncFnOnce(Client)) {
        let connected = async { call(winddown::connect(&self.url).await.unwrap()).await };
        tokio::runtime::Runtime::new().unwrap().block_on(connected);
    }
}

pub(crate) fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out.trim_end().to_owned()
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && self.err.contains(words),
            "not {code} and {words:?}: {self:?}"
        );
        self
    }
}

/// Killed when it is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        until("the process to end", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[track_caller]
pub(crate) fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
}

/// An orphan stays a zombie where nothing reaps it, as in many containers.
#[track_caller]
pub(crate) fn until_gone(pids: &[Pid]) {
    for pid in pids.iter().map(|pid| pid.as_raw_pid().to_string()) {
        until(&format!("process {pid} to end"), || {
            let state = run(Command::new("ps").args(["-o", "stat=", "-p", &pid])).out;
            matches!(state.trim().chars().next(), None | Some('Z')).then_some(())
        });
    }
}

/// A job's attempts, interruptions and crashes.
pub(crate) fn tally(job: &Value) -> [u64; 3] {
    ["attempts", "interruptions", "crashes"].map(|name| job[name].as_u64().unwrap())
}
