//! The password file.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use winddown_testkit::servers::{Folder, Postgres};

use crate::environment::{command, outcome, winddown};
use crate::support::*;

#[tokio::test]
async fn the_password_file_is_read_as_psql_reads_it_and_never_logged() -> Result<()> {
    let (server, home) = (Postgres::start()?, Folder::new()?);
    let create = r"SET password_encryption = 'md5'; ALTER ROLE postgres PASSWORD 'quokka:\fish'";
    execute(&server.url(), create).await?;
    let (port, password) = (server.server().port(), r"quokka\:\\fish");
    let right = format!("127.0.0.1:{port}:postgres:postgres:{password}");
    for (text, mode, connects, says) in [
        (format!("*:*:*:{password}\n{right}\n"), 0o600, true, "line=1"),
        (format!("# {password}\n\n{password}\r\n*:*:*:*:{password}\r\n"), 0o600, true, "line=3"),
        (format!("*:1:*:*:a\n*:*:app:*:b\n*:*:*:\\*:c\n{right}:more"), 0o600, true, ""),
        (format!("*:*:*:*:quokka\n{right}"), 0o600, false, "password authentication"),
        (right.clone(), 0o640, false, "chmod"),
    ] {
        let file = home.write(".pgpass", &text)?;
        set_permissions(&file, Permissions::from_mode(mode))?;
        // With no name, the database is the user's.
        let mut psql = command(&Postgres::psql()?, &server, home.path())?;
        psql.env_remove("PGPASSWORD").env("PGPASSFILE", &file).args(["-Xw", "-c", "SELECT"]);
        assert_eq!(outcome(&mut psql)?.0, connects, "psql with {text}");

        for variable in [("PGPASSFILE", file.as_path()), ("HOME", home.path())] {
            let mut child = winddown("postgres://", &server, home.path())?;
            child.env_remove("PGPASSWORD").env("HOME", home.path().join("none")).envs([variable]);
            let (connected, log) = outcome(&mut child)?;
            assert!(!log.contains("quokka") && !log.contains("fish"), "{text} gave: {log}");
            assert!(connected == connects && log.contains(says), "{text} gave: {log}");
        }
    }
    Ok(())
}
