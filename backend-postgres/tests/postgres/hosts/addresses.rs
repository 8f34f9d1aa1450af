//! A name with several addresses, and a URL with several hosts.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;
use url::Url;
use winddown_core::Error;
use winddown_core::store::JobStore;
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::{Folder, Port, Postgres};

use super::front::{Answer, Front};
use crate::environment::{command, outcome, winddown};
use crate::support::*;

/// Makes an address drop packets, by filling the backlog of a listener that accepts nothing.
async fn drop_packets(address: SocketAddr) -> Result<(TcpListener, Vec<TcpStream>)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(address)?;
    let (listener, mut backlog) = (socket.listen(1)?, Vec::new());
    while let Ok(stream) = timeout(Duration::from_millis(500), TcpStream::connect(address)).await {
        backlog.push(stream?);
    }
    Ok((listener, backlog))
}

fn host(url: &str) -> String {
    format!("127.0.0.1:{}", Url::parse(url).unwrap().port().unwrap())
}

/// `url`, with another host before its own.
fn after(first: &str, url: &str) -> String {
    url.replace('@', &format!("@{first},"))
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_whose_first_address_drops_packets_leads_to_its_second() -> Result<()> {
    let (server, home) = (Postgres::start()?, Folder::new()?);
    let _first = drop_packets(([127, 0, 0, 2], server.server().port()).into()).await?;
    // With the library, this file takes the place of /etc/hosts.
    let hosts = home.write("hosts", "127.0.0.2 localhost\n127.0.0.1 localhost\n")?;
    let url = "postgres://localhost/postgres";
    let mut psql = command(&Postgres::psql()?, &server, home.path())?;
    psql.args(["-Xw", "-c", "SELECT", url]).env("PGCONNECT_TIMEOUT", "2");
    for mut program in [psql, winddown(url, &server, home.path())?] {
        program.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", &hosts);
        let (connected, log) = outcome(&mut program)?;
        assert!(!log.contains("LD_PRELOAD"), "install libnss-wrapper: {log}");
        assert!(connected, "{:?}: {log}", program.get_program());
    }
    Ok(())
}

#[tokio::test]
async fn the_host_that_answered_is_tried_first_from_then_on() -> Result<()> {
    let database = Database::new().await?;
    let silent = Front::start(&database.url, Answer::Hold).await?;
    let store = PostgresStore::connect(&after(&host(&silent.url), &database.url)).await?;
    silent.answer(Answer::Refuse("Tenant or user not found"));
    let worker = join(&store).await?;
    exercise(&store).await?;
    soon("a hint", worker.wait()).await.map(drop)
}

#[tokio::test]
async fn of_several_hosts_the_one_that_takes_writes_is_used() -> Result<()> {
    let (old, new, closed) = (Postgres::start()?, Postgres::start()?, Port::reserve()?);
    let take_writes = async |server: &Postgres, takes: bool| {
        let set = format!(
            "SET transaction_read_only = off; ALTER ROLE app SET default_transaction_read_only = {}",
            !takes
        );
        execute(&server.url(), &set).await
    };
    for server in [&old, &new] {
        execute(&server.url(), "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'app'").await?;
        PostgresStore::connect(&server.url()).await?;
    }
    take_writes(&new, false).await?;
    let alone = with_login(&new.url(), "app", "app");
    let demanding = with_parameter(&alone, "target_session_attrs", "read-write");
    let error = PostgresStore::connect(&demanding).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }), "{error}");

    let others = format!("127.0.0.1:{},{}", closed.number(), host(&new.url()));
    let url = after(&others, &with_login(&old.url(), "app", "app"));
    let store = PostgresStore::builder().poll_only(true).connect(&url).await?;
    enqueue(&store).await?;
    assert_eq!(count(&old.url(), "winddown.jobs").await?, 1);

    drop(old);
    assert!(store.counts(&[]).await.is_err());
    let error = store.counts(&[]).await.unwrap_err().to_string();
    assert!(error.contains("read-only") && error.contains("refused"), "{error}");
    take_writes(&new, true).await?;
    enqueue(&store).await?;
    assert_eq!(count(&new.url(), "winddown.jobs").await?, 1);
    Ok(())
}

