//! Carries the proxy's connections. Each direction reads ahead into a queue, so that time spent in
//! the queue is latency and a request outlives its client.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::switch::{Direction, Held, Mode, Switch};

const CHUNK_BYTES: usize = 64 * 1024;
/// With this many chunks in flight one way, the sender has to wait.
const QUEUE_CHUNKS: usize = 4096;

pub(super) async fn accept(
    listener: TcpListener,
    upstream: watch::Receiver<Vec<SocketAddr>>,
    switch: Switch,
) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // The client gave up, or descriptors ran out. Either may pass.
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let connection = Connection { number: switch.connect(), switch: switch.clone() };
        let upstream = upstream.borrow().clone();
        tokio::spawn(async move {
            // An error reaches the client as a closed connection.
            tokio::select! {
                biased;
                () = connection.switch.severed(connection.number) => {}
                _ = connection.carry(client, &upstream) => {}
            }
        });
    }
}

struct Connection {
    number: u64,
    switch: Switch,
}

impl Connection {
    async fn carry(&self, mut client: TcpStream, upstream: &[SocketAddr]) -> io::Result<()> {
        self.switch.passable(self.number).await;
        let mut server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let (requests_in, requests_out) = mpsc::channel(QUEUE_CHUNKS);
        let (replies_in, replies_out) = mpsc::channel(QUEUE_CHUNKS);
        // What `send_requests` returns is kept until the server has closed as well.
        tokio::join!(
            read_requests(from_client, requests_in),
            self.send_requests(requests_out, to_server),
            self.read_replies(from_server, replies_in),
            self.send_replies(replies_out, to_client),
        );
        Ok(())
    }

    /// Returns the hold on the last request, if the client closed behind it.
    async fn send_requests(
        &self,
        mut queue: mpsc::Receiver<Vec<u8>>,
        mut server: WriteHalf<'_>,
    ) -> Option<Held> {
        let mut held = None;
        while let Some(chunk) = queue.recv().await {
            if let Some(hold) = self.switch.hold() {
                held.insert(hold).let_through().await;
            }
            self.send(Direction::Request, &chunk, &mut server).await.ok()?;
            if queue.is_empty() && !queue.is_closed() {
                held = None;
            }
        }
        self.close(server).await;
        held
    }

    async fn read_replies(&self, mut from: ReadHalf<'_>, queue: mpsc::Sender<(Instant, Vec<u8>)>) {
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut lost = false;
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let faults = self.switch.faults();
            lost |= faults.mode == Mode::DropReplies;
            if !lost {
                // Reading goes on after the client has gone, so that the server can finish.
                let chunk = (Instant::now() + faults.latency, buffer[..length].to_vec());
                lost = queue.send(chunk).await.is_err();
            }
        }
    }

    async fn send_replies(
        &self,
        mut queue: mpsc::Receiver<(Instant, Vec<u8>)>,
        mut client: WriteHalf<'_>,
    ) {
        while let Some((due, chunk)) = queue.recv().await {
            // Even a sleep that is already over would cost a tick of the timer.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            if self.send(Direction::Reply, &chunk, &mut client).await.is_err() {
                return;
            }
        }
        self.close(client).await;
    }

    async fn send(
        &self,
        direction: Direction,
        mut bytes: &[u8],
        to: &mut WriteHalf<'_>,
    ) -> io::Result<()> {
        while !bytes.is_empty() {
            let (crossed, rest) = bytes.split_at(self.switch.cross(direction, bytes.len()).await);
            self.switch.passable(self.number).await;
            to.write_all(crossed).await?;
            bytes = rest;
        }
        Ok(())
    }

    async fn close(&self, mut peer: WriteHalf<'_>) {
        self.switch.passable(self.number).await;
        // This fails only if the peer has already gone.
        _ = peer.shutdown().await;
    }
}

async fn read_requests(mut from: ReadHalf<'_>, queue: mpsc::Sender<Vec<u8>>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        if queue.send(buffer[..length].to_vec()).await.is_err() {
            return;
        }
    }
}
