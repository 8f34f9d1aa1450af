use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, PipeWriter};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A temporary folder that belongs to the user whom servers run as.
///
/// It is removed when it is dropped or this process ends, once every program started in it has
/// ended.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    owner: Option<Owner>,
    /// The guardian removes the folder when every copy of this is closed.
    keep: Option<PipeWriter>,
    guardian: Child,
}

#[derive(Clone, Copy, Debug)]
struct Owner {
    user: u32,
    group: u32,
}

impl Folder {
    /// Makes an empty folder in the system's temporary directory.
    pub fn new() -> Result<Self> {
        let owner = rustix::process::geteuid().is_root().then(nobody).transpose()?;
        let (kept, keep) = io::pipe()?;
        let mut guardian = Command::new("sh")
            .args(["-c", include_str!("folder.sh"), "winddown-folder"])
            .arg(std::env::temp_dir())
            .stdin(kept)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // Ctrl-C, or a kill of the test's group, must not reach it.
            .process_group(0)
            .spawn()
            .context("could not run sh")?;
        let mut line = String::new();
        BufReader::new(guardian.stdout.take().context("sh has no output")?).read_line(&mut line)?;
        let folder = Self { path: line.trim_end().into(), owner, keep: Some(keep), guardian };
        ensure!(!line.is_empty(), "could not make a folder in {:?}", std::env::temp_dir());
        folder.give(&folder.path)?;
        Ok(folder)
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file that the server alone can read and change, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::write(&path, contents).with_context(|| format!("could not write {path:?}"))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        self.give(&path)?;
        Ok(path)
    }

    /// A shell that runs in the folder as its owner, and whose standard output keeps the folder.
    pub(super) fn shell(&self) -> Result<Command> {
        let keep = self.keep.as_ref().context("the folder is being removed")?;
        let mut shell = Command::new("sh");
        shell.current_dir(&self.path).stdout(keep.try_clone()?);
        if let Some(Owner { user, group }) = self.owner {
            shell.uid(user).gid(group);
        }
        Ok(shell)
    }

    fn give(&self, path: &Path) -> Result<()> {
        let Some(Owner { user, group }) = self.owner else { return Ok(()) };
        chown(path, Some(user), Some(group)).with_context(|| format!("could not chown {path:?}"))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.keep = None;
        if let Err(error) = self.guardian.wait() {
            eprintln!("could not wait for {:?} to be removed: {error}", self.path);
        }
    }
}

fn nobody() -> Result<Owner> {
    let id = |flag| -> Result<u32> {
        let output = Command::new("id").args([flag, "nobody"]).output()?;
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    };
    let advice = "test servers do not run as root: add the user `nobody`, or test as another user";
    Ok(Owner { user: id("-u").context(advice)?, group: id("-g").context(advice)? })
}
