//! Waiting for a time or a message, and what a follow-up finds in its mailbox.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::context::Context;
use super::waits::{Ask, check_step_name, other_sort};
use crate::check::check_name;
use crate::client::Failure;
use crate::error::{Error, Result};
use crate::job::{Receipt, StoredWait};
use crate::text::clean;

impl Context {
    /// Waits until `time` has passed since the job first came here, by the store's clock. It is cut to 100 years.
    ///
    /// This is a *wait*, as are [`receive`](Self::receive) and [`child`](Self::child). When a handler only waits, with no
    /// step in flight, its future is dropped and the job is *parked*: it holds no slot or memory, uses no attempt, and outlives
    /// any deploy. When the wait is over, the handler runs again from its start, and passes the steps and waits that it has
    /// finished. So put everything that must not happen twice into a [`step`](Self::step).
    ///
    /// A wait is a step too, and needs a name of its own. It waits out a store outage, and does not return if the run is
    /// cancelled. It is an [`Error::Invalid`] inside a step, in a batch, and in an
    /// [at-most-once](crate::JobOptions::at_most_once) job.
    ///
    /// # Cancel safety
    ///
    /// It may be dropped. In a `select!` of waits and steps, the one that won in an earlier run wins again.
    pub async fn sleep(&self, name: &str, time: Duration) -> Result<()> {
        check_step_name(name)?;
        match self.begin_wait(name, true)? {
            None | Some(StoredWait::Sleep { .. }) => {
                self.wait_between_points(name, Ask::Sleep(time)).await.map(drop)
            }
            Some(_) => Err(other_sort(name)),
        }
    }

    /// [Waits](Self::sleep) for the next message with this name that was [sent](crate::Client::send) to the job,
    /// however early. Gives `None` if none has arrived once `timeout` has passed. A later one stays for the next call.
    ///
    /// The first call with a name is the step of that name, the second is `name #2`, and so on. So a loop that goes on from a
    /// [checkpoint](Self::checkpoint) is refused, and must use [`receive_any`](Self::receive_any). A message that does not decode
    /// is kept in the step, and is an [`Error::Invalid`].
    ///
    /// # Cancel safety
    ///
    /// If it loses a `select!` to another wait, it takes no message. If it loses to anything else, it may take one.
    pub fn receive<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Duration,
    ) -> impl Future<Output = Result<Option<T>>> + Send + use<'_, T> {
        // Counted now, since a `select!` may poll it in one run and not in the next.
        let call = check_name("message's name", name)
            .and_then(|()| self.0.checkpoints.count_receive(name));
        let name = name.to_owned();
        async move {
            let step = match call? {
                1 => name.clone(),
                call => format!("{name} #{call}"),
            };
            let received = self.receive_as(&step, vec![name], timeout).await?;
            received.map(|message| message.decode()).transpose()
        }
    }

    /// As [`receive`](Self::receive), for the first message that has any of these names, and as the step `step`.
    pub async fn receive_any(
        &self,
        step: &str,
        names: &[&str],
        timeout: Duration,
    ) -> Result<Option<Received>> {
        check_step_name(step)?;
        if names.is_empty() {
            return Err(Error::Invalid(format!(
                "step {step:?} names no message; name one, or sleep"
            )));
        }
        names.iter().try_for_each(|name| check_name("message's name", name))?;
        self.receive_as(step, names.iter().map(|&name| name.to_owned()).collect(), timeout).await
    }

    /// For a [follow-up](crate::JobOptions::on_failure), the job that it follows, as that stood when it ended. No later retry,
    /// delete or prune changes it. Gives `None` in any other job. It waits out a store outage. Cancel safe.
    pub async fn failure(&self) -> Result<Option<Failure>> {
        self.0.point("before it reads its failure", "").await;
        let _waiting = self.waiting_for_store();
        let mailbox = self.read_mailbox(&Failure::marks(), 1).await?;
        self.0.point("after it has read its failure", "").await;
        Ok(Failure::read(mailbox))
    }

    async fn receive_as(
        &self,
        step: &str,
        names: Vec<String>,
        timeout: Duration,
    ) -> Result<Option<Received>> {
        let (None | Some(StoredWait::Message { .. })) = self.begin_wait(step, true)? else {
            return Err(other_sort(step));
        };
        self.wait_between_points(step, Ask::Message { names, timeout }).await?;
        Ok(self.0.checkpoints.load::<Option<Receipt>>(Some(step))?.flatten().map(Received))
    }
}

/// A message that [`Context::receive_any`] has taken.
#[derive(Clone, Debug)]
pub struct Received(Receipt);

impl Received {
    /// The name that it was sent with.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its value. Fails with [`Error::Invalid`] if that is no `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.0.message.get()).map_err(|error| {
            Error::Invalid(clean(format_args!(
                "the message {:?} does not decode; deploy a type that reads it, or retry the job from \
                 that step to take the next: {error}",
                self.name()
            )))
        })
    }
}
