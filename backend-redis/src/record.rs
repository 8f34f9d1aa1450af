//! The bytes of a job's record, which the scripts splice without decoding. Numbers are big-endian.
//!
//! | Bytes, from 1 as in Lua | Field |
//! |---|---|
//! | 1-2 | 32,767 less the priority, so that higher sorts first |
//! | 3-8 | due time |
//! | 9 | stage: `w` waiting, `o` open, `c` completed, `f` failed, `x` cancelled, or `d` set aside as damaged |
//! | 10-15 | when it became final, or 0 |
//! | 16-31 | attempts, interruptions, crashes and crash streak |
//! | 32-37 | when it was stored |
//! | 38 | 1 if it is never claimed ahead, or 0 |
//! | 39- | the queue, the label, the options and the links, after lengths of 1, 2, 4 and 2 bytes; the history |
//!
//! The label is the kind. If the job has a tenant or a time to start by, each of the two follows after a tab,
//! and the time is in decimal digits.
//!
//! Only the scripts read the links, which `lua/lib/records.lua` lists. A plain job has none.
//!
//! Optional text, here and elsewhere, is empty when absent and otherwise follows a `=`.

use winddown_core::store::{FollowUp, NewJob, Tally, UnixMs};
use winddown_core::{Error, Result};

use crate::error::damaged;

pub(crate) struct Record {
    pub(crate) priority: i16,
    pub(crate) due_at: UnixMs,
    pub(crate) finished_at: Option<UnixMs>,
    pub(crate) tally: Tally,
    pub(crate) created_at: UnixMs,
    pub(crate) queue: String,
    pub(crate) kind: String,
    pub(crate) tenant: String,
    pub(crate) start_by: Option<UnixMs>,
    pub(crate) options: Option<String>,
    pub(crate) history: Option<String>,
}

impl Record {
    /// The scripts hand out only records whose lengths add up, but they do not look at the texts.
    pub(crate) fn read(bytes: &[u8], texts: &mut Texts) -> Result<Self> {
        let mut reader = Reader(bytes);
        let priority = i16::MAX.wrapping_sub_unsigned(u16::from_be_bytes(reader.array()?));
        let due_at = reader.time()?;
        let [stage] = reader.array()?;
        let finished_at = Some(reader.time()?).filter(|_| !matches!(stage, b'w' | b'o' | b'd'));
        let tally = Tally {
            attempts: i32::from_be_bytes(reader.array()?),
            interruptions: i32::from_be_bytes(reader.array()?),
            crashes: i32::from_be_bytes(reader.array()?),
            crash_streak: i32::from_be_bytes(reader.array()?),
        };
        let created_at = reader.time()?;
        let [_never_ahead, queue] = reader.array()?;
        let queue = texts.read("queue", reader.take(queue.into())?);
        let label = u16::from_be_bytes(reader.array()?);
        let mut label = reader.take(label.into())?.splitn(3, |&byte| byte == b'\t');
        let kind = texts.read("kind", label.next().unwrap_or_default());
        let tenant = texts.read("tenant", label.next().unwrap_or_default());
        let start_by = label.next().and_then(|time| str::from_utf8(time).ok()?.parse().ok());
        let options = u32::from_be_bytes(reader.array()?);
        let options = texts.optional("options", reader.take(options as usize)?);
        let links = u16::from_be_bytes(reader.array()?);
        reader.take(links.into())?;
        Ok(Self {
            priority,
            due_at,
            finished_at,
            tally,
            created_at,
            queue,
            kind,
            tenant,
            start_by,
            options,
            history: texts.optional("history", reader.0),
        })
    }
}

pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| damaged("a record is cut short"))
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(damaged)
    }

    pub(crate) fn time(&mut self) -> Result<UnixMs> {
        Ok(self.take(6)?.iter().fold(0, |time, &byte| time << 8 | i64::from(byte)))
    }
}

/// Reads one job's texts. One that is missing or is not UTF-8 reads as empty, and is the job's damage.
#[derive(Default)]
pub(crate) struct Texts {
    pub(crate) damage: Option<String>,
}

