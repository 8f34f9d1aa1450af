//! A TCP relay on loopback that delays a server's replies, and counts its requests.
//!
//! It uses threads, because tokio's timer rounds a sleep up to the next millisecond.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::sync_channel;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::Result;

const CHUNK_BYTES: usize = 256 * 1024;
const CHUNKS_IN_FLIGHT: usize = 256;
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// Reads from clients. While they are nearly idle, that is one for each round trip.
static REQUESTS: AtomicU64 = AtomicU64::new(0);

/// Blocks until the process is killed.
pub(crate) fn run(server_port: u16, delay: Duration) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("listening {}", listener.local_addr()?.port());
    spawn(|| {
        loop {
            println!("requests {}", REQUESTS.load(Ordering::Relaxed));
            sleep(REPORT_INTERVAL);
        }
    });
    loop {
        let (client, _) = listener.accept()?;
        link(client, TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?, delay)?;
    }
}

fn link(client: TcpStream, server: TcpStream, delay: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut to_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    // Reading goes on during a sleep, so a long reply is delayed once and not once for each chunk.
    let (replies, delayed) = sync_channel(CHUNKS_IN_FLIGHT);
    pump(move || {
        each_chunk(client, |chunk| {
            REQUESTS.fetch_add(1, Ordering::Relaxed);
            to_server.write_all(chunk)
        })
        .and(to_server.shutdown(Shutdown::Write))
    });
    pump(move || {
        each_chunk(server, |chunk| {
            replies.send((Instant::now() + delay, chunk.to_vec())).map_err(io::Error::other)
        })
    });
    pump(move || {
        for (due, chunk) in delayed {
            sleep(due.saturating_duration_since(Instant::now()));
            to_client.write_all(&chunk)?;
        }
        to_client.shutdown(Shutdown::Write)
    });
    Ok(())
}

fn pump(work: impl FnOnce() -> io::Result<()> + Send + 'static) {
    spawn(|| work().unwrap_or_else(|error| eprintln!("a connection ended: {error}")));
}

fn each_chunk(
    mut from: TcpStream,
    mut pass_on: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => pass_on(&buffer[..length])?,
        }
    }
}
