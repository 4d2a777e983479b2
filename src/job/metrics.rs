//! Serving a job's progress to Prometheus over HTTP.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::Listener;
use fluss_live::run::{Meter, Progress};
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{Gauge, IntCounter, Opts, Registry, TEXT_FORMAT, TextEncoder};
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// The meters of a job, to which a script adds as it goes.
pub(crate) type Meters = Arc<Mutex<Vec<Arc<Meter>>>>;

const MAX_CLIENTS: usize = 16;
/// How long a client may stay connected.
const SCRAPE_TIME: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const PIPE_BYTES: usize = 16 << 10;

/// Makes a counter or a gauge that holds the given value.
type Make = fn(Opts, u64) -> prometheus::Result<Box<dyn Collector>>;

/// A metric's name, type and description, and how to read its value.
type Metric = (&'static str, Make, &'static str, fn(&Progress) -> u64);

const METRICS: [Metric; 8] = [
    ("rows_read_total", counter, "Rows read from the sources.", |p| p.rows_read),
    ("rows_written_total", counter, "Rows committed to the sink.", |p| p.rows_written),
    ("lag_offsets", gauge, "Offsets that the sources hold beyond what was read.", |p| p.lag),
    ("skipped_offsets_total", counter, "Offsets passed over.", |p| p.skipped),
    ("bad_rows_total", counter, "Rows that an error handler passed over.", |p| p.bad_rows),
    ("checkpoints_total", counter, "Completed checkpoints.", |p| p.checkpoints),
    ("late_rows_total", counter, "Rows that came after the watermark had passed them.", |p| {
        p.late_rows
    }),
    ("state_bytes", gauge, "The size of the query's state.", |p| p.state_bytes),
];

fn counter(options: Opts, value: u64) -> prometheus::Result<Box<dyn Collector>> {
    let counter = IntCounter::with_opts(options)?;
    counter.inc_by(value);
    Ok(Box::new(counter))
}

fn gauge(options: Opts, value: u64) -> prometheus::Result<Box<dyn Collector>> {
    let gauge = Gauge::with_opts(options)?;
    gauge.set(value as f64);
    Ok(Box::new(gauge))
}

