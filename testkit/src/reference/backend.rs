//! Runs the store cases on the reference store.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use winddown_core::store::JobStore;
use winddown_core::{JobId, JobState};

use super::{MemoryStore, State};
use crate::{Backend, Harm, cases, runner};

/// The stores that exist, by URL.
static STORES: Mutex<BTreeMap<String, MemoryStore>> = Mutex::new(BTreeMap::new());

/// A reference store that this process can open by URL.
pub(crate) struct Memory {
    url: String,
}

pub(crate) fn find(url: &str) -> Result<MemoryStore> {
    STORES.lock().unwrap().get(url).cloned().with_context(|| format!("no store is at {url}"))
}

#[async_trait]
impl Backend for Memory {
    async fn create() -> Result<Self> {
        let url = format!("memory:{}", JobId::generate());
        STORES.lock().unwrap().insert(url.clone(), MemoryStore::default());
        Ok(Self { url })
    }

    async fn create_alone() -> Result<Self> {
        Self::create().await
    }

    async fn open(url: &str) -> Result<Arc<dyn JobStore>> {
        Ok(Arc::new(find(url)?))
    }

    fn url(&self) -> String {
        self.url.clone()
    }

    async fn footprint(&self) -> Result<u64> {
        let entries = find(&self.url)?.with(|state, _| {
            let State {
                jobs,
                workers,
                holds,
                lines,
                dependants,
                children,
                mailboxes,
                queues,
                tenants,
                turns,
                schedules,
                follow_up_ids: _,
                removed: _,
                throughput: _,
                stops: _,
                hints: _,
            } = state;
            let ties = children.values().map(|children| 1 + children.len());
            let mail = mailboxes.values().map(|mail| 1 + mail.messages.len());
            let marks = jobs.values().map(|job| job.marks.len());
            let of_waits: usize = ties.chain(mail).chain(marks).sum();
            let of_jobs = jobs.len() + holds.len() + lines.len() + dependants.len() + of_waits;
            of_jobs + workers.len() + queues.len() + tenants.len() + turns.len() + schedules.len()
        });
        Ok(entries as u64)
    }

    async fn harm(&self, harm: Harm) -> Result<()> {
        find(&self.url)?.with(|state, _| match harm {
            Harm::RemoveJob(id) => drop(state.jobs.remove(&id)),
            Harm::RemoveWorker(id) => drop(state.workers.remove(&id)),
            Harm::RemoveArguments(id) => {
                let job = &mut state.jobs.get_mut(&id).unwrap().stored;
                (job.args, job.damage) = (String::new(), Some("its arguments are missing".into()));
            }
            Harm::UnknownState(id) => {
                let job = &mut state.jobs.get_mut(&id).unwrap().stored;
                (job.state, job.damage) = (JobState::Failed, Some("its state is unknown".into()));
            }
        });
        Ok(())
    }

    async fn take_down(&self) -> Result<()> {
        bail!("the reference store has no server to take down")
    }

    async fn bring_up(&self) -> Result<()> {
        bail!("the reference store has no server to bring up")
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        STORES.lock().unwrap().remove(&self.url);
    }
}

#[test]
fn the_reference_store_passes_every_store_case() {
    let mut cases = cases::all();
    cases.retain(|case| case.name().starts_with("store::"));
    assert!(!cases.is_empty());
    cases.retain(|case| {
        let result = std::panic::catch_unwind(|| runner::run::<Memory>(case));
        !result.is_ok_and(|ran| ran.inspect_err(|e| println!("{}: {e:?}", case.name())).is_ok())
    });
    let failed: Vec<_> = cases.iter().map(cases::Case::name).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}
