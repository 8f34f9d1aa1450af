//! When the tenants' jobs were claimed, as far as the workers' logs tell.

use std::collections::BTreeMap;

use winddown_core::JobId;

use super::clock::Time;
use super::records::ExchangeId;

/// What the [witness](super::witness) logged, in all processes.
#[derive(Debug, Default)]
pub(super) struct Claims {
    /// When each exchange was first sent.
    asked: BTreeMap<ExchangeId, Time>,
    seen: BTreeMap<JobId, BTreeMap<ExchangeId, Seen>>,
}

#[derive(Clone, Copy, Debug)]
struct Seen {
    first: Time,
    reply: Option<(usize, Time)>,
}

/// The store made it at some time from `earliest` to `latest`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub(super) earliest: Time,
    pub(super) latest: Time,
    /// The process that got the reply and when, unless that was lost.
    pub(super) reply: Option<(usize, Time)>,
}

impl Claims {
    pub(super) fn ask(&mut self, exchange: ExchangeId, at: Time) {
        self.asked.entry(exchange).or_insert(at);
    }

    /// Notes that the claim had been made by `at`. With a process, that has just got the reply.
    pub(super) fn see(&mut self, job: JobId, by: ExchangeId, at: Time, process: Option<usize>) {
        let seen = self.seen.entry(job).or_default().entry(by);
        let seen = seen.or_insert(Seen { first: at, reply: None });
        seen.first = seen.first.min(at);
        seen.reply = process.map(|process| (process, at)).or(seen.reply);
    }

    /// Every claim of a tenant's job, in the order in which they were asked for.
    pub(super) fn of(&self, job: JobId) -> Vec<Claim> {
        let claims = self.seen.get(&job).into_iter().flatten().filter_map(|(by, seen)| {
            Some(Claim { earliest: *self.asked.get(by)?, latest: seen.first, reply: seen.reply })
        });
        let mut claims = Vec::from_iter(claims);
        claims.sort_by_key(|claim| claim.earliest);
        claims
    }
}
