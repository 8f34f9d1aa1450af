//! TLS, beside what the real `psql` does with the same settings.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use winddown_core::Error;
use winddown_core::store::JobStore;
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::{Folder, Postgres, Program};

use self::Expected::{Connects, Refused, Stricter};
use crate::environment::{POOL, command, outcome, winddown};
use crate::support::*;

pub(crate) const AUTHORITY: &str = "-addext basicConstraints=critical,CA:TRUE";
pub(crate) const ADDRESS: &str = "-addext subjectAltName=IP:127.0.0.1";
const SIGNED: &str = "-CA ours.crt -CAkey ours.key";
/// With a configuration of its own, `openssl` adds no extension unasked.
const OPENSSL: &str = "[req]\ndistinguished_name = name\n[name]\n[ca]\ndefault_ca = own\n[own]\n\
    database = index\ncrlnumber = number\ndefault_md = sha256\ndefault_crl_days = 2\n";

/// Runs a line that is split at its spaces.
pub(crate) fn run(folder: &Folder, line: &str) -> Result<()> {
    let mut words = line.split_whitespace();
    let name = words.next().context("no program")?;
    let program = Program::find(name).with_context(|| format!("install {name}"))?;
    folder.write("openssl.cnf", OPENSSL)?;
    Program::new(program).args(words).run(folder)
}

/// Makes `name.crt` and `name.key`, which last for two days.
pub(crate) fn certificate(
    folder: &Folder,
    openssl: &str,
    name: &str,
    arguments: &[&str],
) -> Result<()> {
    folder.write(&format!("{name}.key"), "")?;
    // Before version 15, psql looks for an IP address only here.
    let subject = if name == "server" { "127.0.0.1" } else { name };
    let line = format!(
        "{openssl} req -config openssl.cnf -x509 -nodes -days 2 -subj /CN={subject} -newkey ec \
         -pkeyopt ec_paramgen_curve:prime256v1 -keyout {name}.key -out {name}.crt {}",
        arguments.join(" ")
    );
    run(folder, &line)
}

/// A server that shows `server.crt`, and takes no connection without TLS.
pub(crate) fn start(folder: Folder, login: &str, more: &[&str]) -> Result<Postgres> {
    let rules = folder.write("hba.conf", format!("hostssl all all 127.0.0.1/32 {login}\n"))?;
    let rules = format!("hba_file={}", rules.display());
    let settings = ["ssl=on", "ssl_cert_file=../server.crt", "ssl_key_file=../server.key", &rules];
    Postgres::start_in(folder, &[&settings, more].concat())
}

/// The authorities `ours` and `theirs`, and a certificate from `ours` for the server.
fn signed_folder() -> Result<Folder> {
    let folder = Folder::new()?;
    certificate(&folder, "openssl", "ours", &[AUTHORITY])?;
    certificate(&folder, "openssl", "theirs", &[AUTHORITY])?;
    certificate(&folder, "openssl", "server", &[SIGNED, ADDRESS])?;
    Ok(folder)
}

