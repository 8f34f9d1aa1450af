//! Finds the one primary that has the store.
//!
//! All of a store's keys share a slot, so a Cluster needs no routing for each call: like Sentinel,
//! it is only asked where to connect.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::Mutex;
use redis::{FromRedisValue, Value, cmd};
use winddown_core::store::first_to_succeed;
use winddown_core::{Error, Result};

use crate::connection::{Connection, Listener};
use crate::dial::Dialler;
use crate::sentinel::Sentinel;
use crate::settings::{Address, Login, Settings, Topology};
use crate::socket::HEAD_START;

/// A store's settings, and the way to reach it.
pub(crate) struct Server {
    pub(crate) settings: Arc<Settings>,
    /// The start of every key and channel.
    pub(crate) base: String,
    pub(crate) dialler: Dialler,
    /// The Cluster's nodes as last seen, for when those in the URL are gone.
    known: Mutex<Vec<Address>>,
}

impl Server {
    pub(crate) async fn new(settings: Settings) -> Result<Self> {
        settings.check()?;
        let settings = Arc::new(settings);
        let dialler = Dialler::new(settings.clone()).await?;
        Ok(Self { base: settings.base(), settings, dialler, known: Mutex::default() })
    }

    /// Opens a connection to the primary, through the first node that leads to it.
    pub(crate) async fn connect(&self, listener: Option<&Listener>) -> Result<Connection> {
        let mut nodes = self.settings.addresses();
        for node in self.known.lock().iter() {
            if !nodes.contains(node) {
                nodes.push(node.clone());
            }
        }
        let login = self.dialler.login().await?;
        let attempts =
            nodes.iter().map(|node| self.connect_through(node, &login, listener)).collect();
        let mut failure = None;
        let search = first_to_succeed(attempts, HEAD_START, |error| {
            if failure.as_ref().is_none_or(|told| weight(&error) > weight(told)) {
                failure = Some(error);
            }
            ControlFlow::Continue(())
        });
        let found = self.dialler.in_time(async { Ok(search.await) }).await;
        match (found, failure) {
            (Ok(Some(connection)), _) => Ok(connection),
            (Err(silence), Some(told)) if weight(&told) > weight(&silence) => Err(told),
            (Err(error), _) | (Ok(None), Some(error)) => Err(error),
            (Ok(None), None) => Err(Error::Invalid("the Redis URL has no host".into())),
        }
    }

    async fn connect_through(
        &self,
        node: &Address,
        login: &Login,
        listener: Option<&Listener>,
    ) -> Result<Connection> {
        match &self.settings.topology {
            Topology::Single => {
                self.dialler.open_primary(node, "standalone", login, listener).await
            }
            Topology::Sentinel { service } => {
                let sentinel = Sentinel::ask(&self.dialler, node, service).await?;
                let mut primary = self
                    .dialler
                    .open_primary(&sentinel.primary, "standalone", login, listener)
                    .await?;
                primary
                    .retire_after(sentinel.until_switched(self.dialler.clone(), service.clone()));
                Ok(primary)
            }
            Topology::Cluster => {
                let primary = self.ask_cluster(node, login).await?;
                self.dialler.open_primary(&primary, "cluster", login, listener).await
            }
        }
    }

    async fn ask_cluster(&self, node: &Address, login: &Login) -> Result<Address> {
        let connection = self.dialler.open_cluster_node(node, login).await?;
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
