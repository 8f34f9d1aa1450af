//! Each field of a statement's JSON stores what the client's option does.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use winddown_core::store::{Exchange, StoredJob, Want, WorkerInfo};
use winddown_core::{
    Backoff, BoxError, Filter, JobId, JobOptions, JobSpec, Middleware, Unique, WorkerId,
};

use super::Application;
use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, ms};

cases![
    every_field_stores_what_its_option_does,
    a_longest_wait_is_shared_with_the_client,
    a_tenants_job_takes_its_turn,
    a_unique_key_is_separate_for_each_tenant,
    middleware_and_the_kinds_options_apply,
    arguments_keep_their_text,
    a_byte_order_mark_changes_nothing,
    space_between_tokens_does_not_count_against_max_payload,
    a_job_that_one_crash_fails_is_not_claimed_ahead,
];

const CENTURY: u64 = 100 * 365 * 24 * 3600 * 1000;

/// What two jobs that were enqueued alike have in common.
fn essence(job: StoredJob) -> Result<(StoredJob, Option<Value>)> {
    let options = job.options.as_deref().map(serde_json::from_str).transpose()?;
    let relative = |time| if time < job.created_at { time } else { time - job.created_at };
    let (due_at, start_by) = (relative(job.due_at), job.start_by.map(relative));
    let id = JobId::from_bytes([0; 16]);
    Ok((StoredJob { id, options: None, created_at: 0, due_at, start_by, ..job }, options))
}

async fn every_field_stores_what_its_option_does(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let (client, new) = (&app.rig.client, JobOptions::new);
    let parent = client.enqueue(Probe(0)).await?.id();
    let (name, odd) = ("é".repeat(64), "'); DROP TABLE jobs; -- \"%s\" $1 ? {schema} \\u0000");
    let rows = [
        (new(), json!({})),
        (
            new(),
            json!({"queue": null, "unique": null, "after": [], "backoff": null, "metadata": {}}),
        ),
        (new().queue(&name).priority(-1000), json!({"queue": name, "priority": -1000})),
        (new().queue(odd).priority(1000), json!({"queue": odd, "priority": 1000})),
        (new().tenant(&name), json!({"tenant": name})),
        (
            new().tenant(odd).key(odd, 1_000_000),
            json!({"tenant": odd, "key": {"name": odd, "limit": 1_000_000}}),
        ),
        (new().start_within(ms(CENTURY)), json!({"start_within_ms": CENTURY})),
        (new().start_by(SystemTime::UNIX_EPOCH + ms(7)), json!({"start_by_ms": 7})),
        (new().delay(ms(CENTURY)), json!({"delay_ms": CENTURY})),
        (new().start_at(SystemTime::UNIX_EPOCH + ms(7)), json!({"start_at_ms": 7})),
        (
            new().max_attempts(u32::MAX).max_crashes(1),
            json!({"max_attempts": u32::MAX, "max_crashes": 1}),
        ),
        (
            new().no_timeout().progress_timeout(ms(1)),
            json!({"timeout_ms": CENTURY, "progress_timeout_ms": 1}),
        ),
        (
            new().backoff(Backoff::exponential(Duration::ZERO, Duration::MAX)).at_most_once(),
            json!({"backoff": {"first_ms": 0, "longest_ms": CENTURY}, "at_most_once": true}),
        ),
        (
            new().metadata(odd, "\0\u{1}\n😀").metadata("", odd),
            json!({"metadata": {odd: "\0\u{1}\n😀", "": odd}}),
        ),
        (
            new().metadata("a", "é".repeat(4095) + "z"),
            json!({"metadata": {"a": "é".repeat(4095) + "z"}}),
        ),
        (new().key(odd, 1_000_000), json!({"key": {"name": odd, "limit": 1_000_000}})),
        (new().after([parent]), json!({"after": [parent.to_string().to_uppercase()]})),
    ];
    for (options, mut fields) in rows {
        let spec = || JobSpec::raw(odd, "7").options(options.clone());
        let expected = essence(app.stored(client.enqueue(spec()).await?.id()).await?)?;
        let by_client = app.commit(client.enqueue(spec())).await?[0];
        (fields["kind"], fields["args"]) = (odd.into(), 7.into());
        for id in [by_client, app.commit_json(fields.clone()).await?] {
            let found = essence(app.stored(id).await?)?;
            ensure!(found == expected, "{fields} stored {found:?}, and not {expected:?}");
        }
    }
    app.commit_text("[]").await?;
    app.is_sound().await
}

