//! The follow-ups that jobs are stored with. They are kept apart, as [long arguments](crate::long_args) are.

use winddown_core::JobId;
use winddown_core::store::FollowUp;

use crate::cells::Maybe;
use crate::fault::Outcome;
use crate::statements::{Driver, Statements};

pub(crate) fn store(connection: &dyn Driver, job: JobId, follow_up: &FollowUp) -> Outcome<()> {
    let FollowUp { queue, kind, args, options, priority, never_ahead } = follow_up;
    let values = (job.as_bytes(), queue, kind, priority, never_ahead, options, args);
    connection.run(include_str!("sql/mail/add_follow_up.sql"), values).map(drop)
}

/// `None` if it is missing or damaged.
pub(crate) fn read(connection: &dyn Driver, job: JobId) -> Outcome<Option<FollowUp>> {
    let row = connection.first(include_str!("sql/mail/read_follow_up.sql"), [job.as_bytes()])?;
    Ok(row.and_then(
        |(Maybe(queue), Maybe(kind), priority, never_ahead, Maybe(options), Maybe(args))| {
            let (queue, kind, options, args) = (queue?, kind?, options?, args?);
            Some(FollowUp { queue, kind, args, options, priority, never_ahead })
        },
    ))
}
