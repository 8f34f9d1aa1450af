use std::time::SystemTime;

use askama::Template;
use axum::extract::State;
use axum::response::Response;
use winddown_core::{Client, Result, ScheduleRecord};

use super::MOST_ROWS;
use crate::dashboard::Dashboard;
use crate::page::Frame;
use crate::text::{Moment, cut};

/// A tick that is this many seconds late has no worker to enqueue it.
const OVERDUE: u64 = 5;

#[derive(Template)]
#[template(path = "schedules.html")]
struct Page<'a> {
    frame: &'a Frame,
    schedules: Vec<ScheduleRecord>,
    left_out: usize,
    now: SystemTime,
}

pub(crate) async fn show(State(dashboard): State<Dashboard>, frame: Frame) -> Response {
    frame.show(read(&dashboard.client, &frame).await)
}

async fn read<'a>(client: &Client, frame: &'a Frame) -> Result<Page<'a>> {
    let (mut schedules, now) = tokio::try_join!(client.schedules(), client.now())?;
    let left_out = schedules.len().saturating_sub(MOST_ROWS);
    schedules.sort_by_key(|schedule| (schedule.next_tick().is_none(), schedule.next_tick()));
    schedules.truncate(MOST_ROWS);
    Ok(Page { frame, schedules, left_out, now })
}

impl Page<'_> {
    fn is_overdue(&self, tick: SystemTime) -> bool {
        self.now.duration_since(tick).is_ok_and(|late| late.as_secs() >= OVERDUE)
    }
}
