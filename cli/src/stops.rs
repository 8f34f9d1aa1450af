//! `stops`: what recent stops have cost.

use anyhow::Result;
use clap::Args;
use winddown::{StopCost, StopRecord};

use crate::json;
use crate::output::{Output, note};
use crate::store::Store;
use crate::table::Table;
use crate::text::{excerpt, relative, span};

#[derive(Args)]
pub(crate) struct Stops {
    /// List each stop instead, newest first
    #[arg(long)]
    each: bool,
}

impl Stops {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let client = store.open().await?;
        let stops = client.stops().await?;
        if out.json {
            match self.each {
                true => out.items(stops.recent.iter().map(json::stop))?,
                false => out.items(stops.costs.iter().map(json::stop_cost))?,
            }
            return out.end_array();
        }
        if stops.recent.is_empty() {
            note("no stop has met a running job yet");
        }
        if !self.each {
            let header =
                ["version", "kind", "finished", "gave way", "cut short", "lost", "grace needed"];
            return Table::new(header).print(out, stops.costs.iter().map(cost_row));
        }
        let now = client.now().await?;
        let row = |stop: &StopRecord| {
            [
                relative(stop.began_at, now),
                stop.worker_name.clone(),
                stop.version.clone(),
                span(stop.took),
                stop.cut_short.to_string(),
                span(stop.lost),
                excerpt(&stop.cause),
            ]
        };
        let header = ["began", "worker", "version", "took", "cut short", "lost", "cause"];
        Table::new(header).print(out, stops.recent.iter().map(row))
    }
}

fn cost_row(cost: &StopCost) -> [String; 7] {
    let over = if cost.needs_more { "over " } else { "" };
    [
        cost.version.clone(),
        if cost.kind.is_empty() { "(others)".to_owned() } else { cost.kind.clone() },
        cost.finished.to_string(),
        cost.gave_way.to_string(),
        cost.cut_short.to_string(),
        span(cost.lost),
        cost.grace_needed.map_or("-".to_owned(), |grace| format!("{over}{}", span(grace))),
    ]
}
