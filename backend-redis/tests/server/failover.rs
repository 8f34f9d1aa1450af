//! Primaries that change: behind a proxy, under Sentinel, and in a Cluster.

use anyhow::{Context, Result};
use redis::RedisError;
use winddown_core::store::{Action, AdminStore, JobStore};
use winddown_core::{Client, Error, JobState};
use winddown_redis::RedisStore;
use winddown_testkit::Proxy;
use winddown_testkit::servers::{Folder, Redis};

use crate::access::documented_acl;
use crate::keys::ODD_PREFIXES;
use crate::load::{Load, run_some};
use crate::replicas::UNCONFIRMED;
use crate::support::{
    ask, enqueue, exercise, new_job, port, refusal, state, tell, until, until_it_says,
};
use crate::wake::worker_that_needs_waking;

pub(crate) async fn pair() -> Result<(Redis, Redis)> {
    let primary = Redis::start(&[])?;
    let replica = Redis::start(&[&format!("replicaof 127.0.0.1 {}", port(&primary))])?;
    until_replicated(&primary, &replica).await?;
    Ok((primary, replica))
}

/// Waits until the replica has all that the primary has now.
pub(crate) async fn until_replicated(primary: &Redis, replica: &Redis) -> Result<()> {
    let offset = |redis| {
        let info: redis::InfoDict = ask(redis, "INFO replication")?;
        info.get::<u64>("master_repl_offset").context("no offset")
    };
    let linked = async || {
        let info = ask::<String>(replica, "INFO replication")?;
        Ok(info.contains("master_link_status:up"))
    };
    until("the replica is linked", linked).await?;
    until_it_says(primary, "INFO replication", "state=online").await?;
    let target = offset(primary)?;
    until("the replica has caught up", async || Ok(offset(replica)? >= target)).await
}

async fn until_primary(redis: &Redis) -> Result<()> {
    let promoted = async || match ask::<String>(redis, "INFO replication") {
        // Sentinel ends every client of the server that it promotes, this one included.
        Err(error) if error.downcast_ref().is_some_and(RedisError::is_io_error) => Ok(false),
        info => Ok(info?.contains("role:master")),
    };
    until("it is the primary", promoted).await
}

