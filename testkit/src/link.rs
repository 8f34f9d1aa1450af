//! A faulty link to any backend's store.

pub(crate) mod wrapper;

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use winddown_core::store::JobStore;

use crate::backend::Fixture;
use crate::proxy::{self, Proxy, Switch};

/// A store, and the [`Switch`] that breaks the way to it: `link.cut()`, `link.heal()` and so on, as
/// documented on [`Proxy`]. [`Fixture::store`] still reaches the same store directly.
///
/// The faults come from a proxy if the store's URL has a host and a port, and otherwise from a
/// wrapper that treats each call as one request and one reply.
pub(crate) struct Link {
    /// The store as seen through the link.
    pub(crate) store: Arc<dyn JobStore>,
    switch: Switch,
    _proxy: Option<Proxy>,
}

impl Link {
    pub(crate) async fn new(fixture: &Fixture) -> Result<Self> {
        let url = fixture.backend.url();
        let Some(upstream) = proxy::host_and_port(&url) else {
            let switch = Switch::default();
            let store = wrapper::wrap(fixture.store().await?, &switch);
            return Ok(Self { store, switch, _proxy: None });
        };
        let proxy = Proxy::start(upstream)?;
        let store = (fixture.open)(proxy.url(&url)?).await?;
        Ok(Self { store, switch: proxy.switch.clone(), _proxy: Some(proxy) })
    }
}

impl Deref for Link {
    type Target = Switch;

    fn deref(&self) -> &Switch {
        &self.switch
    }
}
