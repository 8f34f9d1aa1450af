//! Sending messages to a job's mailbox, and reading them.

use winddown_core::store::Delivery::*;

use super::support::*;

cases! {
    messages_are_read_beyond_their_marks_in_the_order_of_arrival,
    a_job_takes_messages_in_every_state_but_a_final_one,
    a_name_and_key_arrive_once,
    a_unique_key_names_its_present_holder,
    a_full_mailbox_takes_only_repeats_and_reports,
    a_read_stops_at_eight_mebibytes,
    names_keys_and_texts_are_kept_exactly,
    senders_at_once_lose_nothing_and_double_nothing,
    a_mailbox_outlasts_a_retry_and_goes_with_its_job,
}

async fn messages_are_read_beyond_their_marks_in_the_order_of_arrival(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id, other] = store.admit([job(), job()]).await?;
    let before = store.now().await?;
    for (name, text) in [("b", "1"), ("a", "2"), ("b", "3"), ("c", "4"), ("b", "5"), ("a", "6")] {
        store.tell(id, name, text).await?;
    }
    store.tell(other, "a", "7").await?;
    assert_eq!(store.texts(id, &[mark("a", 0), mark("b", 0)], 9).await?, ["1", "2", "3", "5", "6"]);
    assert_eq!(store.texts(id, &[mark("b", 1), mark("a", 0)], 1).await?, ["2", "3"]);
    assert!(store.texts(id, &[mark("a", 2), mark("c", 7), mark("d", 0)], 9).await?.is_empty());

    let read = store.mailbox(id, &[mark("b", 9), mark("d", 0)], 0).await?;
    assert_eq!((read.counts, read.messages), (vec![mark("b", 3)], vec![]));
    let read = store.mailbox(id, &[], 9).await?;
    assert_eq!(sorted(read.counts), [mark("a", 2), mark("b", 3), mark("c", 1)]);
    assert!(read.messages.is_empty());
    let read = store.mailbox(id, &[mark("c", 0)], 1).await?;
    let StoredMessage { name, arrived_at, report, .. } = &read.messages[0];
    assert_eq!((name.as_str(), report), ("c", &None));
    assert!((before..=read.now).contains(arrived_at), "{before} {read:?}");
    Ok(())
}

async fn a_job_takes_messages_in_every_state_but_a_final_one(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [running, completed, failed]) = store.busy_worker().await?;
    worker.end([complete(&completed), finish(&failed, Failed, HOUR)]).await?;
    let [ready, later, waiting, cancelled] =
        store.admit([job(), job().later(), job().after(&[running.job]), job()]).await?;
    store.must(CANCEL, cancelled).await?;
    for id in [running.job, ready, later, waiting] {
        let before = store.read(id).await?;
        store.tell(id, "a", "1").await?;
        assert_eq!(store.read(id).await?, before);
    }
    let unknown = JobId::generate();
    for (id, delivery) in [
        (completed.job, Final(completed.job, Completed)),
        (failed.job, Final(failed.job, Failed)),
        (cancelled, Final(cancelled, Cancelled)),
        (unknown, Unknown),
    ] {
        assert_eq!(store.offer(&message(id, "a", "1")).await?, delivery);
        assert!(store.mailbox(id, &[], 0).await?.counts.is_empty());
    }
    Ok(())
}

async fn a_name_and_key_arrive_once(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id, other] = store.admit([job(), job()]).await?;
    let first = message(id, "a", "1");
    assert_eq!(store.offer(&first).await?, Delivered(id));
    assert_eq!(store.offer(&Message { text: "2".into(), ..first.clone() }).await?, Repeated(id));
    assert_eq!(store.offer(&Message { name: "b".into(), ..first.clone() }).await?, Delivered(id));
    let elsewhere = Message { to: Address::Job(other), ..first.clone() };
    assert_eq!(store.offer(&elsewhere).await?, Delivered(other));
    store.must(CANCEL, id).await?;
    assert_eq!(store.offer(&first).await?, Repeated(id));
    assert_eq!(store.texts(id, &[mark("a", 0)], 9).await?, ["1"]);
    Ok(())
}

async fn a_unique_key_names_its_present_holder(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let to = async |number: usize| {
        let to = Address::Holder(format!("{number:032x}"));
        store.offer(&Message { to, ..message(JobId::generate(), "a", "1") }).await
    };
    assert_eq!(to(1).await?, Unknown);
    let [first, windowed] = store.admit([job().unique(1), job().unique(2).window(HOUR)]).await?;
    assert_eq!(to(1).await?, Delivered(first));
    let second = job().unique(1).replacing(HOUR);
    assert_eq!(store.meets(&second).await?, Some(first));
    assert_eq!(to(1).await?, Delivered(second.id));
    store.must(CANCEL, second.id).await?;
    assert_eq!(to(1).await?, Unknown);

    assert_eq!(to(2).await?, Delivered(windowed));
    store.must(CANCEL, windowed).await?;
    assert_eq!(to(2).await?, Final(windowed, Cancelled));
    store.must(Action::Delete, windowed).await?;
    assert_eq!(to(2).await?, Unknown);

    let worker = store.worker().await?;
    let [running, _] =
        store.admit([job().unique(3), job().later().unique(4).window(ms(5))]).await?;
    worker.take::<1>().await?;
    assert_eq!(to(3).await?, Delivered(running));
    store.must(CANCEL, running).await?;
    worker.let_pass(ms(5)).await?;
    assert_eq!([to(3).await?, to(4).await?], [Unknown; 2]);
    Ok(())
}

