//! One connection, from its accepting until its socket is closed.

use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};

use super::probes::Probes;
use crate::ServiceContext;

/// What answers requests. Clones share it.
#[derive(Clone)]
pub(super) struct App(Arc<(TowerToHyperService<Router>, Probes, ServiceContext)>);

impl App {
    pub(super) fn new(router: Router, probes: Probes, ctx: ServiceContext) -> Self {
        // `with_state` builds the routes once, where each request would otherwise do so.
        Self(Arc::new((TowerToHyperService::new(router.with_state(())), probes, ctx)))
    }

    pub(super) fn ctx(&self) -> &ServiceContext {
        &self.0.2
    }

    /// Serves until the connection ends. Dropping the future cuts it off.
    pub(super) async fn serve(
        self,
        stream: TcpStream,
        peer: SocketAddr,
        mut finish: watch::Receiver<bool>,
    ) {
        let (router, probes, ctx) = &*self.0;
        let answer = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            request.extensions_mut().insert(ctx.clone());
            let probed = probes.answer(request.uri().path(), ctx);
            let answer = probed.ok_or_else(|| router.call(request));
            async move {
                match answer {
                    Ok(probed) => Ok(probed),
                    Err(routed) => routed.await,
                }
            }
        });

        let (stream, (in_use, dropped)) = (Arc::new(Mutex::new(stream)), oneshot::channel());
        let _cut_off = CutOff(Arc::clone(&stream));
        let socket = TokioIo::new(Socket { stream, _in_use: in_use });
        let served = {
            let connection = http1::Builder::new().serve_connection(socket, answer);
            let mut connection = pin!(connection.with_upgrades());
            tokio::select! {
                biased;
                served = &mut connection => served,
                () = async { drop(finish.wait_for(|&finish| finish).await) } => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            }
        };
        if let Err(error) = served {
            tracing::debug!(%peer, %error, "a connection failed");
        }
        // After an upgrade, as to a WebSocket, the socket lives on in a task of the route's own.
        drop(dropped.await);
    }
}

/// Ends the connection when dropped, whoever holds its socket.
struct CutOff(Arc<Mutex<TcpStream>>);

impl Drop for CutOff {
    fn drop(&mut self) {
        // This fails only if the connection has ended already.
        drop(socket2::SockRef::from(&*lock(&self.0)).shutdown(Shutdown::Both));
    }
}

/// A stream that is shared with its [`CutOff`].
struct Socket {
    stream: Arc<Mutex<TcpStream>>,
    _in_use: oneshot::Sender<()>,
}

fn lock(stream: &Mutex<TcpStream>) -> MutexGuard<'_, TcpStream> {
    stream.lock().unwrap_or_else(PoisonError::into_inner)
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.stream)).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *lock(&self.stream)).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *lock(&self.stream)).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.stream)).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.stream)).poll_shutdown(cx)
    }
}