impl Texts {
    pub(crate) fn required(&mut self, part: &str, bytes: Option<Vec<u8>>) -> String {
        let problem = match bytes.map(String::from_utf8) {
            Some(Ok(text)) => return text,
            Some(Err(_)) => "not UTF-8",
            None => "missing",
        };
        self.damage.get_or_insert_with(|| format!("the text of its {part} is {problem}"));
        String::new()
    }

    fn read(&mut self, part: &str, bytes: &[u8]) -> String {
        self.required(part, Some(bytes.to_vec()))
    }

    pub(crate) fn optional(&mut self, part: &str, bytes: &[u8]) -> Option<String> {
        bytes.split_first().map(|(_, rest)| self.read(part, rest))
    }

    pub(crate) fn follow_up(&mut self, bytes: &[u8]) -> Option<FollowUp> {
        let follow_up = read_follow_up(bytes, self).ok();
        if follow_up.is_none() {
            self.damage.get_or_insert_with(|| "its follow-up is missing or damaged".into());
        }
        follow_up
    }

    pub(crate) fn journal(&mut self, entries: Vec<Option<Vec<u8>>>) -> Vec<String> {
        entries.into_iter().map(|entry| self.required("journal", entry)).collect()
    }
}

pub(crate) fn optional(text: Option<&str>) -> Vec<u8> {
    text.map(|text| [b"=", text.as_bytes()].concat()).unwrap_or_default()
}

pub(crate) fn priority(priority: i16) -> [u8; 2] {
    i16::MAX.abs_diff(priority).to_be_bytes()
}

pub(crate) fn tally(tally: Tally) -> impl Iterator<Item = u8> {
    let Tally { attempts, interruptions, crashes, crash_streak } = tally;
    [attempts, interruptions, crashes, crash_streak].into_iter().flat_map(i32::to_be_bytes)
}

/// A new job's record from byte 38 to its links, with only the kind in its label.
pub(crate) fn ending(job: &NewJob) -> Result<Vec<u8>> {
    names(job.never_ahead, &job.queue, &job.kind, job.options.as_deref())
}

/// A value of `follow_ups`: the priority, what [`ending`] gives for a job, and the arguments.
pub(crate) fn follow_up(follow_up: &FollowUp) -> Result<Vec<u8>> {
    let FollowUp { queue, kind, args, options, never_ahead, .. } = follow_up;
    let names = names(*never_ahead, queue, kind, options.as_deref())?;
    Ok([&priority(follow_up.priority)[..], &names, args.as_bytes()].concat())
}

fn read_follow_up(bytes: &[u8], texts: &mut Texts) -> Result<FollowUp> {
    let mut reader = Reader(bytes);
    let priority = i16::MAX.wrapping_sub_unsigned(u16::from_be_bytes(reader.array()?));
    let [never_ahead, queue] = reader.array()?;
    let queue = texts.read("follow-up", reader.take(queue.into())?);
    let kind = u16::from_be_bytes(reader.array()?);
    let kind = texts.read("follow-up", reader.take(kind.into())?);
    let options = u32::from_be_bytes(reader.array()?);
    let options = texts.optional("follow-up", reader.take(options as usize)?);
    let args = texts.read("follow-up", reader.0);
    Ok(FollowUp { queue, kind, args, options, priority, never_ahead: never_ahead == 1 })
}

fn names(never_ahead: bool, queue: &str, kind: &str, options: Option<&str>) -> Result<Vec<u8>> {
    let options = optional(options);
    let too_long = |_| Error::Invalid("a job's queue, kind or options are too long".into());
    let parts: [&[u8]; 6] = [
        &[never_ahead.into(), u8::try_from(queue.len()).map_err(too_long)?],
        queue.as_bytes(),
        &u16::try_from(kind.len()).map_err(too_long)?.to_be_bytes(),
        kind.as_bytes(),
        &u32::try_from(options.len()).map_err(too_long)?.to_be_bytes(),
        &options,
    ];
    Ok(parts.concat())
}
