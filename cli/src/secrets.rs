//! Keeps the store's passwords out of jobs, the log and the list of processes.

use std::env;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use percent_encoding::percent_decode_str;

use crate::output::note;
use crate::store::URL_VARIABLE;

const MASK: &[u8] = b"***";

/// Each way in which a program may well print a password.
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub(crate) fn of(url: &str) -> Self {
        let mut forms = passwords(url);
        if url.trim_start().to_ascii_lowercase().starts_with("postgres") {
            forms.extend(env::var("PGPASSWORD").ok().filter(|password| !password.is_empty()));
        }
        let in_json = |form: &String| {
            let quoted = serde_json::Value::from(form.as_str()).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        forms.extend(forms.iter().map(in_json).collect::<Vec<_>>());
        forms.sort();
        forms.dedup();
        Self(forms)
    }

    pub(crate) fn longest(&self) -> usize {
        self.0.iter().map(String::len).max().unwrap_or(0)
    }

    pub(crate) fn are_in(&self, text: &str) -> bool {
        self.0.iter().any(|form| text.contains(form))
    }

    /// `bytes[start..]` with a mask for each password, and for the end of one that begins earlier.
    pub(crate) fn mask(&self, bytes: &[u8], start: usize) -> Vec<u8> {
        let mut hidden = vec![false; bytes.len()];
        self.find(bytes).for_each(|place| hidden[place].fill(true));
        let mut masked = Vec::new();
        for at in start..bytes.len() {
            if !hidden[at] {
                masked.push(bytes[at]);
            } else if at == start || !hidden[at - 1] {
                masked.extend(MASK);
            }
        }
        masked
    }

    fn find(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().flat_map(move |form| {
            let starts = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(form.as_bytes()));
            starts.map(|at| at..at + form.len())
        })
    }
}

/// A URL's passwords, as written and decoded. General parsers refuse Redis's lists of hosts.
fn passwords(url: &str) -> Vec<String> {
    let Some((_, rest)) = url.split_once("://") else { return Vec::new() };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let login = rest.rsplit_once('@').map_or("", |(login, _)| login);
    let (user, password) = login.split_once(':').unwrap_or_default();
    // As in postgres:postgres. The word alone gives nothing away, and is common in output.
    let password = if password == user && !user.is_empty() { login } else { password };

    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut forms = vec![password.to_owned(), decode(password)];
    for (name, value) in query.split('&').filter_map(|parameter| parameter.split_once('=')) {
        if decode(name).ends_with("password") {
            forms.extend([value.to_owned(), decode(&value.replace('+', " "))]);
        }
    }
    forms.retain(|form| !form.is_empty());
    forms
}

/// If the arguments hold a secret, runs this command again with it in the environment, which other
/// users cannot read. The arguments must have been parsed without fault.
pub(crate) fn leave_command_line() {
    let mut args: Vec<_> = env::args_os().collect();
    let url = take_option(&mut args, "--url");
    let token = take_option(&mut args, "--token");
    let has_password = url.iter().any(|url| !passwords(&url.to_string_lossy()).is_empty());
    let (true, [name, args @ ..]) = (has_password || token.is_some(), args.as_slice()) else {
        return;
    };
    let variables = [(URL_VARIABLE, url), ("WINDDOWN_DASHBOARD_TOKEN", token)];
    let variables = variables.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let error = match env::current_exe() {
        Ok(path) => Command::new(path).arg0(name).args(args).envs(variables).exec(),
        Err(error) => error,
    };
    note(format!(
        "could not hide the arguments from other users: {error}; give secrets in the environment"
    ));
}

/// Removes an option wherever it stands before `--`, and gives its last value.
fn take_option(args: &mut Vec<OsString>, option: &str) -> Option<OsString> {
    let (mut given, mut value) = (std::mem::take(args).into_iter(), None);
    while let Some(arg) = given.next() {
        match arg.as_bytes().strip_prefix(option.as_bytes()) {
            Some([]) => value = given.next(),
            Some([b'=', text @ ..]) => value = Some(std::ffi::OsStr::from_bytes(text).into()),
            _ if arg == "--" => args.extend([arg].into_iter().chain(&mut given)),
            _ => args.push(arg),
        }
    }
    value
}
