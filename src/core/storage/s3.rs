//! Clients of the S3 protocol, which Alibaba's OSS, Tencent's COS and Huawei's OBS speak too.

use std::sync::Arc;

use object_store::ObjectStore;
use url::{Host, Position, Url};

use super::http::{endpoint, is_plain, parse};
use super::service::Service;
use super::settings::Settings;
use crate::error::{Error, Result};

/// Signs requests where no region is known. Stores other than Amazon's mostly accept any region.
const DEFAULT_REGION: &str = "us-east-1";

pub(super) async fn client(
    service: Service,
    bucket: &str,
    settings: &Settings,
) -> Result<Arc<dyn ObjectStore>> {
    let region = settings.region.clone();
    #[cfg(feature = "aws-credentials")]
    let region = match region {
        None if settings.keys.from_environment && settings.endpoint.is_none() => {
            super::aws::region(settings.keys.profile.as_deref()).await
        }
        region => region,
    };
    let (url, region) = locate(service, bucket, settings, region.as_deref())?;
    // `object_store` panics on a URL that HTTP cannot carry.
    if !is_plain(bucket, "") || !is_plain(&url, "~:/[]%@") || Url::parse(&url).is_err() {
        return Err(Error::storage(format!("'{url}' is not the URL of a bucket")));
    }
    build(&url, bucket, &region, settings).await
}

/// The URL of `bucket`, and the region to sign for.
fn locate(
    service: Service,
    bucket: &str,
    settings: &Settings,
    region: Option<&str>,
) -> Result<(String, String)> {
    let endpoint = endpoint(settings);
    let (endpoint, region) = match service {
        Service::Oss => locate_oss(endpoint, region)?,
        Service::Cos => locate_regional("cos", "myqcloud.com", endpoint, region)?,
        Service::Obs => locate_regional("obs", "myhuaweicloud.com", endpoint, region)?,
        _ => locate_s3(bucket, endpoint, region)?,
    };
    // A bucket cannot be a subdomain of an IP address, and a name with dots fits no certificate.
    let path_style = settings.path_style
        || bucket.contains('.')
        || matches!(
            endpoint.host(),
            Some(Host::Ipv4(_) | Host::Ipv6(_) | Host::Domain("localhost"))
        );
    let scheme = &endpoint[..Position::BeforeHost];
    let rest = endpoint[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
    let url = match path_style {
        true => format!("{scheme}{rest}/{bucket}"),
        false => format!("{scheme}{bucket}.{rest}"),
    };
    Ok((url, region))
}

fn locate_s3(
    bucket: &str,
    endpoint: Option<String>,
    region: Option<&str>,
) -> Result<(Url, String)> {
    let region = region.unwrap_or(DEFAULT_REGION);
    // Users also give the bucket's own host name as the endpoint.
    let endpoint = endpoint.map(|endpoint| endpoint.replace(&format!("//{bucket}."), "//"));
    let endpoint = match endpoint.as_deref().map(parse).transpose()? {
        // Amazon's global endpoint only redirects to the bucket's region.
        Some(endpoint) if endpoint.as_str() != "https://s3.amazonaws.com/" => endpoint,
        _ => parse(&format!("https://s3.{region}.amazonaws.com"))?,
    };
    Ok((endpoint, region.to_owned()))
}

/// An endpoint of OSS is `oss-REGION[-internal].aliyuncs.com`, so either option gives the other.
fn locate_oss(endpoint: Option<String>, region: Option<&str>) -> Result<(Url, String)> {
    let region = region.map(|region| region.trim_start_matches("oss-"));
    let endpoint = endpoint.or_else(|| Some(format!("https://s3.oss-{}.aliyuncs.com", region?)));
    let endpoint = parse(&endpoint.ok_or_else(|| Error::storage("OSS needs an endpoint"))?)?;
    let named = endpoint
        .domain()
        .and_then(|host| host.split('.').find_map(|label| label.strip_prefix("oss-")))
        .map(|region| region.trim_end_matches("-internal"))
        .filter(|region| !region.starts_with("accelerate"));
    let region = region.or(named).unwrap_or(DEFAULT_REGION).to_owned();
    Ok((endpoint, region))
}

/// An endpoint of COS or OBS is `NAME.REGION.DOMAIN`, so either option gives the other.
fn locate_regional(
    name: &str,
    domain: &str,
    endpoint: Option<String>,
    region: Option<&str>,
) -> Result<(Url, String)> {
    let endpoint = endpoint.or_else(|| Some(format!("https://{name}.{}.{domain}", region?)));
    let missing =
        || Error::storage(format!("{} needs an endpoint or a region", name.to_uppercase()));
    let endpoint = parse(&endpoint.ok_or_else(missing)?)?;
    let host = endpoint.domain().filter(|host| host.starts_with(name));
    let region = region.or(host.and_then(|host| host.split('.').nth(1))).unwrap_or(DEFAULT_REGION);
    let region = region.to_owned();
    Ok((endpoint, region))
}

#[cfg(any(feature = "s3", feature = "oss"))]
async fn build(
    url: &str,
    bucket: &str,
    region: &str,
    settings: &Settings,
) -> Result<Arc<dyn ObjectStore>> {
    use object_store::StaticCredentialProvider;
    use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};

    // Without a provider, the builder would ask the machine's metadata service for keys.
    let keys = &settings.keys;
    let keys: AwsCredentialProvider = match keys.from_environment && keys.access_key.is_none() {
        #[cfg(feature = "aws-credentials")]
        true => Arc::new(super::aws::Chain::new(keys.profile.as_deref(), region).await),
        #[cfg(not(feature = "aws-credentials"))]
        true => {
            let message = "this build cannot look for AWS credentials. Build datafusion-fluss \
                           with the cargo feature 'aws-credentials'";
            return Err(Error::unsupported(message));
        }
        false => Arc::new(StaticCredentialProvider::new(AwsCredential {
            key_id: keys.access_key.clone().unwrap_or_default(),
            secret_key: keys.secret_key.clone().unwrap_or_default(),
            token: keys.token.clone(),
        })),
    };
    let (http, retry) = super::http::options();
    let store = AmazonS3Builder::new()
        .with_credentials(keys)
        .with_client_options(http)
        .with_retry(retry)
        .with_region(region)
        .with_bucket_name(bucket)
        .with_endpoint(url)
        // `url` names the bucket in either style, and this keeps the builder from appending it.
        .with_virtual_hosted_style_request(true)
        .build();
    Ok(Arc::new(store.map_err(Error::storage)?))
}

