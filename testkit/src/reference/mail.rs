//! Mailboxes, and the parked jobs that their messages wake.

use std::collections::BTreeMap;

use winddown_core::JobId;
use winddown_core::store::{
    Address, Delivery, MAILBOX_LIMIT, Mailbox, Mark, Message, StoredMessage, UnixMs,
};

use super::state::{Mail, State};

const READ_BYTES: usize = 8 << 20;

impl State {
    pub(crate) fn send(&mut self, message: &Message, now: UnixMs) -> Delivery {
        let id = match &message.to {
            Address::Job(id) => Some(*id),
            Address::Holder(key) => self.holder(key, now),
        };
        let Some(job) = id.and_then(|id| self.jobs.get_mut(&id)) else { return Delivery::Unknown };
        let (id, key) = (job.stored.id, (message.name.clone(), message.key.clone()));
        if job.mail.keys.contains(&key) {
            return Delivery::Repeated(id);
        } else if job.stored.state.is_final() {
            return Delivery::Final(id, job.stored.state);
        } else if job.mail.keys.len() >= MAILBOX_LIMIT {
            return Delivery::Full(id);
        }
        job.mail.keys.insert(key);
        let (name, text) = (message.name.clone(), Some(message.text.clone()));
        self.deliver(id, StoredMessage { name, arrived_at: now, text, report: None });
        Delivery::Delivered(id)
    }

    pub(super) fn deliver(&mut self, id: JobId, message: StoredMessage) {
        let Some(Mail { messages, counts, .. }) = self.jobs.get_mut(&id).map(|job| &mut job.mail)
        else {
            return;
        };
        let now = message.arrived_at;
        *counts.entry(message.name.clone()).or_default() += 1;
        messages.push(message);
        self.wake(id, now);
    }

    /// Makes a parked job due, if it has a message beyond a mark.
    pub(super) fn wake(&mut self, id: JobId, now: UnixMs) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Mail { marks, counts, .. } = &mut job.mail;
        if marks.iter().any(|mark| counts.get(&mark.name) > Some(&mark.count)) {
            marks.clear();
            job.stored.due_at = job.stored.due_at.min(now);
            self.wake_ups += 1;
        }
    }

    pub(crate) fn mailbox(&self, id: JobId, marks: &[Mark], limit: usize, now: UnixMs) -> Mailbox {
        let mut read = Mailbox { now, counts: Vec::new(), messages: Vec::new() };
        let Some(mail) = self.jobs.get(&id).map(|job| &job.mail) else { return read };
        let marks: BTreeMap<_, _> = marks.iter().map(|mark| (&mark.name, mark.count)).collect();
        let counts =
            mail.counts.iter().filter(|(name, _)| marks.is_empty() || marks.contains_key(name));
        read.counts.extend(counts.map(|(name, &count)| Mark { name: name.clone(), count }));
        let (mut passed, mut bytes) = (BTreeMap::<_, u32>::new(), 0);
        for message in &mail.messages {
            let Some(&mark) = marks.get(&message.name) else { continue };
            let before = passed.entry(&message.name).or_default();
            if bytes < READ_BYTES && before.checked_sub(mark).is_some_and(|n| (n as usize) < limit)
            {
                bytes += message.text.as_ref().map_or(0, String::len);
                read.messages.push(message.clone());
            }
            *before += 1;
        }
        read
    }
}