/// Kills the primary under load. No job that was acknowledged may be lost.
///
/// The `judges` get their short limit on silence, by the command `hurry`, only just before the kill.
/// Any sooner, they could take a stall of a loaded machine for a death.
async fn fail_over(
    store: RedisStore,
    primary: &Redis,
    replica: &Redis,
    judges: &[Redis],
    hurry: &str,
) -> Result<()> {
    until_replicated(primary, replica).await?;
    let heard = async || Ok(!ask::<String>(primary, "INFO replication")?.contains(",offset=0,"));
    until("the primary has heard from the replica", heard).await?;
    // A paused replica applies nothing, and so confirms nothing.
    tell(replica, "CLIENT PAUSE 600000 WRITE")?;
    let job = new_job();
    refusal(store.enqueue([job.clone()].into()).await, UNCONFIRMED)?;
    tell(replica, "CLIENT UNPAUSE")?;
    store.change(&[job.id], &[], Action::Delete).await?;

    let load = Load::start(store).await?;
    load.flows().await?;
    judges.iter().try_for_each(|judge| tell(judge, hurry))?;
    primary.server().stop();
    until_primary(replica).await?;
    load.finish().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn work_follows_a_swap_of_roles_behind_one_address() -> Result<()> {
    let (first, second) = pair().await?;
    let proxy = Proxy::in_front_of(&first.url())?;
    let load = Load::start(RedisStore::connect(&proxy.url(&first.url())?).await?).await?;
    load.flows().await?;
    // This loses no write, and leaves the old primary's clients connected to a replica.
    tell(&first, "FAILOVER")?;
    until_primary(&second).await?;
    until_it_says(&first, "INFO errorstats", "READONLY").await?;
    proxy.point_at(("127.0.0.1", port(&second)))?;
    load.finish().await
}

/// Sentinels that have found each other and the replica, and their `host:port` list.
pub(crate) async fn sentinels(
    primary: &Redis,
    count: usize,
    failover_ms: u32,
) -> Result<(Vec<Redis>, String)> {
    let settings = [
        &*format!("sentinel monitor jobs 127.0.0.1 {} {}", port(primary), count / 2 + 1),
        &format!("sentinel auth-pass jobs {}", Redis::password()),
        "sentinel down-after-milliseconds jobs 600000",
        &format!("sentinel failover-timeout jobs {failover_ms}"),
    ];
    let start = |_| Redis::start_sentinel(Folder::new()?, &settings);
    let sentinels = (0..count).map(start).collect::<Result<Vec<_>>>()?;
    for sentinel in &sentinels {
        // One that has stalled for 2 s would otherwise do nothing for the next 30.
        tell(sentinel, "SENTINEL DEBUG tilt-period 100")?;
        until_it_says(sentinel, "INFO sentinel", &format!("slaves=1,sentinels={count}")).await?;
    }
    let hosts = hosts(&sentinels);
    Ok((sentinels, hosts))
}

pub(crate) fn hosts<'a>(servers: impl IntoIterator<Item = &'a Redis>) -> String {
    let hosts: Vec<_> =
        servers.into_iter().map(|redis| format!("127.0.0.1:{}", port(redis))).collect();
    hosts.join(",")
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn work_resumes_after_a_sentinel_failover() -> Result<()> {
    let (primary, replica) = pair().await?;
    let (sentinels, hosts) = sentinels(&primary, 3, 3000).await?;
    let password = Redis::password();
    let url = format!("redis+sentinel://:{password}@{hosts}/jobs/1?sentinel_password={password}");
    refusal(RedisStore::connect(&url.replace("/jobs", "/other")).await, "knows no service")?;
    refusal(
        RedisStore::connect(&format!("{url}s3cret")).await,
        "refused the username or password",
    )?;
    refusal(RedisStore::connect(&sentinels[0].url()).await, "use redis+sentinel://")?;

    let client = Client::new(RedisStore::connect(&format!("{url}&prefix=idle")).await?);
    let _idle = worker_that_needs_waking(&client).await?;
    let hurry = "SENTINEL SET jobs down-after-milliseconds 1000";
    fail_over(RedisStore::connect(&url).await?, &primary, &replica, &sentinels, hurry).await?;
    // Late word of the switch would retire a connection just as no Sentinel is left to ask.
    let switched = format!("address=127.0.0.1:{},", port(&replica));
    for sentinel in &sentinels {
        until_it_says(sentinel, "INFO sentinel", &switched).await?;
    }
    run_some(&client).await?;
    sentinels.iter().for_each(|sentinel| sentinel.server().stop());
    run_some(&client).await
}

#[tokio::test]
async fn a_store_leaves_a_replaced_primary_that_still_takes_writes() -> Result<()> {
    let (primary, replica) = pair().await?;
    // Sentinel can then neither demote the old primary nor end its clients.
    tell(&primary, "ACL SETUSER default -replicaof -slaveof -client|kill")?;
    // A failover by hand that runs out of time is not tried again.
    let (sentinels, _) = sentinels(&primary, 1, 600_000).await?;
    // A node that never answers comes first.
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let store = RedisStore::builder(&format!("redis://{}", silent.local_addr()?))
        .node("127.0.0.1", port(&sentinels[0]))
        .sentinel("jobs")
        .sentinel_username("default")
        .sentinel_password(Redis::password())
        .password(Redis::password())
        .connect()
        .await?;
    // It must find its way back to a Sentinel to hear of the switch.
    assert_eq!(ask::<u32>(&sentinels[0], "CLIENT KILL TYPE pubsub")?, 1);
    until("it fails over", async || Ok(tell(&sentinels[0], "SENTINEL FAILOVER jobs").is_ok()))
        .await?;
    until_primary(&replica).await?;
    let promoted = RedisStore::connect(&replica.url()).await?;
    let arrives = async || Ok(state(&promoted, enqueue(&store).await?).await?.is_some());
    until("jobs go to the new primary", arrives).await?;
    assert!(ask::<String>(&primary, "INFO replication")?.contains("role:master"));
    Ok(())
}

/// Primaries that share the slots evenly, and then as many nodes for `replicate` as asked for.
pub(crate) async fn cluster(primaries: usize, replicas: usize) -> Result<Vec<Redis>> {
    let settings = ["cluster-replica-validity-factor 0", "cluster-allow-replica-migration no"];
    let start = |_| Redis::start_cluster_node(Folder::new()?, &settings);
    let nodes = (0..primaries + replicas).map(start).collect::<Result<Vec<_>>>()?;
    for (n, node) in nodes.iter().enumerate() {
        tell(node, &format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1))?;
        tell(node, &documented_acl()?)?;
        if n < primaries {
            let (first, next) = (16384 * n / primaries, 16384 * (n + 1) / primaries);
            tell(node, &format!("CLUSTER ADDSLOTSRANGE {first} {}", next - 1))?;
        }
        for other in &nodes[..n] {
            let bus = other.bus_port().context("no bus")?;
            tell(node, &format!("CLUSTER MEET 127.0.0.1 {} {bus}", port(other)))?;
        }
    }
    for node in &nodes {
        until_it_says(node, "CLUSTER INFO", "cluster_state:ok").await?;
    }
    Ok(nodes)
}