#[test]
fn lists_of_hosts_and_ports_are_read_as_psql_reads_them() -> Result<()> {
    let (server, home, closed) = (Postgres::start()?, Folder::new()?, Port::reserve()?);
    let ports = format!("{},{}", closed.number(), server.server().port());
    let nowhere = home.path().display();
    for (query, port, connects) in [
        (format!("host=127.0.0.1,127.0.0.1&port={ports}"), None, true),
        ("host=127.0.0.1,127.0.0.1".to_owned(), Some(&ports), true),
        (format!("host={nowhere},127.0.0.1"), None, true),
        ("host=a.test,b.test&hostaddr=127.0.0.1,127.0.0.1".to_owned(), Some(&ports), true),
        ("host=127.0.0.1,127.0.0.1,127.0.0.1".to_owned(), Some(&ports), false),
        ("host=127.0.0.1,127.0.0.1&hostaddr=127.0.0.1".to_owned(), None, false),
    ] {
        let url = format!("postgres:///postgres?{query}");
        let mut psql = command(&Postgres::psql()?, &server, home.path())?;
        psql.args(["-Xw", "-c", "SELECT", &url]);
        for mut program in [psql, winddown(&url, &server, home.path())?] {
            let (connected, log) = outcome(program.envs(port.map(|port| ("PGPORT", port))))?;
            assert_eq!(connected, connects, "{:?} with {query}: {log}", program.get_program());
        }
    }
    Ok(())
}

#[test]
fn hostaddr_alone_is_used_although_there_is_a_local_socket() -> Result<()> {
    let (server, home) = (Postgres::start()?, Folder::new()?);
    let mut child = winddown("postgres:///postgres?hostaddr=127.0.0.1", &server, home.path())?;
    // The driver looks only whether the file is there.
    let socket = format!("/tmp/.s.PGSQL.{}", server.server().port());
    std::fs::File::create_new(&socket)?;
    let result = outcome(child.env_remove("PGHOST"));
    std::fs::remove_file(socket)?;
    let (connected, log) = result?;
    assert!(connected, "{log}");
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_whose_first_address_is_read_only_leads_to_its_second() -> Result<()> {
    if let Some(url) = child_url() {
        let store = PostgresStore::connect(&url).await?;
        let error = enqueue(&store).await.unwrap_err();
        assert!(error.to_string().contains("read-only"), "{error}");
        return enqueue(&store).await.map(drop);
    }
    let (primary, standby, home) = (Postgres::start()?, Postgres::start()?, Folder::new()?);
    for server in [&primary, &standby] {
        execute(&server.url(), "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'app'").await?;
        PostgresStore::connect(&server.url()).await?;
    }
    execute(&standby.url(), "ALTER ROLE app SET default_transaction_read_only = on").await?;
    let first = TcpListener::bind(("127.0.0.2", primary.server().port())).await?;
    let forward = async {
        loop {
            let (mut client, _) = first.accept().await?;
            let mut server = TcpStream::connect(host(&standby.url())).await?;
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    };

    let hosts = home.write("hosts", "127.0.0.2 localhost\n127.0.0.1 localhost\n")?;
    let test = std::thread::current().name().context("not on a test's thread")?.to_owned();
    let mut child = command(&std::env::current_exe()?, &primary, home.path())?;
    child.args(["--exact", &test, "--nocapture"]);
    child.env(CHILD_VARIABLE, "postgres://app:app@localhost/postgres");
    child.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", &hosts);
    let (enqueued, log) = tokio::select! {
        failed = forward => return failed,
        ended = tokio::task::spawn_blocking(move || outcome(&mut child)) => ended??,
    };
    assert!(enqueued, "{log}");
    assert_eq!(count(&primary.url(), "winddown.jobs").await?, 1);
    Ok(())
}
