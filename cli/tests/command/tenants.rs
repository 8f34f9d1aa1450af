//! Tenants, and the time to start by.

use std::time::Duration;

use serde_json::{Value, json};
use winddown::{JobSpec, Timing};

use crate::support::{Queue, WINDDOWN, run};

on_every_backend![
    jobs_are_enqueued_found_and_changed_by_tenant,
    a_stuck_tenant_is_explained_and_freed,
    a_tenants_limits_override_the_default,
    the_listing_has_the_deepest_and_the_held,
    a_programs_jobs_inherit_its_tenant,
    a_late_job_is_cancelled_and_not_retried,
];

/// One field of each item.
fn each(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn jobs_are_enqueued_found_and_changed_by_tenant(queue: &Queue) {
    queue.write("jobs", "1\n2\n");
    let ids = queue.ok("enqueue k --from jobs --tenant acme");
    let (other, plain) = (queue.ok("enqueue k --tenant other"), queue.ok("enqueue k"));
    assert_eq!(each(&queue.json("list"), "tenant"), json!([null, "other", "acme", "acme"]));
    assert_eq!(each(&queue.json("list --tenant acme"), "args"), json!([2, 1]));
    assert!(queue.ok("list --tenant other").contains("default  other   k"));
    assert!(queue.ok(&format!("show {other}")).contains("tenant         other\n"));

    let lines = |text: String| text.lines().map(str::to_owned).collect::<Vec<_>>();
    let mut ids = lines(ids);
    ids.sort();
    for change in ["reschedule", "cancel", "retry --state cancelled", "delete"] {
        let mut changed = lines(queue.ok(&format!("{change} --tenant acme")));
        changed.sort();
        assert_eq!(changed, ids, "{change}");
    }
    assert_eq!(each(&queue.json("list --state ready"), "id"), json!([plain, other]));

    queue.with_client(async |client| {
        let (hourly, job) = (Timing::every(Duration::from_secs(3600)), JobSpec::raw("k", "1"));
        client.schedule("sync", hourly, job.tenant("acme")).await.unwrap();
    });
    assert_eq!(queue.json("schedules")[0]["tenant"], "acme");
    assert!(queue.ok("schedules").contains("default  acme    k"));
}

fn a_stuck_tenant_is_explained_and_freed(queue: &Queue) {
    let flags = [" --tenant paused", " --tenant held", "", " --tenant free"];
    let [paused, held, plain, free] = flags.map(|flag| queue.ok(&format!("enqueue k{flag}")));
    assert_eq!(queue.ok("pause default --tenant paused"), r#"default, tenant "paused": paused"#);
    assert_eq!(queue.ok("pause default --no-tenant"), "default, no tenant: paused");
    let until = queue.json("hold default 1h --tenant held")["held_until"].clone();
    let shorter = queue.ok("hold default 1s --tenant held");
    assert!(shorter.contains(&format!("held until {}", until.as_str().unwrap())), "{shorter}");
    assert!(queue.run("pause default --tenant typo").err.contains("has no unfinished job"));

    let _worker = queue.worker("", "true");
    queue.reaches(&free, "completed");
    let why = queue.json("why default");
    assert_eq!(each(&why, "code"), json!(["tenant_paused", "tenant_held", "tenant_paused"]));
    assert_eq!(each(&why, "tenant"), json!([null, "held", "paused"]));
    assert_eq!(each(&why, "until"), json!([null, until, null]));
    assert_eq!(queue.ok(&format!("why {paused}")), r#"tenant "paused" is paused"#);

    for (id, flag) in [(paused, "--tenant paused"), (held, "--tenant held"), (plain, "--no-tenant")]
    {
        assert_eq!(queue.job(&id)["state"], "ready");
        assert!(queue.ok(&format!("resume default {flag}")).ends_with(": not paused, no limit"));
        queue.reaches(&id, "completed");
    }
}

fn a_tenants_limits_override_the_default(queue: &Queue) {
    queue.ok("enqueue k --queue q --tenant a");
    let words = "q: concurrency 2 for each tenant, rate 9/1m for each tenant";
    assert_eq!(queue.ok("limit q --each-tenant --concurrency 2 --rate 9/m"), words);
    let settings = json!({
        "paused": false, "concurrency_limit": null, "rate_limit": null,
        "tenant_concurrency_limit": 2, "tenant_rate_limit": {"jobs": 9, "period_ms": 60_000},
    });
    assert_eq!(queue.json("stats")["settings"]["q"], settings);

    let own = json!({
        "name": "a", "backlog": 1, "running": 0, "weight": 3, "paused": false, "held_until": null,
        "concurrency_limit": 5, "rate_limit": {"jobs": 7, "period_ms": 1000},
    });
    assert_eq!(queue.json("limit q --tenant a --concurrency 5 --rate 7/s --weight 3"), own);
    assert_eq!(queue.json("limit q"), settings);
    let words = r#"q, tenant "a": weight 3, concurrency 2, rate 7/1s"#;
    assert_eq!(queue.ok("limit q --tenant a --concurrency none"), words);
    queue.ok("limit q --each-tenant --rate none");
    assert_eq!(queue.ok("limit q --no-tenant --weight 4"), "q, no tenant: weight 4, concurrency 2");
}

fn the_listing_has_the_deepest_and_the_held(queue: &Queue) {
    for (jobs, flag) in [(4, " --tenant z"), (3, ""), (2, " --tenant b"), (1, " --tenant a")] {
        queue.write("jobs", "1\n".repeat(jobs));
        queue.ok(&format!("enqueue k --queue q --from jobs{flag}"));
    }
    queue.ok("pause q --tenant a");
    queue.ok("pause q --tenant z");
    let all = queue.json("tenants q");
    assert_eq!(each(&all["deepest"], "name"), json!(["z", null, "b", "a"]));
    assert_eq!(each(&all["deepest"], "backlog"), json!([4, 3, 2, 1]));
    assert_eq!(each(&all["held"], "name"), json!(["z", "a"]));
    assert_eq!([&all["total"], &all["total_held"]], [4, 2]);

    let ran = queue.run("tenants q --limit 2");
    assert!(ran.err.contains("there are 4 tenants, 2 held or paused"), "{ran:?}");
    let table = "TENANT       BACKLOG  RUNNING  SETTINGS\n\
                 z            4        0        paused\n\
                 (no tenant)  3        0\n\
                 a            1        0        paused";
    assert_eq!(ran.ok(), table);
    assert_eq!(queue.run("tenants q").err, "");
    assert!(queue.run("tenants other").err.contains("has no unfinished job"));
}

fn a_programs_jobs_inherit_its_tenant(queue: &Queue) {
    let script = format!(
        r#"set -eu; for flags in '' '--tenant other' --no-tenant; do
            '{WINDDOWN}' enqueue child --queue "of-$WINDDOWN_TENANT" $flags
        done"#
    );
    let ids = ["enqueue k --tenant acme", "enqueue k"].map(|line| queue.ok(line));
    // A worker that was itself started by a program must not pass that program's tenant on.
    let mut work = queue.command("work k -- sh -c");
    let _worker = queue.start(work.arg(script).env("WINDDOWN_TENANT", "stale"));
    for id in ids {
        queue.reaches(&id, "completed");
    }
    let tenants = |name| each(&queue.json(&format!("list --queue {name}")), "tenant");
    assert_eq!(tenants("of-acme"), json!([null, "other", "acme"]));
    assert_eq!(tenants("of-"), json!([null, "other", null]));
}

fn a_late_job_is_cancelled_and_not_retried(queue: &Queue) {
    let in_time = queue.ok("enqueue other --start-by 2999-01-31T10:00:00+01:00");
    assert_eq!(queue.job(&in_time)["start_by"], "2999-01-31T09:00:00.000Z");
    assert!(queue.ok(&format!("show {in_time}")).contains("start by       2999-01-31T09:00"));
    let late = queue.ok("enqueue other --start-within 1ms");
    let _worker = queue.worker("", "true");
    assert_eq!(queue.reaches(&late, "cancelled")["cancel_cause"]["code"], "too_late");

    queue.ok(&format!("cancel {in_time}"));
    for flag in [" --dry-run", ""] {
        let ran = queue.run(&format!("retry {late} {in_time}{flag}"));
        assert_eq!(ran.fails(4, "its time to start by has passed").out.trim(), in_time);
    }
}

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let (queue, long) = (Queue::sqlite(), "n".repeat(129));
    queue.ok("migrate");
    for (line, words) in [
        ("limit q --concurrency 2 --rate 0/s", "from 1 to 100000"),
        ("limit q --rate 5/s --concurrency 0", "at least 1"),
        ("limit q --each-tenant --concurrency 2 --rate 5/0s", "period"),
        ("limit q --tenant a --concurrency 2 --weight 3 --rate 100001/s", "from 1 to 100000"),
        ("limit q --tenant a --rate 5/s --weight 3 --concurrency 0", "at least 1"),
        ("limit q --tenant a --rate 5/s --concurrency 2 --weight 0", "from 1 to 1000;"),
        ("limit q --no-tenant --rate 5/s --concurrency 2 --weight 1001", "from 1 to 1000;"),
        ("limit q --concurrency 2 --weight 3", "--tenant"),
        ("limit q --each-tenant --concurrency 2 --weight 3", "cannot be used with"),
        ("limit q --each-tenant --tenant a --concurrency 2", "cannot be used with"),
        (&format!("limit q --tenant {long} --concurrency 2"), "129 bytes"),
        ("pause q --tenant=", "is empty"),
        ("pause q --tenant a --no-tenant", "cannot be used with"),
        ("hold q 1h", "--tenant"),
        ("hold q 32d --tenant a", "at most 31 days"),
        ("delete --tenant=", "is empty"),
        ("enqueue k --tenant=", "is empty"),
        (&format!("enqueue k --tenant {long}"), "129 bytes"),
        ("enqueue k --start-by 2999-01-31T09:00:00", "write it like"),
        ("enqueue k --start-by 2999-01-31T09:00:00Z --start-within 1h", "cannot be used with"),
        ("enqueue k --delay 2h --start-within 1h", "could never run"),
    ] {
        queue.run(line).fails(2, words);
        assert_eq!(queue.json("stats")["settings"], json!({}), "{line}");
        assert_eq!(queue.json("tenants q")["total"], 0, "{line}");
    }
}

#[test]
fn a_filter_or_a_setting_inherits_no_tenant() {
    let queue = Queue::sqlite();
    let id = queue.ok("enqueue k");
    let inside = |line| run(queue.command(line).env("WINDDOWN_TENANT", "acme"));
    assert!(inside("list").ok().contains(&id));
    assert_eq!(inside("pause default").ok(), "default: paused");
    inside("delete").fails(2, "name the jobs");
}

#[test]
fn a_tenants_name_cannot_steer_a_terminal() {
    let queue = Queue::sqlite();
    let id = queue.ok("enqueue k --tenant a\u{202e}");
    let (show, pause) = (format!("show {id}"), "pause default --tenant a\u{202e}");
    for line in [pause, "tenants default", "list", &show, "why default"] {
        for text in [queue.ok(line), queue.ok(&format!("{line} --json"))] {
            assert!(text.contains("202e") && !text.contains('\u{202e}'), "{text}");
        }
    }
}
