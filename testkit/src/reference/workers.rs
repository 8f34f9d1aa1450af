//! Workers' records, from joining to leaving or being rescued.

use std::collections::BTreeSet;

use winddown_core::store::{
    Audit, Expired, Heartbeat, Orphan, Refusals, Request, Requests, StoredWorker, UnixMs,
    WorkerInfo,
};
use winddown_core::{JobId, WorkerId};

use super::state::{Job, Record, State, after};

impl Record {
    pub(crate) fn lease_end(&self) -> UnixMs {
        after(self.stored.renewed_at, self.stored.info.lease)
    }

    pub(crate) fn has(&self, expired: &Expired) -> bool {
        self.lease_end() < expired.before && self.stored.info.lease <= expired.longest_lease
            || expired.dead.contains(&self.stored.info.id)
    }
}

impl State {
    pub(crate) fn join(&mut self, info: &WorkerInfo, now: UnixMs) {
        let stored = StoredWorker {
            info: info.clone(),
            joined_at: now,
            renewed_at: now,
            phase: 0,
            jobs: 0,
            requests: Requests::default(),
        };
        let record = Record {
            stored,
            live: true,
            stopping: false,
            number: 0,
            refusals: Refusals::default(),
            claimed: Vec::new(),
        };
        self.workers.insert(info.id, record);
    }

    pub(crate) fn is_live(&self, worker: WorkerId) -> bool {
        self.workers.get(&worker).is_some_and(|record| record.live)
    }

    fn live_record(&mut self, worker: WorkerId) -> Option<&mut Record> {
        self.workers.get_mut(&worker).filter(|record| record.live)
    }

    fn held_by(&self, worker: WorkerId) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(move |job| job.token().is_some_and(|t| t.worker == worker))
    }

    pub(crate) fn heartbeat(&mut self, worker: WorkerId, phase: u8, now: UnixMs) -> Heartbeat {
        let (cancelled, requests) = Default::default();
        let mut heartbeat = Heartbeat { live: false, now, cancelled, requests, next_tick: None };
        heartbeat.next_tick = self.schedules.values().map(|schedule| schedule.next_at).min();
        let Some(record) = self.live_record(worker) else { return heartbeat };
        record.stored.renewed_at = now;
        record.stored.phase = record.stored.phase.max(phase);
        record.stopping |= phase > 0;
        heartbeat.live = true;
        heartbeat.requests = record.stored.requests;
        let cancelled = self.held_by(worker).filter(|job| job.cancel_requested);
        heartbeat.cancelled = cancelled.map(|job| job.stored.id).collect();
        heartbeat
    }

    pub(crate) fn describe(&mut self, worker: WorkerId, details: &str) {
        self.workers.entry(worker).and_modify(|record| record.stored.info.details = details.into());
    }

    pub(crate) fn audit(&self, worker: WorkerId, believed: &[JobId]) -> Audit {
        let (mut missing, mut unknown) =
            (BTreeSet::from_iter(believed.iter().copied()), Vec::new());
        for claim in self.held_by(worker).filter_map(Job::claim) {
            if !missing.remove(&claim.job) && unknown.len() < 100 {
                unknown.push(claim);
            }
        }
        Audit { missing: missing.into_iter().collect(), unknown }
    }

    pub(crate) fn live_workers(&self) -> Vec<StoredWorker> {
        let live = self.workers.values().filter(|record| record.live).map(|record| {
            let mut worker = record.stored.clone();
            worker.jobs = self.held_by(worker.info.id).count() as u64;
            worker
        });
        live.collect()
    }

    pub(crate) fn request(&mut self, worker: WorkerId, request: Request) -> bool {
        let Some(record) = self.live_record(worker) else { return false };
        let all = &mut record.stored.requests;
        match request {
            Request::Stop => all.stop = true,
            Request::StopAt(time) => {
                all.stop_at = Some(all.stop_at.map_or(time, |it| it.min(time)))
            }
            Request::Quiet(quiet) => {
                (all.quiet, all.quiet_requests) = (quiet, all.quiet_requests + 1)
            }
        }
        true
    }

    pub(crate) fn add_stop(&mut self, stop: &str, keep: usize) {
        self.stops.insert(0, stop.to_owned());
        self.stops.truncate(keep);
    }

    pub(crate) fn leave(&mut self, worker: WorkerId, limit: usize) -> Vec<Orphan> {
        if let Some(record) = self.workers.get_mut(&worker) {
            record.live = false;
            record.stopping = true;
        }
        if !self.holders().contains(&worker) {
            self.workers.remove(&worker);
        }
        self.orphans().filter(|orphan| orphan.claim.token.worker == worker).take(limit).collect()
    }

    pub(crate) fn rescue(&mut self, expired: Option<Expired>, limit: usize) -> Vec<Orphan> {
        for record in self.workers.values_mut() {
            if expired.as_ref().is_some_and(|expired| record.has(expired)) {
                record.live = false;
            }
        }
        let holders = self.holders();
        self.workers.retain(|id, record| record.live || holders.contains(id));
        self.orphans().take(limit).collect()
    }

    /// The workers that hold a job.
    pub(crate) fn holders(&self) -> BTreeSet<WorkerId> {
        self.jobs.values().filter_map(Job::token).map(|token| token.worker).collect()
    }

    pub(crate) fn orphans(&self) -> impl Iterator<Item = Orphan> {
        self.jobs.values().filter_map(|job| {
            let record = self.workers.get(&job.token()?.worker).filter(|record| !record.live)?;
            Some(Orphan {
                claim: job.claim()?,
                worker_name: record.stored.info.name.clone(),
                stopping: record.stopping,
                renewed_at: record.stored.renewed_at,
                lease: record.stored.info.lease,
            })
        })
    }
}
