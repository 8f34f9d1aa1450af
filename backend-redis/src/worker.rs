use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use winddown_core::store::{
    Audit, Exchange, Expired, Firing, Heartbeat, Hint, Orphan, Refusals, Reply, Schedule,
    Settlement, Throughput, UnixMs, WorkerInfo, WorkerStore,
};
use winddown_core::{JobId, Result};

use crate::durability::gate;
use crate::link::Link;
use crate::lookout::Lookout;
use crate::topology::Server;
use crate::wake::Wake;
use crate::{decode, encode, script};

/// How many queues' numbers one script adds.
const THROUGHPUT_ROWS: usize = 500;

/// How many queues one script looks at.
const SWEPT_AT_ONCE: usize = 1000;

/// One worker's handle, with a connection for each sort of call and one for wake-ups.
pub(crate) struct RedisWorker {
    info: Arc<WorkerInfo>,
    id: String,
    /// The worker's kinds, each once.
    kinds: Vec<String>,
    /// The last exchange known to have moved a job. A store that is behind it has lost writes.
    acknowledged: AtomicI64,
    heartbeats: Link,
    exchanges: Link,
    upkeep: Link,
    wake: Wake,
    lookout: Option<Arc<Lookout>>,
}

impl RedisWorker {
    pub(crate) async fn join(
        server: &Arc<Server>,
        lookout: Option<Arc<Lookout>>,
        info: Arc<WorkerInfo>,
    ) -> Result<Self> {
        let [heartbeats, exchanges, upkeep] = [(); 3].map(|()| Link::new(server.clone()));
        // Connections come first, so that a failure to open one leaves no record behind.
        let (wake, ..) = tokio::try_join!(
            Wake::start(server.clone(), &info.queues),
            heartbeats.connection(),
            exchanges.connection(),
            upkeep.connection(),
        )?;
        let id = info.id.to_string();
        let mut call = heartbeats.call(&script::JOIN);
        call.arg(&id).arg(&info.name).arg(encode::span(info.lease));
        call.arg(info.queues.join("\t")).arg(info.kinds.join("\t")).arg(&info.details);
        heartbeats.run::<()>(&call).await?;

        let mut kinds = info.kinds.clone();
        kinds.sort_unstable();
        kinds.dedup();
        let acknowledged = AtomicI64::new(0);
        Ok(Self { info, id, kinds, acknowledged, heartbeats, exchanges, upkeep, wake, lookout })
    }

    fn acknowledged(&self) -> i64 {
        self.acknowledged.load(Ordering::Relaxed)
    }

    async fn sweep(&self) -> Result<Vec<(String, Duration)>> {
        let mut with_jobs = Vec::new();
        for queues in self.info.queues.chunks(SWEPT_AT_ONCE) {
            let mut call = self.exchanges.call(&script::SWEEP);
            let waits: Vec<(usize, u64)> = self.exchanges.look(call.arg(queues)).await?;
            let named =
                |(at, wait)| Some((queues.get::<usize>(at)?.clone(), Duration::from_millis(wait)));
            with_jobs.extend(waits.into_iter().filter_map(named));
        }
        Ok(with_jobs)
    }
}

#[async_trait]
impl WorkerStore for RedisWorker {
    async fn heartbeat(&self, phase: u8) -> Result<Heartbeat> {
        let mut call = self.heartbeats.call(&script::HEARTBEAT);
        call.arg(&self.id).arg(self.acknowledged()).arg(encode::span(self.info.lease)).arg(phase);
        Ok(decode::heartbeat(self.heartbeats.run(&call).await?))
    }

    async fn exchange(&self, exchange: Arc<Exchange>) -> Result<Reply> {
        let Exchange { number, entries, settlements, wants, kinds, take_suspect, bytes, sweep } =
            &*exchange;
        let kinds = kinds.as_ref().unwrap_or(&self.kinds);
        let mut call = self.exchanges.call(&script::EXCHANGE);
        call.arg(&self.id).arg(self.acknowledged()).arg(number).arg(&number.to_be_bytes()[..]);
        call.arg(take_suspect).arg(bytes.max(&1)).arg(kinds.len()).arg(kinds).arg(wants.len());
        for want in wants {
            call.arg(&want.queue).arg(encode::limit(want.limit)).arg(encode::limit(want.ahead));
        }
        encode::entries(&mut call, entries);
        encode::settlements(&mut call, settlements)?;

        let Some(raw) = self.exchanges.run(&call).await? else {
            let written = entries.iter().map(|entry| entry.job);
            let stale = written.chain(settlements.iter().map(|settlement| settlement.job));
            let refusals = Refusals { stale: stale.collect(), locked: Vec::new() };
            return Ok(Reply {
                live: false,
                refusals,
                claimed: Vec::new(),
                next_due: None,
                with_jobs: None,
            });
        };
        let mut reply = decode::reply(self.info.id, raw)?;
        // Losing an idle poll harms nothing, and is no reason to interrupt the worker's jobs.
        if entries.len() + settlements.len() + reply.claimed.len() > 0 {
            self.acknowledged.fetch_max(*number, Ordering::Relaxed);
        }
        if *sweep {
            reply.with_jobs = Some(self.sweep().await?);
        }
        Ok(reply)
    }

