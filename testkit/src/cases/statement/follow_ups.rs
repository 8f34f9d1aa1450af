//! A statement's field `on_failure`.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use winddown_core::store::{FollowUp, Mark, Query, StoredJob};
use winddown_core::{JobId, JobState};

use super::Application;
use crate::backend::Fixture;
use crate::cases::rig::Probe;

cases![
    the_clients_statement_stores_what_the_client_does,
    each_field_is_stored,
    a_cancel_makes_the_follow_up,
    a_duplicate_sets_off_nothing,
    a_wrong_field_is_named,
    arguments_have_the_limits_of_a_jobs,
];

fn doomed(on_failure: Value) -> Value {
    json!({"kind": "probe", "args": 0, "on_failure": on_failure})
}

impl Application<'_> {
    /// A job's follow-up, with its options apart, since the order of their fields may differ.
    async fn follow_up(&self, id: JobId) -> Result<(FollowUp, Option<Value>)> {
        let mut follow_up = *self.stored(id).await?.follow_up.context("it has no follow-up")?;
        let options = follow_up.options.take();
        Ok((follow_up, options.as_deref().map(serde_json::from_str).transpose()?))
    }

    async fn refunds(&self) -> Result<Vec<StoredJob>> {
        let query = Query::builder().kind("refund").limit(9).build();
        Ok(self.store.list(Arc::new(query)).await?.jobs)
    }
}

async fn the_clients_statement_stores_what_the_client_does(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let enqueue = || app.rig.client.enqueue(Probe(0)).on_failure(Probe(1));
    let expected = app.follow_up(enqueue().await?.id()).await?;
    let found = app.follow_up(app.commit(enqueue()).await?[0]).await?;
    ensure!(found == expected, "{found:?} and not {expected:?}");
    app.is_sound().await
}

async fn each_field_is_stored(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let new = || FollowUp::builder().kind("refund").args("7");
    let (plain, careful) =
        (new().queue("default").build(), new().queue("default").never_ahead(true).build());
    let odd = "'); -- \"é\" $1 ?";
    let rows = [
        (json!({}), plain.clone()),
        (json!({"queue": null, "priority": null, "options": null}), plain.clone()),
        (json!({"queue": odd, "priority": -1000}), new().queue(odd).priority(-1000).build()),
        (json!({"options": {"max_crashes": 2, "metadata": {odd: "\0😀"}}}), plain.clone()),
        (json!({"options": {"at_most_once": false}}), plain),
        (json!({"options": {"at_most_once": true}}), careful.clone()),
        (json!({"options": {"max_crashes": 1}}), careful),
    ];
    for (mut fields, follow_up) in rows {
        (fields["kind"], fields["args"]) = ("refund".into(), 7.into());
        let options = fields.get("options").filter(|options| !options.is_null()).cloned();
        let found = app.follow_up(app.commit_json(doomed(fields.clone())).await?).await?;
        ensure!(found == (follow_up, options), "{fields} stored {found:?}");
    }
    ensure!(app.stored(app.commit_json(doomed(Value::Null)).await?).await?.follow_up.is_none());
    app.is_sound().await
}

async fn a_cancel_makes_the_follow_up(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    for (made, key) in (1..).zip([Value::Null, json!({"name": "line", "limit": 1})]) {
        let mut job = doomed(json!({"kind": "refund", "args": [1], "queue": "refunds"}));
        (job["tenant"], job["key"]) = ("acme".into(), key);
        let id = app.commit_json(job).await?;
        ensure!(app.rig.client.cancel(id).await?);
        let refunds = app.refunds().await?;
        ensure!(refunds.len() == made, "{refunds:?}");
        let marks = [Mark { name: FollowUp::FAILURE.into(), count: 0 }];
        let mut followed = Vec::new();
        for StoredJob { id, queue, args, tenant, state, .. } in &refunds {
            ensure!([queue, args, tenant] == ["refunds", "[1]", "acme"], "{refunds:?}");
            ensure!(*state == JobState::Ready);
            let mail = app.store.mailbox(*id, &marks, 9).await?.messages;
            followed.extend(mail.iter().filter_map(|message| Some(message.report?.job)));
        }
        ensure!(followed.contains(&id), "{followed:?}");
    }
    app.is_sound().await
}

async fn a_duplicate_sets_off_nothing(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let mut job = doomed(json!({"kind": "refund", "args": 0}));
    job["unique"] = json!({"key": "a"});
    app.stored(app.commit_json(job.clone()).await?).await?;
    let before = app.backend.footprint().await?;
    ensure!(app.store.job(app.commit_json(job).await?).await?.is_none());
    ensure!(app.refunds().await?.is_empty() && app.backend.footprint().await? == before);
    app.is_sound().await
}

async fn a_wrong_field_is_named(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let long = format!(r#""options":{{"a":"{}"}}"#, "é".repeat(1 << 15));
    let further = [
        (r#""queue":"""#, "queue"),
        (r#""queue":"a\nb""#, "queue"),
        (r#""priority":1001"#, "priority"),
        (r#""priority":1.5"#, "priority"),
        (r#""options":[]"#, "options"),
        (&long, "options"),
        (r#""tenant":"acme""#, "tenant"),
        (r#""on_failure":{}"#, "on_failure"),
        (r#""kind":"other""#, "kind"),
    ];
    for (fields, field) in further {
        let fields = format!(r#""on_failure":{{"kind":"a","args":0,{fields}}}"#);
        app.refuses_fields(&fields, &format!("on_failure.{field}")).await?;
    }
    let whole = [
        (r#""refund""#, "on_failure"),
        ("[]", "on_failure"),
        (r#"{"args":0}"#, "on_failure.kind"),
        (r#"{"kind":7,"args":0}"#, "on_failure.kind"),
        (r#"{"kind":"a"}"#, "on_failure.args"),
    ];
    for (value, word) in whole {
        app.refuses_fields(&format!(r#""on_failure":{value}"#), word).await?;
    }
    Ok(())
}

async fn arguments_have_the_limits_of_a_jobs(fixture: &Fixture) -> Result<()> {
    let Some(app) = Application::on(fixture).await? else { return Ok(()) };
    let field = |args: &str| format!(r#""on_failure":{{"kind":"a","args":{args}}}"#);
    let deep = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let longest = format!("\"{}\"", "é".repeat((1 << 19) - 1));
    let too_long = longest.replacen('é', "éx", 1);
    for args in [&*deep(128), &*too_long, "1e999", r#""\ud800""#] {
        app.refuses_fields(&field(args), "on_failure.args").await?;
    }
    app.refuses_fields(&(field("[1,2]") + r#","max_payload":4"#), "on_failure.args").await?;
    for args in ["null", r#""text""#, r#"{"b":1.50,"a":"\u0000é"}"#, &*deep(127), &*longest] {
        let id = JobId::generate();
        app.commit_text(&format!(r#"{{"kind":"a","args":0,"id":"{id}",{}}}"#, field(args))).await?;
        let stored = app.follow_up(id).await?.0.args;
        ensure!(stored == args, "{args:.99} became {stored:.99}");
    }
    Ok(())
}
