//! The credentials that AWS's own tools would find: variables, profiles, web identity and roles.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

/// Temporary credentials are replaced this long before they expire.
const MARGIN: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(super) struct Chain {
    chain: DefaultCredentialsChain,
    current: Mutex<Option<Credentials>>,
}

impl Chain {
    pub(super) async fn new(profile: Option<&str>, region: &str) -> Self {
        let mut chain = DefaultCredentialsChain::builder().region(Region::new(region.to_owned()));
        if let Some(profile) = profile {
            chain = chain.profile_name(profile);
        }
        Self { chain: chain.build().await, current: Mutex::default() }
    }
}

/// The region in the environment or the profile.
pub(super) async fn region(profile: Option<&str>) -> Option<String> {
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).no_credentials();
    if let Some(profile) = profile {
        loader = loader.profile_name(profile);
    }
    loader.load().await.region().map(ToString::to_string)
}

#[async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        let lasts =
            |keys: &Credentials| keys.expiry().is_none_or(|at| at > SystemTime::now() + MARGIN);
        let keys = match current.take().filter(lasts) {
            Some(keys) => keys,
            None => self.chain.provide_credentials().await.map_err(|error| {
                object_store::Error::Generic { store: "S3", source: Box::new(error) }
            })?,
        };
        let keys = current.insert(keys);
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}
