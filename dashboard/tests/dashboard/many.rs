//! More queues, workers and schedules than a page holds.

use std::sync::Arc;

use anyhow::Result;
use winddown_core::store::JobStore;
use winddown_core::{Client, Filter, JobOptions, JobSpec, Timing};
use winddown_dashboard::{Access, Dashboard};

use crate::browser::Browser;
use crate::looks::{fits, keep_screenshot};
use crate::recorder::{OF_EVERY_QUEUE, Read, Recorder};
use crate::support::{Export, HOUR, PATIENCE, Site, get, serve, until};

#[tokio::test(flavor = "multi_thread")]
async fn among_ten_thousand_queues_a_page_reads_only_those_that_it_shows() -> Result<()> {
    let site = Site::new().await?;
    fill(&site, 10_000).await?;
    let (recorder, root) = recorded(&site).await?;
    let page = |query: &str| Ok(get(&format!("{root}/queues{query}"), &[])?.into_body());
    until(|| page(""), |page| page.contains("Ready</span><b>10,000<")).await?;

    for (query, numbers) in [
        ("", 0..100),
        ("?page=2", 100..200),
        ("?page=100", 9900..10_000),
        ("?page=18446744073709551615", 9900..10_000),
        ("?name=q123", 1230..1240),
        ("?name=none", 0..0),
    ] {
        let before = recorder.reads.lock().len();
        let (body, names) = (page(query)?, numbers.map(name).collect::<Vec<_>>());
        assert!(body.len() < 250_000, "{query} has {} bytes", body.len());
        assert!(body.contains("Ready</span><b>10,000<"), "{query}");
        assert_eq!(body.matches("<button name=\"queue\"").count(), names.len(), "{query}");
        let mut own = recorder.reads.lock()[before..].to_vec();
        own.retain(|read| !OF_EVERY_QUEUE.contains(read));
        assert_eq!(own, Vec::from_iter((!names.is_empty()).then_some(Read::Queues(names))));
    }
    // These ask why, which needs the settings of one queue.
    let job = site.client.list(Filter::new().limit(1)).await?.items()[0].id();
    for path in [format!("jobs/{job}"), "jobs?queue=q0007".to_owned()] {
        assert!(get(&format!("{root}/{path}"), &[])?.body().contains("no live worker"), "{path}");
    }
    for read in &OF_EVERY_QUEUE {
        assert!(recorder.times(read) <= 2, "{read:?} was asked {} times", recorder.times(read));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn queues_are_paged_and_found_and_a_page_keeps_its_place() -> Result<()> {
    let (site, browser) = (Site::new().await?, Browser::get().await?);
    fill(&site, 204).await?;
    site.client.pause("without jobs").await?;
    browser.look(1280, 700, "light")?;
    browser.open(&site.url)?;
    browser.sees(".queues tbody tr:first-child", "without jobs").await?;
    for rows in ["101 to 200 of 205", "201 to 205 of 205"] {
        browser.click("[rel=next]")?;
        browser.sees("footer", rows).await?;
    }
    assert!(browser.texts("[rel=next]")?.is_empty());
    site.client.limit_concurrency(&name(203), Some(7)).await?;
    browser.sees(".queues tbody tr:last-child", "7 at once").await?;
    keep_screenshot(&browser, "queues-paged")?;
    browser.look(375, 700, "light")?;
    keep_screenshot(&browser, "queues-paged-phone")?;
    assert!(fits(&browser)?);

    browser.enter("[name=name]", "150")?;
    browser.sees(".queues tbody tr:only-child", &name(150)).await?;
    browser.click(".queues button")?;
    browser.sees(".queues tbody tr:only-child", "Resume").await?;
    assert!(browser.complaints()?.is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn schedules_are_read_a_page_at_a_time() -> Result<()> {
    let (site, browser) = (Site::new().await?, Browser::get().await?);
    for number in 0..200 {
        site.client.schedule(&format!("a&{number:03}"), Timing::every(HOUR), Export::new()).await?;
    }
    let (recorder, root) = recorded(&site).await?;
    get(&format!("{root}/schedules"), &[])?;
    assert_eq!(*recorder.reads.lock(), [Read::Schedules { limit: 101 }]);

    browser.open(&site.at("schedules"))?;
    browser.sees("tbody tr:last-child", "a&099").await?;
    browser.click("[rel=next]")?;
    browser.sees("tbody tr:first-child", "a&100").await?;
    assert_eq!((browser.texts("tbody tr")?.len(), browser.texts("[rel=next]")?.len()), (100, 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_are_paged_and_one_in_trouble_comes_first() -> Result<()> {
    let (site, browser) = (Site::new().await?, Browser::get().await?);
    let mut workers = Vec::new();
    for number in 0..101 {
        workers.push(site.join(&format!("host:{number}"), "q", "{}").await?);
    }
    workers.push(site.join("last:1", "q", r#"{"trouble": "the disk is full"}"#).await?);
    browser.open(&site.at("workers"))?;
    browser.sees("tbody tr:first-child", "disk is full").await?;
    browser.click("[rel=next]")?;
    browser.sees("footer", "101 to 102 of 102").await?;
    assert_eq!(browser.texts("tbody tr")?.len(), 2);
    browser.sees("#versions", "102 running").await
}

fn name(number: u32) -> String {
    format!("q{number:04}")
}

/// Gives each of so many queues a ready job, all of one age.
async fn fill(site: &Site, queues: u32) -> Result<()> {
    let job = |number| JobSpec::raw("k", "0").options(JobOptions::new().queue(name(number)));
    let due = site.client.now().await? - HOUR;
    site.client.enqueue_many((0..queues).map(job)).start_at(due).await?;
    Ok(())
}

/// Serves another dashboard of the site's store, and returns its root.
pub(crate) async fn recorded(site: &Site) -> Result<(Arc<Recorder>, String)> {
    let recorder = Recorder::new(&site.store);
    // No try is given up, and so repeated, while a test lasts.
    let client = Client::from(recorder.clone() as Arc<dyn JobStore>).with_timeout(60 * PATIENCE);
    Ok((recorder, serve(Dashboard::new(client).router(Access::anyone())).await?))
}
