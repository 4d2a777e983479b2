//! How a connection proves who it is for, and checks who the broker is.

use std::sync::Arc;
use std::time::Duration;

use fluss_core::error::{Error, Result};
use fluss_core::options::Secret;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::oauth2::OAuth2;

#[derive(Debug, Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) token: Option<Secret<String>>,
    pub(crate) token_file: Option<String>,
    pub(crate) oauth2: OAuth2,
    pub(crate) ca_file: Option<String>,
    pub(crate) cert_file: Option<String>,
    pub(crate) key_file: Option<String>,
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.map_err(|e| Error::storage(format!("cannot read certificates from {path}: {e}")))
}

impl Credentials {
    /// What is wrong with them, for a service that has TLS or not.
    pub(crate) fn fault(&self, tls: bool) -> Option<&'static str> {
        let has_token = self.token.is_some() || self.token_file.is_some();
        let faults = [
            (
                self.token.is_some() && self.token_file.is_some(),
                "give 'token' or 'token_file', not both",
            ),
            (has_token && self.oauth2.is_set(), "give a token or the options of OAuth2, not both"),
            (
                self.oauth2.is_set() && self.oauth2.key.is_none(),
                "option 'oauth2_key_file' is missing",
            ),
            (
                self.cert_file.is_some() != self.key_file.is_some(),
                "give both 'tls_cert_file' and 'tls_key_file'",
            ),
            (
                self.ca_file.is_some() && !tls,
                "'tls_ca_file' needs a service URL that starts with pulsar+ssl://",
            ),
            (
                self.cert_file.is_some() && !tls,
                "'tls_cert_file' needs a service URL that starts with pulsar+ssl://",
            ),
        ];
        faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
    }

    pub(crate) fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_file {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        Ok(roots)
    }

    /// The client's certificate is read each time, so that it can be renewed under a running job.
    pub(crate) fn tls(&self, roots: &Arc<RootCertStore>) -> Result<TlsConnector> {
        #[allow(deprecated)]
        // `aws-lc-rs` needs CMake to build, and Flight SQL uses `ring` already.
        let config =
            ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().map_err(Error::other)?;
        let config = config.with_root_certificates(Arc::clone(roots));
        let Some((cert_file, key_file)) = self.cert_file.as_ref().zip(self.key_file.as_ref())
        else {
            return Ok(Arc::new(config.with_no_client_auth()).into());
        };
        let key = PrivateKeyDer::from_pem_file(key_file).map_err(|e| {
            Error::storage(format!("cannot read a private key from {key_file}: {e}"))
        })?;
        let config = config.with_client_auth_cert(certificates(cert_file)?, key);
        let config =
            config.map_err(|e| Error::invalid(format!("{cert_file} and {key_file}: {e}")))?;
        Ok(Arc::new(config).into())
    }

    /// The protocol's method of authentication, and its data. A token's file is read each time too.
    pub(crate) async fn proof(&self, timeout: Duration) -> Result<Option<(&'static str, String)>> {
        let token = match (&self.token, &self.token_file) {
            (Some(token), _) => token.0.clone(),
            (None, Some(path)) => std::fs::read_to_string(path)
                .map_err(|e| Error::storage(format!("cannot read the token's file: {e}")))?,
            _ if self.oauth2.is_set() => self.oauth2.token(timeout).await?,
            _ => return Ok(self.cert_file.as_ref().map(|_| ("tls", String::new()))),
        };
        Ok(Some(("token", token.trim().to_owned())))
    }
}
