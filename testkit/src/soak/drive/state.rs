//! What the parts of a running soak share, and how they start and end its workers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::sync::{RwLock, watch};
use tokio::time::timeout;
use winddown_core::{Client, Error, JobId};

use crate::backend::Fixture;
use crate::soak::clock::{Clock, Time, micros};
use crate::soak::evidence::Evidence;
use crate::soak::log;
use crate::soak::plan::{PATIENCE, Plan};
use crate::soak::process::Process;
use crate::soak::records::{Event, Setup};
use crate::soak::schedule::sort_of;
use crate::soak::sort::Sort;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Weather {
    /// Faults come at random, and side by side.
    Storm,
    /// Faults come one at a time, to workers that are otherwise in good health.
    Showers,
    Calm,
}

pub(super) struct Soak<'a> {
    pub(super) fixture: &'a Fixture,
    pub(super) plan: Plan,
    /// Its link has no faults.
    pub(super) client: Client,
    pub(super) clock: Clock,
    pub(super) evidence: RefCell<Evidence>,
    pub(super) tasks: Cell<usize>,
    /// The latest jobs that were stored and take some time: the ones to cancel or to wait for.
    pub(super) recent: RefCell<VecDeque<JobId>>,
    pub(super) weather: watch::Sender<Weather>,
    /// Locked for writing while the store refuses writes. A worker that started then would exit,
    /// and a burst would be lost.
    pub(super) writable: RwLock<()>,
    /// When the last refusal ended, or the greatest time while one lasts.
    pub(super) refused_until: Cell<Time>,
    folder: &'a Path,
    processes: Cell<usize>,
}

impl<'a> Soak<'a> {
    pub(super) async fn new(
        fixture: &'a Fixture,
        mut plan: Plan,
        folder: &'a Path,
    ) -> Result<Self> {
        let mut evidence = Evidence { slack: micros(plan.slack), ..Evidence::default() };
        let offered: Vec<_> = fixture.backend.refusals().into_iter().map(sort_of).collect();
        for sort in [Sort::Refusal, Sort::Rejection, Sort::CutShort] {
            if plan.sorts.has(sort) && !offered.contains(&sort) {
                plan.sorts = plan.sorts.without(sort);
                evidence.not_tried.push(sort.name());
            }
        }
        Ok(Self {
            fixture,
            plan,
            client: Client::from(fixture.store().await?).with_timeout(PATIENCE),
            clock: Clock::new(),
            evidence: RefCell::new(evidence),
            tasks: Cell::default(),
            recent: RefCell::default(),
            weather: watch::Sender::new(Weather::Storm),
            writable: RwLock::default(),
            refused_until: Cell::new(Time::MIN),
            folder,
            processes: Cell::default(),
        })
    }

    pub(super) fn has(&self, sort: Sort) -> bool {
        self.plan.sorts.has(sort)
    }

    pub(super) async fn start(&self, setup: Setup) -> Result<Process> {
        self.start_with(setup, &[]).await
    }

    pub(super) async fn start_with(
        &self,
        setup: Setup,
        variables: &[(String, String)],
    ) -> Result<Process> {
        let _writable = self.writable.read().await;
        let number = self.processes.replace(self.processes.get() + 1);
        Process::start(number, &self.fixture.backend.url(), self.folder, setup, variables).await
    }

    pub(super) async fn start_fleet(&self, setup: Setup) -> Result<Vec<Process>> {
        try_join_all((0..self.plan.workers).map(|_| self.start(setup))).await
    }

    pub(super) async fn retire(&self, mut process: Process) -> Result<()> {
        process.stop().await?;
        self.record(process);
        Ok(())
    }

    pub(super) async fn retire_all(&self, processes: Vec<Process>) -> Result<()> {
        try_join_all(processes.into_iter().map(|process| self.retire(process))).await.map(drop)
    }

    pub(super) fn record(&self, process: Process) {
        self.evidence.borrow_mut().lives.insert(process.number, process.life);
    }

    pub(super) fn log(&self, process: usize) -> Result<Vec<(Time, Event)>> {
        log::read(&self.folder.join(format!("{process}.log")))
    }

    /// Waits for `time`, or until the weather is `weather` or better. Returns whether it is still worse.
    pub(super) async fn worse_after(&self, time: Duration, weather: Weather) -> bool {
        timeout(time, self.weather.subscribe().wait_for(|now| *now >= weather)).await.is_err()
    }

    /// Whether a fault accounts for the error of a call that began at `began`.
    pub(super) fn explains(&self, error: &Error, began: Time) -> bool {
        match error {
            Error::Unavailable { .. } => true,
            Error::Store { .. } => began <= self.refused_until.get(),
            _ => false,
        }
    }

    pub(super) fn count(&self, fault: &'static str) {
        *self.evidence.borrow_mut().faults.entry(fault).or_default() += 1;
    }
}
