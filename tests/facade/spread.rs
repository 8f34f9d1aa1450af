//! The example that spreads tenants over several stores, on a Cluster of three primaries.

use anyhow::{Context, Result};
use redis::{FromRedisValue, cmd};
use tokio::time::{Duration, sleep, timeout};
use winddown_testkit::servers::{Folder, Redis};

use crate::examples::{Example, PATIENCE};

fn ask<T: FromRedisValue>(node: &Redis, line: &str) -> Result<T> {
    let (name, rest) = line.split_once(' ').context("no arguments")?;
    let mut connection = redis::Client::open(node.url())?.get_connection()?;
    Ok(cmd(name).arg(Vec::from_iter(rest.split(' '))).query(&mut connection)?)
}

#[tokio::test]
async fn every_primary_of_a_cluster_gets_its_share_of_the_tenants() -> Result<()> {
    let start = |_| Redis::start_cluster_node(Folder::new()?, &[]);
    let nodes = (0..3).map(start).collect::<Result<Vec<_>>>()?;
    let (port, bus) = (nodes[0].server().port(), nodes[0].bus_port().context("no bus")?);
    for (node, slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
        ask::<()>(node, &format!("CLUSTER ADDSLOTSRANGE {slots}"))?;
        ask::<()>(node, &format!("CLUSTER MEET 127.0.0.1 {port} {bus}"))?;
    }
    let formed = async {
        for node in &nodes {
            while !ask::<String>(node, "CLUSTER INFO")?.contains("cluster_state:ok") {
                sleep(Duration::from_millis(20)).await;
            }
        }
        anyhow::Ok(())
    };
    timeout(PATIENCE, formed).await??;

    let cluster = nodes[0].url().replace("redis:", "redis+cluster:");
    let urls = ["b", "c", "a"].map(|prefix| format!("{cluster}?prefix={prefix}"));
    let folder = tempfile::tempdir()?;
    let example = Example::start("spread", folder.path(), &urls.each_ref().map(String::as_str))?;
    let (status, text) = example.end().await?;
    assert!(status.success() && text.matches("winddown: stopped").count() == 1, "{text}");

    let mut all = 0;
    for (node, prefix) in nodes.iter().zip(["b", "c", "a"]) {
        // A node answers this only for its own keys.
        let jobs: u32 = ask(node, &format!("HLEN {{{prefix}}}:jobs"))?;
        assert!((80..=120).contains(&jobs), "{prefix} has {jobs}");
        all += jobs;
    }
    assert_eq!(all, 300);
    Ok(())
}
