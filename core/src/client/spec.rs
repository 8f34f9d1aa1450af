use std::borrow::Cow;

use super::not_json;
use crate::store::NewJob;
use crate::text::check_name;
use crate::{Client, Job, JobId, JobOptions, Result};

/// A job of any kind, with options of its own. Every [`Job`] converts into one.
///
/// A fault in it is reported when it is enqueued.
#[derive(Debug)]
#[must_use]
pub struct JobSpec {
    kind: Cow<'static, str>,
    args: serde_json::Result<String>,
    options: JobOptions,
}

impl JobSpec {
    /// A job of a kind that this program has no type for. `args` must be JSON, nested less than
    /// 128 deep, and reaches the handler byte for byte.
    pub fn raw(kind: impl Into<String>, args: impl Into<String>) -> Self {
        let args = args.into();
        let args = serde_json::from_str::<serde_json::Value>(&args).map(|_| args);
        Self { kind: Cow::Owned(kind.into()), args, options: JobOptions::new() }
    }

    /// Overrides the job's options with those that are set in `options`.
    pub fn options(mut self, options: JobOptions) -> Self {
        self.options = options.or(self.options);
        self
    }

    pub(super) fn size(&self) -> usize {
        self.args.as_ref().map_or(0, String::len)
    }

    pub(super) fn into_job(self, id: JobId, client: &Client) -> Result<NewJob> {
        let Self { kind, args, options } = self;
        check_name("kind", &kind)?;
        options.check()?;
        let what = || format!("the arguments of a {kind:?} job");
        let args = args.map_err(|error| not_json(&what(), error))?;
        client.check_size(what, &args)?;
        let (queue, (priority, due)) = (options.queue_name().to_owned(), options.place());
        let options = options.policy.encode();
        Ok(NewJob {
            id,
            queue,
            kind: kind.into_owned(),
            args,
            options,
            priority,
            due,
            unique: None,
            parents: None,
            key: None,
        })
    }
}

impl<J: Job> From<J> for JobSpec {
    fn from(job: J) -> Self {
        // Some values encode but never decode, such as NaN and very deep nesting. The caller can
        // act on that; a worker could only fail the job again and again.
        let args = serde_json::to_string(&job)
            .and_then(|json| serde_json::from_str::<J>(&json).map(|_| json));
        Self { kind: Cow::Borrowed(J::KIND), args, options: J::options() }
    }
}