fn exposition(meters: &[Arc<Meter>]) -> prometheus::Result<String> {
    let registry = Registry::new();
    for (index, meter) in meters.iter().enumerate() {
        let progress = meter.current();
        let options = |name: &str, help: &str| {
            let options = Opts::new(name, help)
                .namespace("fluss_job")
                .const_label("index", index.to_string());
            options.const_label("sink", progress.sink.as_str())
        };
        for (name, make, help, value) in METRICS {
            registry.register(make(options(name, help), value(&progress))?)?;
        }
        if let Some(millis) = progress.watermark {
            let watermark = Gauge::with_opts(options(
                "watermark_seconds",
                "The lowest watermark, since 1970.",
            ))?;
            watermark.set(millis as f64 / 1000.0);
            registry.register(Box::new(watermark))?;
        }
        for (number, operator) in meter.operators().into_iter().enumerate() {
            let options = |name, help| {
                options(name, help).const_label("operator", format!("#{number} {}", operator.name))
            };
            registry.register(counter(
                options("operator_rows_total", "Changes that an operator has emitted."),
                operator.rows,
            )?)?;
            registry.register(gauge(
                options("operator_state_bytes", "The size of an operator's state."),
                operator.state_bytes,
            )?)?;
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

/// Answers scrapes until it is dropped, which also closes every client's connection.
pub(crate) async fn serve(listener: TcpListener, meters: Meters) -> io::Result<()> {
    let routes: Router = Router::new()
        .route("/", get(scrape))
        .route("/metrics", get(scrape))
        .method_not_allowed_fallback(not_found)
        .fallback(not_found)
        .with_state(meters);
    axum::serve(LimitedListener { listener, clients: JoinSet::new() }, routes).await
}

async fn scrape(State(meters): State<Meters>) -> Response {
    match exposition(&meters.lock()) {
        Ok(text) => reply(StatusCode::OK, text),
        Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
    }
}

async fn not_found() -> Response {
    reply(StatusCode::NOT_FOUND, "Try GET /metrics\n".to_owned())
}

/// Closes the connection after the reply, so that the next client can have its slot.
fn reply(status: StatusCode, body: String) -> Response {
    (status, [(CONTENT_TYPE, TEXT_FORMAT), (CONNECTION, "close")], body).into_response()
}

/// Limits how many clients are connected, and for how long, because axum limits neither. It keeps
/// each socket in a task that it can end, and gives axum a pipe to that task.
struct LimitedListener {
    listener: TcpListener,
    clients: JoinSet<Option<()>>,
}

impl Listener for LimitedListener {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        if self.clients.len() >= MAX_CLIENTS {
            self.clients.join_next().await;
        }
        let (socket, address) = Listener::accept(&mut self.listener).await;
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        self.clients.spawn(async move {
            tokio::time::timeout(SCRAPE_TIME, relay(socket, near)).await.ok()
        });
        (far, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// Passes a request from `socket` to `pipe`, and the reply back.
async fn relay(mut socket: TcpStream, pipe: DuplexStream) {
    let (from_client, mut to_client) = socket.split();
    let (mut from_server, mut to_server) = tokio::io::split(pipe);
    let mut from_client = from_client.take(MAX_REQUEST_BYTES);
    let request = async {
        // A client that closes its sending side after its request still waits for the reply.
        if tokio::io::copy(&mut from_client, &mut to_server).await.is_ok_and(|bytes| bytes > 0) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
        () = request => {}
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::task::JoinHandle;

    use super::*;

    async fn start() -> (SocketAddr, JoinHandle<io::Result<()>>) {
        let meters = vec![Arc::new(Meter::new("a\"b")), Arc::new(Meter::new("Console"))];
        meters[0].read(3, 7, 0);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (listener.local_addr().unwrap(), tokio::spawn(serve(listener, Arc::new(meters.into()))))
    }

    async fn fetch(address: SocketAddr, path: &str) -> String {
        let (mut socket, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
        let request = format!("GET {path} HTTP/1.1\r\nHost: job\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        socket.shutdown().await.unwrap();
        socket.read_to_string(&mut reply).await.unwrap();
        reply
    }

    #[tokio::test]
    async fn both_routes_serve_the_text_format() {
        let (address, _server) = start().await;
        for path in ["/", "/metrics?a=b"] {
            let reply = fetch(address, path).await;
            for line in [
                "content-type: text/plain; version=0.0.4",
                "# TYPE fluss_job_rows_read_total counter",
                r#"fluss_job_rows_read_total{index="0",sink="a\"b"} 3"#,
                r#"fluss_job_rows_read_total{index="1",sink="Console"} 0"#,
                "# TYPE fluss_job_lag_offsets gauge",
                r#"fluss_job_lag_offsets{index="0",sink="a\"b"} 7"#,
            ] {
                assert!(reply.lines().any(|found| found == line), "{line}: {reply}");
            }
        }
        assert!(fetch(address, "/other").await.starts_with("HTTP/1.1 404"));
    }

    #[tokio::test]
    async fn idle_clients_hold_their_slots_only_until_the_deadline() {
        let (address, _server) = start().await;
        let (started, mut idle) = (std::time::Instant::now(), Vec::new());
        for _ in 0..MAX_CLIENTS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert!(fetch(address, "/").await.starts_with("HTTP/1.1 200"));
        assert!(started.elapsed() >= SCRAPE_TIME);
        assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn connections_end_with_the_server() {
        let (address, server) = start().await;
        let mut idle = TcpStream::connect(address).await.unwrap();
        // Clients are accepted in order, so a reply shows that the idle client was accepted too.
        fetch(address, "/").await;
        server.abort();
        let mut byte = [0];
        let read = tokio::time::timeout(SCRAPE_TIME / 2, idle.read(&mut byte)).await;
        assert_eq!(read.unwrap().unwrap(), 0);
    }
}
