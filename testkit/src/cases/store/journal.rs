//! A job's journal: the entries that its runs add.

use std::time::Duration;

use super::support::*;

cases! {
    entries_are_added_in_order_and_one_can_replace_the_rest,
    it_reaches_the_next_run_and_outlasts_the_job,
    a_long_journal_keeps_its_order,
    each_job_of_a_claim_or_a_listing_has_its_own,
    a_repeated_exchange_adds_its_entry_once,
    only_an_advanced_entry_ends_the_crash_streak,
    a_job_that_follows_a_deleted_one_starts_empty,
}

async fn entries_are_added_in_order_and_one_can_replace_the_rest(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim]) = store.busy_worker().await?;
    let mut expected = store.read(claim.job).await?;
    assert!(expected.journal.is_empty());
    let steps: [(_, _, &[_]); 6] = [
        ("1", true, &["1"]),
        ("[2,\n3]", false, &["1", "[2,\n3]"]),
        ("1", false, &["1", "[2,\n3]", "1"]),
        ("4", true, &["4"]),
        ("5", false, &["4", "5"]),
        ("6", true, &["6"]),
    ];
    for (text, replaces, journal) in steps {
        worker.save(Entry { replaces, ..entry(&claim, text) }).await?;
        expected.journal = journal.iter().map(|text| text.to_string()).collect();
        assert_eq!(store.read(claim.job).await?, expected);
    }
    Ok(())
}

async fn it_reaches_the_next_run_and_outlasts_the_job(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [mut claim]) = store.busy_worker().await?;
    let mut journal = Vec::new();
    for (text, next) in [("1", Next::Requeue), ("2", Next::Schedule(Duration::ZERO))] {
        worker.save(entry(&claim, text)).await?;
        journal.push(text);
        worker.end([settlement(&claim, next)]).await?;
        let again = worker.ask(1).await?.claimed.pop().context("the job was not claimed again")?;
        assert_eq!(again.journal, journal);
        claim = again.claim;
    }
    worker.end([complete(&claim)]).await?;
    assert_eq!(store.read(claim.job).await?.journal, journal);
    Ok(())
}

async fn a_long_journal_keeps_its_order(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim]) = store.busy_worker().await?;
    let journal: Vec<_> = (0..300).rev().map(|number: u32| number.to_string()).collect();
    for text in &journal {
        worker.save(entry(&claim, text)).await?;
    }
    worker.end([requeue(&claim)]).await?;
    assert_eq!(worker.ask(1).await?.claimed[0].journal, journal);
    assert_eq!(store.read(claim.job).await?.journal, journal);
    Ok(())
}

async fn each_job_of_a_claim_or_a_listing_has_its_own(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<4>().await?;
    worker.send(|ask| ask.entries = vec![entry(&held[3], "1"), entry(&held[1], "2")]).await?;
    worker.save(entry(&held[1], "3")).await?;
    worker.end(held.iter().map(requeue)).await?;
    let expected: [&[&str]; 4] = [&[], &["2", "3"], &[], &["1"]];
    let claimed = worker.ask(4).await?.claimed;
    assert_eq!(Vec::from_iter(claimed.into_iter().map(|job| job.journal)), expected);
    let listed = store.list_all(query(|_| {})).await?;
    assert_eq!(Vec::from_iter(listed.into_iter().rev().map(|job| job.journal)), expected);
    Ok(())
}

async fn a_repeated_exchange_adds_its_entry_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim]) = store.busy_worker().await?;
    let exchange = worker.prepare(|ask| ask.entries = vec![entry(&claim, "1")]);
    for _ in 0..2 {
        accepted(&worker.exchange(exchange.clone()).await?.refusals)?;
    }
    assert_eq!(store.read(claim.job).await?.journal, ["1"]);
    Ok(())
}

async fn only_an_advanced_entry_ends_the_crash_streak(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [mut claim]) = store.busy_worker().await?;
    claim.tally = tally();
    worker.end([requeue(&claim)]).await?;
    let [mut claim] = worker.take().await?;
    worker.save(entry(&claim, "1")).await?;
    assert_eq!(store.read(claim.job).await?.tally, tally());

    worker.save(Entry { advanced: true, ..entry(&claim, "1") }).await?;
    claim.tally.crash_streak = 0;
    assert_eq!(store.read(claim.job).await?.tally, claim.tally);
    assert_eq!(orphaned(&worker.leave(1).await?), [claim]);
    Ok(())
}

async fn a_job_that_follows_a_deleted_one_starts_empty(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for text in ["1", "2"] {
        store.add([job()]).await?;
        let [claim] = worker.take().await?;
        worker.save(entry(&claim, text)).await?;
        assert_eq!(store.read(claim.job).await?.journal, [text]);
        worker.end([requeue(&claim)]).await?;
        store.must(Action::Delete, claim.job).await?;
    }
    Ok(())
}
