//! What the soak's clients do while the faults last: enqueue, cancel, and check the store.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep_until};
use winddown_core::{Client, Error, JobId, JobState};

use super::state::{Soak, Weather};
use crate::link::Link;
use crate::soak::clock::now;
use crate::soak::evidence::{Cancel, Sent};
use crate::soak::mix::{self, Burst, Drawn};
use crate::soak::plan::PRODUCERS;
use crate::soak::records::Behaviour;

const RECENT: usize = 48;

/// Short enough that some calls fail, with their changes made or not.
pub(super) const IMPATIENT: Duration = Duration::from_secs(2);

impl Soak<'_> {
    pub(super) async fn produce(&self, link: &Link, mut rng: Rng) -> Result<()> {
        let client = Client::from(link.store.clone()).with_timeout(IMPATIENT);
        let (mut next, mut calm_failures) = (Instant::now(), 0);
        let calm = || *self.weather.borrow() == Weather::Calm;
        while !calm() || self.evidence.borrow().acknowledged.len() < self.plan.jobs {
            let earlier = self.any_recent(&mut rng);
            let jobs = mix::draw(self.tasks.get(), earlier, self.plan.sorts, &mut rng);
            let (size, began) = (u32::try_from(jobs.len())?, now());
            match self.enqueue(&client, jobs).await {
                Ok(()) => {}
                Err(error) if self.explains(&error, began) && calm_failures < 20 => {
                    calm_failures += u32::from(calm());
                }
                Err(error) => return Err(error.into()),
            }
            next += Duration::from_secs(1) * size * PRODUCERS / self.plan.jobs_per_second;
            sleep_until(next).await;
        }
        Ok(())
    }

    /// Enqueues jobs for a fault to hit. In the storm, an outage may keep them out.
    pub(super) async fn burst(&self, burst: Burst, rng: &mut Rng) -> Result<()> {
        let _writable = self.writable.read().await;
        let stormy = *self.weather.borrow() == Weather::Storm;
        let client = self.client.clone();
        let client = if stormy { client.with_timeout(IMPATIENT) } else { client };
        let began = now();
        match self.enqueue(&client, burst.draw(self.tasks.get(), rng)).await {
            Err(error) if stormy && self.explains(&error, began) => Ok(()),
            result => Ok(result?),
        }
    }

    pub(super) async fn enqueue(&self, client: &Client, jobs: Vec<Drawn>) -> Result<(), Error> {
        self.tasks.set(self.tasks.get() + jobs.len());
        let (at, mut specs, mut tasks) = (now(), Vec::new(), Vec::new());
        for Drawn { task, parents, spec } in jobs {
            let sent = Sent { at, parents, ..Sent::default() };
            self.evidence.borrow_mut().sent.insert(spec.id(), sent);
            specs.push(spec);
            tasks.push(task);
        }
        let replies = client.enqueue_many(specs).await?;
        let (mut evidence, mut recent) = (self.evidence.borrow_mut(), self.recent.borrow_mut());
        for (reply, task) in replies.iter().zip(tasks) {
            evidence.acknowledged.insert(reply.id());
            if reply.is_duplicate() {
                evidence.duplicates += 1;
            } else if let Some(sent) = evidence.sent.get_mut(&reply.id()) {
                (sent.answered, sent.replaced) = (Some(now()), reply.replaced());
                if !matches!(task.behaviour, Behaviour::Quick | Behaviour::Flow(_)) {
                    recent.push_front(reply.id());
                }
            }
        }
        recent.truncate(RECENT);
        Ok(())
    }

    fn any_recent(&self, rng: &mut Rng) -> Option<JobId> {
        // One draw however many there are, so that the seed still fixes the jobs.
        let (recent, place) = (self.recent.borrow(), rng.usize(..RECENT));
        recent.get(place % recent.len().max(1)).copied()
    }

    /// Cancels a job in each state, one after another.
    pub(super) async fn cancel(&self, link: &Link, mut rng: Rng) -> Result<()> {
        let client = Client::from(link.store.clone()).with_timeout(IMPATIENT);
        for &state in JobState::ALL.iter().filter(|state| !state.is_final()).cycle() {
            if !self.worse_after(Duration::from_millis(rng.u64(..400)), Weather::Calm).await {
                break;
            }
            let began = now();
            match self.cancel_one(&client, state, &mut rng).await {
                Err(error) if self.explains(&error, began) => {}
                result => result?,
            }
        }
        Ok(())
    }

    async fn cancel_one(
        &self,
        client: &Client,
        seen: JobState,
        rng: &mut Rng,
    ) -> Result<(), Error> {
        for _ in 0..8 {
            let Some(job) = self.any_recent(rng) else { break };
            let found = client.job(job).await?.is_some_and(|job| job.state() == seen);
            if found && !self.evidence.borrow().cancels.contains_key(&job) {
                let cancel = Cancel { seen, sent: now(), accepted: None };
                self.evidence.borrow_mut().cancels.insert(job, cancel);
                let accepted = client.cancel(job).await?.then(now);
                self.evidence.borrow_mut().cancels.insert(job, Cancel { accepted, ..cancel });
                break;
            }
        }
        Ok(())
    }

    /// A check must find nothing in a busy store either. It only reads, so no refusal may fail it.
    pub(super) async fn check_meanwhile(&self) -> Result<()> {
        let client = self.client.clone().with_timeout(IMPATIENT);
        let (mut check, mut took) = (client.check(), Duration::ZERO);
        // A step reads up to 1,000 jobs, and must not become the greater part of the load.
        while self.worse_after(Duration::from_millis(250) + took * 4, Weather::Calm).await {
            let began = Instant::now();
            match check.step().await {
                Ok(Some(found)) => self.evidence.borrow_mut().damage.extend(found),
                Ok(None) => check = client.check(),
                Err(Error::Unavailable { .. }) => {}
                Err(error) => return Err(anyhow::Error::from(error).context("a check failed")),
            }
            took = began.elapsed();
        }
        Ok(())
    }
}
