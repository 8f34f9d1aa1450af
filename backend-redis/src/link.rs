//! A way to call the primary that outlasts any one connection.

use std::borrow::Cow;
use std::sync::Arc;

use redis::{Arg, Cmd, FromRedisValue, RedisResult, Value};
use winddown_core::Result;

use crate::connection::Connection;
use crate::error;
use crate::script::{Script, Source};
use crate::slots::Slots;
use crate::topology::Server;

/// The most words, its name included, that a command may have on Amazon's serverless caches.
const MOST_WORDS: usize = 3999;

/// A script with its arguments.
pub(crate) struct Call {
    script: &'static Script,
    source: &'static Source,
    command: Cmd,
}

impl Call {
    pub(crate) fn arg(&mut self, value: impl redis::ToRedisArgs) -> &mut Self {
        self.command.arg(value);
        self
    }

    /// The same call, of the script that is flagged `no-writes`.
    fn read_only(&self) -> Self {
        let (source, mut command) = (&*self.script.read_only, redis::cmd("EVALSHA"));
        command.arg(&source.hash);
        self.words().skip(2).for_each(|word| _ = command.arg(word));
        Self { script: self.script, source, command }
    }

    /// The command to send. If it has too many words, the script's arguments go as one msgpack
    /// array, and the key goes twice to tell `lua/lib/base.lua` so.
    fn fitted(&self) -> Cow<'_, Cmd> {
        const ARRAY_32: u8 = 0xdd;
        const STRING_32: u8 = 0xdb;
        let count = self.command.args_iter().len();
        if count <= MOST_WORDS {
            return Cow::Borrowed(&self.command);
        }
        let mut words = self.words().skip(3);
        let (key, mut packed) = (words.next(), vec![ARRAY_32]);
        packed.extend((count as u32 - 4).to_be_bytes());
        for word in words {
            packed.push(STRING_32);
            packed.extend((word.len() as u32).to_be_bytes());
            packed.extend(word);
        }
        let mut command = redis::cmd("EVALSHA");
        command.arg(&self.source.hash).arg(2).arg(key).arg(key).arg(packed);
        Cow::Owned(command)
    }

    fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.command.args_iter().filter_map(|word| match word {
            Arg::Simple(word) => Some(word),
            _ => None,
        })
    }
}

pub(crate) struct Link {
    pub(crate) server: Arc<Server>,
    pub(crate) slots: Slots,
}

impl Link {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        Self { slots: Slots::new(Arc::clone(&server)), server }
    }

    pub(crate) fn call(&self, script: &'static Script) -> Call {
        let (source, mut command) = (&*script.writing, redis::cmd("EVALSHA"));
        command.arg(&source.hash).arg(1).arg(&self.server.base);
        Call { script, source, command }
    }

    /// The calling runtime's connection, which is opened if need be.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>> {
        self.slots.connection().await
    }

    /// Runs a script, following the primary if it has moved. If the future is dropped the script
    /// may still run, and later calls do not wait behind it.
    pub(crate) async fn run<T: FromRedisValue>(&self, call: &Call) -> Result<T> {
        read(self.send(call).await?.1)
    }

    /// The same for a script that only reads, which works also while the server refuses writes.
    ///
    /// It is first sent as one that may write. A demoted primary refuses only such a script, and a
    /// reader would otherwise stay with it. A refusal of writes retires the connection, so the second
    /// try goes to a server that has just said that it is the primary.
    pub(crate) async fn look<T: FromRedisValue>(&self, call: &Call) -> Result<T> {
        match self.run(call).await {
            Err(error) if error::caused_by(&error, error::refuses_writes) => {
                self.run(&call.read_only()).await
            }
            result => result,
        }
    }

    /// Like `run`, but returns the raw reply and the connection that gave it.
    pub(crate) async fn send(&self, call: &Call) -> Result<(Arc<Connection>, Value)> {
        self.request(|connection| async move { evaluate(&connection, call).await }).await
    }

    /// Like `run`, for a command that is no script.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        read(self.request(|connection| async move { connection.send(command).await }).await?.1)
    }

    /// Tries once more, on a new connection, if the old one was the reason for a refusal.
    async fn request<F: Future<Output = RedisResult<Value>>>(
        &self,
        send: impl Fn(Arc<Connection>) -> F,
    ) -> Result<(Arc<Connection>, Value)> {
        let mut renewed = false;
        loop {
            let connection = self.connection().await?;
            let watch = self.slots.watch(&connection);
            let result = send(connection.clone()).await;
            watch.ended();
            if result.as_ref().is_err_and(error::spoils_connection) {
                connection.retire();
            }
            match result {
                Ok(value) => return Ok((connection, value)),
                Err(error) if error::needs_new_connection(&error) && !renewed => renewed = true,
                Err(error) => return Err(error::from_driver(&connection.address, error)),
            }
        }
    }
}

pub(crate) fn read<T: FromRedisValue>(reply: Value) -> Result<T> {
    // The driver's error would quote the reply, which holds users' data.
    T::from_redis_value(reply).map_err(|_| error::damaged("a reply has the wrong shape"))
}

async fn evaluate(connection: &Connection, call: &Call) -> RedisResult<Value> {
    let command = call.fitted();
    match connection.send(&command).await {
        Err(error) if error.code() == Some("NOSCRIPT") => {
            connection.send(redis::cmd("SCRIPT").arg("LOAD").arg(&call.source.text)).await?;
            connection.send(&command).await
        }
        result => result,
    }
}
