//! A client's connection. A [`Link`] identifies it, because the peer's address may get reused.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{Stream, stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::Request;
use tonic::transport::server::{Connected, TlsConnectInfo};

use crate::status::{Answer, internal};

/// Who makes a call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Caller {
    /// The number of one of the server's own secrets.
    Known(usize),
    /// A user of Fluss, by the whole of its Basic header.
    Fluss(String),
}

/// What the calls on one connection share.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) closed: CancellationToken,
    /// The session ids for calls that name no session, by the caller's secret.
    pub(crate) sessions: Arc<tokio::sync::Mutex<HashMap<Caller, String>>>,
}

impl Link {
    pub(crate) fn of<T>(request: &Request<T>) -> Answer<Self> {
        let extensions = request.extensions();
        let encrypted = || extensions.get::<TlsConnectInfo<Self>>().map(TlsConnectInfo::get_ref);
        let link = extensions.get::<Self>().or_else(encrypted);
        link.cloned().ok_or_else(|| internal("the call came over no known connection"))
    }
}

/// A socket that tells its [`Link`] when it closes, and fails once the link is closed.
pub(crate) struct Socket {
    stream: TcpStream,
    link: Link,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
}

/// The connections that reach `listener`. Cancelling `hang_up` closes them all.
pub(crate) fn accept(
    listener: TcpListener,
    hang_up: CancellationToken,
) -> impl Stream<Item = io::Result<Socket>> + Send {
    stream::unfold((listener, hang_up), |(listener, hang_up)| async move {
        let stream = loop {
            match listener.accept().await {
                Ok((stream, _)) => break stream,
                Err(error) => {
                    // File descriptors have probably run out, so retrying at once would spin.
                    log::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        };
        let _ = stream.set_nodelay(true);
        let link = Link { closed: hang_up.child_token(), sessions: Arc::default() };
        let closed = Box::pin(link.closed.clone().cancelled_owned());
        Some((Ok(Socket { stream, link, closed }), (listener, hang_up)))
    })
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.link.closed.cancel();
    }
}

impl Connected for Socket {
    type ConnectInfo = Link;

    fn connect_info(&self) -> Link {
        self.link.clone()
    }
}

impl Socket {
    fn open(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        match self.closed.as_mut().poll(cx) {
            Poll::Ready(()) => Err(io::ErrorKind::ConnectionAborted.into()),
            Poll::Pending => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().open(cx)?.poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().open(cx)?.poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().open(cx)?.poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_shutdown(cx)
    }
}
