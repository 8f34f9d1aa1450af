//! Short ways to send messages, read them, and park jobs.

use super::*;

pub(crate) const REPORTS: &str = "children";

/// With a key of its own.
pub(crate) fn message(job: JobId, name: &str, text: &str) -> Message {
    let key = JobId::generate().to_string();
    Message::builder().to(Address::Job(job)).name(name).key(key).text(text).build()
}

pub(crate) fn mark(name: &str, count: u32) -> Mark {
    Mark { name: name.into(), count }
}

/// The year 2200.
pub(crate) const FAR: UnixMs = 7_258_118_400_000;

pub(crate) fn park(claim: &Claim, marks: impl Into<Vec<Mark>>) -> Settlement {
    settlement(claim, Next::Park { until: FAR, marks: marks.into() })
}

pub(crate) fn report(job: JobId, state: JobState, cancel_cause: Option<CancelCause>) -> Report {
    Report { job, state, cancel_cause }
}

impl Ending {
    /// What a job that ends so must report, unless it is replaced.
    pub(crate) fn outcome(self) -> Option<(JobState, Option<CancelCause>)> {
        match self {
            Self::Complete => Some((Completed, None)),
            Self::Fail | Self::FailAsOrphan => Some((Failed, None)),
            Self::Cancel | Self::CancelWhileRunning | Self::CancelAsOrphan => {
                Some((Cancelled, Some(CancelCause::Requested)))
            }
            Self::Replace => None,
            Self::Delete => Some((Cancelled, None)),
        }
    }

    pub(crate) fn is_told_by(self, job: JobId, told: Report) -> bool {
        match self.outcome() {
            Some((state, cause)) => told == report(job, state, cause),
            None => {
                (told.job, told.state) == (job, Cancelled)
                    && matches!(told.cancel_cause, Some(CancelCause::Replaced(_)))
            }
        }
    }
}

impl Store {
    pub(crate) async fn offer(&self, message: &Message) -> Result<Delivery> {
        Ok(self.send(message.clone().into()).await?)
    }

    /// Sends a message that must be delivered.
    pub(crate) async fn tell(&self, job: JobId, name: &str, text: &str) -> Result<()> {
        let delivery = self.offer(&message(job, name, text)).await?;
        ensure!(delivery == Delivery::Delivered(job), "not delivered: {delivery:?}");
        Ok(())
    }

    /// All the messages with this name.
    pub(crate) async fn mail(&self, job: JobId, name: &str) -> Result<Vec<StoredMessage>> {
        let mut all = Vec::new();
        loop {
            let read = self.mailbox(job, &[mark(name, all.len().try_into()?)], BATCH).await?;
            if read.messages.is_empty() {
                return Ok(all);
            }
            all.extend(read.messages);
        }
    }

    pub(crate) async fn texts(
        &self,
        job: JobId,
        marks: &[Mark],
        limit: usize,
    ) -> Result<Vec<String>> {
        let read = self.mailbox(job, marks, limit).await?;
        Ok(read.messages.into_iter().filter_map(|message| message.text).collect())
    }

    /// Those of a job's children.
    pub(crate) async fn reports(&self, job: JobId) -> Result<Vec<Report>> {
        let mail = self.mail(job, REPORTS).await?;
        mail.into_iter().map(|message| message.report.context("not a report")).collect()
    }
}
