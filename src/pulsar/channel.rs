//! One connection to a broker: frames, requests with deadlines, and the entries that it pushes.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_core::runtime::Task;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::messages::{Command, Connect, Deliver, Empty, Id};

/// The most that a frame, or an entry once decompressed, may hold.
pub(crate) const MAX_BYTES: usize = 256 << 20;
/// Beyond this size, a frame's buffer grows only as bytes really arrive.
const TRUSTED_BYTES: usize = 8 << 20;

/// The entries that a broker pushes while the consumer has permits. No entry follows an error.
pub(crate) type Inbox = mpsc::UnboundedReceiver<Result<Delivery>>;

pub(crate) struct Delivery {
    pub(crate) id: Id,
    pub(crate) bytes: Bytes,
    /// If some of the batch's messages have been acknowledged, a bit for each of the others.
    pub(crate) unacknowledged: Vec<u64>,
}

/// What the broker has said of the consumer of a failover subscription.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Unknown,
    Active,
    Standby,
    Closed,
}

/// The codes of the errors for a transaction that has ended, for an entry that another consumer has
/// acknowledged, and for a transaction that the coordinator has forgotten.
pub(crate) const HAS_ENDED: i32 = 21;
pub(crate) const CONFLICT: i32 = 23;
pub(crate) const FORGOTTEN: i32 = 24;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// The requests that await an answer, or why the connection has closed.
type Waiting = Mutex<Result<HashMap<u64, oneshot::Sender<Result<Command>>>>>;

/// A connection to a broker. Dropping it closes the connection, and with it any consumer.
pub(crate) struct Channel {
    address: String,
    timeout: Duration,
    outbox: mpsc::UnboundedSender<Command>,
    waiting: Arc<Waiting>,
    requests: AtomicU64,
    pub(crate) role: watch::Receiver<Role>,
    _task: Task<()>,
}

impl Channel {
    pub(crate) async fn open(
        address: &str,
        tls: Option<TlsConnector>,
        hello: Connect,
        timeout: Duration,
    ) -> Result<(Self, Inbox)> {
        let connecting = runtime::run(connect(address.to_owned(), tls, hello));
        let socket =
            runtime::within(timeout, connecting).await.unwrap_or_else(|| Err(silent(timeout)));
        let socket =
            socket.map_err(|e| e.context(format_args!("cannot connect to Pulsar at {address}")))?;

        let (outbox, outgoing) = mpsc::unbounded_channel();
        let (incoming, inbox) = mpsc::unbounded_channel();
        let waiting: Arc<Waiting> = Arc::new(Mutex::new(Ok(HashMap::new())));
        let (pongs, shared, peer) = (outbox.clone(), Arc::clone(&waiting), address.to_owned());
        let (roles, role) = watch::channel(Role::Unknown);
        let task = runtime::spawn(async move {
            let (input, output) = tokio::io::split(socket);
            let ended = tokio::try_join!(
                receive(input, &shared, &incoming, &pongs, &roles),
                transmit(output, outgoing)
            );
            if let Err(error) = ended {
                let error = error.context(format_args!("Pulsar at {peer}"));
                *shared.lock() = Err(error.clone());
                roles.send_replace(Role::Closed);
                let _ = incoming.send(Err(error));
            }
            Ok(())
        });
        Ok((
            Self {
                address: address.to_owned(),
                timeout,
                outbox,
                waiting,
                requests: AtomicU64::new(1),
                role,
                _task: task,
            },
            inbox,
        ))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.waiting.lock().is_ok()
    }

    /// Sends a command that has no answer. If the connection is lost, the inbox gets the error.
    pub(crate) fn send(&self, command: Command) {
        let _ = self.outbox.send(command);
    }

    /// Sends the command that `make` builds around a request id, and waits for its answer.
    pub(crate) async fn call(&self, make: impl FnOnce(u64) -> Command) -> Result<Command> {
        let request = self.requests.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        self.waiting.lock().as_mut().map_err(|e| e.clone())?.insert(request, sender);
        self.send(make(request));
        let error = match runtime::within(self.timeout, answer).await {
            Some(Ok(answer)) => return answer,
            Some(Err(_)) => Error::unavailable("the connection was lost"),
            None => silent(self.timeout),
        };
        let error = error.context(format_args!("Pulsar at {}", self.address));
        *self.waiting.lock() = Err(error.clone());
        Err(error)
    }
}

