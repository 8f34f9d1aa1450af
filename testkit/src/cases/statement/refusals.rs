//! Wrong JSON fails the caller's statement, names the field, and stores nothing.

use anyhow::{Result, bail, ensure};
use serde_json::json;
use winddown_core::{JobId, JobState};

use super::Application;
use crate::backend::Fixture;
use crate::cases::rig::Probe;

cases![
    text_that_is_not_jobs_is_refused,
    a_wrong_field_is_named,
    arguments_that_no_handler_could_read_are_refused,
    ids_and_parents_must_be_sound,
];

impl Application<'_> {
    /// Checks that the message has `word`, and that the store is as it was.
    pub(super) async fn refuses(&self, json: &str, word: &str) -> Result<()> {
        let before = self.backend.footprint().await?;
        let Err(error) = self.commit_text(json).await else { bail!("{json:.200} was stored") };
        let message = error.to_string();
        let named = message.split_once("winddown: ").is_some_and(|(_, own)| own.contains(word));
        ensure!(named && message.len() < 600, "{json:.200} must name {word}: {message:.700}");
        ensure!(self.backend.footprint().await? == before, "{json:.200} left something");
        Ok(())
    }

    /// The job with these further fields is refused alone, and after a good one.
    pub(super) async fn refuses_fields(&self, fields: &str, word: &str) -> Result<()> {
        let job = format!(r#"{{"kind":"probe","args":0,{fields}}}"#);
        self.refuses(&job, word).await?;
        self.refuses(&format!(r#"[{{"kind":"probe","args":1}},{job}]"#), word).await
    }
}

async fn text_that_is_not_jobs_is_refused(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let not_json = [
        "",
        "{",
        "{'kind': 'probe', 'args': 0}",
        r#"{kind: "probe", args: 0}"#,
        r#"{"kind": "probe", "args": 0,}"#,
        r#"{"kind": "probe", "args": NaN}"#,
        r#"{"kind": "probe", "args": 0} {}"#,
    ];
    for text in not_json {
        app.refuses(text, "JSON").await?;
    }
    for text in ["7", "null", r#""probe""#, "[7]", "[null]", r#"[[{"kind":"probe","args":0}]]"#] {
        app.refuses(text, "object").await?;
    }
    app.refuses(r#"{"args":0}"#, "kind").await?;
    app.refuses(r#"{"kind":null,"args":0}"#, "kind").await?;
    app.refuses(r#"{"kind":"probe"}"#, "args").await?;
    app.refuses(&format!("[{}{{}}]", "{},".repeat(100_000)), "100000").await
}

async fn a_wrong_field_is_named(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let long = format!("\"{}x\"", "é".repeat(64));
    for name in
        [r#""""#, &long, r#""a\nb""#, r#""a\u0000b""#, "\"a\u{7f}\"", "\"a\u{9f}\"", "7", "[]"]
    {
        app.refuses(&format!(r#"{{"kind":{name},"args":0}}"#), "kind").await?;
        app.refuses_fields(&format!(r#""queue":{name}"#), "queue").await?;
        app.refuses_fields(&format!(r#""tenant":{name}"#), "tenant").await?;
        app.refuses_fields(&format!(r#""key":{{"name":{name},"limit":1}}"#), "key.name").await?;
    }
    let numbers = [
        ("priority", "-1001 1001 1.5 1e2 \"1\" true"),
        ("delay_ms", "-1 3153600000001 99999999999999999999999"),
        ("start_at_ms", "-1 253370764800000 \"2030-01-01\""),
        ("start_within_ms", "0 3153600000001"),
        ("start_by_ms", "-1 253370764800000"),
        ("max_attempts", "0 4294967296"),
        ("max_crashes", "0 4294967296"),
        ("timeout_ms", "0 3153600000001"),
        ("progress_timeout_ms", "0 3153600000001"),
        ("keep_cancelled_ms", "-1 3153600000001"),
        ("max_payload", "-1 67108865"),
        ("at_most_once", "1 \"true\""),
        ("run_anyway", "0"),
        ("backoff", "1000 [] {}"),
        ("metadata", "[] {\"a\":1} {\"a\":null} {\"a\":{}}"),
        ("unique", "true {} {\"by_args\":false} {\"key\":\"a\",\"by_args\":true}"),
        ("key", "\"line\" {}"),
    ];
    for (field, values) in numbers {
        for value in values.split(' ') {
            app.refuses_fields(&format!(r#""{field}":{value}"#), field).await?;
        }
    }
    let metadata = format!(r#""metadata":{{"a":"{}"}}"#, "é".repeat(4096));
    let unknown = format!(r#""{}":1"#, "long".repeat(5000));
    let others = [
        (r#""prioirty":1"#, "prioirty"),
        (r#""Queue":"mail""#, "Queue"),
        (r#""tick":1"#, "tick"),
        (r#""key.name":"line""#, "key.name"),
        (&unknown, "longlong"),
        (r#""kind":"other""#, "kind"),
        (r#""queue":"a","queue":"b""#, "queue"),
        (r#""delay_ms":1,"start_at_ms":1"#, "start_at_ms"),
        (r#""start_within_ms":1,"start_by_ms":1"#, "start_by_ms"),
        (r#""unique":{"key":"a","replace":true,"max_wait_ms":0}"#, "unique.max_wait_ms"),
        (r#""unique":{"key":"a","max_wait_ms":1}"#, "unique.max_wait_ms"),
        (r#""backoff":{"first_ms":1}"#, "backoff.longest_ms"),
        (r#""backoff":{"first_ms":-1,"longest_ms":1}"#, "backoff.first_ms"),
        (r#""unique":{"key":7}"#, "unique.key"),
        (r#""unique":{"digest":"abc"}"#, "unique.digest"),
        (r#""unique":{"key":"a","within_ms":0}"#, "unique.within_ms"),
        (r#""unique":{"key":"a","window":1}"#, "unique.window"),
        (r#""key":{"name":"line"}"#, "key.limit"),
        (r#""key":{"name":"line","limit":0}"#, "key.limit"),
        (r#""key":{"name":"line","limit":1000001}"#, "key.limit"),
        (&metadata, "metadata"),
        (r#""metadata":{"a":"\ud800"}"#, "metadata"),
    ];
    for (fields, word) in others {
        app.refuses_fields(fields, word).await?;
    }
    Ok(())
}

async fn arguments_that_no_handler_could_read_are_refused(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let deep = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let long = format!("\"{}x\"", "é".repeat((1 << 19) - 1));
    for args in
        [&*deep(128), &*long, "1e999", r#"{"a":[-2e308]}"#, r#""\ud800""#, r#"{"\uDC00":1}"#]
    {
        app.refuses(&format!(r#"{{"kind":"probe","args":{args}}}"#), "args").await?;
    }
    // The database's own parser gives up on this one.
    app.refuses(&format!(r#"{{"kind":"probe","args":{}}}"#, deep(200_000)), "").await?;
    app.refuses(r#"{"kind":"probe","args":[1,2],"max_payload":4}"#, "args").await
}

async fn ids_and_parents_must_be_sound(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let other = app.rig.client.enqueue(Probe(0)).await?.id();
    let (first, second) = (JobId::generate(), JobId::generate());
    let not_hex = format!("\"g{}\"", &first.to_string()[1..]);
    for id in ["7", r#""7""#, &not_hex, &format!("\"{first}0\""), "[]"] {
        app.refuses_fields(&format!(r#""id":{id}"#), "id").await?;
        app.refuses_fields(&format!(r#""after":[{id}]"#), "after").await?;
    }
    app.refuses_fields(&format!(r#""after":"{other}""#), "after").await?;
    app.refuses_fields(&format!(r#""after":["{other}","{first}"]"#), "after").await?;

    let job =
        |id: JobId, after: &[JobId]| json!({"kind": "probe", "args": 0, "id": id, "after": after});
    let mut unique = job(first, &[]);
    unique["unique"] = json!({"key": "a"});
    app.refuses(&json!([job(first, &[]), job(first, &[])]).to_string(), "id").await?;
    app.refuses(&job(first, &[first]).to_string(), "after").await?;
    app.refuses(&json!([job(first, &[second]), job(second, &[])]).to_string(), "after").await?;
    app.refuses(&json!([unique, job(second, &[first])]).to_string(), "after").await?;
    app.refuses(&job(first, &vec![other; 100_001]).to_string(), "after").await?;

    ensure!(app.rig.job(other).await?.state() == JobState::Ready);
    app.is_sound().await
}
