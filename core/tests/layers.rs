//! The modules of this crate import only from those beneath them.

use std::fs;
use std::path::Path;

/// From the bottom up.
const LAYERS: &str = "time text id state error check json thread log retry \
                      job stop store supervisor client run worker";

/// `Middleware` wraps both enqueues and runs, and is added to a client.
const THE_ONE_LOOP: (&str, &str) = ("client/middleware.rs", "use crate::run::Context;");

fn layer(module: &str) -> Option<usize> {
    LAYERS.split(' ').position(|layer| layer == module)
}

/// The word that `text` begins with.
fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

fn check(root: &Path, path: &Path, faults: &mut Vec<String>) -> anyhow::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| check(root, &entry?.path(), faults));
    }
    let file = path.strip_prefix(root)?.to_string_lossy().replace('\\', "/");
    if file == "lib.rs" || !file.ends_with(".rs") {
        return Ok(());
    }
    let Some(own) = layer(first_word(&file)) else {
        anyhow::bail!("{file} is in no layer; add its module to LAYERS");
    };
    // This many steps up lead to the crate's root.
    let to_root = "super::".repeat(file.trim_end_matches("/mod.rs").split('/').count());
    for line in fs::read_to_string(path)?.lines() {
        if line.trim_start().starts_with("//") || (file.as_str(), line) == THE_ONE_LOOP {
            continue;
        }
        let climbs = line.starts_with("use ") && line.contains(&to_root);
        let mut targets = line.split("crate::").skip(1).map(|path| layer(first_word(path)));
        if climbs || targets.any(|target| target.is_none_or(|target| target > own)) {
            faults.push(format!("{file}: {}", line.trim()));
        }
    }
    Ok(())
}

#[test]
fn imports_point_down_and_name_the_owning_module() -> anyhow::Result<()> {
    let (root, mut faults) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    check(&root, &root, &mut faults)?;
    assert!(faults.is_empty(), "write crate::MODULE::Name, of an earlier layer: {faults:#?}");
    Ok(())
}
