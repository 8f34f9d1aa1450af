//! A client and worker of format 1, which runs that release's own scripts.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use redis::{Cmd, Connection, FromRedisValue, ToRedisArgs, cmd};
use winddown_core::store::{Due, NewJob, millis};
use winddown_core::{JobId, JobState, WorkerId};

use super::sample::Change;
use crate::support::PATIENCE;

const COMMIT: &str = "2777dd9";
pub(super) const BASE: &str = "{winddown}:";
pub(super) const WORKER_NAME: &str = "old-host:4242";

/// Each script, and the files of `lib` that come between `base` and it.
const SCRIPTS: [(&str, &str); 6] = [
    ("enqueue", "jobs records ending admission groups enqueue"),
    ("join", ""),
    ("heartbeat", "workers"),
    ("exchange", "jobs records ending queues writes claim workers"),
    ("change", "jobs records ending admission removal reading"),
    ("prune", "jobs records ending removal"),
];

fn source(script: &str, libraries: &str) -> Result<String> {
    let libraries = ["base"].into_iter().chain(libraries.split_whitespace());
    let files = libraries.map(|name| format!("lib/{name}")).chain([script.to_owned()]);
    let shown = Command::new("git")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .arg("show")
        .args(files.map(|file| format!("{COMMIT}:backend-redis/src/lua/{file}.lua")))
        .output()?;
    ensure!(
        shown.status.success(),
        "this test needs commit {COMMIT}; fetch the history with `git fetch --unshallow`: {}",
        String::from_utf8_lossy(&shown.stderr)
    );
    Ok(format!("#!lua\n{}", String::from_utf8(shown.stdout)?))
}

pub(super) struct Format1 {
    connection: Connection,
    hashes: HashMap<&'static str, String>,
    worker: String,
    exchanges: i64,
    /// The exchange that claimed each job.
    claims: HashMap<JobId, i64>,
}

impl Format1 {
    pub(super) fn connect(url: &str, worker: WorkerId) -> Result<Self> {
        let mut connection = redis::Client::open(url)?.get_connection()?;
        let mut hashes = HashMap::new();
        for (name, libraries) in SCRIPTS {
            let mut load = cmd("SCRIPT");
            hashes.insert(
                name,
                load.arg("LOAD").arg(source(name, libraries)?).query(&mut connection)?,
            );
        }
        let worker = worker.to_string();
        Ok(Self { connection, hashes, worker, exchanges: 0, claims: HashMap::new() })
    }

    fn call(&self, script: &str) -> Cmd {
        let mut call = cmd("EVALSHA");
        call.arg(&self.hashes[script]).arg(1).arg(BASE);
        call
    }

    fn run<T: FromRedisValue>(&mut self, script: &str, args: impl ToRedisArgs) -> Result<T> {
        Ok(self.call(script).arg(args).query(&mut self.connection)?)
    }

    pub(super) fn join(&mut self, lease: Duration) -> Result<()> {
        self.run("join", (self.worker.clone(), WORKER_NAME, millis(lease), "default", "raw", "{}"))
    }

    /// Makes the worker's lease end this many milliseconds from now.
    pub(super) fn heartbeat(&mut self, lease: i64) -> Result<()> {
        self.run("heartbeat", (self.worker.clone(), 0, lease, 0))
    }

    /// Makes the changes, as a worker that then dies and whose lease runs out.
    pub(super) fn make(&mut self, changes: &[Change]) -> Result<()> {
        self.join(PATIENCE)?;
        for change in changes {
            match change {
                Change::Enqueue(jobs) => self.enqueue(jobs)?,
                Change::ClaimAll => self.exchange(1000, None, None)?,
                Change::Save(id, text) => {
                    let write = self.write(*id, &[], format!("={text}"), "0");
                    self.exchange(0, Some(write), None)?;
                }
                Change::Finish(id, state, keep) => {
                    let stage = if *state == JobState::Completed { b'c' } else { b'f' };
                    let rest = [&[stage, 0], &millis(*keep).to_be_bytes()[2..], &[0; 16]].concat();
                    let write = self.write(*id, &rest, String::new(), "");
                    self.exchange(0, None, Some(write))?;
                }
                Change::Cancel(id, keep) => {
                    self.run("change", (&id.as_bytes()[..], "", "cancel", millis(*keep)))?
                }
                Change::Prune => self.run("prune", 1000)?,
            }
        }
        self.heartbeat(-1)
    }

