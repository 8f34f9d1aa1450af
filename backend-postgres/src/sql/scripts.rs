//! The scripts that make a store. The exported text of a released one never changes.

use super::schema::{Schema, without_comments};

/// The format that this release writes.
pub(crate) const FORMAT: usize = 2;

/// Joins files of a folder, in the order given. scripts/lint reads these lists too.
macro_rules! files {
    ($folder:literal: $first:ident $(, $name:ident)*) => {
        concat!(
            include_str!(concat!($folder, "/", stringify!($first), ".sql")),
            $("\n", include_str!(concat!($folder, "/", stringify!($name), ".sql")),)*
        )
    };
}

const FORMAT_1: &str = files!("v1": tables, jobs, releases, admission, actions, prune, queues,
    listing, runs, exchange, workers, throughput);

const DEFAULTS: &str = files!("v2": defaults);
const TABLES: &str = files!("v2": tables);
const FUNCTIONS: &str = files!("v2": format, jobs, enqueue, unblocks, ends, lines, dependants,
    mail, reports, replacing, admission, together, actions, late, prune, rates, queues, tenants, lanes,
    turns, listing, runs, exchange, workers, rules, check, hints, json, fields, statement, refusals);

pub(crate) const CREATE_SCHEMA: &str = "CREATE SCHEMA IF NOT EXISTS {schema};\n\n";
/// Lifts the time limits of the transaction that migrates.
pub(crate) const LIMITS: &str = files!("v2/migration": limits);
pub(crate) const LIVE_WORKERS: &str = files!("v2/migration": live_workers);
/// Ends a migration, once `migrate_pages` has been through all of `jobs`.
pub(crate) const FINISH: &str = files!("v2/migration": finish);

/// Makes a store of this format in an empty schema.
pub(crate) fn new_store() -> String {
    [DEFAULTS, TABLES, FUNCTIONS].join("\n")
}

/// Begins a migration. It does all but what takes longer in a larger store.
pub(crate) fn start() -> String {
    let (before, after) = (files!("v2/migration": lock, tables), files!("v2/migration": jobs));
    [before, DEFAULTS, FUNCTIONS, after].join("\n")
}

/// The script that leads to each format from the one before, for another tool to run.
pub(crate) fn exported(schema: &Schema) -> [String; FORMAT] {
    let settings = without_comments(include_str!("v1/settings.sql")) + "\n";
    let first = CREATE_SCHEMA.to_owned() + &FORMAT_1.replace("{settings}", &settings);

    // The schema's name stands between these quotes, and must not end them.
    let mut tag = "migration".to_owned();
    while schema.name().contains(&tag) {
        tag.push('_');
    }
    let second = files!("v2/migration": limits, export)
        .replace("{quote}", &format!("${tag}$"))
        .replace("{start}", &start())
        .replace("{finish}", FINISH);
    [first, second].map(|script| schema.fill(&script))
}
