use std::borrow::Cow;
use std::sync::OnceLock;
use std::time::Duration;

use super::shortcuts::shortcuts;
use crate::job::StoredOptions;
use crate::json::{self, not_json};
use crate::store::{NewJob, Parents, UniqueKey};
use crate::text::check_name;
use crate::{Client, Error, Job, JobId, JobOptions, Result};

/// A debounced job can be replaced many times a second, so these are not kept for long.
const KEEP_REPLACED: Duration = Duration::from_secs(3600);

/// A job of any kind, with options of its own. Every [`Job`] converts into one.
///
/// A fault in it is reported when it is enqueued.
#[derive(Debug)]
#[must_use]
pub struct JobSpec {
    id: OnceLock<JobId>,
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
        Self {
            id: OnceLock::new(),
            kind: Cow::Owned(kind.into()),
            args,
            options: JobOptions::new(),
        }
    }

    /// Makes each job wait for the one before it. Pass the result to
    /// [`enqueue_many`](Client::enqueue_many). For jobs of several kinds, make each a `JobSpec` first.
    pub fn chain(jobs: impl IntoIterator<Item = impl Into<Self>>) -> impl Iterator<Item = Self> {
        jobs.into_iter().scan(None, |previous, job| {
            let job: Self = job.into();
            let parent = previous.replace(job.id());
            Some(job.after(parent))
        })
    }

    /// Overrides the job's options with those that are set in `options`.
    pub fn options(mut self, options: JobOptions) -> Self {
        self.set_options(options);
        self
    }

    /// As [`options`](Self::options), for [middleware](crate::Middleware).
    pub fn set_options(&mut self, options: JobOptions) {
        self.options = options.or(std::mem::take(&mut self.options));
    }

    shortcuts!();

    /// The id that the job will be stored under, by which later jobs of the same enqueue can wait
    /// for it.
    pub fn id(&self) -> JobId {
        *self.id.get_or_init(JobId::generate)
    }

    /// Its kind.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Its arguments as JSON, or `None` if they cannot be stored.
    pub fn args(&self) -> Option<&str> {
        self.args.as_deref().ok()
    }

    /// Passes the job through the client's middleware and checks it.
    pub(crate) fn into_job(mut self, client: &Client) -> Result<NewJob> {
        // First, because middleware may put another job in this one's place.
        let id = self.id();
        for middleware in client.middleware.0.iter() {
            middleware.before_enqueue(&mut self).map_err(Error::Refused)?;
        }

        let Self { kind, args, options, .. } = self;
        check_name("kind", &kind)?;
        options.check()?;
        let what = || format!("the arguments of a {kind:?} job");
        let args = args.map_err(|error| not_json(&what(), error))?;
        client.check_size(what, args.len())?;

        let unique = options.unique.as_ref().map(|unique| {
            let key = unique.digest(&kind, &args).map_err(|error| not_json(&what(), error))?;
            let replace = unique.replace.then(|| client.keep_cancelled.min(KEEP_REPLACED));
            Ok::<_, Error>(UniqueKey { key, window: unique.window, replace })
        });
        let unique = unique.transpose()?;
        let (queue, (priority, due)) = (options.queue_name().to_owned(), options.place());
        let cancel = (!options.run_anyway).then_some(client.keep_cancelled);
        let mut ids = options.parents;
        if ids.len() > 1 {
            let mut seen = std::collections::HashSet::new();
            ids.retain(|&id| seen.insert(id));
        }
        let parents = (!ids.is_empty()).then_some(Parents { ids, cancel });
        let never_ahead = never_ahead(&options.stored, unique.as_ref());
        let (kind, key, options) = (kind.into_owned(), options.key, options.stored.encode());
        Ok(NewJob {
            id,
            queue,
            kind,
            args,
            options,
            priority,
            due,
            never_ahead,
            unique,
            parents,
            key,
        })
    }
}

/// Whether a job must not wait in a worker for a slot. There, a crash could fail it before it has
/// started, and a job that replaces it could start first.
pub(crate) fn never_ahead(options: &StoredOptions, unique: Option<&UniqueKey>) -> bool {
    options.policy.is_fragile() || unique.is_some_and(|unique| unique.replace.is_some())
}

impl<J: Job> From<J> for JobSpec {
    fn from(job: J) -> Self {
        // Some values encode but never decode, such as very deep nesting. The caller can
        // act on that; a worker could only fail the job again and again.
        let args =
            json::write(&job).and_then(|json| serde_json::from_str::<J>(&json).map(|_| json));
        Self { id: OnceLock::new(), kind: Cow::Borrowed(J::KIND), args, options: J::options() }
    }
}
