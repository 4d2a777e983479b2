//! Reads from a mock of S3 on loopback, which gives scripted answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::{Access, Layer, Problem, Service, Storage, Token};
use crate::error::{ErrorKind, Result};

/// Lends the session tokens `lent-0`, `lent-1` and so on.
struct Lender(AtomicUsize);

impl Access for Lender {
    fn token(&self, _: Service) -> BoxFuture<'static, Result<Token>> {
        Box::pin(std::future::ready(Ok(Token {
            access_key: "id".to_owned(),
            secret_key: "hunter2".to_owned(),
            session_token: Some(format!("lent-{}", self.0.fetch_add(1, Ordering::Relaxed))),
            expires_ms: None,
            options: Vec::new(),
        })))
    }

    fn advice(&self, problem: Problem) -> String {
        format!("Mend {problem:?}.")
    }
}

fn answer(status: u16, headers: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
    )
}

/// The answer to `HEAD` for an object of ten bytes.
fn found() -> String {
    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 10\r\n\r\n".to_owned()
}

/// A storage whose store gives `answers` in turn and then repeats the last, and the requests that
/// the store has had. An empty answer drops the connection.
async fn mock(answers: Vec<String>) -> (Storage, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&requests);
    tokio::spawn(async move {
        for answer in answers.iter().chain(std::iter::repeat(answers.last().unwrap())) {
            let mut socket = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            while socket.read_line(&mut request).await.unwrap() > "\r\n".len() {}
            seen.lock().push(request);
            socket.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    let options = BTreeMap::from([("s3.endpoint".to_owned(), endpoint)]);
    let lender = Arc::new(Lender(AtomicUsize::new(0)));
    (Storage::new(vec![Layer::own(options)], lender, Duration::from_secs(60)), requests)
}

#[tokio::test]
async fn odd_characters_of_a_key_stand_for_themselves() {
    let part = answer(206, "Content-Range: bytes 2-4/10\r\n", "234");
    let (storage, requests) = mock(vec![found(), part]).await;
    let file = storage.open("s3a://b//day=1/a b%20c#d?e").await.unwrap();
    assert_eq!(file.len(), 10);
    assert_eq!(file.read(2..5).await.unwrap(), "234");
    let request = requests.lock()[1].clone();
    assert!(request.starts_with("GET /b/day%3D1/a%20b%2520c%23d%3Fe "), "{request}");
}

#[tokio::test]
async fn transient_failure_gets_three_attempts_with_one_token() {
    for failure in [answer(503, "", ""), answer(429, "", ""), String::new()] {
        let (storage, requests) = mock(vec![failure]).await;
        let error = storage.open("s3://b/k").await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Storage);
        let requests = requests.lock();
        assert_eq!(requests.len(), 3, "{error}");
        assert!(requests.iter().all(|request| request.contains("lent-0")));
    }
}

#[tokio::test]
async fn refused_token_is_replaced_once_and_kept_out_of_the_error() {
    let body = "<Error><Code>ExpiredToken</Code><Message>lent-1 is old</Message>\
                <CanonicalRequestBytes>6c 65 6e 74</CanonicalRequestBytes></Error>";
    for status in [400, 403] {
        let (storage, requests) = mock(vec![found(), answer(status, "", body)]).await;
        let file = storage.open("s3://b/k").await.unwrap();
        let message = file.read(0..1).await.unwrap_err().to_string();
        assert!(message.ends_with("ExpiredToken (*** is old). Mend FailedRequest."), "{message}");
        let requests = requests.lock();
        assert_eq!(requests.len(), 3);
        assert!(requests[1].contains("lent-0") && requests[2].contains("lent-1"));
    }
}

#[tokio::test]
async fn missing_object_is_not_asked_for_again() {
    let (storage, requests) = mock(vec![answer(404, "", "")]).await;
    let error = storage.open("s3://b/k").await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_eq!(error.to_string(), "s3://b/k: no such object. Mend MissingObject.");
    assert_eq!(requests.lock().len(), 1);
}
