/// winddown's own settings, from a URL or from the builder.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) schema: Option<String>,
    pub(crate) poll_only: Option<bool>,
    pub(crate) verify_only: Option<bool>,
}

impl Options {
    /// Takes from `other` what this leaves out.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            schema: self.schema.or(other.schema),
            poll_only: self.poll_only.or(other.poll_only),
            verify_only: self.verify_only.or(other.verify_only),
        }
    }
}
