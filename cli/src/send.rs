//! `send`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::value::RawValue;
use winddown::{JobId, JobSpec, Recipient, Sending};

use crate::decode::decode;
use crate::enqueue::{check_json, inherited_tenant};
use crate::exit::Code;
use crate::lines;
use crate::output::{Output, note};
use crate::store::{MAX_PAYLOAD, Store};

#[derive(Args)]
pub(crate) struct Message {
    /// The job's id or, with --unique or --args, its kind
    #[arg(value_name = "ID|KIND")]
    to: String,
    /// The name that the job receives the message by
    name: String,
    /// The message, at most 64 KiB
    #[arg(value_name = "JSON", default_value = "null", allow_negative_numbers = true)]
    value: String,
    /// Read the message, which is one JSON value, from a file; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "value")]
    from: Option<PathBuf>,
    /// Send to the job of that kind which holds this unique key
    #[arg(long, value_name = "KEY", group = "holder")]
    unique: Option<String>,
    /// Send to the job of that kind which is unique by these arguments
    #[arg(long, value_name = "JSON", group = "holder", allow_negative_numbers = true)]
    args: Option<String>,
    #[arg(help = "The job's tenant, since each has unique keys of its own \
                  [default: WINDDOWN_TENANT, or none]")]
    #[arg(long, value_name = "NAME", requires = "holder")]
    tenant: Option<String>,
    /// The job has no tenant, even if one would be inherited
    #[arg(long, conflicts_with = "tenant", requires = "holder")]
    no_tenant: bool,
    /// The job gets only the first message with this name and key, so it is safe to send again
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

impl Message {
    pub(crate) async fn run(self, store: &Store, out: &mut Output) -> Result<()> {
        let to = self.recipient()?;
        let json = match &self.from {
            Some(path) => read(path)?,
            None => check_json("the message", "is", &self.value).map(|()| self.value)?,
        };
        let sending = store.open().await?.send(to, &self.name, &RawValue::from_string(json)?);
        let sent = self.idempotency_key.into_iter().fold(sending, Sending::idempotency_key).await?;
        if sent.is_duplicate() {
            note("the job has a message with that name and idempotency key, so nothing was sent");
        }
        match out.json {
            true => {
                out.values([serde_json::json!({"id": sent.id(), "duplicate": sent.is_duplicate()})])
            }
            false => out.lines([sent.id()]),
        }
    }

    fn recipient(&self) -> Result<Recipient> {
        let holder = match (&self.unique, &self.args) {
            (Some(key), _) => Recipient::by_key(&self.to, key),
            (None, Some(args)) => {
                check_json("the arguments", "are", args)?;
                Recipient::like(JobSpec::raw(&self.to, args))
            }
            (None, None) => {
                let advice = "if it is a kind, name the job with --unique KEY or --args JSON";
                let no_id =
                    |_| Code::Usage.because(format!("{:?} is no job's id; {advice}", self.to));
                return self.to.parse::<JobId>().map(Recipient::from).map_err(no_id);
            }
        };
        let tenant = match &self.tenant {
            None if !self.no_tenant => inherited_tenant()?,
            given => given.clone(),
        };
        Ok(tenant.into_iter().fold(holder, Recipient::tenant))
    }
}

/// The one JSON value in a file.
fn read(path: &Path) -> Result<String> {
    let refuse = |fault: String| Code::Usage.because(format!("the message in {path:?} {fault}"));
    // The client has the exact limit. This one only bounds what is read.
    let (mut input, mut bytes) =
        (decode(lines::input(path)?.0).take(MAX_PAYLOAD as u64), Vec::new());
    input.read_to_end(&mut bytes).map_err(|error| refuse(format!("could not be read: {error}")))?;
    if input.limit() == 0 {
        return Err(refuse("is over 64 KiB; keep the data elsewhere and send a reference".into()));
    }
    let json = String::from_utf8(bytes)
        .map_err(|_| refuse("is not JSON: its encoding is not valid; save it as UTF-8".into()))?;
    match JobSpec::raw("", &json).args_error() {
        None => Ok(json),
        Some(fault) if lines::is_json(&json) => Err(refuse(format!("cannot be stored: {fault}"))),
        Some(fault) => Err(refuse(format!(
            "is not JSON: {fault}; give exactly one value, and send each message by itself"
        ))),
    }
}
