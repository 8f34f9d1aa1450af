//! Reads and copies a server's keys.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use redis::cmd;
use winddown_testkit::servers::Redis;

use crate::support::{ask, connection};

const BASE: &str = "{winddown}:";

/// Each key's type, and its fields with their values or its members with their scores.
pub(crate) type Contents = BTreeMap<String, (String, BTreeMap<Vec<u8>, Vec<u8>>)>;

pub(crate) fn contents(redis: &Redis) -> Result<Contents> {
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
pub(crate) fn differences<'a>(a: &'a Contents, b: &'a Contents) -> Vec<&'a str> {
    let differs = |key: &&String| a.get(*key) != b.get(*key);
    a.keys().chain(b.keys()).filter(differs).map(String::as_str).collect()
}

/// Every key of a server, with its `DUMP`.
pub(crate) struct Backup(Vec<(String, Vec<u8>)>);

impl Backup {
    pub(crate) fn of(redis: &Redis) -> Result<Self> {
        let (mut connection, keys) = (connection(redis)?, ask::<Vec<String>>(redis, "KEYS *")?);
        let dump = |key: String| Ok((key.clone(), cmd("DUMP").arg(key).query(&mut connection)?));
        keys.into_iter().map(dump).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn restore(&self, redis: &Redis) -> Result<()> {
        let mut commands = redis::pipe();
        commands.cmd("FLUSHALL");
        for (key, dump) in &self.0 {
            commands.cmd("RESTORE").arg((key, 0, dump));
        }
        Ok(commands.exec(&mut connection(redis)?)?)
    }
}
