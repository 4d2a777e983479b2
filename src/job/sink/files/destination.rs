//! Where files are published: a folder, or a prefix in a bucket.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fluss_core::error::{Error, Result};
use fluss_core::runtime::blocking;
use fluss_live::durable::{create_dir, sync_dir};
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path as ObjectPath;
use tokio::io::AsyncWriteExt;

use crate::plugin::Plugin;

pub(super) const S3_OPTIONS: &[&str] = &[
    "bucket",
    "fs.s3a.endpoint",
    "fs.s3a.endpoint.region",
    "access_key",
    "secret_key",
    "fs.s3a.aws.credentials.provider",
];

#[derive(Clone)]
pub(super) enum Destination {
    Local(PathBuf),
    S3(Arc<dyn ObjectStore>, ObjectPath),
}

impl Destination {
    pub(super) fn new(plugin: &Plugin, s3: bool) -> Result<Self> {
        let path = plugin.require("path")?;
        if !s3 {
            return Ok(Self::Local(path.strip_prefix("file://").unwrap_or(path).into()));
        }
        let prefix =
            ObjectPath::parse(path).map_err(|e| Error::invalid(format!("option 'path': {e}")));
        Ok(Self::S3(s3_store(plugin)?, prefix?))
    }

    /// Moves the file `draft` to the path `name` here.
    pub(super) async fn take(&self, draft: PathBuf, name: &str) -> io::Result<()> {
        match self {
            Self::Local(dir) => {
                let target = dir.join(name);
                let rename = move || {
                    let folder = target.parent().unwrap_or(Path::new("."));
                    create_dir(folder)?;
                    std::fs::rename(draft, &target)?;
                    sync_dir(folder)
                };
                blocking(move || Ok(rename())).await.map_err(io::Error::other)?
            }
            Self::S3(store, dir) => {
                let path = ObjectPath::parse(format!("{dir}/{name}")).map_err(io::Error::other)?;
                upload(&draft, Arc::clone(store), path).await
            }
        }
    }
}

/// A client with keys of its own, so that it never asks an instance-metadata service.
fn s3_store(plugin: &Plugin) -> Result<Arc<dyn ObjectStore>> {
    let key = |option: &str, variable: &str| -> Result<String> {
        let value = plugin.get(option)?.map(str::to_owned).or_else(|| std::env::var(variable).ok());
        value.ok_or_else(|| {
            Error::invalid(format!("option '{option}' is missing, and {variable} is not set"))
        })
    };
    let (bucket, endpoint) = (plugin.require("bucket")?, plugin.require("fs.s3a.endpoint")?);
    let endpoint =
        if endpoint.contains("://") { endpoint.to_owned() } else { format!("https://{endpoint}") };
    url::Url::parse(&endpoint)
        .map_err(|e| Error::invalid(format!("option 'fs.s3a.endpoint': {e}")))?;
    let named_region = endpoint
        .strip_prefix("https://s3.")
        .and_then(|host| host.split_once(".amazonaws."))
        .map(|(region, _)| region);
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(
            bucket.split_once("://").map_or(bucket, |(_, name)| name).trim_end_matches('/'),
        )
        .with_region(plugin.get("fs.s3a.endpoint.region")?.or(named_region).unwrap_or("us-east-1"))
        .with_allow_http(endpoint.starts_with("http://"))
        .with_endpoint(endpoint.as_str())
        .with_access_key_id(key("access_key", "AWS_ACCESS_KEY_ID")?)
        .with_secret_access_key(key("secret_key", "AWS_SECRET_ACCESS_KEY")?);
    if let (None, Ok(token)) = (plugin.get("access_key")?, std::env::var("AWS_SESSION_TOKEN")) {
        builder = builder.with_token(token);
    }
    Ok(Arc::new(builder.build().map_err(Error::invalid)?))
}

async fn upload(draft: &Path, store: Arc<dyn ObjectStore>, path: ObjectPath) -> io::Result<()> {
    let mut file =
        tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::open(draft).await?);
    let mut object = object_store::buffered::BufWriter::new(store, path).with_max_concurrency(2);
    tokio::io::copy_buf(&mut file, &mut object).await?;
    object.shutdown().await?;
    tokio::fs::remove_file(draft).await
}
