//! What a store of format 1 holds, and what becomes of it.

use std::time::Duration;

use anyhow::{Context as _, Result};
use winddown_core::JobState;
use winddown_core::store::{Action, AdminStore, JobStore, NewJob, UniqueKey};

use super::{Old, id, ids};
use crate::support::{claim, join};

#[tokio::test]
async fn a_checkpoint_becomes_the_only_entry_byte_for_byte() -> Result<()> {
    let text = r#"{"value": [ ], "big": 12345678901234567890, "text": "\u0000é"}"#;
    let old = Old::new(&format!(
        "INSERT INTO winddown_jobs (id, kind, args, checkpoint)
         VALUES ({}, 'pay', '1', '{text}'), ({}, 'pay', '2', NULL)",
        ids(&[1]),
        ids(&[2])
    ))?;
    let claimed = join(&old.migrate().await?).await?.exchange(claim(1)).await?.claimed;
    let journals: Vec<_> = claimed.into_iter().map(|job| job.journal).collect();
    assert_eq!(journals, [vec![text], vec![]]);
    Ok(())
}

#[tokio::test]
async fn jobs_that_cannot_afford_a_crash_are_never_claimed_ahead() -> Result<()> {
    let cases = [
        ("ready", r#"{"at_most_once":true}"#, true),
        ("failed", r#"{"max_crashes":0,"x":"\u0000"}"#, true),
        ("scheduled", r#"{"max_crashes":1}"#, true),
        ("ready", r#"{"at_most_once":true"#, true),
        ("ready", r#"{"max_crashes":10}"#, false),
        ("ready", r#"{"max_crashes":2,"at_most_once":false}"#, false),
        ("ready", r#"{"x":"\"at_most_once\":true"}"#, false),
        ("completed", r#"{"at_most_once":true}"#, false),
    ];
    let old = Old::new("")?;
    for (state, options, _) in cases {
        let add = "INSERT INTO winddown_jobs (kind, args, state, options) VALUES ('pay', 1, ?, ?)";
        old.connection.execute(add, [state, options])?;
    }
    old.migrate().await?;
    for (seq, (_, options, expected)) in (1..).zip(cases) {
        let read = format!("SELECT never_ahead FROM winddown_jobs WHERE seq = {seq}");
        assert_eq!(old.read::<bool>(&read)?, expected, "{options}");
    }
    Ok(())
}

#[tokio::test]
async fn long_arguments_leave_the_rows_that_may_still_change() -> Result<()> {
    let cases = [
        ("ready", "1".repeat(1000), false),
        ("ready", "é".repeat(501), true),
        ("failed", "3".repeat(9000), true),
        ("completed", "4".repeat(1500), false),
        ("ready", String::new(), false),
        ("ready", r#""winddown_long_args""#.to_owned(), false),
    ];
    let old = Old::new(&format!(
        "INSERT INTO winddown_jobs (seq, id, kind, args) VALUES (9, {}, 'pay', '');
         INSERT INTO winddown_long_args VALUES (9, hex(zeroblob(2000)))",
        ids(&[9])
    ))?;
    for (number, (state, args, _)) in (1..).zip(&cases) {
        let add = "INSERT INTO winddown_jobs (id, kind, state, args) VALUES (?, 'pay', ?, ?)";
        old.connection.execute(add, (id(number).as_bytes(), state, args))?;
    }
    let store = old.migrate().await?;
    for (number, (_, args, moved)) in (1..).zip(cases).chain([(9, ("", "0".repeat(4000), true))]) {
        assert_eq!(store.job(id(number)).await?.context("no job")?.args, args);
        let inline = format!("SELECT args FROM winddown_jobs WHERE id = {}", ids(&[number]));
        assert_eq!(old.read::<String>(&inline)? != args, moved, "job {number}");
        store.change(&[id(number)], &[], Action::Delete).await?;
    }
    assert_eq!(old.read::<u32>("SELECT count(*) FROM winddown_long_args")?, 0);
    Ok(())
}

#[tokio::test]
async fn failed_and_cancelled_jobs_pin_their_completed_parents() -> Result<()> {
    let old = Old::new("")?;
    let add = |number: u8, state: &str, prune_at: i64, parents: &str| {
        old.connection.execute_batch(&format!(
            "INSERT INTO winddown_jobs (id, kind, args, state, prune_at, parents)
             VALUES ({}, 'pay', '1', '{state}', {prune_at}, {parents})",
            ids(&[number])
        ))
    };
    (1..=7).try_for_each(|number| add(number, "completed", 0, "NULL"))?;
    add(8, "failed", 0, "NULL")?;
    add(11, "failed", i64::MAX, &ids(&[1, 2, 99, 3, 4]))?;
    add(12, "cancelled", i64::MAX, &ids(&[8, 5]))?;
    add(13, "completed", i64::MAX, &ids(&[6]))?;
    let store = old.migrate().await?;
    let worker = join(&store).await?;
    let left_after_pruning = async || {
        worker.prune(100).await?;
        old.read::<String>("SELECT group_concat(seq, ' ') FROM winddown_jobs NOT INDEXED")
    };
    assert_eq!(left_after_pruning().await?, "1 2 3 4 5 9 10 11");
    store.change(&[id(11)], &[], Action::Delete).await?;
    assert_eq!(left_after_pruning().await?, "5 10 11");
    Ok(())
}

#[tokio::test]
async fn only_a_running_job_that_is_to_be_cancelled_loses_its_unique_key() -> Result<()> {
    let [cancelled, running, windowed, replaced, newer] = [1, 2, 3, 4, 5].map(|n| ids(&[n]));
    let old = Old::new(&format!(
        "INSERT INTO winddown_jobs (id, kind, args, state, worker, cause, cancel_keep, unique_key)
         VALUES ({cancelled}, 'pay', '1', 'running', {newer}, 'requested', 1, 'a'),
                ({running}, 'pay', '1', 'running', {newer}, NULL, NULL, 'b'),
                ({windowed}, 'pay', '1', 'running', {newer}, 'requested', 1, NULL),
                ({replaced}, 'pay', '1', 'running', {newer}, 'requested', 1, 'd'),
                ({newer}, 'pay', '1', 'ready', NULL, NULL, NULL, 'd');
         INSERT INTO winddown_unique_keys VALUES ('a', {cancelled}, NULL), ('b', {running}, NULL),
                                                 ('c', {windowed}, 1e15), ('d', {newer}, NULL)"
    ))?;
    let jobs = (11..).zip(["a", "b", "c", "d"]).map(|(number, key)| {
        let job = NewJob::builder().id(id(number)).queue("default").kind("pay").args("1");
        job.unique(UniqueKey::builder().key(key).build()).build()
    });
    let collisions = old.migrate().await?.enqueue(jobs.collect()).await?;
    let holders: Vec<_> = collisions.iter().map(|collision| collision.holder).collect();
    assert_eq!(holders, [id(2), id(3), id(5)]);
    Ok(())
}

#[tokio::test]
async fn recent_claims_count_for_the_rest_of_their_period() -> Result<()> {
    const HOUR: i64 = 3_600_000;
    let now = i64::try_from(std::time::UNIX_EPOCH.elapsed()?.as_millis())?;
    // The two rows are one period apart, so the first moves to where the second is.
    let old = Old::new(&format!(
        "INSERT INTO winddown_jobs (kind, args) VALUES ('pay', 1), ('pay', 2), ('pay', 3);
         INSERT INTO winddown_queues (name, rate_jobs, rate_ms, claimed)
         VALUES ('default', 4, {HOUR}, 4);
         INSERT INTO winddown_claims VALUES ('default', {now} - {HOUR}, 1), ('default', {now}, 3)"
    ))?;
    let reply = join(&old.migrate().await?).await?.exchange(claim(1)).await?;
    assert_eq!(reply.claimed.len(), 1);
    let wait = reply.next_due.context("the rate is not spent")?;
    assert!(wait > Duration::from_secs(3000) && wait <= Duration::from_secs(3600), "{wait:?}");
    Ok(())
}

#[tokio::test]
async fn unblocking_that_was_half_done_goes_on_in_order() -> Result<()> {
    let [parent, dependant, second, first] = [1, 2, 3, 4].map(|n| ids(&[n]));
    let old = Old::new(&format!(
        "INSERT INTO winddown_jobs (id, kind, args, state, round, key_name, key_limit, place, parents)
         VALUES ({parent}, 'pay', '1', 'completed', 3, NULL, NULL, NULL, NULL),
                ({dependant}, 'pay', '2', 'waiting', 0, NULL, NULL, NULL, {parent}),
                ({second}, 'pay', '3', 'waiting', 0, 'k', 1, 8, NULL),
                ({first}, 'pay', '4', 'waiting', 0, 'k', 1, 7, NULL);
         INSERT INTO winddown_dependencies VALUES ({dependant}, {parent}, 3);
         INSERT INTO winddown_releases (key_name, parent, round, completed)
         VALUES (NULL, {parent}, 3, 1), ('k', NULL, NULL, NULL)"
    ))?;
    let store = old.migrate().await?;
    let claimed = join(&store).await?.exchange(claim(1)).await?.claimed;
    assert_eq!(claimed.iter().map(|job| job.claim.job).collect::<Vec<_>>(), [id(2), id(4)]);
    assert_eq!(store.job(id(3)).await?.context("no job")?.state, JobState::Waiting);
    Ok(())
}

#[tokio::test]
async fn damaged_rows_do_not_stop_it() -> Result<()> {
    let old = Old::new(
        "INSERT INTO winddown_jobs (seq, kind, state, args, options, checkpoint, parents)
         VALUES (-5, 'pay', 'ready', CAST(x'ff00' AS TEXT), '?', CAST(x'ff' AS TEXT), NULL),
                (2, 'pay', 'canceled', '{', CAST(x'00ff' AS TEXT), '', x''),
                (3, 'pay', 'failed', '1', NULL, NULL, zeroblob(53)),
                (9223372036854775807, 'pay', 'ready', '7', NULL, '8', NULL);
         INSERT INTO winddown_long_args VALUES (4, 'of no job');
         INSERT INTO winddown_claims VALUES ('unset', -9223372036854775808, 1), ('unset', 5, 1);
         INSERT INTO winddown_workers (id, name, lease_ms, joined_at, queues, kinds, details)
         VALUES (x'01', '', -1, 0, '', '', '')",
    )?;
    let claimed = join(&old.migrate().await?).await?.exchange(claim(1)).await?.claimed;
    let journals: Vec<_> =
        claimed.into_iter().map(|job| (job.journal, job.damage.is_some())).collect();
    assert_eq!(journals, [(vec![], true), (vec!["8".to_owned()], false)]);
    assert_eq!(old.read::<u32>("SELECT count(*) FROM winddown_jobs")?, 4);
    Ok(())
}

#[tokio::test]
async fn a_dependant_that_plain_sql_has_deleted_pins_nothing() -> Result<()> {
    let (parent, overdue, gone) = (ids(&[1]), ids(&[2]), ids(&[3]));
    let old = Old::new(&format!(
        "INSERT INTO winddown_jobs (id, kind, state, args, prune_at, pinned)
         VALUES ({parent}, 'pay', 'completed', '1', NULL, 0), ({overdue}, 'pay', 'completed', '1', 1, 1);
         INSERT INTO winddown_dependencies VALUES ({gone}, {parent}, NULL), ({gone}, {overdue}, NULL);"
    ))?;
    let store = old.migrate().await?;
    assert_eq!(store.change(&[id(1)], &[], Action::Delete).await?, [id(1)]);
    assert_eq!(join(&store).await?.prune(10).await?, 1);
    Ok(())
}
