//! Makes up calls that core could make, from a seed and the reference's state.
//!
//! Every time is long past, the present, or whole hours ahead, so that the speed of the machine
//! never decides a result.

mod features;
mod tenants;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

pub(super) use self::waits::NAMES;
use crate::cases::store::support::*;
use crate::reference::State;

const WORKERS: usize = 3;
const KINDS: [&str; 3] = ["x", "y", "z"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mix {
    Steady,
    /// Workers often leave or are rescued.
    Churn,
    /// Jobs, queues, workers and schedules are managed, and some jobs bear on each other.
    Managed,
    /// Most jobs have a unique key, a key or parents.
    Related,
    /// Related jobs have tenants, times to start by and longest waits.
    Late,
    /// As `Managed`, with tenants and their settings.
    Tenants,
    /// Tenants have backlogs, and all the workers have the same kinds.
    Turns,
    /// As `Managed`. Jobs are often parked and sent messages, and some are children or have follow-ups.
    Mail,
    /// Most jobs are children, and many have follow-ups. They have tenants and times to start by.
    Children,
}

impl Mix {
    pub(super) fn is_plain(self) -> bool {
        matches!(self, Self::Steady | Self::Churn | Self::Turns)
    }

    pub(super) fn has_tenants(self) -> bool {
        matches!(self, Self::Late | Self::Tenants | Self::Turns | Self::Children)
    }

    pub(super) fn has_waits(self) -> bool {
        matches!(self, Self::Mail | Self::Children)
    }

    fn is_related(self) -> bool {
        matches!(self, Self::Related | Self::Late | Self::Children)
    }
}

#[derive(Debug)]
pub(super) enum Call {
    Enqueue(Arc<[NewJob]>),
    Join { info: Arc<WorkerInfo>, replaces: Option<WorkerId> },
    Heartbeat { by: WorkerId, phase: u8 },
    Exchange { by: WorkerId, exchange: Arc<Exchange> },
    Leave { by: WorkerId, limit: usize },
    Rescue { by: WorkerId, expired_before: Option<UnixMs>, limit: usize },
    Settle { by: WorkerId, settlements: Arc<[Settlement]> },
    Prune { by: WorkerId },
    CancelLate { by: WorkerId, keep: Duration, limit: usize },
    Change { jobs: Vec<JobId>, states: Vec<JobState>, action: Action },
    List(Query),
    Tenants { queue: String, from: String, limit: usize },
    Configure { queue: String, setting: QueueSetting },
    Request(WorkerId, Request),
    PutSchedule(Schedule),
    RemoveSchedule(String),
    Fire { by: WorkerId, firing: Arc<[Firing]> },
    Send(Message),
    Mailbox { job: JobId, marks: Vec<Mark>, limit: usize },
}

struct Actor {
    info: Arc<WorkerInfo>,
    /// All that it has made, whether or not they have arrived.
    exchanges: Vec<Arc<Exchange>>,
    left: bool,
}

pub(super) struct Generator {
    rng: Rng,
    mix: Mix,
    start: UnixMs,
    /// The start of every id and queue name, which keeps rounds apart in one store.
    prefix: [u8; 14],
    serial: u16,
    actors: Vec<Actor>,
    jobs: Vec<NewJob>,
    messages: Vec<Message>,
    /// The jobs that it has ever parked.
    parked: Vec<JobId>,
    /// Each follow-up so far, with the job that it follows.
    pub(super) follow_ups: Vec<(JobId, JobId)>,
    /// Every claim so far. Most are stale.
    pub(super) claims: Vec<Claim>,
}

impl Generator {
    pub(super) fn new(seed: u64, mix: Mix, start: UnixMs) -> Self {
        let [prefix @ .., _, _] = *WorkerId::generate().as_bytes();
        let (actors, jobs, messages, parked, follow_ups, claims) = Default::default();
        let rng = Rng::with_seed(seed);
        Self {
            rng,
            mix,
            start,
            prefix,
            serial: 0,
            actors,
            jobs,
            messages,
            parked,
            follow_ups,
            claims,
        }
    }

    pub(super) fn prefix(&self) -> String {
        let mut id = JobId::from_bytes(self.bytes(0)).to_string();
        id.truncate(id.len() - 4);
        id
    }

    pub(super) fn next(&mut self, model: &State) -> Call {
        if self.actors.len() < WORKERS {
            return self.join(None);
        }
        let call = self.use_mailbox(model).or_else(|| self.manage_tenants(model));
        if let Some(call) = call.or_else(|| self.manage(model)) {
            return call;
        }
        loop {
            let index = self.rng.usize(..WORKERS);
            let Actor { info, left, .. } = &self.actors[index];
            let (by, lease, left, live) = (info.id, info.lease, *left, model.is_live(info.id));
            let may_go = self.mix == Mix::Churn || self.one_in(8);
            return match self.rng.u8(..100) {
                0..20 if !live => self.join(Some(index)),
                0..36 => Call::Exchange { by, exchange: self.exchange(index, model) },
                36..40 => {
                    // It is delayed, and may arrive later.
                    self.exchange(index, model);
                    continue;
                }
                40..54 => match self.resend(index) {
                    Some(exchange) => Call::Exchange { by, exchange },
                    None => continue,
                },
                54..72 => self.enqueue(model),
                // The contract leaves open whether a gone worker's heartbeat can set the flag.
                72..78 => Call::Heartbeat { by, phase: if live { self.phase() } else { 0 } },
                78..82 if may_go || left => {
                    self.actors[index].left = true;
                    Call::Leave { by, limit: self.limit() }
                }
                82..89 if !left => {
                    // This ends the leases that are shorter than the caller's, or some of them.
                    let hours = self.rng.i64(0..millis(lease) / millis(HOUR));
                    let time = self.start + hours * millis(HOUR) + millis(HOUR / 2);
                    Call::Rescue { by, expired_before: may_go.then_some(time), limit: self.limit() }
                }
                89..97 => match self.orphan_settlements(model) {
                    settlements if settlements.is_empty() => continue,
                    settlements => Call::Settle { by, settlements: settlements.into() },
                },
                97.. if !left => Call::Prune { by },
                _ => continue,
            };
        }
    }

    fn join(&mut self, replaces: Option<usize>) -> Call {
        let mut kinds = KINDS.map(String::from).to_vec();
        self.rng.shuffle(&mut kinds);
        kinds.truncate(self.rng.usize(2..=KINDS.len()));
        if self.mix == Mix::Turns {
            kinds = self.common_kinds();
        }
        let info = WorkerInfo::builder()
            .id(WorkerId::from_bytes(self.id()))
            .name(self.text())
            .lease(self.hours())
            .queues(self.queues())
            .kinds(kinds);
        let info = Arc::new(info.build());
        let replaces = replaces.map(|index| self.actors.swap_remove(index).info.id);
        self.actors.push(Actor { info: info.clone(), exchanges: Vec::new(), left: false });
        Call::Join { info, replaces }
    }

    fn enqueue(&mut self, model: &State) -> Call {
        let mut batch = Vec::new();
        if self.one_in(3) {
            // A pruned job would arrive anew under an old id, and so have no certain place in its queue.
            let repeat = self.rng.choice(&self.jobs).filter(|job| model.jobs.contains_key(&job.id));
            batch.extend(repeat.cloned());
        }
        for _ in 0..self.rng.usize(1..5) {
            let due = match self.rng.u8(..12) {
                0 => Due::After(self.hours()),
                1 => Due::At(self.start + millis(self.hours())),
                2..5 => Due::After(Duration::ZERO),
                _ => Due::At(self.rng.i64(0..3)),
            };
            let mut job = NewJob::builder()
                .id(JobId::from_bytes(self.id()))
                .queue(self.queues().swap_remove(0))
                .kind(KINDS[self.rng.usize(..KINDS.len())])
                .args(self.text())
                .maybe_options(self.maybe_text())
                .priority(self.rng.i16(-1..=1))
                .due(due)
                .never_ahead(self.one_in(8))
                .build();
            self.relate(&mut job, &batch, model);
            self.give_tenant_and_times(&mut job);
            self.give_caller(&mut job, &batch, model);
            self.give_follow_up(&mut job);
            self.jobs.push(job.clone());
            batch.push(job);
        }
        self.repeat_a_child(&mut batch, model);
        Call::Enqueue(batch.into())
    }

    fn exchange(&mut self, index: usize, model: &State) -> Arc<Exchange> {
        let actor = &self.actors[index];
        let worker = actor.info.id;
        let mut exchange = Exchange::builder().number(actor.exchanges.len() as i64 + 1).build();
        let first_kind = actor.info.kinds[..1].to_vec();
        let narrows = matches!(self.mix, Mix::Steady | Mix::Churn) && self.one_in(8);
        exchange.kinds = narrows.then_some(first_kind);
        for claim in self.pick(model, |claim| claim.token.worker == worker) {
            if self.one_in(3) {
                let mut write = entry(&claim, &self.text());
                (write.replaces, write.advanced) = (self.one_in(3), self.rng.bool());
                exchange.entries.push(write);
            } else {
                self.settle(&claim, &mut exchange.settlements, model);
            }
        }
        for queue in self.queues() {
            if !self.one_in(3) {
                exchange.wants.push(want(&queue, self.rng.usize(1..4)));
            }
        }
        exchange.take_suspect = self.one_in(3);
        self.vary_wants(&mut exchange);
        let exchange = Arc::new(exchange);
        self.actors[index].exchanges.push(exchange.clone());
        exchange
    }

    /// A retry of the last exchange, or the late arrival of a recent one.
    fn resend(&mut self, index: usize) -> Option<Arc<Exchange>> {
        let back = if self.rng.bool() { 0 } else { self.rng.usize(1..4) };
        let mut exchange = self.actors[index].exchanges.iter().rev().nth(back)?.clone();
        if self.one_in(4) {
            Arc::make_mut(&mut exchange).wants.pop();
        }
        Some(exchange)
    }

    fn orphan_settlements(&mut self, model: &State) -> Vec<Settlement> {
        let mut settlements = Vec::new();
        for claim in self.pick(model, |claim| !model.is_live(claim.token.worker)) {
            self.settle(&claim, &mut settlements, model);
        }
        settlements
    }

    /// Some claims that still hold and a few that do not, with no job twice.
    fn pick(&mut self, model: &State, eligible: impl Fn(&Claim) -> bool) -> Vec<Claim> {
        let mut picked: Vec<Claim> = Vec::new();
        for claim in self.claims.iter().filter(|claim| eligible(claim)) {
            let odds = match model.jobs.get(&claim.job).and_then(|job| job.token()) {
                Some(token) if token == claim.token => 2,
                // The stale claims that matter most are on jobs that are running again.
                Some(_) => 8,
                None => 40,
            };
            if self.rng.u8(..odds) == 0 && picked.iter().all(|other| other.job != claim.job) {
                picked.push(claim.clone());
            }
        }
        self.rng.shuffle(&mut picked);
        picked
    }

    fn settle(&mut self, claim: &Claim, settlements: &mut Vec<Settlement>, model: &State) {
        let at_once = Next::Schedule(Duration::ZERO);
        // Related jobs show little until they finish.
        let choices = if self.mix.is_related() { 24 } else { 12 };
        let next = match self.rng.u8(..choices) {
            0 => Next::Schedule(self.hours()),
            _ if self.waits() => self.wait(claim.job, model),
            // Two in one call might or might not get the same due time.
            1..3 if settlements.iter().all(|other| other.next != at_once) => at_once,
            1..8 => Next::Requeue,
            _ => {
                let state = if self.rng.bool() { Completed } else { Failed };
                // The contract leaves open what a retry does to an output.
                let output =
                    self.maybe_text().filter(|_| self.mix.is_plain() || state == Completed);
                Next::Finish { state, output, keep: self.keep() }
            }
        };
        let mut end = settlement(claim, next);
        let Tally { attempts, interruptions, crashes, crash_streak, .. } = &mut end.tally;
        for field in [attempts, interruptions, crashes, crash_streak] {
            *field = self.rng.i32(0..10);
        }
        (end.suspect, end.history) = (self.one_in(5), self.maybe_text());
        settlements.push(end);
    }

    fn bytes(&self, serial: u16) -> [u8; 16] {
        let mut bytes = [0; 16];
        bytes[..14].copy_from_slice(&self.prefix);
        bytes[14..].copy_from_slice(&serial.to_be_bytes());
        bytes
    }

    fn id(&mut self) -> [u8; 16] {
        self.serial += 1;
        self.bytes(self.serial)
    }

    pub(super) fn queue_names(&self) -> [String; 2] {
        ["a", "b"].map(|name| self.prefix() + name)
    }

    /// Both queues, in either order.
    fn queues(&mut self) -> Vec<String> {
        let mut queues = self.queue_names().to_vec();
        self.rng.shuffle(&mut queues);
        queues
    }

    fn text(&mut self) -> String {
        format!("[{}]", self.rng.u16(..1000))
    }

    fn maybe_text(&mut self) -> Option<String> {
        (!self.one_in(3)).then(|| self.text())
    }

    fn phase(&mut self) -> u8 {
        if self.mix.is_plain() { u8::from(self.one_in(3)) } else { self.rng.u8(..=3) }
    }

    fn hours(&mut self) -> Duration {
        self.rng.u32(1..=3) * HOUR
    }

    fn limit(&mut self) -> usize {
        if self.rng.bool() { BATCH } else { self.rng.usize(1..4) }
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }
}
