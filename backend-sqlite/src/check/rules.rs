//! What a check looks for, and how it mends each thing.

use crate::mailbox;

pub(super) struct Rule {
    /// Reads one table in the order of a unique key, from `?1` on or, if that is null, from the start.
    /// For each row it gives the first column of that key, the id of the job concerned, and whether the
    /// row is damaged.
    pub(super) find: &'static str,
    /// `{}` stands for that first column.
    pub(super) problem: &'static str,
    pub(super) cure: Cure,
}

pub(super) enum Cure {
    /// Statements that take that first column.
    Run(&'static [&'static str]),
    /// Fails the job, if reading it shows damage.
    Fail,
    /// Tries once more to admit the job.
    Admit,
    /// Does the rest of the job's end.
    Close,
    /// Makes the job wait afresh.
    Resume,
    /// Counts the key's jobs afresh, and moves its line.
    Reopen,
    /// Does so for the job's key.
    ReopenItsKey,
    /// Gives the job's messages their positions afresh.
    Renumber,
    /// Makes the child's report.
    Report,
    /// Does to the child what its caller's end would have.
    CancelChild,
    /// Wakes the parked job.
    Wake,
}

/// A mend may leave damage only for the rules after its own.
pub(super) const RULES: &[Rule] = &[
    Rule {
        find: include_str!("../sql/check/job_id.sql"),
        problem: "the id {} of a job is not 16 bytes long",
        cure: Cure::Run(&["UPDATE winddown_jobs SET id = randomblob(16) WHERE id = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/worker_id.sql"),
        problem: "the id {} in a worker's record is not 16 bytes long",
        cure: Cure::Run(&["DELETE FROM winddown_workers WHERE id = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/no_worker.sql"),
        problem: "it is running, and has no worker",
        cure: Cure::Run(&[
            include_str!("../sql/mend/name_worker.sql"),
            include_str!("../sql/mend/gone_worker.sql"),
        ]),
    },
    Rule {
        find: include_str!("../sql/check/long_args.sql"),
        problem: "long arguments are kept under the seq {}, and no job uses them",
        cure: Cure::Run(&["DELETE FROM winddown_long_args WHERE job = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/journal.sql"),
        problem: "a journal is kept under the seq {}, which no job has",
        cure: Cure::Run(&["DELETE FROM winddown_journal WHERE unlikely(job = ?1)"]),
    },
    Rule {
        find: include_str!("../sql/check/entries.sql"),
        problem: "its journal has more entries than it counts",
        cure: Cure::Run(&[include_str!("../sql/mend/entries.sql")]),
    },
    Rule {
        find: include_str!("../sql/check/follow_ups.sql"),
        problem: "a follow-up is kept for the id {}, and no job has it",
        cure: Cure::Run(&[
            "UPDATE winddown_jobs SET has_follow_up = 1 WHERE id = ?1",
            include_str!("../sql/mend/follow_ups.sql"),
        ]),
    },
    Rule {
        find: include_str!("../sql/check/has_mailbox.sql"),
        problem: "it has messages, marks or children, and its row does not say so",
        cure: Cure::Run(&["UPDATE winddown_jobs SET has_mailbox = 1 WHERE id = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/messages.sql"),
        problem: "messages are kept for the id {}, which no job has",
        cure: Cure::Run(&[mailbox::DELETE]),
    },
    Rule {
        find: include_str!("../sql/check/positions.sql"),
        problem: "the positions of its messages do not match their count",
        cure: Cure::Renumber,
    },
    Rule {
        find: include_str!("../sql/check/reports.sql"),
        problem: "a report in its mailbox cannot be read",
        cure: Cure::Run(&[include_str!("../sql/mend/reports.sql")]),
    },
    Rule {
        find: include_str!("../sql/check/sent_count.sql"),
        problem: "it has the wrong count of messages sent",
        cure: Cure::Run(&[include_str!("../sql/mend/sent_count.sql")]),
    },
    Rule {
        find: include_str!("../sql/check/caller.sql"),
        problem: "it is a child, and its row does not name its caller",
        cure: Cure::Run(&[include_str!("../sql/mend/caller.sql")]),
    },
    Rule {
        find: include_str!("../sql/check/inbox.sql"),
        problem: "the inbox has the id {}, and no such job waits to be admitted",
        cure: Cure::Run(&["DELETE FROM winddown_inbox WHERE job = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/set_aside.sql"),
        problem: "it could not be admitted",
        cure: Cure::Admit,
    },
    Rule {
        find: include_str!("../sql/check/unreadable.sql"),
        problem: "it cannot be read",
        cure: Cure::Fail,
    },
    Rule {
        find: include_str!("../sql/check/never_ended.sql"),
        problem: "it is final, and has no time to be pruned",
        cure: Cure::Close,
    },
    Rule {
        find: include_str!("../sql/check/marked_as_ended.sql"),
        problem: "it is unfinished, and has the marks of a final job",
        cure: Cure::Run(&[include_str!("../sql/mend/clear_end.sql")]),
    },
    Rule {
        find: include_str!("../sql/check/place.sql"),
        problem: "it has a place in a key's line, and does not wait there",
        cure: Cure::Run(&["UPDATE winddown_jobs SET place = NULL WHERE id = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/dependencies.sql"),
        problem: "it is final or not stored, and is still tied to its parents",
        cure: Cure::Run(&["DELETE FROM winddown_dependencies WHERE dependant = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/lost_parent.sql"),
        problem: "it waits for a parent that has ended or is not stored",
        cure: Cure::Resume,
    },
    Rule {
        find: include_str!("../sql/check/waits_for_nothing.sql"),
        problem: "it is waiting, but for no parent and in no line",
        cure: Cure::Resume,
    },
    Rule {
        find: include_str!("../sql/check/lost_child.sql"),
        problem: "it is a child that is final or not stored, and has not reported",
        cure: Cure::Report,
    },
    Rule {
        find: include_str!("../sql/check/lost_caller.sql"),
        problem: "its caller has ended or is not stored, and has not cancelled it",
        cure: Cure::CancelChild,
    },
    Rule {
        find: include_str!("../sql/check/marks.sql"),
        problem: "it has marks, and is not a job that could be parked",
        cure: Cure::Run(&["DELETE FROM winddown_marks WHERE job = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/not_woken.sql"),
        problem: "it is parked, and has a message that should have woken it",
        cure: Cure::Wake,
    },
    Rule {
        find: include_str!("../sql/check/pins.sql"),
        problem: "it pins its parents, and is not a failed or cancelled job",
        cure: Cure::Run(&["DELETE FROM winddown_pins WHERE dependant = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/pinned.sql"),
        problem: "it is pinned, and no dependant needs it",
        cure: Cure::Run(&["UPDATE winddown_jobs SET pinned = 0 WHERE id = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/unique_keys.sql"),
        problem: "the unique key {} is held by a job that has no right to it",
        cure: Cure::Run(&["DELETE FROM winddown_unique_keys WHERE key = CAST(?1 AS TEXT)"]),
    },
    Rule {
        find: include_str!("../sql/check/key_count.sql"),
        problem: "the key {} has the wrong count of jobs in progress",
        cure: Cure::Reopen,
    },
    Rule {
        find: include_str!("../sql/check/uncounted.sql"),
        problem: "it is in progress, and its key does not count it",
        cure: Cure::ReopenItsKey,
    },
    Rule {
        find: include_str!("../sql/check/stalled_line.sql"),
        problem: "it is first in its key's line and has room, but is not let through",
        cure: Cure::ReopenItsKey,
    },
    Rule {
        find: include_str!("../sql/check/empty_tenant.sql"),
        problem: "its tenant is empty, and not null",
        cure: Cure::Run(&["UPDATE winddown_jobs SET tenant = NULL WHERE id = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/no_lane.sql"),
        problem: "it is ready, and its tenant has no lane for it",
        cure: Cure::Run(&[include_str!("../sql/mend/add_lane.sql")]),
    },
    Rule {
        find: include_str!("../sql/check/empty_lane.sql"),
        problem: "the lane whose seq is {} has no job",
        cure: Cure::Run(&["DELETE FROM winddown_lanes WHERE seq = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/paused_lane.sql"),
        problem: "the lane whose seq is {} is closed for good, and its tenant is not paused",
        cure: Cure::Run(&["UPDATE winddown_lanes SET opens_at = NULL WHERE seq = ?1"]),
    },
    Rule {
        find: include_str!("../sql/check/turn.sql"),
        problem: "the lane whose seq is {} has a turn that does not fit its queue's",
        cure: Cure::Run(&[
            include_str!("../sql/mend/add_turns.sql"),
            include_str!("../sql/mend/turn.sql"),
        ]),
    },
    Rule {
        find: include_str!("../sql/check/settings.sql"),
        problem: "a setting of the queue or tenant {} is out of range",
        cure: Cure::Run(&[
            include_str!("../sql/mend/settings.sql"),
            include_str!("../sql/delete_settings.sql"),
        ]),
    },
    Rule {
        find: include_str!("../sql/check/recent_claims.sql"),
        problem: "the queue or tenant {} has recent claims that fit no rate",
        cure: Cure::Run(&["DELETE FROM winddown_recent_claims WHERE queue = CAST(?1 AS TEXT)"]),
    },
    Rule {
        find: include_str!("../sql/check/claim_count.sql"),
        problem: "the queue or tenant {} has the wrong count of recent claims",
        cure: Cure::Run(&[
            include_str!("../sql/mend/claim_count.sql"),
            include_str!("../sql/delete_settings.sql"),
        ]),
    },
];
