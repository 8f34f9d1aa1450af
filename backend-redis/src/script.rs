//! The Lua scripts. Each is its own file, after the files of `lua/lib` that it needs.

use std::sync::LazyLock;

pub(crate) struct Script {
    pub(crate) source: &'static str,
    pub(crate) hash: LazyLock<String>,
}

/// Joins the files of a script that must run on a store of any format.
macro_rules! unguarded {
    ($flags:literal, [$($library:literal),*], $name:literal) => {{
        const SOURCE: &str = concat!(
            "#!lua", $flags, "\n",
            include_str!("lua/lib/base.lua"),
            $(include_str!(concat!("lua/lib/", $library, ".lua")),)*
            include_str!(concat!("lua/", $name, ".lua")),
        );
        let hash = || redis::Script::new(SOURCE).get_hash().to_owned();
        Script { source: SOURCE, hash: LazyLock::new(hash) }
    }};
}

/// Joins the files of a script that first checks the store's format.
macro_rules! script {
    ($flags:literal, [$($library:literal),*], $name:literal) => {
        unguarded!($flags, ["format" $(, $library)*], $name)
    };
    // A full server runs every script that adds no job, so that it can be drained. None is flagged
    // `no-writes`: a replica must refuse them all, or a reader would stay with a demoted primary.
    ([$($library:literal),*], $name:literal) => {
        script!(" flags=allow-oom", [$($library),*], $name)
    };
}

pub(crate) static ENQUEUE: Script = script!(
    "",
    ["durability", "gate", "jobs", "records", "ending", "admission", "groups", "enqueue"],
    "enqueue"
);
pub(crate) static ENQUEUE_PLAIN: Script =
    script!("", ["durability", "gate", "jobs", "groups"], "enqueue_plain");
pub(crate) static FIRE: Script = script!(
    "",
    ["durability", "gate", "jobs", "records", "ending", "admission", "groups", "enqueue"],
    "fire"
);
pub(crate) static CHECK: Script = unguarded!(" flags=allow-oom", ["durability"], "check");
pub(crate) static MIGRATE: Script =
    unguarded!("", ["jobs", "journal", "records", "ending"], "migrate");
pub(crate) static JOB: Script = script!(["jobs", "journal", "records", "reading"], "job");
pub(crate) static COUNTS: Script = script!(["jobs", "queues"], "counts");

pub(crate) static JOIN: Script = script!([], "join");
pub(crate) static HEARTBEAT: Script = script!(["workers"], "heartbeat");
pub(crate) static EXCHANGE: Script = script!(
    ["jobs", "journal", "records", "ending", "queues", "writes", "claim", "workers"],
    "exchange"
);
pub(crate) static LEAVE: Script = script!(["workers"], "leave");
pub(crate) static RESCUE: Script = script!(["workers"], "rescue");
pub(crate) static SETTLE: Script =
    script!(["jobs", "journal", "records", "ending", "queues", "writes"], "settle");
pub(crate) static PRUNE: Script =
    script!(["jobs", "journal", "records", "ending", "pins", "removal"], "prune");

pub(crate) static NOW: Script = script!([], "now");
pub(crate) static LIST: Script = script!(["jobs", "journal", "records", "reading"], "list");
pub(crate) static CHANGE: Script = script!(
    ["jobs", "journal", "records", "ending", "admission", "pins", "removal", "reading"],
    "change"
);
pub(crate) static QUEUES: Script = script!(["jobs", "queues"], "queues");
pub(crate) static CONFIGURE: Script = script!(["jobs", "queues"], "configure");
pub(crate) static WORKERS: Script = script!([], "workers");
pub(crate) static REQUEST_STOP: Script = script!([], "request_stop");
pub(crate) static PUT_SCHEDULE: Script = script!(["durability", "gate"], "put_schedule");
pub(crate) static REMOVE_SCHEDULE: Script = script!([], "remove_schedule");
pub(crate) static SCHEDULES: Script = script!([], "schedules");
pub(crate) static ADD_THROUGHPUT: Script = script!([], "add_throughput");
pub(crate) static THROUGHPUT: Script = script!([], "throughput");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_permission_check_covers_every_command_of_every_script() {
        let scripts = [
            &ENQUEUE,
            &ENQUEUE_PLAIN,
            &MIGRATE,
            &JOB,
            &COUNTS,
            &JOIN,
            &HEARTBEAT,
            &EXCHANGE,
            &LEAVE,
            &RESCUE,
            &SETTLE,
            &PRUNE,
            &FIRE,
            &NOW,
            &LIST,
            &CHANGE,
            &QUEUES,
            &CONFIGURE,
            &WORKERS,
            &REQUEST_STOP,
            &PUT_SCHEDULE,
            &REMOVE_SCHEDULE,
            &SCHEDULES,
            &ADD_THROUGHPUT,
            &THROUGHPUT,
        ];
        for script in scripts {
            for opening in ["redis.call(", "apply(", "batch("] {
                for rest in script.source.split(&format!("{opening}'")).skip(1) {
                    // The check either asks about a command or runs it.
                    let command = rest.split('\'').next().unwrap();
                    assert!(CHECK.source.contains(&format!("'{command}'")), "{command}");
                }
            }
        }
    }
}
