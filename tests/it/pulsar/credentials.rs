//! Tokens, OAuth2, and TLS in both directions.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::json;

use super::{IDS, inserts, publish, scan};
use crate::support::Db;
use crate::support::pulsar::{CLIENT_CERTIFICATE, broker};

#[tokio::test]
async fn tls_and_tokens_are_checked_and_tokens_never_shown() {
    let db = Db::new().await;
    publish(broker(), "secure", 0..3);
    let plain = format!("SELECT * FROM {}", scan("secure", IDS));
    let tls = plain.replace(&broker().url, &broker().tls_url);
    db.refuses(&tls, "TLS failed").await;
    assert_eq!(
        db.rows(&tls.replace(IDS, &format!("{IDS}, tls_ca_file => '{}'", broker().ca_file())))
            .await,
        inserts(0..3)
    );
    assert!(!db.explain(&plain).await.contains(&broker().token));
    let refusal = db.error(&plain.replace(&broker().token, "hunter2")).await;
    assert!(refusal.contains("authentication failed") && !refusal.contains("hunter2"), "{refusal}");
}

#[tokio::test]
async fn certificate_stands_for_a_token() {
    let db = Db::new().await;
    publish(broker(), "mutual", 0..3);
    let select = |more: &str| {
        let (url, ca) = (&broker().tls_url, broker().ca_file());
        format!(
            "SELECT * FROM pulsar_scan('mutual', service_url => '{url}', tls_ca_file => '{ca}'{IDS}{more})"
        )
    };
    let key = CLIENT_CERTIFICATE.replace("cert.pem", "key.pem");
    let both = format!(", tls_cert_file => '{CLIENT_CERTIFICATE}', tls_key_file => '{key}'");
    assert_eq!(db.rows(&select(&both)).await, inserts(0..3));
    db.refuses(&select(""), "authentication failed").await;
    db.refuses(&select(&both.replace("key.pem", "cert.pem")), "cannot read a private key").await;
}

/// Stands in for an OAuth2 server, and gives its URL. It grants a token that the broker accepts.
fn issuer() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let endpoint = format!("{url}/token");
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut input = BufReader::new(socket.unwrap());
            let head: Vec<_> =
                (&mut input).lines().map(Result::unwrap).take_while(|l| !l.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut form = String::new();
            (&mut input)
                .take(length.map_or(0, |n| n.parse().unwrap()))
                .read_to_string(&mut form)
                .unwrap();
            let (status, body) = match form.as_str() {
                _ if head[0].starts_with("GET /.well-known/openid-configuration ") => {
                    (200, json!({"token_endpoint": endpoint}))
                }
                "grant_type=client_credentials&client_id=me&client_secret=a%26b&audience=urn%3Ap" => {
                    (200, json!({"access_token": broker().token, "expires_in": 60}))
                }
                _ => (401, json!({"error": "invalid_client"})),
            };
            write!(input.get_mut(), "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}")
                .unwrap();
        }
    });
    url
}

#[tokio::test]
async fn token_can_come_from_oauth2() {
    let db = Db::new().await;
    publish(broker(), "granted", 0..3);
    let (key, issuer) = (tempfile::NamedTempFile::new().unwrap(), issuer());
    let select = format!(
        "SELECT * FROM pulsar_scan('granted', service_url => '{}'{IDS}, oauth2_key_file => '{}', \
         oauth2_issuer_url => '{issuer}', oauth2_audience => 'urn:p')",
        broker().url,
        key.path().display()
    );
    std::fs::write(&key, json!({"client_id": "me", "client_secret": "a&b"}).to_string()).unwrap();
    assert_eq!(db.rows(&select).await, inserts(0..3));

    let parameters = json!({"issuerUrl": issuer, "audience": "urn:p", "privateKey": format!("file://{}", key.path().display())});
    let job = json!({
        "source": [{
            "plugin_name": "Pulsar", "topic": "granted", "client.service-url": broker().url,
            "auth.plugin-class": "org.apache.pulsar.client.impl.auth.oauth2.AuthenticationOAuth2",
            "auth.params": parameters.to_string(),
        }],
        "sink": [{"plugin_name": "Console"}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, job.to_string()).unwrap();
    datafusion_fluss::job::Job::from_file(&file).unwrap().check().await.unwrap();

    std::fs::write(&key, json!({"client_id": "me", "client_secret": "hunter2"}).to_string())
        .unwrap();
    let refusal = db.error(&select).await;
    assert!(refusal.contains("invalid_client") && !refusal.contains("hunter2"), "{refusal}");
}
