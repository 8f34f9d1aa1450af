mod connection;
mod switch;
#[cfg(test)]
mod tests;
mod wire;

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use url::Url;

pub(crate) use self::switch::{Direction, Mode, Switch};

/// A TCP proxy on a loopback port, which a test can make as faulty as a real network.
///
/// It runs on a thread of its own, so it works while the test's runtime is blocked. A fault applies
/// from the moment its method returns. [`drop_replies`](Self::drop_replies),
/// [`hold_requests`](Self::hold_requests), [`silence`](Self::silence) and [`cut`](Self::cut) replace
/// one another, and last until [`heal`](Self::heal). Dropping the proxy closes its port and all its
/// connections.
///
/// ```rust,no_run
/// # fn main() -> anyhow::Result<()> {
/// let direct = "redis://127.0.0.1:6379/0";
/// let proxy = winddown_testkit::Proxy::in_front_of(direct)?;
/// let url = proxy.url(direct)?;
/// // Connect to `url`, and then:
/// proxy.cut();
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    upstream: watch::Sender<Vec<SocketAddr>>,
    pub(crate) switch: Switch,
    /// Dropping the sender ends the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Proxy {
    /// Starts a proxy to the server at `upstream`, with no fault.
    pub fn start(upstream: impl ToSocketAddrs) -> Result<Self> {
        let upstream = watch::Sender::new(resolve(upstream)?);
        let switch = Switch::default();
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _entered = runtime.enter();
            TcpListener::from_std(listener)?
        };
        runtime.spawn(connection::accept(listener, upstream.subscribe(), switch.clone()));
        let (stop, stopped) = oneshot::channel();
        let serve = move || _ = runtime.block_on(stopped);
        let thread = std::thread::Builder::new().name("winddown-proxy".into()).spawn(serve)?;
        Ok(Self { address, upstream, switch, thread: Some((stop, thread)) })
    }

    /// Starts a proxy to the host and port of a store's URL, which must have both.
    pub fn in_front_of(url: &str) -> Result<Self> {
        Self::start(host_and_port(url).context("a URL needs a host and a port to be proxied")?)
    }

    /// Where the proxy listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A store's URL, with the proxy's host and port in place of its own.
    pub fn url(&self, url: &str) -> Result<String> {
        let mut url = Url::parse(url).context("the store's URL is malformed")?;
        let replaced = url.set_ip_host(self.address.ip());
        let replaced = replaced.and_then(|()| url.set_port(Some(self.address.port())));
        replaced.map_err(|()| anyhow!("a {}: URL cannot have a host and a port", url.scheme()))?;
        Ok(url.into())
    }

    /// Sends new connections to another server. Those that are open stay with the old one.
    pub fn point_at(&self, upstream: impl ToSocketAddrs) -> Result<()> {
        self.upstream.send_replace(resolve(upstream)?);
        Ok(())
    }

    /// Makes each reply arrive `latency` late. Replies in flight overlap, so throughput is kept.
    pub fn delay(&self, latency: Duration) {
        self.switch.delay(latency);
    }

    /// Limits each direction to `bytes_per_second`, which is taken to be at least 1.
    ///
    /// The connections that have something to send get equal shares, so a short message does not wait
    /// for a long one on another connection.
    pub fn narrow(&self, bytes_per_second: u64) {
        self.switch.narrow(bytes_per_second);
    }

    /// Lets requests reach the server, and discards its replies.
    ///
    /// A stream cannot go on past a gap, so a connection that has lost a reply never gets another.
    pub fn drop_replies(&self) {
        self.switch.drop_replies();
    }

    /// Keeps requests from the server until [`deliver`](Self::deliver).
    ///
    /// After [`heal`](Self::heal), a connection with a held request stays held while the others
    /// work, which lets a retry overtake the original.
    pub fn hold_requests(&self) {
        self.switch.hold_requests();
    }

    /// Resolves once a request is being held. Cancel safe.
    pub async fn holding(&self) {
        self.switch.holding().await;
    }

    /// Stops holding requests, and delivers those held, even if their client has closed.
    ///
    /// Resolves when they are sent and, where the client has closed, the server has closed too.
    /// Once this has been polled, dropping it does not stop the delivery.
    pub async fn deliver(&self) {
        self.switch.deliver().await;
    }

    /// Passes nothing either way, not even a close, and leaves new connections unanswered. As after
    /// a short partition, [`heal`](Self::heal) delivers all that was sent meanwhile.
    pub fn silence(&self) {
        self.switch.silence();
    }

    /// Silences for good the connections that are open now, as a firewall that has forgotten them
    /// would. New connections are not affected, and [`heal`](Self::heal) does not undo it.
    pub fn silence_existing(&self) {
        self.switch.silence_existing();
    }

    /// Closes every connection, losing what is in flight, and closes new ones at once.
    pub fn cut(&self) {
        self.switch.cut();
    }

    /// Ends the present fault, any delay, and any limit on bandwidth.
    pub fn heal(&self) {
        self.switch.heal();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            // A panic on the thread has already been printed.
            _ = thread.join();
        }
    }
}

fn resolve(upstream: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    Ok(upstream.to_socket_addrs().context("could not resolve the proxy's upstream")?.collect())
}

/// The `host:port` of a URL that has both.
pub(crate) fn host_and_port(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    Some(format!("{}:{}", url.host_str()?, url.port()?))
}
