//! Shows that the suite can fail: each deliberate fault is caught by the cases named beside it,
//! which pass without the fault.
//!
//! To add one, give [`faults!`] a test name, the full names of the cases, and a [`Fault`]. Any case
//! will do that stays in this process and does not take its store down.

/// Makes one test for each `name: [cases] => fault;`.
macro_rules! faults {
    ($($name:ident: [$($case:expr),+ $(,)?] => $fault:expr;)*) => {$(
        #[test]
        fn $name() {
            $($crate::faults::assert_caught($fault, $case);)+
        }
    )*};
}

mod contract;
mod features;
mod stale_time;
mod store;
mod tenants;
mod waits;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use async_trait::async_trait;
use winddown_core::store::JobStore;

use self::store::{Fault, FaultyStore};
use crate::reference::backend::{self, Memory};
use crate::{Backend, Harm, cases, runner};

fn assert_caught(fault: Fault, name: &str) {
    let case = cases::all().into_iter().find(|case| case.name() == name);
    let case = case.unwrap_or_else(|| panic!("no case is named {name}"));
    let run = move |fault| {
        NEXT.set(fault);
        runner::run::<Faulty>(&case)
    };
    run(Fault::None).unwrap_or_else(|error| panic!("{name} fails with no fault: {error:?}"));
    match catch_unwind(|| run(fault)) {
        Ok(Ok(())) => panic!("{name} did not catch the fault"),
        Ok(Err(error)) => println!("{name} caught the fault: {error:?}"),
        Err(_) => println!("{name} caught the fault with the assertion above"),
    }
}

thread_local! {
    /// The fault of the next store that this thread creates.
    static NEXT: Cell<Fault> = const { Cell::new(Fault::None) };
}

/// Each store's fault, by URL, since it may be opened on any thread.
static FAULTS: Mutex<BTreeMap<String, Fault>> = Mutex::new(BTreeMap::new());

struct Faulty(Memory);

#[async_trait]
impl Backend for Faulty {
    async fn create() -> Result<Self> {
        let memory = Memory::create().await?;
        FAULTS.lock().unwrap().insert(memory.url(), NEXT.get());
        Ok(Self(memory))
    }

    async fn create_alone() -> Result<Self> {
        Self::create().await
    }

    async fn open(url: &str) -> Result<Arc<dyn JobStore>> {
        let fault = *FAULTS.lock().unwrap().get(url).context("the store has no fault set")?;
        Ok(Arc::new(FaultyStore { store: backend::find(url)?, fault }))
    }

    fn url(&self) -> String {
        self.0.url()
    }

    async fn footprint(&self) -> Result<u64> {
        self.0.footprint().await
    }

    async fn harm(&self, harm: Harm) -> Result<()> {
        self.0.harm(harm).await
    }

    async fn take_down(&self) -> Result<()> {
        self.0.take_down().await
    }

    async fn bring_up(&self) -> Result<()> {
        self.0.bring_up().await
    }
}