#[cfg(not(any(feature = "s3", feature = "oss")))]
async fn build(_: &str, _: &str, _: &str, _: &Settings) -> Result<Arc<dyn ObjectStore>> {
    Err(Error::unsupported("this build has neither of the cargo features 's3' and 'oss'"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::settings::{Layer, options};

    fn settings(service: Service, list: &str) -> Settings {
        Settings::new(service, [&Layer::own(options(list))])
    }

    fn located(service: Service, bucket: &str, options: &str) -> String {
        let settings = settings(service, options);
        let (url, region) = locate(service, bucket, &settings, settings.region.as_deref()).unwrap();
        format!("{url} {region}")
    }

    #[test]
    fn cos_and_obs_take_the_options_of_their_hadoop_plugins() {
        for (service, options, expected) in [
            (Service::Cos, "fs.cosn.bucket.region=ap-x", "https://b.cos.ap-x.myqcloud.com ap-x"),
            (
                Service::Cos,
                "fs.cosn.bucket.endpoint_suffix=cos.ap-y.myqcloud.com",
                "https://b.cos.ap-y.myqcloud.com ap-y",
            ),
            (
                Service::Obs,
                "fs.obs.endpoint=obs.cn-north-4.myhuaweicloud.com",
                "https://b.obs.cn-north-4.myhuaweicloud.com cn-north-4",
            ),
        ] {
            assert_eq!(located(service, "b", options), expected);
        }
    }

    #[test]
    fn s3_bucket_is_a_subdomain_unless_it_cannot_be() {
        for (bucket, options, expected) in [
            ("b", "", "https://b.s3.us-east-1.amazonaws.com us-east-1"),
            ("a.b", "s3.region=eu", "https://s3.eu.amazonaws.com/a.b eu"),
            ("b", "s3.endpoint=s3.amazonaws.com,s3.region=eu", "https://b.s3.eu.amazonaws.com eu"),
            ("b", "s3.endpoint=https://b.store.test/", "https://b.store.test us-east-1"),
            ("b", "s3.endpoint=http://127.0.0.1:9000", "http://127.0.0.1:9000/b us-east-1"),
            (
                "b",
                "fs.s3a.endpoint=store.test,fs.s3a.path.style.access=true,\
                 fs.s3a.connection.ssl.enabled=false",
                "http://store.test/b us-east-1",
            ),
        ] {
            assert_eq!(located(Service::S3, bucket, options), expected);
        }
    }

    #[test]
    fn oss_endpoint_and_region_follow_from_each_other() {
        for (options, expected) in [
            (
                "fs.oss.endpoint=oss-cn-hangzhou-internal.aliyuncs.com",
                "https://b.oss-cn-hangzhou-internal.aliyuncs.com cn-hangzhou",
            ),
            ("oss.region=cn-beijing", "https://b.s3.oss-cn-beijing.aliyuncs.com cn-beijing"),
            ("oss.endpoint=http://localhost:9000,oss.region=r", "http://localhost:9000/b r"),
        ] {
            assert_eq!(located(Service::Oss, "b", options), expected);
        }
        assert!(locate(Service::Oss, "b", &Settings::default(), None).is_err());
    }
}
