//! Redis as the suite's backend. Other targets include this file by its path.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use redis::{Connection, cmd};
use tokio::task::spawn_blocking;
use winddown_core::WorkerId;
use winddown_core::store::JobStore;
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;
use winddown_testkit::{Backend, Harm, Refusal};

/// The commands with which the scripts write.
const WRITES: &str = "DEL HDEL HINCRBY HSET SADD SPUBLISH SREM UNLINK ZADD ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK \
                      ZREMRANGEBYSCORE";
const TOO_FEW_REPLICAS: Refusal = Refusal::Writes("too few replicas");

/// A prefix of its own, on the shared server or on one of its own.
pub(crate) struct RedisBackend {
    server_url: String,
    prefix: String,
    own: Option<Arc<Redis>>,
}

impl RedisBackend {
    fn new(server_url: String, own: Option<Arc<Redis>>) -> Self {
        Self { server_url, prefix: format!("test-{}", WorkerId::generate()), own }
    }

    fn own(&self) -> Result<Arc<Redis>> {
        self.own.clone().context("a shared server cannot be taken down or changed")
    }

    fn remove(&self) -> Result<()> {
        let (mut connection, keys) = keys(&self.server_url, &self.prefix)?;
        for key in keys {
            cmd("UNLINK").arg(key).exec(&mut connection)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for RedisBackend {
    async fn create() -> Result<Self> {
        Ok(Self::new(spawn_blocking(Redis::shared_url).await??, None))
    }

    async fn create_alone() -> Result<Self> {
        let redis = spawn_blocking(|| Redis::start(Redis::DURABLE)).await??;
        Ok(Self::new(redis.url(), Some(Arc::new(redis))))
    }

    async fn open(url: &str) -> Result<Arc<dyn JobStore>> {
        Ok(Arc::new(RedisStore::connect(url).await?))
    }

    fn url(&self) -> String {
        let separator = if self.server_url.contains('?') { '&' } else { '?' };
        format!("{}{separator}prefix={}", self.server_url, self.prefix)
    }

    async fn footprint(&self) -> Result<u64> {
        let (url, prefix) = (self.server_url.clone(), self.prefix.clone());
        spawn_blocking(move || {
            let (mut connection, keys) = keys(&url, &prefix)?;
            let keys = keys.iter().filter(|key| {
                !["}:throughput", "}:stops", "}:removed"].iter().any(|it| key.contains(it))
            });
            keys.map(|key| footprint(&mut connection, key)).sum()
        })
        .await?
    }

    async fn harm(&self, harm: Harm) -> Result<()> {
        let (script, subject) = match harm {
            Harm::RemoveJob(id) => (
                "redis.call('HDEL', KEYS[1] .. 'jobs', ARGV[1]) \
                 return redis.call('HDEL', KEYS[1] .. 'args', ARGV[1])",
                id.as_bytes().to_vec(),
            ),
            Harm::RemoveArguments(id) => {
                ("return redis.call('HDEL', KEYS[1] .. 'args', ARGV[1])", id.as_bytes().to_vec())
            }
            Harm::UnknownState(id) => (
                "local jobs = KEYS[1] .. 'jobs' local record = redis.call('HGET', jobs, ARGV[1]) \
                 return 1 - redis.call('HSET', jobs, ARGV[1], record:sub(1, 8) .. 'p' .. record:sub(10))",
                id.as_bytes().to_vec(),
            ),
            Harm::RemoveWorker(id) => (
                "redis.call('ZREM', KEYS[1] .. 'leases', ARGV[1]) \
                 return redis.call('DEL', KEYS[1] .. 'worker:' .. ARGV[1])",
                id.to_string().into_bytes(),
            ),
        };
        let mut connection = redis::Client::open(&*self.server_url)?.get_connection()?;
        let mut call = cmd("EVAL");
        call.arg(script).arg(1).arg(format!("{{{}}}:", self.prefix)).arg(subject);
        anyhow::ensure!(call.query::<u8>(&mut connection)? == 1);
        Ok(())
    }

    async fn take_down(&self) -> Result<()> {
        let redis = self.own()?;
        Ok(spawn_blocking(move || redis.server().stop()).await?)
    }

    async fn bring_up(&self) -> Result<()> {
        let redis = self.own()?;
        spawn_blocking(move || redis.server().restart()).await?
    }

    fn refusals(&self) -> Vec<Refusal> {
        let commands = WRITES.split(' ').map(Refusal::Command);
        commands.chain([TOO_FEW_REPLICAS, Refusal::Writes("denied writes")]).collect()
    }

    async fn refuse(&self, refusal: Refusal, refusing: bool) -> Result<()> {
        let sign = if refusing { '-' } else { '+' };
        let line = match refusal {
            TOO_FEW_REPLICAS => format!("CONFIG SET min-replicas-to-write {}", u8::from(refusing)),
            Refusal::Writes(_) => format!("ACL SETUSER default {sign}@write"),
            Refusal::Command(name) => format!("ACL SETUSER default {sign}{name}"),
            Refusal::Outputs => bail!("Redis has no triggers"),
        };
        let (server, mut command) = (redis::Client::open(self.own()?.url())?, redis::Cmd::new());
        command.arg(Vec::from_iter(line.split(' ')));
        Ok(spawn_blocking(move || command.exec(&mut server.get_connection()?)).await??)
    }

    async fn restart_with(&self, variables: &[(String, String)]) -> Result<bool> {
        let (redis, variables) = (self.own()?, variables.to_vec());
        spawn_blocking(move || redis.server().restart_with(&variables)).await?.map(|()| true)
    }
}

impl Drop for RedisBackend {
    fn drop(&mut self) {
        if self.own.is_none()
            && let Err(error) = self.remove()
        {
            eprintln!("could not remove the keys of {}: {error:#}", self.prefix);
        }
    }
}

/// A connection to the server, and the keys of one store.
fn keys(url: &str, prefix: &str) -> Result<(Connection, BTreeSet<String>)> {
    // No timeout: a read that has one fails when a signal arrives, as when a drill's process ends.
    let mut connection = redis::Client::open(url)?.get_connection()?;
    let mut scan = cmd("SCAN");
    scan.cursor_arg(0).arg("MATCH").arg(format!("{{{prefix}}}:*")).arg("COUNT").arg(1000);
    let keys = scan.iter(&mut connection)?.collect::<Result<_, _>>()?;
    Ok((connection, keys))
}

/// A key and its members.
fn footprint(connection: &mut Connection, key: &str) -> Result<u64> {
    let size = match &*cmd("TYPE").arg(key).query::<String>(connection)? {
        "none" => return Ok(0),
        "hash" => "HLEN",
        "set" => "SCARD",
        "zset" => "ZCARD",
        other => bail!("{key} is a {other}, which this does not know how to count"),
    };
    Ok(1 + cmd(size).arg(key).query::<u64>(connection)?)
}
