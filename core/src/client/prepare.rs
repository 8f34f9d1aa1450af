//! Makes a job that a store can take from the one that a user gave.

use std::time::Duration;

use super::connection::Client;
use super::spec::JobSpec;
use crate::check::check_name;
use crate::error::{Error, Result};
use crate::id::JobId;
use crate::job::{Due, FollowUpSpec, StoredOptions};
use crate::json::not_json;
use crate::store::{FollowUp, NewJob, Parents, UniqueKey};
use crate::text::named;

/// A debounced job can be replaced many times a second, so these are not kept for long.
const KEEP_REPLACED: Duration = Duration::from_secs(3600);

impl JobSpec {
    /// Passes the job through the client's middleware and checks it.
    pub(super) fn into_job(self, client: &Client) -> Result<NewJob> {
        // First, because middleware may put another job in this one's place.
        let id = self.id();
        self.through_middleware(client)?.checked(id, client)
    }

    fn through_middleware(mut self, client: &Client) -> Result<Self> {
        if let Some(inherited) = &client.tenant {
            self.options.tenant.get_or_insert_with(|| Some(inherited.clone()));
        }
        for middleware in client.middleware.0.iter() {
            middleware.before_enqueue(&mut self).map_err(Error::Refused)?;
        }
        Ok(self)
    }

    fn checked(self, id: JobId, client: &Client) -> Result<NewJob> {
        let Self { kind, args, mut options, .. } = self;
        check_name("kind", &kind)?;
        options.check()?;
        let what = || format!("the arguments of a {kind:?} job");
        let args = args.map_err(|error| not_json(&what(), error))?;
        client.check_size(what, args.len())?;

        let tenant = options.tenant.take().flatten().unwrap_or_default();
        let unique = options.unique.as_ref().map(|unique| {
            let key =
                unique.digest(&kind, &tenant, &args).map_err(|error| not_json(&what(), error))?;
            let replace = unique.replace.then(|| client.keep_cancelled.min(KEEP_REPLACED));
            Ok::<_, Error>(UniqueKey {
                key,
                window: unique.window,
                replace,
                max_wait: unique.max_wait,
            })
        });
        let unique = unique.transpose()?;
        let follow_up = options.follow_up.take().map(|spec| follow_up(&spec, &tenant, client));
        let follow_up = follow_up.transpose()?;
        let (queue, (priority, due)) = (options.queue_name().to_owned(), options.order());
        let cancel = (!options.run_anyway).then_some(client.keep_cancelled);
        let mut ids = options.parents;
        if ids.len() > 1 {
            let mut seen = std::collections::HashSet::new();
            ids.retain(|&id| seen.insert(id));
        }
        let parents = (!ids.is_empty()).then_some(Parents { ids, cancel });
        let never_ahead = never_ahead(&options.stored, unique.as_ref());
        let start_by = options.start_by;
        let (kind, key, options) = (kind.into_owned(), options.key, options.stored.encode());
        Ok(NewJob {
            id,
            queue,
            kind,
            tenant,
            args,
            options,
            priority,
            due,
            start_by,
            never_ahead,
            unique,
            parents,
            key,
            caller: None,
            follow_up,
        })
    }
}

/// The store makes a follow-up inside another job's end, where nothing may keep it out or waiting.
fn follow_up(spec: &FollowUpSpec, tenant: &str, client: &Client) -> Result<Box<FollowUp>> {
    let refuse = |what| {
        Err(Error::Invalid(format!(
            "the follow-up {:?} cannot have {what}; use a kind without that, whose handler enqueues this one",
            spec.kind
        )))
    };
    if spec.options.follow_up.is_some() {
        return refuse("a follow-up of its own");
    }
    let mut spec =
        JobSpec::of_follow_up(spec).through_middleware(&client.passing_on(named(tenant)))?;
    // Middleware may give one to every job that it sees.
    spec.options.follow_up = None;
    let job = spec.checked(JobId::generate(), client)?;
    if !job.is_plain() {
        return refuse("a key, a unique key or parents");
    } else if job.due != Due::After(Duration::ZERO) || job.start_by.is_some() {
        return refuse("a start time or a time to start by");
    } else if job.tenant != tenant {
        return refuse("another tenant than its job");
    }
    let NewJob { queue, kind, args, options, priority, never_ahead, .. } = job;
    Ok(Box::new(FollowUp { queue, kind, args, options, priority, never_ahead }))
}

/// Whether a job must not wait in a worker for a slot. There, a crash could fail it before it has
/// started, and a job that replaces it could start first.
pub(super) fn never_ahead(options: &StoredOptions, unique: Option<&UniqueKey>) -> bool {
    options.policy.is_fragile() || unique.is_some_and(|unique| unique.replace.is_some())
}
