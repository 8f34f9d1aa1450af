//! A proxy that makes each script fail at a chosen command.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::OwnedReadHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::support::{port, tell};

/// Goes before a script, and fails the command whose number is in the key `cut`. It stops counting when
/// the work of `atomically` ends: what is removed after that has been shown not to fail.
const PRELUDE: &str = "
    local real, real_pcall, left = redis, pcall, tonumber(redis.call('GET', 'cut')) or 0
    local redis = setmetatable({ call = function(...)
      left = left - 1
      if left == 0 then error({ err = 'CUT short' }) end
      return real.call(...)
    end }, { __index = real })
    local function pcall(work, ...)
      if select('#', ...) > 0 then return real_pcall(work, ...) end
      local succeeded, result = real_pcall(work)
      left = 0
      return succeeded, result
    end
";

/// Scripts with the prelude, by the hashes that they had without it.
type Scripts = Arc<Mutex<HashMap<Vec<u8>, String>>>;

/// A server of its own, and a store that reaches it through the proxy.
pub(crate) struct Cutter {
    pub(crate) redis: Redis,
    pub(crate) store: RedisStore,
    _task: JoinSet<()>,
}

impl Cutter {
    pub(crate) async fn start() -> Result<Self> {
        let (redis, listener) = (Redis::start(&[])?, TcpListener::bind("127.0.0.1:0").await?);
        let url = format!("redis://:{}@{}", Redis::password(), listener.local_addr()?);
        let (server, scripts, mut task) = (port(&redis), Scripts::default(), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client, server, scripts.clone()));
            }
        });
        // The look at a server's risks takes any failure for a server that has no INFO.
        let store = RedisStore::builder(&url).accept_data_loss(true).connect().await?;
        Ok(Self { redis, store, _task: task })
    }

    /// Makes every script fail at its command of this number, from 1. None fails at 0.
    pub(crate) fn cut_at(&self, command: usize) -> Result<()> {
        tell(&self.redis, &format!("SET cut {command}"))
    }
}

async fn serve(client: TcpStream, server: u16, scripts: Scripts) -> Result<()> {
    let server = TcpStream::connect(("127.0.0.1", server)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((requests, mut to_client), (mut replies, mut to_server)) =
        (client.into_split(), server.into_split());
    let mut requests = BufReader::new(requests);
    let forward = async {
        loop {
            let mut words = read_command(&mut requests).await?;
            if words[0] == b"SCRIPT" {
                let source = str::from_utf8(&words[2])?;
                let (flags, body) = source.split_once('\n').context("a script has no flags")?;
                let hash = redis::Script::new(source).get_hash().into();
                scripts.lock().insert(hash, format!("{flags}{PRELUDE}{body}"));
            } else if let Some(source) = words.get(1).and_then(|h| scripts.lock().get(h).cloned()) {
                (words[0], words[1]) = (b"EVAL".into(), source.into());
            }
            let mut command = redis::Cmd::new();
            words.iter().for_each(|word| _ = command.arg(word));
            to_server.write_all(&command.get_packed_command()).await?;
        }
    };
    tokio::select! {
        ended = forward => ended,
        ended = tokio::io::copy(&mut replies, &mut to_client) => Ok(ended.map(drop)?),
    }
}

async fn read_command(stream: &mut BufReader<OwnedReadHalf>) -> Result<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    for _ in 0..read_length(stream).await? {
        let mut word = vec![0; read_length(stream).await? + 2];
        stream.read_exact(&mut word).await?;
        word.truncate(word.len() - 2);
        words.push(word);
    }
    Ok(words)
}

async fn read_length(stream: &mut BufReader<OwnedReadHalf>) -> Result<usize> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    Ok(line.get(1..).context("the client has gone")?.trim_end().parse()?)
}