fn silent(timeout: Duration) -> Error {
    Error::unavailable(format!("no answer within {timeout:?}"))
}

pub(crate) fn unexpected() -> Error {
    Error::corrupt(
        "the answer is not what Pulsar's protocol prescribes. Check the service URL's scheme and port.",
    )
}

/// The error for a code of the protocol's `ServerError`.
fn refusal(code: i32, message: &str) -> Error {
    match code {
        3 => Error::new(
            ErrorKind::Denied,
            format!("authentication failed ({message}). Check the token or the certificate."),
        ),
        4 => Error::new(ErrorKind::Denied, format!("not authorised ({message})")),
        5 => Error::unavailable(format!("another consumer holds the subscription ({message})")),
        11 => Error::not_found("it does not exist. Check its name, or create it in Pulsar."),
        19 => Error::unavailable(format!("another consumer holds these key ranges ({message})")),
        10 | 12 | 17 | 18 | 22 => Error::invalid(message),
        HAS_ENDED | CONFLICT | FORGOTTEN => Error::other(message).with_code(code),
        _ => Error::unavailable(message),
    }
}

async fn connect(
    address: String,
    tls: Option<TlsConnector>,
    hello: Connect,
) -> Result<Box<dyn Socket>> {
    let tcp = TcpStream::connect(&address).await.map_err(Error::unavailable)?;
    tcp.set_nodelay(true).map_err(Error::unavailable)?;
    let mut socket: Box<dyn Socket> = match tls {
        Some(tls) => {
            let host =
                address.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).map_err(Error::invalid)?;
            Box::new(tls.connect(name, tcp).await.map_err(|e| match e.kind() {
                io::ErrorKind::InvalidData => Error::new(
                    ErrorKind::Denied,
                    format!("TLS failed ({e}). Check 'tls_ca_file' and the host name."),
                ),
                _ => Error::unavailable(e),
            })?)
        }
        None => Box::new(tcp),
    };
    write(&mut socket, Command::Connect(hello)).await?;
    match read(&mut socket).await?.0 {
        Some(Command::Connected(_)) => Ok(socket),
        Some(Command::Failure(failure)) => Err(refusal(failure.error, &failure.message)),
        _ => Err(unexpected()),
    }
}

async fn write(output: &mut (impl AsyncWrite + Unpin), command: Command) -> Result<()> {
    let mut body = Vec::new();
    command.encode(&mut body);
    let size = body.len() as u32;
    let frame = [&(size + 4).to_be_bytes()[..], &size.to_be_bytes()[..], &body[..]].concat();
    output.write_all(&frame).await.map_err(Error::unavailable)?;
    output.flush().await.map_err(Error::unavailable)
}

/// The next frame's command, and the bytes after it.
async fn read(input: &mut (impl AsyncRead + Unpin)) -> Result<(Option<Command>, Bytes)> {
    let lost = |e: io::Error| Error::unavailable(format!("the connection was lost ({e})"));
    let size = input.read_u32().await.map_err(lost)? as usize;
    if size > MAX_BYTES {
        return Err(unexpected());
    }
    let mut frame = runtime::read_announced(input, size, TRUSTED_BYTES).await.map_err(lost)?;
    let command = sized(&mut frame).ok_or_else(unexpected)?;
    Ok((Command::decode(&command).map_err(|_| unexpected())?, frame))
}

/// Takes a part that follows its own length off the front of `bytes`.
pub(crate) fn sized(bytes: &mut Bytes) -> Option<Bytes> {
    let size = bytes.try_get_u32().ok()? as usize;
    (size <= bytes.len()).then(|| bytes.split_to(size))
}

