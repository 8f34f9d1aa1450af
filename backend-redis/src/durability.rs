//! Makes the writes that promise a job or a message: on a server that will keep them, and on its replica.
//!
//! The script itself looks at the server, in `lua/lib/gate.lua`. That costs no round trip, and a
//! refused call has written nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{FromRedisValue, Value};
use winddown_core::Result;

use crate::error;
use crate::link::{Call, Link, read};

/// How long a server that was found safe, and with no replica, is not looked at again. Looking takes
/// about as long as storing a job.
const TRUST: Duration = Duration::from_millis(10);

/// What a write adds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Adds {
    /// Or a message, which is kept as safe as a job.
    Jobs,
    /// A risky server takes it, because a program that sets its schedules as it starts must still
    /// be able to drain that server. The ticks are refused instead.
    Schedule,
}

pub(crate) struct Writer {
    shared: Arc<Link>,
    /// For writes that wait for a replica, because `WAIT` holds up its connection.
    waiting: Link,
    /// Whether the server had a replica at the last look.
    has_replica: AtomicBool,
    trusted_until: Mutex<Instant>,
}

impl Writer {
    pub(crate) fn new(shared: Arc<Link>, has_replica: bool) -> Self {
        Self {
            waiting: Link::new(shared.server.clone()),
            shared,
            has_replica: AtomicBool::new(has_replica),
            trusted_until: Mutex::new(Instant::now()),
        }
    }

    /// Runs a script that begins with the gate, and returns once any replica has its writes.
    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        adds: Adds,
        call: impl Fn(&Link) -> Result<Call>,
    ) -> Result<T> {
        let (began, mut waits) = (Instant::now(), self.has_replica.load(Ordering::Relaxed));
        let trusted = !waits && began < *self.trusted_until.lock();
        if trusted || self.shared.server.settings.accept_data_loss {
            return self.shared.run(gate(&mut call(&self.shared)?, false, None)).await;
        }
        loop {
            let link = if waits { &self.waiting } else { &*self.shared };
            let mut call = call(link)?;
            let (connection, reply) =
                link.send(gate(&mut call, adds == Adds::Jobs, Some(waits))).await?;
            if matches!(&reply, Value::SimpleString(status) if status == "WRONGWAIT") {
                waits = !waits;
                self.has_replica.store(waits, Ordering::Relaxed);
                continue;
            }
            if waits {
                let watch = link.slots.watch(&connection);
                let confirmed = connection.replicated().await;
                watch.ended();
                if let Err(cause) = confirmed {
                    // A primary that has lost its replica may have been replaced by it.
                    connection.retire();
                    return Err(error::unconfirmed(&connection.address, cause));
                }
            } else if adds == Adds::Jobs {
                *self.trusted_until.lock() = began + TRUST;
            }
            return read(reply);
        }
    }
}

/// Ends a call with the gate's arguments: whether to refuse a risky server, and whether the caller
/// will wait for a replica, if that matters.
pub(crate) fn gate(call: &mut Call, refuses: bool, waits: Option<bool>) -> &Call {
    call.arg(refuses).arg(waits.map_or("", |waits| if waits { "1" } else { "0" }))
}