async fn a_full_mailbox_takes_only_repeats_and_reports(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let id = store.add_one(job()).await?;
    let [early, late] = store.admit([job().child_of(id), job().child_of(id)]).await?;
    store.must(CANCEL, early).await?;
    let first = message(id, "a", "1");
    store.offer(&first).await?;
    for number in 1..MAILBOX_LIMIT {
        store.tell(id, ["a", "b"][number % 2], "1").await?;
    }
    assert_eq!(store.offer(&message(id, "c", "1")).await?, Full(id));
    assert_eq!(store.offer(&first).await?, Repeated(id));
    store.must(CANCEL, late).await?;
    let counts = sorted(store.mailbox(id, &[], 0).await?.counts);
    assert_eq!(counts, [mark("a", 500), mark("b", 500), mark(REPORTS, 2)]);
    Ok(())
}

async fn a_read_stops_at_eight_mebibytes(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let id = store.add_one(job()).await?;
    for (digit, name) in (1..=5).zip(["b", "a"].into_iter().cycle()) {
        store.tell(id, name, &digit.to_string().repeat(3 << 20)).await?;
    }
    let texts = store.texts(id, &[mark("a", 0), mark("b", 0)], 9).await?;
    assert_eq!(String::from_iter(texts.iter().map(|text| &text[..1])), "123");
    Ok(())
}

async fn names_keys_and_texts_are_kept_exactly(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim]) = store.busy_worker().await?;
    let names = ["a", "A", "a ", "a:b", "'); --", "{\"%_,\\}", "NULL", "1", "01", &"é".repeat(100)];
    let text = "[ 1.0,\n\t\"\\u0000 é ' \", 12345678901234567890123, {}, [] ]";
    for (name, key) in names.into_iter().flat_map(|name| names.map(|key| (name, key))) {
        let message = Message { key: key.into(), ..message(claim.job, name, text) };
        assert_eq!(store.offer(&message).await?, Delivered(claim.job));
    }
    let counts = sorted(names.map(|name| mark(name, 10)).into());
    assert_eq!(sorted(store.mailbox(claim.job, &[], 0).await?.counts), counts);
    assert_eq!(store.texts(claim.job, &names.map(|name| mark(name, 9)), 9).await?, [text; 10]);
    worker.end([park(&claim, counts)]).await?;
    assert_eq!(store.state(claim.job).await?, Scheduled);
    store.tell(claim.job, names[5], "1").await?;
    assert_eq!(store.state(claim.job).await?, Ready);
    Ok(())
}

async fn senders_at_once_lose_nothing_and_double_nothing(fixture: &Fixture) -> Result<()> {
    let stores = clients(fixture, 4).await?;
    let id = stores[0].add_one(job()).await?;
    let shared = Vec::from_iter((0..25).map(|number| message(id, "shared", &number.to_string())));
    let send = async |(sender, store): (usize, &Store)| {
        let mut delivered = 0;
        for (number, message) in shared.iter().enumerate() {
            delivered += usize::from(store.offer(message).await? == Delivered(id));
            store.tell(id, "own", &format!("{}{number:02}", sender + 1)).await?;
        }
        anyhow::Ok(delivered)
    };
    let delivered = try_join_all(stores.iter().enumerate().map(send)).await?;
    assert_eq!(delivered.iter().sum::<usize>(), shared.len());
    let texts = stores[0].texts(id, &[mark("shared", 0)], BATCH).await?;
    assert_eq!(texts, Vec::from_iter(shared.iter().map(|message| message.text.clone())));
    let own = stores[0].texts(id, &[mark("own", 0)], BATCH).await?;
    for sender in ['1', '2', '3', '4'] {
        let texts = Vec::from_iter(own.iter().filter(|text| text.starts_with(sender)));
        assert!(texts.len() == 25 && texts.is_sorted(), "{texts:?}");
    }
    Ok(())
}

async fn a_mailbox_outlasts_a_retry_and_goes_with_its_job(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for pruned in [true, false, true] {
        let id = store.add_one(job()).await?;
        store.tell(id, "a", "1").await?;
        store.must(CANCEL, id).await?;
        store.must(Action::Retry, id).await?;
        assert_eq!(store.texts(id, &[mark("a", 0)], 9).await?, ["1"]);
        if pruned {
            worker.drain(ms(0)).await?;
            worker.prune_all().await?;
        } else {
            store.must(Action::Delete, id).await?;
        }
        assert!(store.mailbox(id, &[], 0).await?.counts.is_empty());
    }
    Ok(())
}