/// Makes the second half of the nodes replicas of the first.
async fn replicate(nodes: &[Redis]) -> Result<()> {
    let replicas = nodes.len() / 2;
    for (primary, replica) in nodes.iter().zip(&nodes[replicas..]) {
        let id: String = ask(primary, "CLUSTER MYID")?;
        until_it_says(replica, "CLUSTER NODES", &id).await?;
        tell(replica, &format!("CLUSTER REPLICATE {id}"))?;
    }
    for node in nodes {
        let known = async || {
            Ok(ask::<String>(node, "CLUSTER NODES")?.matches("slave ").count() == replicas)
        };
        until("every replica is known", known).await?;
    }
    Ok(())
}

/// The slot of the default prefix, and which of the primaries has it.
pub(crate) fn home(nodes: &[Redis]) -> Result<(u16, usize)> {
    let owner = nodes.iter().position(|node| tell(node, "EXISTS {winddown}").is_ok());
    Ok((ask(&nodes[0], "CLUSTER KEYSLOT winddown")?, owner.context("no node has the slot")?))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn work_resumes_after_a_cluster_failover() -> Result<()> {
    let nodes = cluster(3, 3).await?;
    // The URL names only the node that will die, which has no replica yet.
    let (_, owner) = home(&nodes)?;
    let url = format!("redis+cluster://winddown:s3cret@{}", hosts([&nodes[owner]]));
    let early = RedisStore::connect(&url).await?;
    replicate(&nodes).await?;
    for prefix in ODD_PREFIXES {
        let builder = RedisStore::builder(&nodes[4].url()).cluster().prefix(*prefix);
        // These calls are not retried, and a replica that has just joined may be slow to confirm.
        let store = builder
            .accept_data_loss(true)
            .connect()
            .await
            .with_context(|| format!("{prefix:?}"))?;
        exercise(&store).await?;
    }

    let store = RedisStore::connect(&url).await?;
    let hurry = "CONFIG SET cluster-node-timeout 1500";
    fail_over(store, &nodes[owner], &nodes[owner + 3], &nodes, hurry).await?;

    let client = Client::new(early);
    let _worker = worker_that_needs_waking(&client).await?;
    run_some(&client).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_pauses_while_its_slot_moves_and_then_follows_it() -> Result<()> {
    let nodes = cluster(2, 0).await?;
    let (slot, owner) = home(&nodes)?;
    let (from, to) = (&nodes[owner], &nodes[1 - owner]);
    let store =
        RedisStore::connect(&format!("redis+cluster://winddown:s3cret@{}", hosts(&nodes))).await?;
    let client = Client::new(store.clone());
    let _worker = worker_that_needs_waking(&client).await?;
    run_some(&client).await?;
    let waiting = enqueue(&store).await?;

    let id = |node| ask::<String>(node, "CLUSTER MYID");
    tell(to, &format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)?))?;
    tell(from, &format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)?))?;
    let mut connection = redis::Client::open(from.url())?.get_connection()?;
    for key in ask::<Vec<String>>(from, &format!("CLUSTER GETKEYSINSLOT {slot} 100"))? {
        let error = refusal(enqueue(&store).await, "moving the store's slot")?;
        assert!(matches!(error, Error::Unavailable { .. }));
        let mut migrate = redis::cmd("MIGRATE");
        migrate.arg("127.0.0.1").arg(port(to)).arg(key).arg(0).arg(30_000);
        migrate.arg("AUTH").arg(Redis::password()).exec(&mut connection)?;
    }
    for node in [to, from] {
        tell(node, &format!("CLUSTER SETSLOT {slot} NODE {}", id(to)?))?;
    }

    run_some(&client).await?;
    assert_eq!(state(&store, waiting).await?, Some(JobState::Ready));
    assert_eq!(store.counts(&[]).await?.iter().map(|count| count.jobs).sum::<u64>(), 7);
    Ok(())
}
