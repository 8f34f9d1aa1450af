//! Who may use a store's files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context as _, Result};
use winddown_sqlite::SqliteStore;

use crate::support::{beside, join};

/// With a worker at work: the modes of the file, its `-wal` and `-shm`, the folder and a lock file.
async fn modes(path: &Path) -> Result<String> {
    let _worker = join(&SqliteStore::builder(path).connect().await?).await?;
    let path = path.canonicalize()?;
    let mut paths = Vec::from(["", "-wal", "-shm", "-workers"].map(|end| beside(&path, end)));
    paths.push(paths[3].read_dir()?.next().context("no lock file")??.path());
    let mode = |path| Ok(format!("{:o}", fs::metadata(path)?.permissions().mode() & 0o777));
    Ok(paths.iter().map(mode).collect::<Result<Vec<_>>>()?.join(" "))
}

#[tokio::test]
async fn a_new_store_is_for_its_owner_alone() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let link = folder.path().join("link.db");
    symlink("target.db", &link)?;
    for path in [folder.path().join("jobs.db"), link] {
        assert_eq!(modes(&path).await?, "600 600 600 700 600");
    }
    Ok(())
}

#[tokio::test]
async fn a_file_that_exists_keeps_its_mode_and_passes_it_on() -> Result<()> {
    for (mode, expected) in [(0o660, "660 660 660 770 660"), (0o644, "644 644 644 755 644")] {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("jobs.db");
        fs::write(&path, "")?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        assert_eq!(modes(&path).await?, expected);
    }
    Ok(())
}
