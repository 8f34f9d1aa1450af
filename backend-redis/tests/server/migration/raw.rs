//! Reads and copies a server's keys, and runs the migration's script a piece at a time.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use redis::cmd;
use winddown_testkit::servers::Redis;

use super::format_1::BASE;
use crate::support::{ask, connection};

/// Each key's type, and its fields with their values or its members with their scores.
pub(super) type Contents = BTreeMap<String, (String, BTreeMap<Vec<u8>, Vec<u8>>)>;

pub(super) fn contents(redis: &Redis) -> Result<Contents> {
    let (mut connection, mut contents) = (connection(redis)?, Contents::new());
    for key in ask::<Vec<String>>(redis, &format!("KEYS {BASE}*"))? {
        let sort: String = cmd("TYPE").arg(&key).query(&mut connection)?;
        let items = match &*sort {
            "hash" => cmd("HGETALL").arg(&key).query(&mut connection)?,
            "zset" => cmd("ZRANGE").arg((&key, 0, -1, "WITHSCORES")).query(&mut connection)?,
            "set" => {
                let members: Vec<Vec<u8>> = cmd("SMEMBERS").arg(&key).query(&mut connection)?;
                members.into_iter().map(|member| (member, Vec::new())).collect()
            }
            _ => bail!("{key} is a {sort}"),
        };
        contents.insert(key[BASE.len()..].to_owned(), (sort, items));
    }
    Ok(contents)
}

/// The names of the keys in which the two differ.
pub(super) fn differences<'a>(a: &'a Contents, b: &'a Contents) -> Vec<&'a str> {
    let differs = |key: &&String| a.get(*key) != b.get(*key);
    a.keys().chain(b.keys()).filter(differs).map(String::as_str).collect()
}

/// Every key of a server, with its `DUMP`.
pub(super) struct Backup(Vec<(String, Vec<u8>)>);

impl Backup {
    pub(super) fn of(redis: &Redis) -> Result<Self> {
        let (mut connection, keys) = (connection(redis)?, ask::<Vec<String>>(redis, "KEYS *")?);
        let dump = |key: String| Ok((key.clone(), cmd("DUMP").arg(key).query(&mut connection)?));
        keys.into_iter().map(dump).collect::<Result<_>>().map(Self)
    }

    pub(super) fn restore(&self, redis: &Redis) -> Result<()> {
        let mut connection = connection(redis)?;
        cmd("FLUSHALL").exec(&mut connection)?;
        for (key, dump) in &self.0 {
            cmd("RESTORE").arg((key, 0, dump)).exec(&mut connection)?;
        }
        Ok(())
    }
}

/// The migration's script, which fails at a write once the key `writes` has been counted down.
const SCRIPT: &str = concat!(
    "#!lua
    local WRITES = { DEL = 1, HDEL = 1, HSET = 1, SADD = 1, SREM = 1, ZADD = 1, ZREM = 1, ZREMRANGEBYRANK = 1 }
    local call = redis.call
    local redis = { acl_check_cmd = redis.acl_check_cmd, call = function(command, ...)
      if WRITES[command] and call('DECR', 'writes') < 0 then error({ err = 'CUT short' }) end
      return call(command, ...)
    end }
    ",
    include_str!("../../../src/lua/lib/base.lua"),
    include_str!("../../../src/lua/lib/undo.lua"),
    include_str!("../../../src/lua/lib/jobs.lua"),
    include_str!("../../../src/lua/lib/journal.lua"),
    include_str!("../../../src/lua/lib/records.lua"),
    include_str!("../../../src/lua/lib/ending.lua"),
    include_str!("../../../src/lua/migrate.lua"),
);

/// Migrates until that many writes have been made. If those are enough, returns how much was done
/// after each part, and of how much.
pub(super) fn migrate_for(redis: &Redis, writes: u32) -> Result<Option<Vec<(u64, u64)>>> {
    let (mut connection, mut parts) = (connection(redis)?, Vec::new());
    cmd("SET").arg("writes").arg(writes).exec(&mut connection)?;
    loop {
        match cmd("EVAL").arg((SCRIPT, 1, BASE)).query::<(Vec<String>, _, _)>(&mut connection) {
            Ok((_, done, Some(total))) => parts.push((done, total)),
            Ok((_, _, None)) => return Ok(Some(parts)),
            Err(error) if error.code() == Some("CUT") => return Ok(None),
            Err(error) => return Err(error.into()),
        }
    }
}
