use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ports that systems hand out by themselves, so that no outgoing connection takes a
/// server's port while it is down.
const PORTS: Range<u16> = 12_000..32_000;

/// A TCP port of 127.0.0.1 that was free, and that no other test takes until this is dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock, and leaves the TCP port to the server.
    _lock: UdpSocket,
}

impl Port {
    /// Reserves a port at random.
    pub fn reserve() -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed());
        let reserve = |number| {
            let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _lock: lock })
        };
        (0..100).find_map(|_| reserve(random.u16(PORTS))).context("no free port on 127.0.0.1")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}

/// Differs between processes even if a test has seeded the thread's generator.
fn seed() -> u64 {
    fastrand::u64(..) ^ u64::from(std::process::id())
}
