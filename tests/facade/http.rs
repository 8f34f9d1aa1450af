//! Just enough of an HTTP client to stop halfway through a request.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::examples::PATIENCE;

pub(crate) struct Connection(TcpStream);

impl Connection {
    /// Sends a request line, with any further headers.
    pub(crate) async fn open(address: SocketAddr, head: &str) -> Result<Self> {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(format!("{head}\r\nhost: test\r\n\r\n").as_bytes()).await?;
        Ok(Self(stream))
    }

    /// Returns once the route is waiting for the body.
    pub(crate) async fn begin_post(address: SocketAddr, path: &str, body: &str) -> Result<Self> {
        let headers = "connection: close\r\nexpect: 100-continue";
        let head = format!("POST {path} HTTP/1.1\r\n{headers}\r\ncontent-length: {}", body.len());
        let mut connection = Self::open(address, &head).await?;
        connection.read_until("100 Continue\r\n\r\n").await?;
        Ok(connection)
    }

    pub(crate) async fn finish_post(&mut self, body: &str) -> Result<(u16, String)> {
        self.0.write_all(body.as_bytes()).await?;
        self.answer().await
    }

    pub(crate) async fn read_until(&mut self, text: &str) -> Result<()> {
        let mut read = Vec::new();
        while !read.ends_with(text.as_bytes()) {
            read.push(timeout(PATIENCE, self.0.read_u8()).await??);
        }
        Ok(())
    }

    /// All that comes until the server closes the connection.
    pub(crate) async fn rest(&mut self) -> Result<String> {
        let mut text = String::new();
        timeout(PATIENCE, self.0.read_to_string(&mut text)).await??;
        Ok(text)
    }

    async fn answer(&mut self) -> Result<(u16, String)> {
        let text = self.rest().await?;
        let (head, body) = text.split_once("\r\n\r\n").context("no answer")?;
        Ok((head.split(' ').nth(1).context("no status")?.parse()?, body.to_owned()))
    }
}

pub(crate) async fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let head = format!("GET {path} HTTP/1.1\r\nconnection: close");
    Connection::open(address, &head).await?.answer().await
}

/// Asks until the answer has this status, and gives its body. An answer that tells of a blocked
/// runtime is passed over, since a loaded machine can make that true at any moment.
pub(crate) async fn until_status(address: SocketAddr, path: &str, wanted: u16) -> Result<String> {
    let asking = async {
        loop {
            match get(address, path).await? {
                (status, body) if status == wanted && !body.contains("blocked") => return Ok(body),
                _ => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    timeout(PATIENCE, asking).await?
}
