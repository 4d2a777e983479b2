//! Who may call: passwords and tokens.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use fluss_core::error::{Error, Result};
use subtle::{Choice, ConstantTimeEq};
use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::status::Answer;

/// The `authorization` header of a call.
pub(crate) enum Presented<'a> {
    Basic(&'a str),
    Bearer(&'a str),
    Nothing,
}

impl<'a> Presented<'a> {
    pub(crate) fn read(headers: &'a MetadataMap) -> Self {
        let header = headers.get("authorization").and_then(|value| value.to_str().ok());
        match header.and_then(|header| header.split_once(' ')) {
            Some((scheme, text)) if scheme.eq_ignore_ascii_case("basic") => {
                Self::Basic(text.trim())
            }
            Some((scheme, text)) if scheme.eq_ignore_ascii_case("bearer") => {
                Self::Bearer(text.trim())
            }
            _ => Self::Nothing,
        }
    }
}

/// The `user:password` in a Basic header.
pub(crate) fn decode(encoded: &str) -> Vec<u8> {
    // Go's client leaves the padding out.
    STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).unwrap_or_default()
}

/// The secrets that open the server. If there are none, everybody may call.
#[derive(Default)]
pub(crate) struct Credentials {
    pub(crate) passwords: Vec<(String, String)>,
    pub(crate) tokens: Vec<String>,
    /// Whether Fluss checks passwords, and not this server.
    pub(crate) are_fluss_logins: bool,
}

impl Credentials {
    pub(crate) fn is_empty(&self) -> bool {
        self.passwords.is_empty() && self.tokens.is_empty() && !self.are_fluss_logins
    }

    /// Refuses secrets that protect nothing, or that no client could send.
    pub(crate) fn validate(&self) -> Result<()> {
        if self.are_fluss_logins && !self.passwords.is_empty() {
            return Err(Error::invalid(
                "a server that passes logins on to Fluss takes no password of its own",
            ));
        }
        for (user, password) in &self.passwords {
            if user.is_empty() || user.contains(':') {
                return Err(Error::invalid("a user name must not be empty or contain ':'"));
            }
            if password.is_empty() {
                return Err(Error::invalid(format!("the password of user '{user}' is empty")));
            }
        }
        if self.tokens.iter().any(|t| t.is_empty() || !t.bytes().all(|b| b.is_ascii_graphic())) {
            return Err(Error::invalid(
                "a token must be printable ASCII with no spaces, and not empty",
            ));
        }
        Ok(())
    }

    /// Authenticates a call, and returns the number of the secret that it presented.
    pub(crate) fn check(&self, presented: &Presented<'_>) -> Answer<usize> {
        if self.is_empty() {
            return Ok(0);
        }
        match presented {
            Presented::Basic(encoded) => {
                let known =
                    self.passwords.iter().map(|(user, password)| format!("{user}:{password}"));
                find(&decode(encoded), known)
                    .ok_or_else(|| Status::unauthenticated("wrong user name or password"))
            }
            Presented::Bearer(token) => find(token.as_bytes(), self.tokens.iter())
                .map(|index| self.passwords.len() + index)
                .ok_or_else(|| Status::unauthenticated("wrong token")),
            Presented::Nothing => Err(Status::unauthenticated(
                "this server needs authentication: give a user name and password, or a bearer token",
            )),
        }
    }
}

/// The index of `given` among the secrets. The time taken depends only on the length of `given`.
fn find(given: &[u8], known: impl Iterator<Item = impl AsRef<str>>) -> Option<usize> {
    let mut found = None;
    for (index, secret) in known.enumerate() {
        let secret = secret.as_ref().as_bytes();
        let mut same: Choice = given.len().ct_eq(&secret.len());
        for (a, b) in given.iter().zip(secret.iter().cycle()) {
            same &= a.ct_eq(b);
        }
        if bool::from(same) {
            found = Some(index);
        }
    }
    found
}