pub(crate) fn signed_server() -> Result<Postgres> {
    start(signed_folder()?, "md5", &[])
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Expected {
    /// So does `psql`.
    Connects,
    /// With these words. `psql` refuses too.
    Refused(&'static str),
    /// Refused with these words, whatever `psql` does.
    Stricter(&'static str),
}

/// Tries each set of settings in a URL, in the environment, and in the environment of a pool.
///
/// The server's folder is the home folder, and the system trusts `ours.crt` in it. A `psql` that
/// is older than `since` lacks what is tested, so only winddown is tried then.
pub(crate) fn compare(server: &Postgres, since: u32, cases: &[(&str, Expected)]) -> Result<()> {
    let (home, psql) = (server.server().folder().path(), Postgres::psql()?);
    let version = String::from_utf8(Command::new(&psql).arg("--version").output()?.stdout)?;
    let major = version.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    let comparable = major.context("no version")?.parse::<u32>()? >= since;

    let mut faults = Vec::new();
    for &(settings, expected) in cases {
        // A name in capitals is always a variable.
        let (fixed, either): (Vec<_>, Vec<_>) = (settings.split_whitespace())
            .partition(|setting| setting.starts_with(char::is_uppercase));
        for way in ["URL", "environment", "pool"] {
            let (url, variables) = match way {
                "URL" => (format!("postgres:///postgres?{}", either.join("&")), fixed.clone()),
                _ => ("postgres:///postgres".to_owned(), [&fixed[..], &either].concat()),
            };
            let attempt = |command: &mut Command| {
                for (name, value) in variables.iter().filter_map(|pair| pair.split_once('=')) {
                    let name = name.trim_start_matches("PG").replace('_', "").to_uppercase();
                    command.env(format!("PG{name}"), value);
                }
                command.envs((way == "pool").then_some((POOL, "1")));
                outcome(command.env("SSL_CERT_FILE", "ours.crt"))
            };
            let (connected, log) = attempt(&mut winddown(&url, server, home)?)?;
            let right = match expected {
                Connects => connected,
                Refused(words) | Stricter(words) => !connected && log.contains(words),
            };
            if !right {
                let error = log.find("Error: ").map_or("it connected", |at| &log[at..]);
                faults.push(format!("{settings} ({way}): not {expected:?}: {error}"));
            }
            if comparable && way != "pool" && !matches!(expected, Stricter(_)) {
                let mut psql = command(&psql, server, home)?;
                let (connected, log) = attempt(psql.args(["-Xw", "-c", "SELECT", &url]))?;
                if connected != matches!(expected, Connects) {
                    faults.push(format!("{settings} ({way}): psql differs: {log}"));
                }
            }
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

#[test]
fn a_file_of_authorities_is_all_that_is_trusted() -> Result<()> {
    let server = signed_server()?;
    server.server().folder().write("empty.crt", "")?;
    let cases = [
        ("", Connects),
        ("sslmode=require", Connects),
        ("sslmode=require sslrootcert=", Connects),
        ("sslmode=require sslrootcert=ours.crt", Connects),
        ("sslmode=verify-ca sslrootcert=ours.crt", Connects),
        ("sslmode=verify-full sslrootcert=ours.crt", Connects),
        ("sslmode=require sslrootcert=theirs.crt", Refused("UnknownIssuer")),
        ("sslmode=verify-ca sslrootcert=theirs.crt", Refused("UnknownIssuer")),
        ("sslmode=verify-full sslrootcert=theirs.crt", Refused("UnknownIssuer")),
        ("sslmode=verify-ca sslrootcert=ours.crt host=db.test hostaddr=127.0.0.1", Connects),
        (
            "sslmode=verify-full sslrootcert=ours.crt host=db.test hostaddr=127.0.0.1",
            Refused("not valid for name"),
        ),
        ("sslmode=verify-ca", Refused("sslrootcert")),
        ("sslmode=verify-full sslrootcert=empty.crt", Refused("empty.crt")),
        ("sslmode=verify-full sslrootcert=missing.crt", Refused("missing.crt")),
        ("sslmode=require sslrootcert=missing.crt", Stricter("missing.crt")),
        ("PGREQUIRESSL=1 sslrootcert=theirs.crt", Refused("UnknownIssuer")),
    ];
    compare(&server, 14, &cases)
}

#[test]
fn the_systems_authorities_serve_only_with_a_check_of_the_name() -> Result<()> {
    let server = signed_server()?;
    let cases = [
        ("sslrootcert=system", Connects),
        ("sslrootcert=system sslmode=verify-full", Connects),
        ("PGSSLROOTCERT=theirs.crt sslrootcert=system", Connects),
        ("sslrootcert=system host=db.test hostaddr=127.0.0.1", Refused("not valid for name")),
        ("sslrootcert=system sslmode=require", Refused("verify-full")),
        ("sslrootcert=system sslmode=verify-ca", Refused("verify-full")),
    ];
    compare(&server, 16, &cases)?;
    // Here psql would ask for a file.
    compare(&server, u32::MAX, &[("sslmode=verify-full", Connects)])
}

#[test]
fn revocations_and_the_files_in_the_home_folder_count() -> Result<()> {
    let server = signed_server()?;
    let folder = server.server().folder();
    folder.write("index", "")?;
    folder.write("number", "01\n")?;
    for task in ["-gencrl -out none.crl", "-revoke server.crt", "-gencrl -out server.crl"] {
        let authority = "openssl ca -config openssl.cnf -cert ours.crt -keyfile ours.key";
        run(folder, &format!("{authority} {task}"))?;
    }
    let cases = [
        ("sslmode=require sslrootcert=ours.crt sslcrl=none.crl", Connects),
        ("sslmode=require sslrootcert=ours.crt sslcrl=server.crl", Refused("Revoked")),
        ("sslmode=verify-full sslrootcert=ours.crt sslcrl=server.crl", Refused("Revoked")),
        ("sslmode=verify-full sslrootcert=ours.crt sslcrl=missing.crl", Stricter("missing.crl")),
        ("sslmode=verify-full sslrootcert=ours.crt sslcrl=ours.crt", Stricter("revocation")),
        ("sslmode=verify-full sslrootcert=system sslcrl=server.crl", Stricter("sslrootcert")),
        ("sslmode=verify-full sslrootcert=ours.crt sslcrldir=.", Stricter("sslcrl")),
    ];
    compare(&server, 14, &cases)?;
    // sqlx reads no revocations, so its pool is not borrowed even under verify-full.
    let url = "postgres:///postgres?sslmode=verify-full&sslrootcert=ours.crt";
    let mut child = winddown(url, &server, folder.path())?;
    let (connected, log) = outcome(child.env(POOL, "1").env("PGSSLCRL", "none.crl"))?;
    assert!(connected && log.contains("winddown opens its own"), "{log}");

    let file = |name: &str| folder.path().join(name);
    fs::create_dir(file(".postgresql"))?;
    fs::copy(file("theirs.crt"), file(".postgresql/root.crt"))?;
    let cases = [
        ("sslmode=require", Refused("root.crt")),
        ("sslmode=verify-full", Refused("root.crt")),
        ("sslmode=require sslrootcert=ours.crt", Connects),
    ];
    compare(&server, 15, &cases)?;
    fs::copy(file("ours.crt"), file(".postgresql/root.crt"))?;
    compare(&server, 15, &[("sslmode=verify-ca", Connects)])?;
    fs::copy(file("server.crl"), file(".postgresql/root.crl"))?;
    compare(&server, 15, &[("sslmode=require", Refused("Revoked"))])
}

#[test]
fn a_self_signed_certificate_can_be_its_own_authority() -> Result<()> {
    let folder = Folder::new()?;
    certificate(&folder, "openssl", "server", &[AUTHORITY, ADDRESS])?;
    certificate(&folder, "openssl", "theirs", &[AUTHORITY, ADDRESS])?;
    let cases = [
        ("sslmode=require sslrootcert=server.crt", Connects),
        ("sslmode=verify-full sslrootcert=server.crt", Connects),
        ("sslmode=require sslrootcert=theirs.crt", Refused("theirs.crt")),
        (
            "sslmode=verify-full sslrootcert=server.crt host=db.test hostaddr=127.0.0.1",
            Refused("not valid for name"),
        ),
    ];
    compare(&start(folder, "md5", &[])?, 14, &cases)
}

#[test]
fn an_authority_that_has_expired_is_not_trusted() -> Result<()> {
    let folder = Folder::new()?;
    certificate(&folder, "faketime -f -9d openssl", "ours", &[AUTHORITY])?;
    certificate(&folder, "openssl", "server", &[SIGNED, ADDRESS])?;
    let cases = [("sslmode=verify-full sslrootcert=ours.crt", Refused("valid today"))];
    compare(&start(folder, "md5", &[])?, 14, &cases)
}

#[test]
fn a_servers_own_certificate_is_trusted_only_between_its_dates() -> Result<()> {
    for openssl in ["faketime -f -9d openssl", "faketime -f +9d openssl"] {
        let folder = Folder::new()?;
        certificate(&folder, "openssl", "ours", &[AUTHORITY])?;
        certificate(&folder, openssl, "server", &[AUTHORITY, ADDRESS])?;
        let read = |name| fs::read_to_string(folder.path().join(name));
        folder.write("both.crt", read("ours.crt")? + &read("server.crt")?)?;
        let cases = [
            ("sslmode=verify-full sslrootcert=server.crt", Refused("valid today")),
            ("sslmode=verify-ca sslrootcert=both.crt", Refused("certificate")),
        ];
        compare(&start(folder, "md5", &[])?, 14, &cases)?;
    }
    Ok(())
}

#[test]
fn a_client_certificate_logs_in() -> Result<()> {
    let folder = signed_folder()?;
    certificate(&folder, "openssl", "postgres", &[SIGNED, ADDRESS])?;
    // psql takes no key that another user owns.
    fs::copy(folder.path().join("postgres.key"), folder.path().join("own.key"))?;
    let cases = [
        ("sslmode=require sslcert=postgres.crt sslkey=own.key", Connects),
        ("sslmode=require sslrootcert=ours.crt sslcert=postgres.crt sslkey=own.key", Connects),
        ("sslmode=require sslrootcert=ours.crt sslcert=postgres.crt", Refused("sslkey")),
        ("sslmode=require sslrootcert=ours.crt", Refused("client certificate")),
    ];
    compare(&start(folder, "cert", &["ssl_ca_file=../ours.crt"])?, 14, &cases)
}

#[test]
fn a_setting_that_asks_for_safety_never_leads_to_clear_text() -> Result<()> {
    let server = Postgres::start()?;
    let cases = [
        ("", Connects),
        ("channel_binding=prefer gssencmode=disable ssl_min_protocol_version=TLSv1.2", Connects),
        ("PGCHANNELBINDING=require channel_binding=disable", Connects),
        ("PGSSLMODE=verify_full sslmode=disable", Connects),
        ("PGREQUIRESSL=1 sslmode=prefer", Connects),
        ("PGREQUIRESSL=1", Refused("does not support TLS")),
        ("sslmode=require sslrootcert=any.crt", Refused("does not support TLS")),
        ("sslmode=verify_full", Refused("verify_full")),
        ("sslmode=", Refused("mode")),
        ("channel_binding=require", Refused("sslmode=verify-full")),
        ("channel_binding=required", Refused("disable, prefer or require")),
        ("gssencmode=require", Refused("GSSAPI")),
        ("service=jobs", Refused("service file")),
        ("PGHOSTADDR=none", Refused("PGHOSTADDR")),
        ("requirepeer=nobody", Stricter("socket")),
        ("ssl_min_protocol_version=TLSv1.3", Stricter("on the server")),
        ("sslsni=0", Stricter("host name")),
    ];
    compare(&server, 14, &cases)?;
    let cases = [
        ("require_auth=scram-sha-256", Refused("sslmode=verify-full")),
        ("sslcertmode=require", Refused("sslcert")),
        ("sslrootcert=system", Refused("does not support TLS")),
    ];
    compare(&server, 16, &cases)?;
    compare(&server, 17, &[("sslnegotiation=direct", Refused("sslmode"))])
}

#[test]
fn a_unix_socket_needs_no_tls_but_a_valid_port() -> Result<()> {
    let folder = Folder::new()?;
    let path = folder.path().display().to_string();
    let server = Postgres::start_in(folder, &[&format!("unix_socket_directories={path}")])?;
    compare(&server, 14, &[(&format!("host={path} sslmode=verify-full"), Connects)])?;
    compare(&server, 14, &[(&format!("host={path} hostaddr=127.0.0.1"), Stricter("hostaddr"))])?;
    // In this folder, the default port cannot lead to another server.
    compare(&server, 14, &[(&format!("host={path} PGPORT=none"), Stricter("PGPORT"))])
}

#[tokio::test]
async fn a_checked_connection_carries_much_and_ends_with_either_side() -> Result<()> {
    let server = signed_server()?;
    let root = server.server().folder().path().join("ours.crt");
    let url = format!("{}?sslmode=require&sslrootcert={}", server.url(), root.display());
    let named = "pg_stat_activity WHERE application_name = 'our app'";
    let url = with_parameter(&url, "application_name", "our app");
    // It sends no hint, which could be the first to find its connection closed.
    let store = PostgresStore::builder().poll_only(true).connect(&url).await?;
    store.counts(&[]).await?;
    assert_eq!(count(&server.url(), named).await?, 1);

    let mut large = job();
    large.args = format!("\"{}\"", "x".repeat(4 << 20));
    let id = soon("the enqueue", add(&store, large.clone())).await??;
    assert!(soon("the job", store.job(id)).await??.context("no job")?.args == large.args);

    server.server().restart()?;
    let error = soon("the error", store.counts(&[])).await?.unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }), "{error}");
    let worker = join(&PostgresStore::connect(&url).await?).await?;
    drop((store, worker));
    until("the connections to close", async || Ok(count(&server.url(), named).await? == 0)).await
}

#[tokio::test]
async fn every_connection_uses_tls_and_checks_the_certificate() -> Result<()> {
    let server = signed_server()?;
    let file = |name: &str| server.server().folder().path().join(name);
    let (ours, theirs) = (file("ours.crt"), file("theirs.crt"));
    let verified = |root: &PathBuf| {
        let url = with_parameter(&server.url(), "sslmode", "verify-full");
        with_parameter(&url, "sslrootcert", &root.to_string_lossy())
    };

    let store = PostgresStore::connect(&verified(&ours)).await?;
    let listening = join(&store).await?;
    exercise(&store).await?;
    soon("a hint", listening.wait()).await?;

    for (url, cause) in [
        (verified(&theirs), "UnknownIssuer"),
        (verified(&ours).replace("@127.0.0.1", "@localhost") + "&hostaddr=127.0.0.1", "not valid"),
        (verified(&ours.with_extension("missing")), "ours.missing"),
        (with_parameter(&server.url(), "sslmode", "disable"), "no encryption"),
    ] {
        let error = PostgresStore::connect(&url).await.unwrap_err();
        assert!(matches!(error, Error::Store { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn requiring_tls_of_a_server_without_it_is_an_error() -> Result<()> {
    let server = Postgres::start()?;
    let url = with_parameter(&server.url(), "sslmode", "require");
    let error = PostgresStore::connect(&url).await.unwrap_err();
    assert!(matches!(error, Error::Store { .. }));
    assert!(error.to_string().contains("does not support TLS"), "{error}");
    Ok(())
}
