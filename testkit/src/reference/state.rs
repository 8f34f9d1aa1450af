//! The contract as a plain value: no clock, lock or I/O, and no index to get wrong.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use winddown_core::store::{
    Checkpoint, Claim, ClaimedJob, Count, Exchange, Heartbeat, NewJob, Next, Orphan, Refusals,
    Reply, Settlement, StoredJob, Tally, Token, UnixMs, WorkerId, WorkerInfo, millis,
};
use winddown_core::{JobId, JobState};

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) jobs: BTreeMap<JobId, Job>,
    pub(crate) workers: BTreeMap<WorkerId, Record>,
    /// How often a job has been put in line, in any queue. Workers wake when it rises.
    pub(crate) arrivals: u64,
}

#[derive(Debug)]
pub(crate) struct Job {
    /// A job in line is kept as scheduled, and reads as ready once it is due.
    pub(crate) stored: StoredJob,
    pub(crate) suspect: bool,
    /// The token and the time of the claim, while it is running.
    pub(crate) held: Option<(Token, UnixMs)>,
    pub(crate) keep_until: Option<UnixMs>,
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) info: WorkerInfo,
    pub(crate) live: bool,
    pub(crate) stopping: bool,
    pub(crate) lease_end: UnixMs,
    /// The last exchange's number, and what it refused and claimed.
    pub(crate) number: i64,
    pub(crate) refusals: Refusals,
    pub(crate) claimed: Vec<JobId>,
}

impl Job {
    fn state(&self, now: UnixMs) -> JobState {
        match self.stored.state {
            JobState::Scheduled if self.stored.due_at <= now => JobState::Ready,
            state => state,
        }
    }

    pub(crate) fn token(&self) -> Option<Token> {
        self.held.map(|(token, _)| token)
    }

    fn claim(&self) -> Option<Claim> {
        let (token, claimed_at) = self.held?;
        let claim = Claim::builder()
            .job(self.stored.id)
            .token(token)
            .claimed_at(claimed_at)
            .kind(self.stored.kind.clone())
            .maybe_options(self.stored.options.clone())
            .tally(self.stored.tally)
            .maybe_history(self.stored.history.clone());
        Some(claim.build())
    }

    fn claimed(&self) -> Option<ClaimedJob> {
        let claimed = ClaimedJob::builder()
            .claim(self.claim()?)
            .queue(self.stored.queue.clone())
            .args(self.stored.args.clone())
            .maybe_checkpoint(self.stored.checkpoint.clone());
        Some(claimed.build())
    }
}

impl State {
    pub(crate) fn enqueue(&mut self, jobs: &[NewJob], now: UnixMs) {
        for job in jobs {
            let stored = StoredJob::builder()
                .id(job.id)
                .queue(job.queue.clone())
                .kind(job.kind.clone())
                .args(job.args.clone())
                .maybe_options(job.options.clone())
                .priority(job.priority)
                .state(JobState::Scheduled)
                .tally(Tally::default())
                .created_at(now)
                .due_at(job.due.resolve(now))
                .build();
            let new = Job { stored, suspect: false, held: None, keep_until: None };
            self.jobs.entry(job.id).or_insert(new);
            self.arrivals += 1;
        }
    }

    pub(crate) fn job(&self, id: JobId, now: UnixMs) -> Option<StoredJob> {
        let job = self.jobs.get(&id)?;
        let mut stored = job.stored.clone();
        stored.state = job.state(now);
        Some(stored)
    }

    pub(crate) fn counts(&self, now: UnixMs) -> Vec<Count> {
        let mut counts = BTreeMap::new();
        for job in self.jobs.values() {
            *counts.entry((&job.stored.queue, job.state(now))).or_insert(0) += 1;
        }
        let counts = counts.into_iter().map(|((queue, state), jobs)| {
            Count::builder().queue(queue.clone()).state(state).jobs(jobs).build()
        });
        counts.collect()
    }

    pub(crate) fn join(&mut self, info: &WorkerInfo, now: UnixMs) {
        let record = Record {
            info: info.clone(),
            live: true,
            stopping: false,
            lease_end: now.saturating_add(millis(info.lease)),
            number: 0,
            refusals: Refusals::default(),
            claimed: Vec::new(),
        };
        self.workers.insert(info.id, record);
    }

    pub(crate) fn is_live(&self, worker: WorkerId) -> bool {
        self.workers.get(&worker).is_some_and(|record| record.live)
    }

    pub(crate) fn heartbeat(&mut self, worker: WorkerId, stopping: bool, now: UnixMs) -> Heartbeat {
        if let Some(record) = self.workers.get_mut(&worker).filter(|record| record.live) {
            record.lease_end = now.saturating_add(millis(record.info.lease));
            record.stopping |= stopping;
        }
        Heartbeat::builder().live(self.is_live(worker)).now(now).build()
    }

