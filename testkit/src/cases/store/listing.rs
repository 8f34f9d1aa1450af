//! Listing jobs by falling id, a page at a time.

use std::sync::Arc;

use super::support::*;

cases! {
    an_empty_store_has_one_empty_page,
    a_listed_job_is_as_it_reads,
    the_order_is_that_of_the_ids_and_not_of_arrival,
    jobs_are_filtered_by_any_set_of_states,
    a_scheduled_job_that_is_due_matches_as_ready,
    a_job_must_match_every_filter,
    a_keys_jobs_are_listed_in_every_state,
    before_is_exclusive_and_need_not_be_stored,
    paging_is_stable_while_jobs_are_added_and_changed,
    rare_jobs_are_found_among_many_through_short_pages,
    a_page_ends_once_it_holds_eight_mebibytes,
}

fn falling(ids: &[JobId]) -> Vec<JobId> {
    sorted(ids.to_vec()).into_iter().rev().collect()
}

async fn an_empty_store_has_one_empty_page(fixture: &Fixture) -> Result<()> {
    let page = Store::open(fixture).await?.list(Arc::new(query(|_| {}))).await?;
    assert_eq!((page.jobs, page.next), (vec![], None));
    Ok(())
}

async fn a_listed_job_is_as_it_reads(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let mut all = store.one_in_each_state(&worker).await?.to_vec();
    all.push(store.add_one(job().after(&[all[3], all[2]])).await?);
    let read = try_join_all(falling(&all).into_iter().map(|id| store.read(id))).await?;
    assert_eq!(store.list_all(query(|_| {})).await?, read);
    Ok(())
}

async fn the_order_is_that_of_the_ids_and_not_of_arrival(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let all = [0x80, 0x00, 0xff, 0x7f, 0x0a].map(|byte| JobId::from_bytes([byte; 16]));
    for id in all {
        store.add_one(job_with(|job| job.id = id)).await?;
    }
    assert_eq!(store.listed(|query| query.limit = 2).await?, falling(&all));
    Ok(())
}

async fn jobs_are_filtered_by_any_set_of_states(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let all = store.one_in_each_state(&worker).await?;
    for (index, state) in JobState::ALL.iter().enumerate() {
        assert_eq!(store.listed(|query| query.states = vec![*state]).await?, [all[index]]);
        let (mut states, mut others) = (JobState::ALL.to_vec(), all.to_vec());
        states.remove(index);
        others.remove(index);
        let listed = store.listed(|query| (query.states, query.limit) = (states, 4)).await?;
        assert_eq!(listed, falling(&others), "all but {state}");
    }
    Ok(())
}

async fn a_scheduled_job_that_is_due_matches_as_ready(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [due, later] = store.admit([job().due(Due::After(ms(20))), job().later()]).await?;
    store.worker().await?.let_pass(ms(20)).await?;
    let ready = store.list_all(query(|query| query.states = vec![Ready])).await?;
    assert_eq!(ready.iter().map(|job| (job.id, job.state)).collect::<Vec<_>>(), [(due, Ready)]);
    assert_eq!(store.listed(|query| query.states = vec![Scheduled]).await?, [later]);
    Ok(())
}

async fn a_job_must_match_every_filter(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    // Each bit of a job's index picks one of its four properties.
    let name = |index: usize, bit: usize| ["a%", "a%b"][index >> bit & 1].to_owned();
    let all = store.add(many(16, |index| {
        job_with(|job| job.kind = name(index, 1)).queue(&name(index, 0)).key(&name(index, 2), 100)
    }));
    let all = all.await?;
    store.change(&all[8..], &[], CANCEL).await?;
    for filters in 1..16 {
        let set = |bit: usize| (filters >> bit & 1 == 1).then(|| name(0, bit));
        let listed = store.listed(|query| {
            (query.queue, query.kind, query.key, query.limit) = (set(0), set(1), set(2), 3);
            query.states.extend(set(3).map(|_| Ready));
        });
        let expected = (0..16).rev().filter(|index| index & filters == 0).map(|index| all[index]);
        assert_eq!(listed.await?, expected.collect::<Vec<_>>(), "filters {filters:04b}");
    }
    assert_eq!(store.listed(|query| query.queue = Some("A%".into())).await?, []);
    Ok(())
}

async fn a_keys_jobs_are_listed_in_every_state(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let mut all = store.add(many(4, |_| job().key("k", 1))).await?;
    all.push(store.add_one(job().key("k", 1).after(&all[3..])).await?);
    store.add([job().later(), job().later().key("other", 1)]).await?;
    worker.end(worker.claim(1).await?.iter().map(complete)).await?;
    let [_running] = worker.take().await?;
    store.must(Action::Delete, all.remove(2)).await?;
    assert_eq!(store.listed(|query| query.key = Some("k".into())).await?, falling(&all));
    Ok(())
}

async fn before_is_exclusive_and_need_not_be_stored(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [a, missing, c, d] = [job(), job(), job(), job()];
    let [a, c, _] = store.admit([a, c, d]).await?;
    for (before, expected) in [(c, vec![a]), (missing.id, vec![a]), (a, vec![])] {
        assert_eq!(store.listed(|query| query.before = Some(before)).await?, expected);
    }
    Ok(())
}

async fn paging_is_stable_while_jobs_are_added_and_changed(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let all = store.add(jobs(40)).await?;
    let (mut query, mut seen) = (query(|query| query.limit = 7), Vec::new());
    loop {
        let (jobs, more) = store.next_page(&mut query).await?;
        seen.extend(jobs.iter().map(|job| job.id));
        if !more {
            break;
        }
        store.add_one(job()).await?;
        let [completed, retried, _running] = worker.take().await?;
        worker.end([complete(&completed), settlement(&retried, Next::Schedule(HOUR))]).await?;
        if let Some(last) = jobs.last() {
            store.try_to(Action::Delete, last.id).await?;
        }
    }
    assert_eq!(seen, falling(&all));
    Ok(())
}

async fn rare_jobs_are_found_among_many_through_short_pages(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let rare = || job_with(|job| job.kind = "rare".into());
    let all = store.add(many(6001, |index| if index % 3000 == 0 { rare() } else { job() })).await?;
    let listed = store.listed(|query| query.kind = Some("rare".into())).await?;
    assert_eq!(listed, [all[6000], all[3000], all[0]]);
    assert_eq!(store.listed(|query| query.kind = Some("none".into())).await?, []);
    Ok(())
}

async fn a_page_ends_once_it_holds_eight_mebibytes(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let args = format!("\"{}\"", "x".repeat((1 << 20) - 2));
    let all = store.add(many(11, |_| job_with(|job| job.args = args.clone()))).await?;
    let mut rest = query(|_| {});
    let (first, more) = store.next_page(&mut rest).await?;
    ensure!(more && first.len() <= 9, "a page holds {} MiB", first.len());
    let listed = first.into_iter().chain(store.list_all(rest).await?).map(|job| job.id);
    assert_eq!(listed.collect::<Vec<_>>(), falling(&all));
    Ok(())
}
