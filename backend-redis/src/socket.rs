//! Opens a TCP connection to whichever of a host's addresses answers.

use std::io;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, ToSocketAddrs, lookup_host};
use winddown_core::store::first_to_succeed;

/// How long a node or an address may be silent before the next is tried as well.
pub(crate) const HEAD_START: Duration = Duration::from_millis(150);

/// Keeps gateways from forgetting an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(crate) async fn open(host: impl ToSocketAddrs) -> io::Result<TcpStream> {
    let attempts = lookup_host(host).await?.map(TcpStream::connect::<SocketAddr>).collect();
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    let search = first_to_succeed(attempts, HEAD_START, |error| {
        failure = error;
        ControlFlow::Continue(())
    });
    let socket = search.await.ok_or(failure)?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(socket)
}

// Other systems may refuse a connection to a full listener, where Linux drops its packets.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn the_second_address_is_tried_when_the_first_drops_packets() -> anyhow::Result<()> {
        let full = TcpSocket::new_v4()?;
        full.bind("127.0.0.2:0".parse()?)?;
        let (full, live) = (full.listen(0)?, TcpListener::bind("127.0.0.1:0").await?);
        let addresses = [full.local_addr()?, live.local_addr()?];
        let mut backlog = Vec::new();
        let one_more = || timeout(Duration::from_millis(300), TcpStream::connect(addresses[0]));
        while let Ok(socket) = one_more().await {
            backlog.push(socket?);
        }

        let socket = timeout(Duration::from_secs(30), open(&addresses[..])).await??;
        assert_eq!(socket.peer_addr()?, addresses[1]);
        Ok(())
    }
}
