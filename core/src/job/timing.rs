use std::fmt;
use std::time::{Duration, SystemTime};

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::check::{check_duration, check_name};
use crate::error::{Error, Result};
use crate::text::clean;
use crate::time::{UnixMs, millis, system_time, unix_ms};

/// When a periodic job ticks. A fault in it is reported when it is used.
///
/// Ticks that pass with no worker running are not all made up: the next worker enqueues the latest
/// one, or [as many as you choose](Self::catch_up).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Timing {
    pub(crate) rule: Rule,
    pub(crate) catch_up: u16,
}

/// The stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Rule {
    Cron { cron: String, zone: String },
    Every { every_ms: i64 },
}

impl Timing {
    /// A cron expression of five fields, or six with seconds first, in an IANA time zone such as
    /// `"UTC"` or `"Europe/Paris"`.
    ///
    /// When the clocks change, a fixed time such as `30 2 * * *` ticks once: on the first pass of a
    /// repeated hour, or at the end of a skipped one. An expression with `*` or `/` in its time
    /// follows the real time, through both passes and with no gap.
    pub fn cron(expression: impl Into<String>, zone: impl Into<String>) -> Self {
        Self { rule: Rule::Cron { cron: expression.into(), zone: zone.into() }, catch_up: 1 }
    }

    /// Every multiple of `interval` since 1970, so that no restart shifts it. At least 100 ms.
    pub fn every(interval: Duration) -> Self {
        Self { rule: Rule::Every { every_ms: millis(interval) }, catch_up: 1 }
    }

    /// Sets how many of the latest due ticks are enqueued after a gap: from 1 to 1,000. Default: 1.
    pub fn catch_up(mut self, ticks: u16) -> Self {
        self.catch_up = ticks;
        self
    }

    /// The ticks that come after `time`, in order.
    pub fn ticks_after(
        &self,
        time: SystemTime,
    ) -> Result<impl Iterator<Item = SystemTime> + use<>> {
        let ticks = self.rule.compile()?;
        let first = ticks.after(unix_ms(time));
        Ok(std::iter::successors(first, move |&tick| ticks.after(tick)).map(system_time))
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.rule {
            Rule::Cron { cron, zone } => write!(f, "{cron} in {zone}"),
            Rule::Every { every_ms } => {
                write!(f, "every {:?}", Duration::from_millis(every_ms.unsigned_abs()))
            }
        }
    }
}

pub(crate) enum Ticks {
    Cron(Box<Cron>, TimeZone),
    Every(i64),
}

impl Rule {
    pub(crate) fn compile(&self) -> Result<Ticks> {
        match self {
            Self::Every { every_ms } => {
                let interval = Duration::from_millis((*every_ms).try_into().unwrap_or(0));
                check_duration("the interval", interval, Duration::from_millis(100))?;
                Ok(Ticks::Every(*every_ms))
            }
            Self::Cron { cron, zone } => {
                check_name("time zone", zone)?;
                check_name("cron expression", cron)?;
                let parser =
                    CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
                let parsed = parser.parse(cron).map_err(|error| {
                    Error::Invalid(clean(format_args!(
                        "{cron:?} is not a cron expression: {error}"
                    )))
                })?;
                let zone = TimeZone::get(zone).map_err(|_| {
                    Error::Invalid(format!(
                        "{zone:?} is not a time zone; name one like \"Europe/Paris\""
                    ))
                })?;
                Ok(Ticks::Cron(Box::new(parsed), zone))
            }
        }
    }
}

impl Ticks {
    /// The first tick after `time`, if there is one.
    pub(crate) fn after(&self, time: UnixMs) -> Option<UnixMs> {
        match self {
            Self::Every(interval) => (time - time.rem_euclid(*interval)).checked_add(*interval),
            Self::Cron(cron, zone) => {
                let tick = cron.find_next_occurrence(&whole_second(time, zone)?, false);
                Some(tick.ok()?.timestamp().as_millisecond())
            }
        }
    }

