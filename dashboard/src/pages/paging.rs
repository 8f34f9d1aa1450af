//! Long lists, a page at a time.

use askama::Template;

use crate::text::number;

/// The most queues, workers or schedules on one page.
pub(super) const PAGE_ROWS: usize = 100;

/// Where a page stands in its list, with links to its neighbours.
#[derive(Template)]
#[template(path = "paging.html")]
pub(super) struct Paging {
    /// What a page's number is added to, such as `workers?`.
    link: String,
    /// From 1.
    page: usize,
    rows: usize,
    /// What comes first, in a sentence.
    order: &'static str,
}

impl askama::filters::HtmlSafe for Paging {}

impl Paging {
    /// A number past the end gives the last page, since a live list may shrink.
    pub(super) fn new(link: String, page: usize, rows: usize, order: &'static str) -> Self {
        Self { link, page: page.min(rows.div_ceil(PAGE_ROWS)).max(1), rows, order }
    }

    /// Whether the list has more than one page.
    pub(super) fn is_needed(&self) -> bool {
        self.rows > PAGE_ROWS
    }

    pub(super) fn take<T>(&self, rows: Vec<T>) -> Vec<T> {
        rows.into_iter().skip(self.start()).take(PAGE_ROWS).collect()
    }

    fn start(&self) -> usize {
        (self.page - 1) * PAGE_ROWS
    }

    fn end(&self) -> usize {
        self.rows.min(self.page * PAGE_ROWS)
    }

    fn range(&self) -> String {
        let [first, last, rows] =
            [self.start() + 1, self.end(), self.rows].map(|n| number(n as u64));
        format!("{first} to {last} of {rows}")
    }
}
