//! A client without keys reads S3 with the temporary ones that the server lends it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::support::s3::{ACCESS_KEY, S3, SECRET_KEY};
use crate::support::{Db, cluster_builder, eventually, files_below};

/// Answers STS's `GetSessionToken`, which the S3 server lacks, with that server's keys.
fn lend_keys(mut socket: &TcpStream) -> io::Result<()> {
    let (mut request, mut line, mut length) = (BufReader::new(socket), String::new(), 0_usize);
    while request.read_line(&mut line)? > "\r\n".len() {
        if let Some(value) = line.to_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().unwrap();
        }
        line.clear();
    }
    request.read_exact(&mut vec![0; length])?;
    let body = format!(
        "<GetSessionTokenResponse><GetSessionTokenResult><Credentials>\
         <AccessKeyId>{ACCESS_KEY}</AccessKeyId><SecretAccessKey>{SECRET_KEY}</SecretAccessKey>\
         <SessionToken>test-session</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>\
         </Credentials></GetSessionTokenResult></GetSessionTokenResponse>"
    );
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())
}

#[tokio::test]
async fn tiered_log_on_s3_is_read_with_the_servers_token() {
    let (s3, sts) = (S3::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let cluster = s3
        .configure(cluster_builder())
        .config("s3.assumed.role.sts.endpoint", format!("http://{}", sts.local_addr().unwrap()))
        .config("log.segment.file-size", "32kb")
        .config("remote.log.task-interval-duration", "1s")
        .start()
        .unwrap();
    let asked = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&asked);
    thread::spawn(move || {
        for socket in sts.incoming().flatten() {
            count.fetch_add(1, Ordering::SeqCst);
            let _ = lend_keys(&socket);
        }
    });

    let db = Db::on(&cluster, &[("client.fs.s3.endpoint", s3.endpoint().as_str())]).await;
    db.run(
        "CREATE TABLE t (id BIGINT, pad STRING) WITH (
           'table.log.tiered.local-segments' = '1', 'table.log.arrow.compression.type' = 'NONE')",
    )
    .await;
    for first in [0, 200, 400] {
        db.run(&format!(
            "INSERT INTO t SELECT value + {first}, repeat('x', 128) FROM generate_series(1, 200)"
        ))
        .await;
    }
    let first = format!("{:020}.log", 0);
    eventually("tiering", || !files_below(cluster.dir()).iter().any(|file| file.ends_with(&first)))
        .await;

    db.check("SELECT sum(id), sum(length(pad)) FROM t", &["180300|76800"]).await;
    assert!(asked.load(Ordering::SeqCst) > 0, "the server asked for no token");
}
