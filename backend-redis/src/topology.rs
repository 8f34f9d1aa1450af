//! Finds the one primary that has the store.
//!
//! All of a store's keys share a slot, so a Cluster needs no routing for each call: like Sentinel,
//! it is only asked where to connect.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::{FromRedisValue, Value, cmd};
use tokio_rustls::TlsConnector;
use winddown_core::{Error, Result};

use crate::connection::{Connection, Listener};
use crate::sentinel::Sentinel;
use crate::settings::{Address, Settings, Topology};

/// How long a node may be silent before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(150);

/// A store's settings, and the way to reach it.
pub(crate) struct Server {
    pub(crate) settings: Settings,
    /// The start of every key and channel.
    pub(crate) base: String,
    tls: Option<TlsConnector>,
    /// The Cluster's nodes as last seen, for when those in the URL are gone.
    known: Mutex<Vec<Address>>,
}

impl Server {
    pub(crate) async fn new(settings: Settings) -> Result<Self> {
        settings.check()?;
        let tls = if settings.tls { Some(crate::tls::connector(&settings).await?) } else { None };
        Ok(Self { base: settings.base(), settings, tls, known: Mutex::default() })
    }

    /// Gives `work` the connect timeout.
    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.settings.connect_timeout;
        tokio::time::timeout(limit, work).await.unwrap_or_else(|elapsed| {
            let nodes: Vec<_> = self.settings.addresses().iter().map(Address::to_string).collect();
            let message = format!(
                "Redis at {} did not answer within {limit:?}; check the address, the network, \
                 and whether the port speaks TLS",
                nodes.join(", ")
            );
            Err(Error::unavailable(message, elapsed))
        })
    }

    /// Opens a connection to the primary, through the first node that leads to it.
    pub(crate) async fn connect(
        self: &Arc<Self>,
        listener: Option<&Listener>,
    ) -> Result<Connection> {
        let mut nodes = self.settings.addresses();
        for node in self.known.lock().iter() {
            if !nodes.contains(node) {
                nodes.push(node.clone());
            }
        }
        self.in_time(async {
            let mut untried = nodes.iter();
            let mut attempts = FuturesUnordered::new();
            let mut failure = None;
            loop {
                attempts.extend(untried.next().map(|node| self.connect_through(node, listener)));
                match tokio::time::timeout(HEAD_START, attempts.next()).await {
                    Ok(Some(Ok(connection))) => return Ok(connection),
                    Ok(Some(Err(error))) => {
                        if failure.as_ref().is_none_or(|told| weight(&error) > weight(told)) {
                            failure = Some(error);
                        }
                    }
                    Ok(None) => break,
                    Err(_silent) => {}
                }
            }
            Err(failure.unwrap_or_else(|| Error::Invalid("the Redis URL has no host".into())))
        })
        .await
    }

    async fn connect_through(
        self: &Arc<Self>,
        node: &Address,
        listener: Option<&Listener>,
    ) -> Result<Connection> {
        match &self.settings.topology {
            Topology::Single => self.open_primary(node, "standalone", listener).await,
            Topology::Sentinel { service } => {
                let sentinel = Sentinel::ask(self, node, service).await?;
                let mut primary =
                    self.open_primary(&sentinel.primary, "standalone", listener).await?;
                primary.retire_after(sentinel.until_switched(self.clone(), service.clone()));
                Ok(primary)
            }
            Topology::Cluster => {
                let primary = self.ask_cluster(node).await?;
                self.open_primary(&primary, "cluster", listener).await
            }
        }
    }

    async fn open_primary(
        &self,
        address: &Address,
        mode: &str,
        listener: Option<&Listener>,
    ) -> Result<Connection> {
        let Settings { login, database, .. } = &self.settings;
        let connection =
            Connection::open(address, self.tls.as_ref(), login, *database, listener.cloned())
                .await?;
        if self.expect_mode(&connection, mode).await? {
            return Ok(connection);
        }
        let message =
            format!("Redis at {address} is a replica; use the primary, or wait out the failover");
        Err(Error::unavailable(message, "the server is a replica"))
    }

    /// Connects to a Sentinel.
    pub(crate) async fn open_sentinel(
        &self,
        node: &Address,
        listener: Listener,
    ) -> Result<Connection> {
        let login = &self.settings.sentinel_login;
        let sentinel = Connection::open(node, self.tls.as_ref(), login, 0, Some(listener)).await?;
        self.expect_mode(&sentinel, "sentinel").await?;
        Ok(sentinel)
    }

    /// Refuses a server of the wrong sort, and says whether it is a primary.
    async fn expect_mode(&self, connection: &Connection, expected: &str) -> Result<bool> {
        let hello = connection.hello().await?;
        let (sort, suffix) = match &*hello.mode {
            mode if mode == expected => return Ok(hello.primary),
            "sentinel" => ("a Sentinel", "+sentinel"),
            "cluster" => ("a Cluster node", "+cluster"),
            _ => ("neither a Sentinel nor a Cluster node", ""),
        };
        let (address, protocol) = (&connection.address, self.settings.protocol());
        Err(Error::Invalid(format!("Redis at {address} is {sort}; use {protocol}{suffix}://")))
    }

    async fn ask_cluster(&self, node: &Address) -> Result<Address> {
        let connection =
            Connection::open(node, self.tls.as_ref(), &self.settings.login, 0, None).await?;
        self.expect_mode(&connection, "cluster").await?;
        let slot: i64 = connection.query(cmd("CLUSTER").arg("KEYSLOT").arg(&self.base)).await?;
        let ranges: Vec<Vec<Value>> = connection.query(cmd("CLUSTER").arg("SLOTS")).await?;
        let (mut primary, mut known) = (None, Vec::new());
        for range in &ranges {
            let [Value::Int(first), Value::Int(last), members @ ..] = &range[..] else { continue };
            let mut members = members.iter().map(|member| member_address(member, node)).peekable();
            if (*first..=*last).contains(&slot) {
                primary = members.peek().cloned().flatten();
            }
            // Every node, and not just this slot's: a replica is left out of the reply until gossip
            // says that it has caught up, and may then be the only one of its shard to survive.
            for member in members.flatten() {
                if !known.contains(&member) {
                    known.push(member);
                }
            }
        }
        let Some(primary) = primary else {
            let message =
                format!("the Redis Cluster at {node} has no node for slot {slot} just now");
            return Err(Error::unavailable(message, "the slot is not served"));
        };
        *self.known.lock() = known;
        Ok(primary)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

/// Reads a node in the reply to `CLUSTER SLOTS`. One with no host shares that of the node `asked`.
fn member_address(member: &Value, asked: &Address) -> Option<Address> {
    let [host, port, ..] = member.as_sequence()? else { return None };
    let host = Option::<String>::from_redis_value_ref(host).ok()?.filter(|host| !host.is_empty());
    let port = u16::from_redis_value_ref(port).ok()?;
    Some(Address { host: host.unwrap_or_else(|| asked.host.clone()), port })
}

/// Which of several nodes' errors to give. A refusal says more than a node that is down. One node
/// that is too old says least, and would end the worker.
fn weight(error: &Error) -> u8 {
    match error {
        Error::Incompatible(_) => 0,
        Error::Unavailable { .. } => 1,
        _ => 2,
    }
}
