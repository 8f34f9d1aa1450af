//! The Lua scripts. Each is its own file, after the files of `lua/lib` that it needs.

use std::sync::LazyLock;

pub(crate) struct Script {
    pub(crate) writing: LazyLock<Source>,
    /// The same script flagged `no-writes`, for a server that refuses all others.
    pub(crate) read_only: LazyLock<Source>,
}

pub(crate) struct Source {
    pub(crate) text: String,
    pub(crate) hash: String,
}

impl Source {
    fn new(flags: &str, body: &str) -> Self {
        let text = format!("#!lua{flags}\n{body}");
        Self { hash: redis::Script::new(&text).get_hash().to_owned(), text }
    }
}

/// Joins the files of a script that must run on a store of any format.
macro_rules! unguarded {
    ($flags:literal, [$($library:literal),*], $name:literal) => {{
        const BODY: &str = concat!(
            include_str!("lua/lib/base.lua"),
            $(include_str!(concat!("lua/lib/", $library, ".lua")),)*
            include_str!(concat!("lua/", $name, ".lua")),
        );
        Script {
            writing: LazyLock::new(|| Source::new($flags, BODY)),
            read_only: LazyLock::new(|| Source::new(" flags=no-writes", BODY)),
        }
    }};
}

/// Joins the files of a script that first checks the store's format.
macro_rules! script {
    ($flags:literal, [$($library:literal),*], $name:literal) => {
        unguarded!($flags, ["format" $(, $library)*], $name)
    };
    // A full server runs every script that adds no job and sends no message, so that it can be drained.
    ([$($library:literal),*], $name:literal) => {
        script!(" flags=allow-oom", [$($library),*], $name)
    };
}

pub(crate) static ENQUEUE: Script = script!(
    "",
    [
        "durability",
        "gate",
        "undo",
        "jobs",
        "journal",
        "settings",
        "lanes",
        "tenants",
        "uniques",
        "records",
        "places",
        "mail",
        "ending",
        "reports",
        "admission",
        "groups",
        "enqueue"
    ],
    "enqueue"
);
pub(crate) static ENQUEUE_PLAIN: Script =
    script!("", ["durability", "gate", "undo", "jobs", "groups"], "enqueue_plain");
pub(crate) static FIRE: Script = script!(
    "",
    [
        "durability",
        "gate",
        "undo",
        "jobs",
        "journal",
        "settings",
        "lanes",
        "tenants",
        "uniques",
        "records",
        "places",
        "mail",
        "ending",
        "reports",
        "admission",
        "groups",
        "enqueue",
        "schedules"
    ],
    "fire"
);
pub(crate) static SERVER: Script = unguarded!(" flags=allow-oom", ["durability"], "server");
pub(crate) static MIGRATE: Script = unguarded!(
    "",
    [
        "undo", "jobs", "journal", "settings", "lanes", "tenants", "uniques", "records", "places",
        "ending"
    ],
    "migrate"
);
pub(crate) static JOB: Script = script!(
    [
        "undo", "jobs", "journal", "settings", "lanes", "tenants", "uniques", "records", "places",
        "reading"
    ],
    "job"
);
pub(crate) static SEND: Script = script!(
    "",
    [
        "durability",
        "gate",
        "undo",
        "jobs",
        "settings",
        "lanes",
        "tenants",
        "uniques",
        "records",
        "places",
        "mail",
        "ending",
        "admission"
    ],
    "send"
);
pub(crate) static MAILBOX: Script = script!(
    ["undo", "jobs", "settings", "lanes", "tenants", "uniques", "records", "places", "mail"],
    "mailbox"
);
pub(crate) static COUNTS: Script = script!(["undo", "jobs", "survey"], "counts");
pub(crate) static FIELDS: Script = script!([], "fields");

pub(crate) static JOIN: Script = script!(["undo"], "join");
pub(crate) static DESCRIBE: Script = script!(["undo"], "describe");
pub(crate) static HEARTBEAT: Script =
    script!(["undo", "workers", "schedules", "requests"], "heartbeat");
pub(crate) static EXCHANGE: Script = script!(
    [
        "undo", "jobs", "nest", "journal", "settings", "lanes", "tenants", "uniques", "records",
        "places", "mail", "ending", "reports", "rates", "queues", "writes", "shelves", "rotation",
        "turns", "suspects", "claim", "workers"
    ],
    "exchange"
);
pub(crate) static SWEEP: Script = script!([], "sweep");
pub(crate) static AUDIT: Script = script!(
    ["undo", "jobs", "settings", "lanes", "tenants", "uniques", "records", "workers", "orphans"],
    "audit"
);
pub(crate) static LEAVE: Script = script!(
    [
        "undo", "jobs", "journal", "settings", "lanes", "tenants", "uniques", "records", "places",
        "reading", "workers", "orphans"
    ],
    "leave"
);
pub(crate) static RESCUE: Script = script!(
    ["undo", "jobs", "settings", "lanes", "tenants", "uniques", "records", "workers", "orphans"],
    "rescue"
);
pub(crate) static SETTLE: Script = script!(
    [
        "undo", "jobs", "journal", "settings", "lanes", "tenants", "uniques", "records", "places",
        "mail", "ending", "reports", "writes"
    ],
    "settle"
);
pub(crate) static PRUNE: Script = script!(
    [
        "undo",
        "jobs",
        "journal",
        "settings",
        "lanes",
        "tenants",
        "uniques",
        "records",
        "places",
        "ending",
        "pins",
        "removal",
        "rates",
        "queues",
        "configuring"
    ],
    "prune"
);
pub(crate) static CANCEL_LATE: Script = script!(
    [
        "undo", "jobs", "journal", "settings", "lanes", "tenants", "uniques", "records", "places",
        "mail", "ending", "reports"
    ],
    "cancel_late"
);