    pub(super) fn enqueue(&mut self, jobs: &[NewJob]) -> Result<()> {
        let mut call = self.call("enqueue");
        for group in jobs.chunk_by(NewJob::is_like) {
            let job = &group[0];
            call.arg(&i16::MAX.abs_diff(job.priority).to_be_bytes()[..]);
            match job.due {
                Due::After(delay) => call.arg("after").arg(millis(delay)),
                Due::At(time) => call.arg("at").arg(time),
            };
            let options = job.options.as_ref().map(|text| format!("={text}")).unwrap_or_default();
            let sized = |text: &str, width: usize| {
                [&(text.len() as u64).to_be_bytes()[8 - width..], text.as_bytes()].concat()
            };
            call.arg([sized(&job.queue, 2), sized(&job.kind, 2), sized(&options, 4)].concat());
            call.arg(group.len()).arg(!job.is_plain());
            if !job.is_plain() {
                rules(&mut call, job);
            }
            for job in group {
                call.arg(&job.id.as_bytes()[..]).arg(&job.args);
            }
        }
        Ok(call.exec(&mut self.connection)?)
    }

    fn write(&self, id: JobId, rest: &[u8], third: String, fourth: &str) -> [Vec<u8>; 4] {
        let head = [self.worker.as_bytes(), &self.claims[&id].to_be_bytes(), rest].concat();
        [head, id.as_bytes().into(), third.into(), fourth.into()]
    }

    fn exchange(
        &mut self,
        limit: usize,
        checkpoint: Option<[Vec<u8>; 4]>,
        settlement: Option<[Vec<u8>; 4]>,
    ) -> Result<()> {
        self.exchanges += 1;
        let (number, mut call) = (self.exchanges, self.call("exchange"));
        call.arg((&self.worker, 0, number, &number.to_be_bytes()[..], 0));
        call.arg((1, "raw")).arg((1, "default", limit, 0));
        for write in [checkpoint, settlement] {
            call.arg(write.is_some()).arg(write.as_ref().map(|write| &write[..]));
        }
        let reply: Vec<redis::Value> = call.query(&mut self.connection)?;
        ensure!(Vec::<u8>::from_redis_value_ref(&reply[1])?.is_empty(), "a write was stale");
        let ids = Vec::<u8>::from_redis_value_ref(&reply[4])?;
        self.claims.extend(ids.as_chunks().0.iter().map(|id| (JobId::from_bytes(*id), number)));
        Ok(())
    }
}

fn rules(call: &mut Cmd, job: &NewJob) {
    let (unique, key, parents) = (job.unique.as_ref(), job.key.as_ref(), job.parents.as_ref());
    let time =
        |time: Option<Duration>| time.map(|time| millis(time).to_string()).unwrap_or_default();
    let ids = parents.iter().flat_map(|parents| &parents.ids).flat_map(JobId::as_bytes);
    call.arg(unique.map_or("", |unique| &unique.key))
        .arg(time(unique.and_then(|unique| unique.window)))
        .arg(time(unique.and_then(|unique| unique.replace)))
        .arg(key.map_or("", |key| &key.name))
        .arg(key.map(|key| key.limit.to_string()).unwrap_or_default())
        .arg(ids.copied().collect::<Vec<u8>>())
        .arg(time(parents.and_then(|parents| parents.cancel)));
}