async fn transmit(
    mut output: impl AsyncWrite + Unpin,
    mut outgoing: mpsc::UnboundedReceiver<Command>,
) -> Result<()> {
    while let Some(command) = outgoing.recv().await {
        write(&mut output, command).await?;
    }
    Ok(())
}

async fn receive(
    input: impl AsyncRead + Unpin,
    waiting: &Waiting,
    incoming: &mpsc::UnboundedSender<Result<Delivery>>,
    outbox: &mpsc::UnboundedSender<Command>,
    roles: &watch::Sender<Role>,
) -> Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, input);
    loop {
        let (command, rest) = read(&mut input).await?;
        match command {
            Some(Command::Deliver(Deliver { id, unacknowledged })) => {
                let id = id.ok_or_else(unexpected)?;
                drop(incoming.send(Ok(Delivery { id, bytes: rest, unacknowledged })))
            }
            Some(Command::Activity(news)) => {
                roles.send_replace(if news.is_active { Role::Active } else { Role::Standby });
            }
            Some(Command::CloseConsumer(_)) => {
                roles.send_replace(Role::Closed);
                drop(incoming.send(Err(Error::unavailable("the broker closed the consumer"))))
            }
            Some(Command::Ping(_)) => drop(outbox.send(Command::Pong(Empty {}))),
            Some(command) => {
                let Some((request, failure)) = command.answer() else { continue };
                let failure = failure.map(|(code, message)| refusal(code, message));
                let sender =
                    waiting.lock().as_mut().ok().and_then(|waiting| waiting.remove(&request));
                if let Some(sender) = sender {
                    let _ = sender.send(failure.map_or(Ok(command), Err));
                }
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use fluss_testkit::fuzz::Peer;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[tokio::test]
    async fn claimed_length_gets_no_more_room_than_is_trusted() {
        for (size, kind) in [
            (-1, ErrorKind::Corrupt),
            (i32::MIN, ErrorKind::Corrupt),
            (MAX_BYTES as i32 + 1, ErrorKind::Corrupt),
            (MAX_BYTES as i32, ErrorKind::Unavailable),
            // The command claims more than its frame holds.
            (8, ErrorKind::Corrupt),
        ] {
            let bytes = [&size.to_be_bytes()[..], &[0xff; 100][..]].concat();
            let mut peer = Peer(&bytes, 0);
            assert_eq!(read(&mut peer).await.err().map(|e| e.kind()), Some(kind), "{size}");
            assert!(peer.1 <= TRUSTED_BYTES, "{size}: room for {} bytes", peer.1);
        }
    }

    #[tokio::test]
    async fn frame_cut_anywhere_is_a_lost_connection() {
        let mut whole: Vec<u8> = Vec::new();
        write(&mut whole, Command::Ping(Empty {})).await.unwrap();
        for end in 0..whole.len() {
            let kind = read(&mut &whole[..end]).await.err().map(|e| e.kind());
            assert_eq!(kind, Some(ErrorKind::Unavailable), "{end}");
        }
        assert!(matches!(read(&mut &whole[..]).await, Ok((Some(Command::Ping(_)), _))));
    }

    #[tokio::test]
    async fn random_commands_never_panic() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut decoded = 0;
        for _ in 0..10_000 {
            // Small bytes are the likeliest to be keys and lengths.
            let below = if rng.random_bool(0.8) { 32 } else { u8::MAX };
            let fields: Vec<u8> =
                (0..rng.random_range(0..16_usize)).map(|_| rng.random_range(0..below)).collect();
            let mut command: Vec<u8> = Vec::new();
            prost::encoding::bytes::encode(rng.random_range(2..40), &fields, &mut command);
            let size = command.len() as u32;
            let mut bytes =
                [&(size + 4).to_be_bytes()[..], &size.to_be_bytes()[..], &command[..]].concat();
            if rng.random_bool(0.3) {
                let at = rng.random_range(2..bytes.len());
                bytes[at] = rng.random();
            }
            decoded += usize::from(matches!(read(&mut &bytes[..]).await, Ok((Some(_), _))));
        }
        assert!(decoded > 100, "only {decoded} commands were decoded");
    }
}
