//! Passing a client's user name and password on to Fluss, whose ACLs then apply to that client.

use fluss_client::{ClientOptions, FlussConnection};
use fluss_core::error::{Error, ErrorKind};
use subtle::ConstantTimeEq;
use tonic::Status;

use crate::status::Answer;

const PROTOCOL: &str = "client.security.protocol";

/// `user:password`, as a client has sent it.
pub(crate) struct Login(pub(crate) Vec<u8>);

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

pub(crate) struct Logins {
    options: ClientOptions,
}

impl Logins {
    pub(crate) fn new(options: ClientOptions) -> Self {
        Self { options: options.checking_rights() }
    }

    /// A new connection, with a cache of its own, on which Fluss has accepted `login`.
    pub(crate) async fn connect(&self, login: &Login) -> Answer<FlussConnection> {
        let wrong = || Status::unauthenticated("Fluss does not accept this user name and password");
        // In SASL's message a NUL ends a field.
        let text = str::from_utf8(&login.0).ok().filter(|text| !text.contains('\0'));
        let (user, password) = text.and_then(|text| text.split_once(':')).ok_or_else(wrong)?;
        self.check_guard().await?;
        let options = self.options.clone().with(PROTOCOL, "SASL");
        let options = options.and_then(|it| it.with("client.security.sasl.username", user));
        let options = options.and_then(|it| it.with("client.security.sasl.password", password));
        let connection = FlussConnection::new(options.map_err(|_| wrong())?);
        match connection.client().databases().await {
            Ok(_) => Ok(connection),
            Err(error) if error.kind() == ErrorKind::Denied => Err(wrong()),
            Err(error) => Err(unreachable(&error)),
        }
    }

    /// A cluster without authentication accepts any password.
    async fn check_guard(&self) -> Answer<()> {
        let anonymous = FlussConnection::new(self.options.clone().with(PROTOCOL, "PLAINTEXT")?);
        match anonymous.client().databases().await {
            Err(error) if error.kind() == ErrorKind::Denied => Ok(()),
            Err(error) => Err(unreachable(&error)),
            Ok(_) => Err(Status::failed_precondition(
                "this server passes logins on to Fluss, but its cluster does not check passwords",
            )),
        }
    }
}

/// The caller is not known yet, so only the log names the cluster.
fn unreachable(error: &Error) -> Status {
    log::warn!("cannot check a login: {error}");
    Status::unavailable("the login cannot be checked, because the Fluss cluster does not answer")
}
