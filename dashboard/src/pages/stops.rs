use std::time::SystemTime;

use askama::Template;
use axum::extract::State;
use axum::response::Response;
use winddown_core::Stops;

use super::paging::PAGE_ROWS;
use crate::dashboard::Dashboard;
use crate::page::Frame;
use crate::text::{Moment, cut, number, span};

#[derive(Template)]
#[template(path = "stops.html")]
struct Page<'a> {
    frame: &'a Frame,
    stops: Stops,
    now: SystemTime,
}

pub(crate) async fn show(State(dashboard): State<Dashboard>, frame: Frame) -> Response {
    let read = tokio::try_join!(dashboard.client.stops(), dashboard.client.now());
    frame.show(read.map(|(stops, now)| Page { frame: &frame, stops, now }))
}
