//! A folder in an object store that is written as well as read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::access::{Access, Problem, Token};
use super::location::{Location, Object};
use super::service::Service;
use super::settings::Layer;
use super::stores::{ObjectClient, Stores};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Objects side by side, by their names.
#[derive(Clone)]
pub struct Folder {
    stores: Arc<Stores>,
    place: Object,
}

impl Folder {
    /// `options` are those of `client.fs.`. Without keys among them, S3's come from AWS's variables.
    pub fn new(url: &str, options: BTreeMap<String, String>) -> Result<Self> {
        let Location::Object(place) = Location::parse(url, &Variables)? else {
            return Err(Error::invalid("give a folder on this machine as a path, not as a URL"));
        };
        let stores = Stores::new(vec![Layer::own(options)], Arc::new(Variables), TIMEOUT);
        Ok(Self { stores: Arc::new(stores), place })
    }

    async fn call<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send>(
        &self,
        name: Option<&str>,
        request: impl Fn(ObjectClient) -> F + Send + Sync + 'static,
    ) -> Result<T> {
        let Self { stores, mut place } = self.clone();
        place.key = name.into_iter().fold(place.key, |key, name| key.join(name));
        runtime::run(async move { stores.call(&place, TIMEOUT, request).await }).await
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        unless_missing(self.call(None, ObjectClient::list).await).map(Option::unwrap_or_default)
    }

    pub async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        unless_missing(self.call(Some(name), ObjectClient::get).await)
    }

    pub async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.call(Some(name), move |object| object.put(bytes.clone())).await
    }

    /// Writes the object unless it exists, and tells whether it did.
    pub async fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        self.call(Some(name), move |object| object.create(bytes.clone())).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        unless_missing(self.call(Some(name), ObjectClient::delete).await).map(drop)
    }
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Lends the keys in AWS's environment variables.
struct Variables;

impl Access for Variables {
    fn token(&self, service: Service) -> BoxFuture<'static, Result<Token>> {
        let variable = |name| std::env::var(name).ok().filter(|_| service == Service::S3);
        let options = [("fs.s3a.endpoint", "AWS_ENDPOINT_URL"), ("fs.s3a.region", "AWS_REGION")];
        let options =
            options.into_iter().filter_map(|(key, name)| Some((key.to_owned(), variable(name)?)));
        let keys = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"));
        let token = keys.map(|(access_key, secret_key)| Token {
            access_key,
            secret_key,
            session_token: variable("AWS_SESSION_TOKEN"),
            expires_ms: None,
            options: options.collect(),
        });
        Box::pin(std::future::ready(token.ok_or_else(|| Error::invalid("none are given"))))
    }

    fn advice(&self, problem: Problem) -> String {
        match problem {
            Problem::NoKeys(_) | Problem::OneKeyOnly(_) | Problem::FailedRequest => {
                "The store's endpoint and keys are client options, such as client.fs.s3.access-key."
            }
            _ => "",
        }
        .to_owned()
    }
}
