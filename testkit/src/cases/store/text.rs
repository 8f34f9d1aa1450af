//! Text is opaque: JSON comes back byte for byte, and names stay data.

use super::support::*;

cases! {
    json_is_kept_byte_for_byte,
    a_mebibyte_of_json_is_kept_in_every_field,
    odd_names_are_kept_and_never_collide,
}

/// Each is changed, or refused, by some parser, encoder or query builder.
const AWKWARD_JSON: &[&str] = &[
    r#"{"b":1,"a":2,"b":3}"#,
    "1e3",
    "-0.0",
    "1.10",
    "123456789012345678901234567890",
    r#""\u0000""#,
    r#""\ud800 \u00e9 \/""#,
    "[]",
    "{}",
    "null",
    "false",
    r#""""#,
    " {\n\t\"a\" : [ ] }\r\n",
    r#""'); -- \\ \" %s $1 ?1 {a,b} ]] NULL""#,
    "\"é e\u{301} 日本語 🦀 \u{2028} \u{feff}\"",
];

async fn json_is_kept_byte_for_byte(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    for json in AWKWARD_JSON {
        round_trip(&store, json).await.with_context(|| format!("with the text {json:?}"))?;
    }
    Ok(())
}

async fn a_mebibyte_of_json_is_kept_in_every_field(fixture: &Fixture) -> Result<()> {
    let json = format!("\"{}\"", "é".repeat((1 << 19) - 1));
    round_trip(&Store::open(fixture).await?, &json).await
}

/// Puts `json` in every field, and reads it back by every way there is.
async fn round_trip(store: &Store, json: &str) -> Result<()> {
    let same = |field: &str, text: Option<&String>| {
        ensure!(text.is_some_and(|text| text == json), "the store changed {field}");
        Ok(())
    };
    let new = job_with(|job| (job.args, job.options) = (json.into(), Some(json.into())));
    let id = store.add_one(new).await?;
    let worker = store.worker().await?;
    let [first] = worker.take().await?;
    worker.save(entry(&first, json)).await?;
    let mut end = requeue(&first);
    end.history = Some(json.into());
    worker.end([end]).await?;

    let second = worker.ask(1).await?.claimed.pop().context("the job was not claimed again")?;
    same("a claim's arguments", Some(&second.args))?;
    same("a claim's entry", second.journal.first())?;
    same("a claim's options", second.claim.options.as_ref())?;
    same("a claim's history", second.claim.history.as_ref())?;
    ensure!(orphaned(&worker.leave(1).await?) == [second.claim.clone()], "the orphan differs");

    let next = Next::Finish { state: Completed, output: Some(json.into()), keep: HOUR };
    let mut end = settlement(&second.claim, next);
    end.history = Some(json.into());
    accepted(&worker.settle([end].into()).await?)?;
    let stored = store.read(id).await?;
    same("the arguments", Some(&stored.args))?;
    same("the options", stored.options.as_ref())?;
    same("the entry", stored.journal.first())?;
    same("the history", stored.history.as_ref())?;
    same("the output", stored.output.as_ref())
}

async fn odd_names_are_kept_and_never_collide(fixture: &Fixture) -> Result<()> {
    // Joined by a separator, queue "a:a" with kind "a" is queue "a" with kind "a:a". Others differ
    // only in case, padding, escaping or normal form, or match one another as patterns or numbers.
    let names = [
        "a", "A", "a ", " a", "a:a", "a,a", "a a", "a|a", "a/a", "a%3Aa", "a:", ":a", "{a}", "}{",
        "'a'", "\"a\"", "a\\", "a\\\\", "%", "_", "*", "1", "01", "1.0", "NULL", "é", "e\u{301}",
    ];
    let mut names = names.map(String::from).to_vec();
    names.extend(["🦀".repeat(32), "🦀".repeat(31) + "🦞"]);

    let store = Store::open(fixture).await?;
    let mut batch = Vec::new();
    for queue in &names {
        for kind in &names {
            batch.push(job_with(|job| (job.queue, job.kind) = (queue.clone(), kind.clone())));
        }
    }
    store.add(batch.clone()).await?;
    let counts = |state| sorted(names.iter().map(|name| count(name, state, names.len())).collect());
    assert_eq!(store.sorted_counts().await?, counts(Ready));

    for name in &names {
        let worker = store.worker_with(|info| {
            (info.name, info.queues, info.kinds) = (name.clone(), names.clone(), vec![name.clone()])
        });
        let worker = worker.await?;
        let wants = names.iter().map(|queue| want(queue, 2)).collect();
        let reply = worker.send(|exchange| exchange.wants = wants).await?;
        let got = reply.claimed.iter().map(|job| (job.claim.job, &job.queue, &job.claim.kind));
        let own = batch.iter().filter(|job| job.kind == *name);
        let expected: Vec<_> = own.map(|job| (job.id, &job.queue, &job.kind)).collect();
        assert_eq!(sorted(got.collect()), expected);

        let orphans = worker.leave(BATCH).await?;
        assert_eq!(orphans.first().map(|orphan| &orphan.worker_name), Some(name));
        accepted(&worker.settle(orphaned(&orphans).iter().map(complete).collect()).await?)?;
        let stored = store.read(expected[0].0).await?;
        assert_eq!((&stored.queue, &stored.kind), (expected[0].1, name));
    }
    assert_eq!(store.sorted_counts().await?, counts(Completed));
    Ok(())
}