async fn a_longest_wait_is_shared_with_the_client(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let unique = json!({"key": "doc", "replace": true, "max_wait_ms": 500_000});
    let fields = json!({"kind": "probe", "args": 0, "delay_ms": CENTURY, "unique": unique});
    let first = app.stored(app.commit_json(fields.clone()).await?).await?;
    ensure!((0..=5000).contains(&(first.due_at - first.created_at - 500_000)), "{first:?}");
    let unique = Unique::by_key("doc").replace().max_wait(ms(500_000));
    let again = || app.rig.client.enqueue(Probe(0)).unique(unique.clone()).delay(ms(CENTURY));
    ensure!(app.stored(again().await?.id()).await?.due_at == first.due_at);
    ensure!(app.stored(app.commit(again()).await?[0]).await?.due_at == first.due_at);
    ensure!(app.stored(app.commit_json(fields).await?).await?.due_at == first.due_at);
    app.is_sound().await
}

async fn a_tenants_job_takes_its_turn(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    app.rig.client.enqueue_many((0..20).map(Probe)).tenant("busy").await?;
    let job = |tenant: &str| json!({"kind": "probe", "args": 0, "tenant": tenant});
    let mut keyed = job("keyed");
    keyed["key"] = json!({"name": "line", "limit": 1});
    let ids = [app.commit_json(job("plain")).await?, app.commit_json(keyed).await?];
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("host:1").lease(AGES);
    let info = info.queues(vec!["default".into()]).kinds(vec!["probe".into()]).build();
    let wants = vec![Want::builder().queue("default").limit(4).build()];
    let exchange = Arc::new(Exchange::builder().number(1).wants(wants).build());
    let claimed = app.store.join(Arc::new(info)).await?.exchange(exchange).await?.claimed;
    ensure!(ids.iter().all(|id| claimed.iter().any(|job| job.claim.job == *id)), "{claimed:?}");
    Ok(())
}

async fn a_unique_key_is_separate_for_each_tenant(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let sorts =
        [(json!({"key": "k"}), Unique::by_key("k")), (json!({"by_args": true}), Unique::by_args())];
    for (fields, unique) in sorts {
        for tenant in [None, Some("acme"), Some("é")] {
            let id = app
                .commit_json(
                    json!({"kind": "probe", "args": 0, "tenant": tenant, "unique": fields}),
                )
                .await?;
            let options =
                tenant.map_or_else(JobOptions::new, |name| JobOptions::new().tenant(name));
            let again = app.rig.client.enqueue(Probe(0)).options(options).unique(unique.clone());
            ensure!(again.await?.id() == id, "{tenant:?} with {fields}");
        }
    }
    Ok(())
}

async fn middleware_and_the_kinds_options_apply(fixture: &Fixture) -> Result<()> {
    struct Stamp;
    impl Middleware for Stamp {
        fn before_enqueue(&self, job: &mut JobSpec) -> Result<(), BoxError> {
            job.set_options(JobOptions::new().metadata("stamp", "seen"));
            Ok(())
        }
    }

    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let client = app.rig.client.clone().with_middleware(Stamp);
    let stored = app.stored(app.commit(client.enqueue(Probe(0))).await?[0]).await?;
    let expected =
        json!({"backoff": {"first_ms": 0, "longest_ms": 0}, "metadata": {"stamp": "seen"}});
    ensure!(essence(stored)?.1 == Some(expected));
    Ok(())
}