    async fn wait(&self) -> Hint {
        self.wake.wait().await
    }

    async fn leave(&self, limit: usize) -> Result<Vec<Orphan>> {
        let mut call = self.exchanges.call(&script::LEAVE);
        decode::orphans(self.exchanges.run(call.arg(&self.id).arg(encode::limit(limit))).await?)
    }

    async fn describe(&self, details: &str) -> Result<()> {
        self.upkeep.run(self.upkeep.call(&script::DESCRIBE).arg(&self.id).arg(details)).await
    }

    async fn audit(&self, believed: &[JobId]) -> Result<Audit> {
        let mut call = self.upkeep.call(&script::AUDIT);
        call.arg(&self.id).arg(encode::ids(believed));
        decode::audit(self.info.id, believed, self.upkeep.run(&call).await?)
    }

    async fn rescue(&self, expired: Option<Expired>, limit: usize) -> Result<Vec<Orphan>> {
        let expired = expired.map(|Expired { before, longest_lease, dead }| {
            (
                before,
                encode::span(longest_lease),
                Vec::from_iter(dead.iter().map(ToString::to_string)),
            )
        });
        let mut call = self.upkeep.call(&script::RESCUE);
        decode::orphans(self.upkeep.run(call.arg(encode::limit(limit)).arg(expired)).await?)
    }

    async fn settle(&self, settlements: Arc<[Settlement]>) -> Result<Refusals> {
        let mut call = self.upkeep.call(&script::SETTLE);
        encode::settlements(&mut call, &settlements)?;
        Ok(decode::refusals(&self.upkeep.run::<Vec<u8>>(&call).await?))
    }

    async fn cancel_late(&self, keep: Duration, limit: usize) -> Result<usize> {
        let (mut cancelled, mut left) = (0, limit);
        // One script does it all, unless the jobs have large follow-ups.
        while left > 0 {
            let mut call = self.upkeep.call(&script::CANCEL_LATE);
            call.arg(encode::span(keep)).arg(encode::limit(left));
            let (done, rest): (usize, usize) = self.upkeep.run(&call).await?;
            (cancelled, left) = (cancelled + done, rest);
        }
        Ok(cancelled)
    }

    async fn prune(&self, limit: usize) -> Result<usize> {
        let mut call = self.upkeep.call(&script::PRUNE);
        self.upkeep.run(call.arg(encode::limit(limit))).await
    }

    async fn due_schedules(
        &self,
        after: Option<(UnixMs, &str)>,
        by: UnixMs,
        limit: usize,
    ) -> Result<Vec<Schedule>> {
        let mut call = self.upkeep.call(&script::SCHEDULES);
        call.arg(encode::limit(limit)).arg("due").arg(by).arg(after);
        Ok(decode::schedules(self.upkeep.look(&call).await?))
    }

    async fn fire(&self, firings: Arc<[Firing]>) -> Result<usize> {
        if let Some(lookout) = &self.lookout {
            lookout.admit(&self.upkeep).await?;
        }
        let mut fired = 0;
        for Firing { schedule: Schedule { name, timing, next_at, .. }, next_at: new_at, jobs } in
            &*firings
        {
            let mut call = self.upkeep.call(&script::FIRE);
            call.arg(name).arg(timing).arg(next_at).arg(new_at);
            encode::jobs(&mut call, jobs)?;
            // No wait for a replica: a failover that loses these jobs also makes their ticks due again.
            let refuses = !self.upkeep.server.settings.accept_data_loss;
            let outcome: Option<_> = self.upkeep.run(gate(&mut call, refuses, None)).await?;
            fired += usize::from(outcome.map(decode::collisions).transpose()?.is_some());
        }
        Ok(fired)
    }

    async fn add_throughput(&self, ends: Arc<[Throughput]>, oldest: UnixMs) -> Result<()> {
        // With nothing to add, it still drops the old minutes.
        for some in ends.chunks(THROUGHPUT_ROWS).chain(ends.is_empty().then_some(&[][..])) {
            let mut call = self.upkeep.call(&script::ADD_THROUGHPUT);
            call.arg(oldest);
            for Throughput { minute, queue, kind, completed, failed, interrupted, waited, ran } in
                some
            {
                call.arg((
                    minute,
                    format!("{queue}\t{kind}"),
                    completed,
                    failed,
                    interrupted,
                    waited,
                    ran,
                ));
            }
            self.upkeep.run::<()>(&call).await?;
        }
        Ok(())
    }

    async fn add_stop(&self, stop: &str, keep: usize) -> Result<()> {
        self.upkeep.run(self.upkeep.call(&script::ADD_STOP).arg(stop).arg(keep)).await
    }
}