pub(crate) static NOW: Script = script!([], "now");
pub(crate) static LIST: Script = script!(
    [
        "undo", "jobs", "journal", "settings", "lanes", "tenants", "uniques", "records", "places",
        "reading"
    ],
    "list"
);
pub(crate) static CHANGE: Script = script!(
    [
        "undo",
        "jobs",
        "journal",
        "settings",
        "lanes",
        "tenants",
        "uniques",
        "records",
        "places",
        "mail",
        "ending",
        "reports",
        "admission",
        "pins",
        "removal",
        "reading"
    ],
    "change"
);
pub(crate) static QUEUES: Script = script!(["undo", "jobs", "settings", "survey"], "queues");
pub(crate) static TENANTS: Script =
    script!(["undo", "jobs", "settings", "lanes", "tenants", "rates", "queues"], "tenants");
pub(crate) static KINDS: Script = script!([], "kinds");
pub(crate) static CONFIGURE: Script = script!(
    ["undo", "jobs", "settings", "lanes", "tenants", "rates", "queues", "configuring"],
    "configure"
);
pub(crate) static WORKERS: Script = script!(["requests"], "workers");
pub(crate) static REQUEST: Script = script!(["undo", "requests"], "request");
pub(crate) static ADD_STOP: Script = script!(["undo"], "add_stop");
pub(crate) static STOPS: Script = script!([], "stops");
pub(crate) static PUT_SCHEDULE: Script =
    script!(["durability", "gate", "undo", "schedules"], "put_schedule");
pub(crate) static MOVE_SCHEDULE: Script = script!(["undo", "schedules"], "move_schedule");
pub(crate) static DEPENDANTS: Script =
    script!(["undo", "jobs", "settings", "lanes", "tenants", "uniques", "records"], "dependants");
pub(crate) static COUNT_READY: Script =
    script!(["undo", "jobs", "settings", "lanes"], "count_ready");
pub(crate) static REMOVE_SCHEDULE: Script = script!(["undo", "schedules"], "remove_schedule");
pub(crate) static SCHEDULES: Script = script!(["undo", "schedules"], "schedules");
pub(crate) static ADD_THROUGHPUT: Script = script!(["undo", "throughput"], "add_throughput");
pub(crate) static THROUGHPUT: Script = script!(["throughput"], "throughput");
pub(crate) static CHECK: Script = script!(
    [
        "undo",
        "jobs",
        "nest",
        "journal",
        "settings",
        "lanes",
        "tenants",
        "uniques",
        "records",
        "places",
        "mail",
        "ending",
        "reports",
        "admission",
        "pins",
        "removal",
        "reading",
        "workers",
        "schedules",
        "findings",
        "walk",
        "tenant_rules",
        "mail_rules",
        "job_rules",
        "key_rules"
    ],
    "check"
);
pub(crate) static RECOUNT: Script = script!(
    [
        "undo", "jobs", "journal", "settings", "lanes", "tenants", "uniques", "records", "places",
        "ending", "reading", "rates", "queues", "findings"
    ],
    "recount"
);

#[cfg(test)]
mod tests {
    use std::fs;

    use winddown_core::store::{AHEAD_WAIT, REMEMBERED};

    /// The name and text of every Lua file.
    fn files() -> Vec<(String, String)> {
        let folders =
            ["", "/lib"].map(|lib| format!("{}/src/lua{lib}", env!("CARGO_MANIFEST_DIR")));
        let entries = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap());
        let paths = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        paths.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
    }

    #[test]
    fn the_permission_check_covers_every_command_of_every_script() {
        let check =
            [include_str!("lua/server.lua"), include_str!("lua/lib/durability.lua"), "'TIME'"];
        let is_command =
            |word: &&str| word.len() > 2 && word.bytes().all(|b| b.is_ascii_uppercase());
        for (name, text) in files() {
            let quoted = text.split('\'').filter(is_command);
            let others =
                ["BYLEX", "BYSCORE", "COUNT", "LIMIT", "REV", "WITHSCORES", "WRONGWAIT", "ADD"];
            for command in quoted.filter(|word| !others.contains(word)) {
                assert!(check.concat().contains(&format!("'{command}'")), "{command} in {name}");
            }
        }
    }

    #[test]
    fn ids_are_remembered_for_as_long_as_the_contract_says() {
        let line = format!("local REMEMBERED = {}\n", REMEMBERED.as_millis());
        assert!(include_str!("lua/lib/removal.lua").contains(&line));
    }

    #[test]
    fn a_claim_ahead_counts_for_as_long_as_the_contract_says() {
        let line = format!("local AHEAD_WAIT = {}\n", AHEAD_WAIT.as_millis());
        assert!(include_str!("lua/lib/queues.lua").contains(&line));
    }

    #[test]
    fn no_write_goes_past_the_undo_log() {
        let writes = ["DEL", "UNLINK", "HDEL", "HSET", "SADD", "SREM", "ZADD", "ZREM"];
        // Each of these writes only what is safe to repeat.
        let exempt = ["/undo.lua", "/format.lua", "/gate.lua", "/migrate.lua"];
        for (name, text) in files() {
            let direct = writes.iter().any(|command| text.contains(&format!("call('{command}")));
            assert!(!direct || exempt.iter().any(|file| name.ends_with(file)), "{name}");
        }
    }
}
