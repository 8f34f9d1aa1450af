//! One run of a job: the state that its handler shares with the worker's control thread.

mod batch;
mod blocking;
#[cfg(unix)]
mod census;
mod checkpoint;
#[cfg(unix)]
mod child;
mod children;
mod clock;
mod context;
mod cost;
mod end;
mod events;
#[cfg(unix)]
mod guard;
mod hold;
mod look;
mod parking;
mod points;
mod progress;
mod result;
mod saves;
#[cfg(unix)]
mod session;
mod shortage;
mod state;
mod usual;
mod waiting;
mod waits;
mod work;

#[cfg(unix)]
pub use self::child::Child;
pub use self::children::{ChildJob, ChildJobs};
pub(crate) use self::clock::Clock;
pub use self::context::Context;
pub use self::end::Retry;
pub(crate) use self::end::{
    End, Ended, LATE_INTERVAL, LEASES_IN_COMPANY, is_last_chance, is_suspect,
};
pub(crate) use self::events::Publisher;
pub use self::events::{Event, Events};
pub(crate) use self::hold::Holds;
pub use self::points::Points;
pub(crate) use self::result::{Output, RetryPolicy};
pub(crate) use self::saves::Save;
pub(crate) use self::state::{Busy, Link, Message, Run, RunKey};
pub(crate) use self::usual::{Usual, fits};
pub use self::waiting::Received;
