//! The sorts of faults that a soak can have.

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sort {
    /// Stops, kills, freezes, broken links and outages.
    General,
    Shortage,
    Refusal,
    Rejection,
    CutShort,
    Narrow,
    Silence,
    Clock,
}

impl Sort {
    const NAMES: [(Self, &str); 8] = [
        (Self::General, "general"),
        (Self::Shortage, "shortage"),
        (Self::Refusal, "refusal"),
        (Self::Rejection, "rejection"),
        (Self::CutShort, "cut-short"),
        (Self::Narrow, "narrow"),
        (Self::Silence, "silence"),
        (Self::Clock, "clock"),
    ];

    pub(super) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sorts(u8);

impl Sorts {
    pub(super) const ALL: Self = Self(u8::MAX);

    pub(crate) fn of(sorts: &[Sort]) -> Self {
        Self(sorts.iter().fold(0, |bits, &sort| bits | 1 << sort as u8))
    }

    /// Reads names with commas between them.
    pub(super) fn parse(names: &str) -> Result<Self> {
        let sort = |name| {
            let found = Sort::NAMES.iter().find(|(_, known)| *known == name);
            let known = Sort::NAMES.map(|(_, known)| known).join(", ");
            found.map(|&(sort, _)| sort).with_context(|| format!("{name:?} is none of {known}"))
        };
        Ok(Self::of(&names.split(',').map(sort).collect::<Result<Vec<_>>>()?))
    }

    pub(super) fn has(self, sort: Sort) -> bool {
        self.0 & Self::of(&[sort]).0 != 0
    }

    pub(super) fn without(self, sort: Sort) -> Self {
        Self(self.0 & !Self::of(&[sort]).0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_are_chosen_by_name() {
        let all = Sort::NAMES.map(|(sort, _)| sort.name()).join(",");
        assert_eq!(Sorts::parse(&all).unwrap(), Sorts::ALL);
        let two = Sorts::parse("clock,cut-short").unwrap();
        assert_eq!(two.without(Sort::Clock), Sorts::of(&[Sort::CutShort]));
        assert!(two.has(Sort::Clock) && !two.has(Sort::General));
        assert!(Sorts::parse("clocks").unwrap_err().to_string().contains("none of general, "));
    }
}