    pub(crate) fn exchange(&mut self, worker: WorkerId, exchange: &Exchange, now: UnixMs) -> Reply {
        let Some(mut record) = self.workers.remove(&worker) else {
            let checkpoints = exchange.checkpoints.iter().map(|write| write.job);
            let stale = checkpoints.chain(exchange.settlements.iter().map(|write| write.job));
            let refusals = Refusals::builder().stale(stale.collect()).build();
            return Reply::builder().live(false).refusals(refusals).build();
        };
        let token = Token { worker, exchange: exchange.number };
        if exchange.number > record.number {
            record.number = exchange.number;
            record.refusals = self.checkpoint(&exchange.checkpoints);
            record.refusals.stale.extend(self.settle(&exchange.settlements, now).stale);
            record.claimed.clear();
            if record.live {
                record.claimed = self.claim(&record.info.kinds, token, exchange, now);
            }
        }
        let mut reply = Reply::builder().live(record.live).build();
        if exchange.number == record.number {
            let claimed = record.claimed.iter().filter_map(|id| self.jobs.get(id));
            let held = claimed.filter(|job| job.token() == Some(token));
            reply.claimed = held.filter_map(Job::claimed).collect();
            reply.refusals = record.refusals.clone();
            reply.next_due = self.next_due(exchange, now);
        }
        self.workers.insert(worker, record);
        reply
    }

    fn checkpoint(&mut self, checkpoints: &[Checkpoint]) -> Refusals {
        let mut refusals = Refusals::default();
        for checkpoint in checkpoints {
            let Some(job) = self.owned(checkpoint.job, checkpoint.token) else {
                refusals.stale.push(checkpoint.job);
                continue;
            };
            job.stored.checkpoint = checkpoint.value.clone();
            if checkpoint.advanced {
                job.stored.tally.crash_streak = 0;
                job.suspect = false;
            }
        }
        refusals
    }

    pub(crate) fn settle(&mut self, settlements: &[Settlement], now: UnixMs) -> Refusals {
        let mut refusals = Refusals::default();
        for settlement in settlements {
            let Some(job) = self.owned(settlement.job, settlement.token) else {
                refusals.stale.push(settlement.job);
                continue;
            };
            job.held = None;
            job.suspect = settlement.suspect;
            job.stored.tally = settlement.tally;
            job.stored.history = settlement.history.clone();
            job.stored.state = JobState::Scheduled;
            match &settlement.next {
                Next::Requeue => {}
                Next::Schedule(delay) => job.stored.due_at = now.saturating_add(millis(*delay)),
                Next::Finish { state, output, keep } => {
                    job.stored.state = *state;
                    job.stored.output = output.clone();
                    job.stored.finished_at = Some(now);
                    job.keep_until = Some(now.saturating_add(millis(*keep)));
                }
            }
            if !job.stored.state.is_final() {
                self.arrivals += 1;
            }
        }
        refusals
    }

    /// The fence.
    fn owned(&mut self, id: JobId, token: Token) -> Option<&mut Job> {
        self.jobs.get_mut(&id).filter(|job| job.token() == Some(token))
    }

    fn claim(&mut self, kinds: &[String], token: Token, ask: &Exchange, now: UnixMs) -> Vec<JobId> {
        let mut claimed = Vec::new();
        let mut suspects_left = usize::from(ask.take_suspect);
        for want in &ask.wants {
            let mut line: Vec<&mut Job> = self.jobs.values_mut().collect();
            line.retain(|job| {
                job.state(now) == JobState::Ready
                    && job.stored.queue == want.queue
                    && kinds.contains(&job.stored.kind)
            });
            line.sort_by_key(|job| {
                (Reverse(job.stored.priority), job.stored.due_at, job.stored.id)
            });
            let (suspects, others): (Vec<_>, Vec<_>) = line.into_iter().partition(|j| j.suspect);
            for job in suspects.into_iter().take(suspects_left).chain(others).take(want.limit) {
                suspects_left -= usize::from(job.suspect);
                job.stored.state = JobState::Running;
                job.held = Some((token, now));
                claimed.push(job.stored.id);
            }
        }
        claimed
    }

    fn next_due(&self, exchange: &Exchange, now: UnixMs) -> Option<Duration> {
        let scheduled = self.jobs.values().filter(|job| {
            job.state(now) == JobState::Scheduled
                && exchange.wants.iter().any(|want| want.queue == job.stored.queue)
        });
        scheduled.map(|job| job.stored.due_at.abs_diff(now)).min().map(Duration::from_millis)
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

    pub(crate) fn rescue(&mut self, expired_before: Option<UnixMs>, limit: usize) -> Vec<Orphan> {
        for record in self.workers.values_mut() {
            if expired_before.is_some_and(|time| record.lease_end < time) {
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
            let orphan = Orphan::builder()
                .claim(job.claim()?)
                .worker_name(record.info.name.clone())
                .stopping(record.stopping);
            Some(orphan.build())
        })
    }

    pub(crate) fn prune(&mut self, limit: usize, now: UnixMs) -> usize {
        let expired = |_: &JobId, job: &mut Job| job.keep_until.is_some_and(|time| time <= now);
        self.jobs.extract_if(.., expired).take(limit).count()
    }
}
