//! Makes the client of one bucket, for each kind of store that this build can read.

use std::sync::Arc;

use object_store::ObjectStore;

use super::location::Object;
use super::s3;
use super::service::Service;
use super::settings::Settings;
use crate::error::{Error, Result};

/// A client of the bucket of `object`, which uses the credentials in `settings` and no others.
pub(super) async fn client(object: &Object, settings: &Settings) -> Result<Arc<dyn ObjectStore>> {
    let Object { service, bucket, .. } = object;
    // `object_store` panics on a header that HTTP cannot carry.
    let headers = [&settings.keys.access_key, &settings.keys.token, &settings.region];
    if headers.into_iter().flatten().any(|text| text.contains(char::is_control)) {
        return Err(Error::storage("the region or a key holds a control character"));
    }
    match service {
        Service::S3 | Service::Oss | Service::Cos | Service::Obs => {
            s3::client(*service, bucket, settings).await
        }
        #[cfg(feature = "gcs")]
        Service::Gcs => gcs(bucket, settings),
        #[cfg(feature = "azure")]
        Service::Azure => azure(bucket, settings),
        #[cfg(feature = "hdfs")]
        Service::Hdfs => hdfs(object, settings),
        #[allow(unreachable_patterns, reason = "which services are left depends on the features")]
        _ => Err(Error::unsupported(format!("this build cannot read {service:?}"))),
    }
}

/// The endpoint of `settings` as a URL, if it has one. `names` go into that URL too.
#[cfg(any(feature = "gcs", feature = "azure"))]
fn checked_endpoint(settings: &Settings, names: &[&str]) -> Result<Option<String>> {
    let endpoint =
        super::http::endpoint(settings).map(|url| super::http::parse(&url)).transpose()?;
    match names.iter().find(|name| !super::http::is_plain(name, "$")) {
        Some(name) => Err(Error::storage(format!("'{name}' cannot be part of a store's URL"))),
        None => Ok(endpoint.map(|url| url.as_str().trim_end_matches('/').to_owned())),
    }
}

#[cfg(feature = "gcs")]
fn gcs(bucket: &str, settings: &Settings) -> Result<Arc<dyn ObjectStore>> {
    use object_store::StaticCredentialProvider;
    use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder as Builder};

    let (keys, (options, retry)) = (&settings.keys, super::http::options());
    let mut builder = match (&keys.key_file, keys.from_environment) {
        (Some(file), _) => Builder::new().with_service_account_path(file),
        (None, true) => Builder::from_env(),
        // Without a provider, the builder would ask the machine's metadata service for a token.
        (None, false) => {
            let token = GcpCredential { bearer: keys.token.clone().unwrap_or_default() };
            Builder::new().with_credentials(Arc::new(StaticCredentialProvider::new(token)))
        }
    };
    if let Some(endpoint) = checked_endpoint(settings, &[bucket])? {
        builder = builder.with_base_url(&endpoint);
    }
    let store = builder.with_bucket_name(bucket).with_client_options(options).with_retry(retry);
    Ok(Arc::new(store.build().map_err(Error::storage)?))
}

/// `authority` is `container@account.dfs.core.windows.net`, or the same with `blob`.
#[cfg(feature = "azure")]
fn azure(authority: &str, settings: &Settings) -> Result<Arc<dyn ObjectStore>> {
    use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder as Builder};

    let Some((container, host)) = authority.split_once('@') else {
        return Err(Error::storage(format!("'{authority}' is not of the form container@host")));
    };
    let (keys, (options, retry)) = (&settings.keys, super::http::options());
    let builder = match (&keys.secret_key, &keys.sas_token, keys.from_environment) {
        (Some(key), ..) => Builder::new().with_access_key(key),
        (_, Some(token), _) => Builder::new().with_config(AzureConfigKey::SasKey, token),
        (.., true) => Builder::from_env(),
        _ => Builder::new().with_bearer_token_authorization(keys.token.clone().unwrap_or_default()),
    };
    // The library speaks the protocol of blobs, which serves hierarchical accounts too.
    let endpoint = checked_endpoint(settings, &[container, host])?
        .unwrap_or_else(|| format!("https://{}", host.replacen(".dfs.", ".blob.", 1)));
    let store = builder
        .with_account(host.split('.').next().unwrap_or(host))
        .with_container_name(container)
        .with_endpoint(endpoint)
        .with_client_options(options)
        .with_retry(retry);
    Ok(Arc::new(store.build().map_err(Error::storage)?))
}

/// The library takes Hadoop's configuration from `HADOOP_CONF_DIR`, and its user from a Kerberos
/// ticket or `HADOOP_USER_NAME`.
#[cfg(feature = "hdfs")]
fn hdfs(object: &Object, settings: &Settings) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = hdfs_native_object_store::HdfsObjectStoreBuilder::new();
    // A path without a name node is on `fs.defaultFS`.
    if !object.bucket.is_empty() {
        builder = builder.with_url(format!("{}://{}", object.scheme, object.bucket));
    }
    Ok(Arc::new(builder.with_config(settings.hadoop.clone()).build().map_err(Error::storage)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::settings::{Layer, options as parsed};

    #[tokio::test]
    async fn settings_that_http_cannot_carry_are_refused() {
        for (bucket, options, words) in [
            ("b", "s3.endpoint=ftp://store.test", "not an HTTP URL"),
            ("b", "s3.endpoint=a b", "not an HTTP URL"),
            ("a b", "s3.endpoint=store.test", "not the URL of a bucket"),
            ("", "s3.endpoint=store.test", "not the URL of a bucket"),
            ("b", "s3.endpoint=store.test,s3.access-key=key\n", "control character"),
        ] {
            let (service, scheme) = (Service::S3, "s3".to_owned());
            let object = Object { service, scheme, bucket: bucket.to_owned(), key: "k".into() };
            let settings = Settings::new(service, [&Layer::own(parsed(options))]);
            let error = client(&object, &settings).await.unwrap_err();
            assert!(error.to_string().contains(words), "{options}: {error}");
        }
    }
}