async fn arguments_keep_their_text(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let client = app.rig.client.clone().with_max_payload(2 << 20);
    let small = [
        "null",
        "true",
        r#""text""#,
        r#""[1]""#,
        r#""winddown_long_args""#,
        "100000000000000000000001",
        "[-0.0,1E3,1.50,1e308,1e-999]",
        r#"{"b":1,"a":2,"b":3,"id":4,"args":5}"#,
        r#"["\u0000","\\u0000","\u0001\u0001","\ud83d\ude00","\\ud83d","\u00e9é\/","a  b"]"#,
    ];
    let deep = "[".repeat(127) + &"]".repeat(127);
    let wide = format!("[{}[]]", "[\"[[\"],".repeat(200));
    let longest = format!("\"{}\"", "é".repeat((1 << 19) - 1));
    for args in small.into_iter().chain([&*deep, &*wide, &*longest]) {
        app.commit_text(&format!("\n {{ \"args\" : {args} , \"kind\" : \"by hand\" }}\r\n"))
            .await?;
        let by_hand = client.list(Filter::new().kind("by hand")).await?;
        let by_hand = by_hand.items().first().context("no job was stored")?.id();
        let by_client =
            app.commit(client.enqueue(JobSpec::raw("any", args).key("line", 1))).await?;
        for id in [by_hand, by_client[0]] {
            let job = app.stored(id).await?;
            ensure!(job.args == args && job.damage.is_none(), "{args:.99} became {:.99}", job.args);
            ensure!(client.delete(id).await?);
        }
    }

    let longer = format!("\"{}\"", "x".repeat(1 << 20));
    let id = app.commit(client.enqueue(JobSpec::raw("any", &*longer))).await?[0];
    ensure!(app.stored(id).await?.args == longer);
    Ok(())
}

async fn a_job_that_one_crash_fails_is_not_claimed_ahead(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let options = [
        ("once", JobOptions::new().at_most_once()),
        ("crash", JobOptions::new().max_crashes(1)),
        ("replace", JobOptions::new().unique(Unique::by_args().replace())),
        ("ordinary", JobOptions::new().max_crashes(2)),
    ];
    let queues = Vec::from_iter(options.iter().map(|(queue, _)| queue.to_string()));
    for (queue, options) in options {
        app.commit(app.rig.client.enqueue(Probe(0)).queue(queue).options(options)).await?;
    }
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("worker").lease(AGES);
    let info = info.queues(queues.clone()).kinds(vec!["probe".to_owned()]).build();
    let worker = app.store.join(Arc::new(info)).await?;

    let mut claimed = Vec::new();
    for (number, (limit, ahead)) in (1..).zip([(0, 1), (1, 0)]) {
        let wants = queues.iter().map(|queue| Want { queue: queue.clone(), limit, ahead });
        let exchange = Exchange::builder().number(number).wants(wants.collect()).build();
        let jobs = worker.exchange(Arc::new(exchange)).await?.claimed;
        claimed.push(Vec::from_iter(jobs.into_iter().map(|job| job.queue)));
    }
    ensure!(claimed[0] == ["ordinary"] && claimed[1].len() == 3, "{claimed:?}");
    Ok(())
}

async fn a_byte_order_mark_changes_nothing(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let mut stored = Vec::new();
    for (before, after) in [("", ""), ("\u{feff}", ""), ("\u{feff}\r\n[", "]\r\n")] {
        let id = JobId::generate();
        let job = json!({"kind": "probe", "args": "\u{feff}é", "id": id});
        app.commit_text(&format!("{before}{job}{after}")).await?;
        stored.push(essence(app.stored(id).await?)?);
    }
    ensure!(stored.iter().all(|job| *job == stored[0] && job.0.args == "\"\u{feff}é\""));
    Ok(())
}

async fn space_between_tokens_does_not_count_against_max_payload(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let forms = [
        ("[1, 2,\r\n\t3]", "[1,2,3]"),
        (r#"{ "a \" ~1" : [ " \\" , " é\u0000 " ] }"#, r#"{"a \" ~1":[" \\"," é\u0000 "]}"#),
    ];
    for (args, compact) in forms {
        let id = JobId::generate();
        let job =
            |most| format!(r#"{{"kind":"a","id":"{id}","args":{args},"max_payload":{most}}}"#);
        app.refuses(&job(compact.len() - 1), "max_payload").await?;
        app.commit_text(&job(compact.len())).await?;
        ensure!(app.stored(id).await?.args == compact);
    }
    Ok(())
}
