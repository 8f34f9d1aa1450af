//! Runs the migration's script a piece at a time.

use anyhow::Result;
use redis::cmd;
use winddown_testkit::servers::Redis;

use super::format_1::BASE;
use crate::support::connection;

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
    include_str!("../../../src/lua/lib/lanes.lua"),
    include_str!("../../../src/lua/lib/uniques.lua"),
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
