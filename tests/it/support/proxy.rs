//! A loopback TCP proxy that cuts, stalls, delays and damages connections to a Fluss server.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const CHUNK: usize = 64 << 10;
/// Enough chunks in flight that a delay does not limit throughput.
const QUEUE: usize = 1024;

#[derive(Default)]
struct Shared {
    closed: AtomicBool,
    stalled: AtomicBool,
    delay: Mutex<Duration>,
    corrupt: Mutex<Option<usize>>,
    bytes_down: AtomicU64,
    accepted: AtomicUsize,
    links: Mutex<Vec<Weak<Link>>>,
}

/// One proxied connection. Its sockets close when the last of its threads ends.
struct Link {
    client: TcpStream,
    server: TcpStream,
    cut: AtomicBool,
}

impl Link {
    fn cut(&self) {
        self.cut.store(true, SeqCst);
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Up,
    Down,
}

/// Forwards connections until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl Proxy {
    /// Listens on a free port. `target`, such as `127.0.0.1:9123`, need not be up yet.
    pub fn start(target: impl ToString) -> Self {
        let target: SocketAddr = target.to_string().parse().unwrap();
        assert!(target.ip().is_loopback(), "{target} is not on loopback");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let shared = Arc::clone(&proxy.shared);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.closed.load(SeqCst) {
                    break;
                }
                shared.accepted.fetch_add(1, SeqCst);
                // If the server is down, the client sees its connection close.
                let _ = join(&shared, client, target);
            }
        });
        proxy
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Closes every live connection. New ones are still accepted.
    pub fn cut(&self) {
        self.shared.links.lock().iter().filter_map(Weak::upgrade).for_each(|link| link.cut());
    }

    /// Holds back all bytes, both ways, or lets them flow again.
    pub fn stall(&self, stalled: bool) {
        self.shared.stalled.store(stalled, SeqCst);
    }

    /// Adds this latency to each direction, so twice as much to a round trip.
    pub fn delay(&self, delay: Duration) {
        *self.shared.delay.lock() = delay;
    }

    /// Flips the middle byte of the next response of at least `min_frame_len` bytes.
    pub fn corrupt_next(&self, min_frame_len: usize) {
        *self.shared.corrupt.lock() = Some(min_frame_len);
    }

    /// The bytes passed from the server to clients so far.
    pub fn bytes_down(&self) -> u64 {
        self.shared.bytes_down.load(SeqCst)
    }

    /// The connections accepted so far, closed ones included.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// The connections that are open.
    pub fn live_connections(&self) -> usize {
        self.shared.links.lock().iter().filter(|link| link.strong_count() > 0).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        self.cut();
        // Wakes the accepting thread.
        let _ = TcpStream::connect(self.address);
    }
}

fn join(shared: &Arc<Shared>, client: TcpStream, target: SocketAddr) -> io::Result<()> {
    let server = TcpStream::connect(target)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let link = Arc::new(Link { client, server, cut: AtomicBool::new(false) });
    shared.links.lock().push(Arc::downgrade(&link));
    for direction in [Direction::Up, Direction::Down] {
        let (queue, chunks) = mpsc::sync_channel(QUEUE);
        let reader = (Arc::clone(shared), Arc::clone(&link));
        let writer = reader.clone();
        thread::spawn(move || receive(&reader.0, &reader.1, direction, &queue));
        thread::spawn(move || deliver(&writer.0, &writer.1, direction, &chunks));
    }
    Ok(())
}

/// Bytes, and when they are due.
type Chunk = (Instant, Vec<u8>);

fn receive(shared: &Shared, link: &Link, direction: Direction, queue: &mpsc::SyncSender<Chunk>) {
    let mut from = if direction == Direction::Up { &link.client } else { &link.server };
    let mut frames = Frames::default();
    let mut buffer = vec![0; CHUNK];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let mut bytes = buffer[..length].to_vec();
        if direction == Direction::Down {
            frames.pass(&mut bytes, &shared.corrupt);
        }
        let due = Instant::now() + *shared.delay.lock();
        if queue.send((due, bytes)).is_err() {
            break;
        }
    }
}

fn deliver(shared: &Shared, link: &Link, direction: Direction, chunks: &mpsc::Receiver<Chunk>) {
    let mut to = if direction == Direction::Up { &link.server } else { &link.client };
    for (due, bytes) in chunks {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        while shared.stalled.load(SeqCst) && !link.cut.load(SeqCst) {
            thread::sleep(Duration::from_millis(5));
        }
        // Counted first, so that a client never holds bytes that are not counted yet.
        if direction == Direction::Down {
            shared.bytes_down.fetch_add(bytes.len() as u64, SeqCst);
        }
        if to.write_all(&bytes).is_err() {
            break;
        }
    }
    link.cut();
}

/// Follows the length-prefixed frames of a stream across its chunks.
#[derive(Default)]
struct Frames {
    prefix: Vec<u8>,
    /// The bytes of the frame's body that are still to come.
    left: usize,
    /// How many of those come before the byte to flip.
    flip: Option<usize>,
}

impl Frames {
    fn pass(&mut self, bytes: &mut [u8], corrupt: &Mutex<Option<usize>>) {
        let mut at = 0;
        while at < bytes.len() {
            if self.left == 0 {
                self.prefix.push(bytes[at]);
                at += 1;
                if let Ok(prefix) = <[u8; 4]>::try_from(self.prefix.as_slice()) {
                    let length = u32::from_be_bytes(prefix) as usize;
                    self.flip = corrupt.lock().take_if(|min| length >= *min).map(|_| length / 2);
                    self.left = length;
                    self.prefix.clear();
                }
                continue;
            }
            let step = self.left.min(bytes.len() - at);
            if let Some(flip) = self.flip.filter(|flip| *flip < step) {
                bytes[at + flip] ^= 0xff;
            }
            self.flip = self.flip.and_then(|flip| flip.checked_sub(step));
            self.left -= step;
            at += step;
        }
    }
}
