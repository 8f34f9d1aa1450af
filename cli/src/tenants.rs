//! `tenants`.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use winddown::TenantRecord;

use crate::json;
use crate::output::{Output, note};
use crate::store::Store;
use crate::table::Table;
use crate::text::{join, limits, moment};

#[derive(Args)]
pub(crate) struct List {
    queue: String,
    /// How many of the deepest backlogs to list, and how many held or paused tenants
    /// [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// List every tenant that has a setting or an unfinished job
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl List {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let client = store.open().await?;
        let usual = if self.all || out.json { usize::MAX } else { 50 };
        let limit = self.limit.map_or(usual, NonZeroUsize::get);
        let tenants = client.tenants(&self.queue, limit).await?;
        if out.json {
            return out.values([json::tenants(&tenants)]);
        }
        let (now, mut listed) = (client.now().await?, HashSet::new());
        let both = tenants.deepest().iter().chain(tenants.held());
        let rows = both.filter(|tenant| listed.insert(tenant.name())).map(|it| row(it, now));
        Table::new(["tenant", "backlog", "running", "settings"]).print(out, rows)?;
        match (tenants.total(), tenants.total_held()) {
            (0, _) => note(format!("queue {:?} has no unfinished job", self.queue)),
            (total, held) if total > listed.len() as u64 => {
                note(format!(
                    "there are {total} tenants, {held} held or paused; for more, use --all"
                ));
            }
            _ => {}
        }
        Ok(())
    }
}

fn row(tenant: &TenantRecord, now: SystemTime) -> [String; 4] {
    [
        tenant.name().unwrap_or("(no tenant)").to_owned(),
        tenant.backlog().to_string(),
        tenant.running().to_string(),
        settings(tenant, now),
    ]
}

/// In words, which are empty if it has none.
pub(crate) fn settings(tenant: &TenantRecord, now: SystemTime) -> String {
    let own = [
        tenant.is_paused().then(|| "paused".to_owned()),
        tenant.held_until().map(|time| format!("held until {}", moment(time, now))),
        (tenant.weight() > 1).then(|| format!("weight {}", tenant.weight())),
    ];
    join(own.into_iter().flatten().chain(limits(tenant.concurrency_limit(), tenant.rate_limit())))
}
