//! Takes a step of a check: `lua/check.lua` walks the store, and then `lua/recount.lua` judges the counts.
//!
//! The tallies travel in the cursor, so that no script handles those of every queue.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use redis::FromRedisValue;
use winddown_core::store::{Checked, Damage, Mend};
use winddown_core::{Error, JobId, Result, WorkerId};

use crate::decode::{Bytes, line};
use crate::link::{Call, Link};
use crate::script::Script;
use crate::{encode, record, script};

/// How many fields of `counts` one script judges.
const FIELDS: usize = 100;

/// The first word of a cursor, which tells it from other text.
const MARK: &str = "check";

type Findings = Vec<(Option<[u8; 16]>, Bytes, bool)>;
type Walked = (Findings, Vec<(Bytes, u64, Bytes, Bytes)>, Option<Bytes>);

struct Cursor {
    /// What is left of the walk, in the script's own form. It is empty before the first step.
    walk: Option<Bytes>,
    /// By field of `counts`.
    tallies: BTreeMap<Bytes, Tally>,
}

#[derive(Default)]
struct Tally {
    /// How many jobs the walk has seen.
    jobs: u64,
    /// The id of one of them.
    witness: Bytes,
    /// The field's value before the tallying, which is empty if it had none.
    before: Bytes,
}

impl Cursor {
    fn read(text: &str) -> Option<Self> {
        let bytes = |word: &str| Bytes::from_iter(percent_decode_str(word));
        let words: Vec<_> = text.split(' ').collect();
        let [MARK, walk, ref tallies @ ..] = words[..] else { return None };
        let (tallies, []) = tallies.as_chunks() else { return None };
        let tallies = tallies.iter().map(|[field, jobs, witness, before]| {
            let (witness, before) = (bytes(witness), bytes(before));
            Some((bytes(field), Tally { jobs: jobs.parse().ok()?, witness, before }))
        });
        Some(Self {
            walk: (!walk.is_empty()).then(|| bytes(walk)),
            tallies: tallies.collect::<Option<_>>()?,
        })
    }

    /// Nothing, if the check has ended.
    fn write(&self) -> Option<String> {
        let word = |bytes| percent_encode(bytes, NON_ALPHANUMERIC);
        let walk = word(self.walk.as_deref().unwrap_or_default());
        let mut text = format!("{MARK} {walk}");
        text.extend(self.tallies.iter().map(|(field, Tally { jobs, witness, before })| {
            format!(" {} {jobs} {} {}", word(field), word(witness), word(before))
        }));
        (self.walk.is_some() || !self.tallies.is_empty()).then_some(text)
    }
}

pub(crate) async fn step(link: &Link, from: Option<&str>, mend: Option<&Mend>) -> Result<Checked> {
    let mut cursor = match from {
        None => Cursor { walk: Some(Bytes::new()), tallies: BTreeMap::new() },
        Some(from) => Cursor::read(from).ok_or_else(|| {
            Error::Invalid("a check can go on only from where one of its steps ended".into())
        })?,
    };
    let start = |script: &'static Script| {
        let mut call = link.call(script);
        call.arg(record::optional(mend.map(|mend| &*mend.history)));
        call.arg(mend.map_or(0, |mend| encode::span(mend.keep)));
        call
    };
    let findings: Findings = if let Some(walk) = &cursor.walk {
        let mut call = start(&script::CHECK);
        call.arg(WorkerId::generate().to_string()).arg(walk);
        let (findings, tallies, walk): Walked = run(link, &call, mend).await?;
        for (field, jobs, witness, before) in tallies {
            let tally = cursor.tallies.entry(field).or_default();
            (tally.jobs, tally.witness) = (tally.jobs.saturating_add(jobs), witness);
            if !before.is_empty() {
                tally.before = before;
            }
        }
        cursor.walk = walk;
        findings
    } else {
        let mut call = start(&script::RECOUNT);
        for (field, tally) in std::iter::from_fn(|| cursor.tallies.pop_first()).take(FIELDS) {
            call.arg(field).arg(tally.jobs).arg(tally.witness).arg(tally.before);
        }
        run(link, &call, mend).await?
    };
    let damage = findings.into_iter().map(|(job, problem, mended)| Damage {
        job: job.map(JobId::from_bytes),
        problem: line(&problem),
        mended,
    });
    Ok(Checked { damage: damage.collect(), next: cursor.write() })
}

async fn run<T: FromRedisValue>(link: &Link, call: &Call, mend: Option<&Mend>) -> Result<T> {
    if mend.is_some() { link.run(call).await } else { link.look(call).await }
}