    /// Up to `most` of the last ticks from `first`, which is one, to `now`; in order.
    pub(crate) fn latest(&self, first: UnixMs, now: UnixMs, most: usize) -> Vec<UnixMs> {
        // Walking only forwards keeps one reading of the clock changes. The window grows until it
        // holds enough, so that a long gap is not walked in full.
        let mut window: i64 = 1000;
        loop {
            let from = now.saturating_sub(window);
            let start = if from < first { Some(first) } else { self.after(from) };
            let ticks = std::iter::successors(start, |&tick| self.after(tick));
            let mut ticks: Vec<_> = ticks.take_while(|&tick| tick <= now).collect();
            if from < first || ticks.len() >= most || window == i64::MAX {
                return ticks.split_off(ticks.len().saturating_sub(most));
            }
            window = window.saturating_mul(2);
        }
    }
}

fn whole_second(time: UnixMs, zone: &TimeZone) -> Option<jiff::ZonedDateTime> {
    Some(Timestamp::from_second(time.div_euclid(1000)).ok()?.to_zoned_datetime(zone.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONE: &str = "America/Los_Angeles";

    fn at(time: &str) -> UnixMs {
        time.parse::<Timestamp>().unwrap().as_millisecond()
    }

    fn ticks(cron: &str, from: &str, count: usize) -> Vec<UnixMs> {
        let ticks = Timing::cron(cron, ZONE).ticks_after(system_time(at(from))).unwrap();
        ticks.take(count).map(unix_ms).collect()
    }

    #[test]
    fn every_minute_has_no_gap_when_the_clocks_change() {
        for from in ["2027-03-14T00:00-08", "2027-11-07T00:00-07"] {
            let expected: Vec<_> = (1..=300).map(|minute| at(from) + minute * 60_000).collect();
            assert_eq!(ticks("* * * * *", from, 300), expected);
        }
    }

    #[test]
    fn a_fixed_time_ticks_once_a_day_when_the_clocks_change() {
        let (spring, autumn) = ("2027-03-14T00:00-08", "2027-11-07T00:00-07");
        for (cron, from, expected) in [
            ("30 1 * * *", spring, ["2027-03-14T01:30-08", "2027-03-15T01:30-07"]),
            ("30 2 * * *", spring, ["2027-03-14T03:00-07", "2027-03-15T02:30-07"]),
            ("30 2,14 * * *", spring, ["2027-03-14T03:00-07", "2027-03-14T14:30-07"]),
            ("30 1 * * *", autumn, ["2027-11-07T01:30-07", "2027-11-08T01:30-08"]),
            ("30 2 * * *", autumn, ["2027-11-07T02:30-08", "2027-11-08T02:30-08"]),
            ("30 1,13 * * *", autumn, ["2027-11-07T01:30-07", "2027-11-07T13:30-08"]),
        ] {
            assert_eq!(ticks(cron, from, 2), expected.map(at), "{cron} from {from}");
        }
        // A worker that first looks during the second pass must not tick again.
        assert_eq!(ticks("30 1 * * *", "2027-11-07T01:10-08", 1), [at("2027-11-08T01:30-08")]);
    }

    #[test]
    fn only_the_latest_ticks_of_a_long_gap_are_found() {
        let (first, now) = (at("2000-01-01T00:00Z"), at("2027-01-01T00:00:00.5Z"));
        let latest = |timing: Timing, first| timing.rule.compile().unwrap().latest(first, now, 2);
        assert_eq!(latest(Timing::cron("* * * * * *", "UTC"), first), [now - 1500, now - 500]);
        assert_eq!(
            latest(Timing::cron("0 0 1 1 *", "UTC"), first),
            [at("2026-01-01T00:00Z"), now - 500]
        );
        assert_eq!(latest(Timing::every(Duration::from_secs(1)), now - 500), [now - 500]);
    }
}
