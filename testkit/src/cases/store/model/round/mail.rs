//! Compares mailboxes. The model follows the backend in the ids of follow-ups, and in the order of
//! the reports that one call makes.

use super::super::generate::{Call, NAMES};
use super::super::open::rehearse;
use super::{Round, same};
use crate::cases::store::support::*;

impl Round<'_> {
    /// For a call that the backend has had, and the model has not. A follow-up is known by its report.
    pub(super) async fn take_follow_up_ids(&mut self, call: &Call) -> Result<()> {
        if !self.mix.has_waits() {
            return Ok(());
        }
        let is_new =
            |id: &JobId| !self.generator.has_made(*id) && !self.model.jobs.contains_key(id);
        // One that is not expected shows in the next listing.
        if !rehearse(call, &self.model, self.now).is_some_and(|after| after.jobs.keys().any(is_new))
        {
            return Ok(());
        }
        let mut made = Vec::new();
        for queue in self.generator.queue_names() {
            let listed = self.store.listed(|query| query.queue = Some(queue)).await?;
            made.extend(listed.into_iter().filter(is_new));
        }
        for id in made {
            let mail = self.store.mail(id, FollowUp::FAILURE).await?;
            let [StoredMessage { report: Some(Report { job, .. }), .. }] = mail[..] else {
                anyhow::bail!("the follow-up {id} has no single report: {mail:?}")
            };
            self.calls.push(format!("     {id} follows up {job}"));
            self.model.follow_up_ids.insert(job, id);
            self.generator.follow_ups.push((id, job));
        }
        Ok(())
    }

    /// Compares the whole of each mailbox that the last call added to.
    pub(super) async fn compare_new_mail(&mut self) -> Result<()> {
        let marks = NAMES.map(|name| mark(name, 0));
        for id in Vec::from_iter(self.model.mailboxes.keys().copied()) {
            let messages = &mut self.model.mailboxes.entry(id).or_default().messages;
            let old = messages.partition_point(|message| message.arrived_at < self.now);
            let new = &mut messages[old..];
            if new.is_empty() {
                continue;
            }
            let got = self.store.mailbox(id, &marks, BATCH).await?;
            if new.iter().all(|message| message.report.is_some()) {
                new.sort_by_key(|new| got.messages.iter().position(|it| it.report == new.report));
            }
            same_mailbox(id, got, self.model.mailbox(id, &marks, BATCH, self.now))?;
        }
        Ok(())
    }

    pub(super) async fn compare_mailbox(
        &self,
        id: JobId,
        marks: &[Mark],
        limit: usize,
    ) -> Result<()> {
        let got = self.store.mailbox(id, marks, limit).await?;
        same_mailbox(id, got, self.model.mailbox(id, marks, limit, self.now))
    }
}

fn same_mailbox(id: JobId, got: Mailbox, expected: Mailbox) -> Result<()> {
    let [got, expected] = [got, expected].map(|Mailbox { counts, mut messages, .. }| {
        messages.iter_mut().for_each(|message| message.arrived_at = 0);
        (sorted(counts), messages)
    });
    same(&format!("the mailbox of {id}"), got, expected)
}
