//! Registers the object stores that a statement's URLs need, under `datafusion-cli`'s options.
//!
//! Keys come from those options or from the environment. Without any, requests go unsigned: no
//! instance-metadata service is asked.

use std::sync::Arc;

use datafusion::config::{ConfigExtension, Dialect};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::Value;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_cli::object_storage::{
    AwsOptions, GcpOptions, get_cos_object_store_builder, get_gcs_object_store_builder,
    get_oss_object_store_builder,
};
use fluss_core::error::Error;
use fluss_core::types::is_word;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::GoogleConfigKey;
use object_store::http::HttpBuilder;
use object_store::{ClientOptions, ObjectStore};
use url::Url;

type Options = [(String, Value)];

/// Prepares `context` for the URLs in `sql`.
pub(crate) fn register(context: &SessionContext, sql: &str) -> Result<()> {
    if !sql.contains("://") {
        return Ok(());
    }
    let state = context.state();
    // DataFusion's parser knows neither `COPY … FROM` nor which arguments are paths.
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    let reads_files = |token: &Token| {
        is_word(token, "COPY") || fluss_files::FUNCTIONS.iter().any(|it| is_word(token, it))
    };
    let statement = state.sql_to_statement(sql, &Dialect::Generic);
    if tokens.iter().any(reads_files) {
        for token in &tokens {
            let is_target = |text: &String| matches!(&statement, Ok(Statement::CopyTo(copy)) if copy.target == *text);
            if let Token::SingleQuotedString(text) = token
                && !is_target(text)
            {
                // The text may be no path at all. If it is, its reader misses the store and says so.
                let _ = register_url(context, text, &[]);
            }
        }
    }
    // A parse error is ignored: the session reports real ones, and it knows more statements.
    let Ok(statement) = statement else { return Ok(()) };
    match &statement {
        Statement::CreateExternalTable(table) => {
            for location in &table.locations {
                register_url(context, location, &table.options)?;
            }
        }
        Statement::CopyTo(copy) => register_url(context, &copy.target, &copy.options)?,
        _ => {}
    }
    for table in state.resolve_table_references(&statement).unwrap_or_default() {
        register_url(context, table.table(), &[])?;
    }
    Ok(())
}

fn register_url(context: &SessionContext, location: &str, options: &Options) -> Result<()> {
    let Ok(url) = Url::parse(location) else { return Ok(()) };
    let configured = options.iter().any(|(key, _)| {
        let key = key.to_lowercase();
        key.starts_with("aws.") || key.starts_with("gcp.")
    });
    if !configured && context.runtime_env().object_store_registry.get_store(&url).is_ok() {
        return Ok(());
    }
    let store: Arc<dyn ObjectStore> = match url.scheme() {
        "s3" | "oss" | "cos" => {
            let options: AwsOptions = extension(context, options)?;
            Arc::new(s3(&url, &options)?.build()?)
        }
        "gs" | "gcs" => {
            let options: GcpOptions = extension(context, options)?;
            let builder = get_gcs_object_store_builder(&url, &options)?;
            let keys = [
                GoogleConfigKey::ServiceAccount,
                GoogleConfigKey::ServiceAccountKey,
                GoogleConfigKey::ApplicationCredentials,
            ];
            let unsigned = keys.iter().all(|key| builder.get_config_value(key).is_none());
            Arc::new(builder.with_skip_signature(unsigned).build()?)
        }
        "http" | "https" => Arc::new(
            HttpBuilder::new()
                .with_url(url.origin().ascii_serialization())
                .with_client_options(ClientOptions::new().with_allow_http(true))
                .build()?,
        ),
        _ => return Ok(()),
    };
    context.register_object_store(&url, store);
    Ok(())
}

/// Reads the options under `T`'s prefix, and has the planner accept them.
fn extension<T: ConfigExtension + Default>(
    context: &SessionContext,
    options: &Options,
) -> Result<T> {
    context.register_table_options_extension(T::default());
    let mut extension = T::default();
    for (key, value) in options {
        let key = key.to_lowercase();
        if key.split('.').next() == Some(T::PREFIX) {
            let text = value.clone().into_string().unwrap_or_else(|| value.to_string());
            extension.set(&key, &text)?;
        }
    }
    Ok(extension)
}

fn s3(url: &Url, options: &AwsOptions) -> Result<AmazonS3Builder> {
    let mut builder = match url.scheme() {
        "oss" => get_oss_object_store_builder(url, options)?,
        "cos" => get_cos_object_store_builder(url, options)?,
        _ => AmazonS3Builder::from_env().with_bucket_name(url.host_str().unwrap_or_default()),
    };
    for (key, value) in [
        (AmazonS3ConfigKey::AccessKeyId, &options.access_key_id),
        (AmazonS3ConfigKey::SecretAccessKey, &options.secret_access_key),
        (AmazonS3ConfigKey::Token, &options.session_token),
        (AmazonS3ConfigKey::Region, &options.region),
        (AmazonS3ConfigKey::Endpoint, &options.endpoint),
    ] {
        if let Some(value) = value {
            builder = builder.with_config(key, value);
        }
    }
    let plain = options.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://"));
    if options.allow_http == Some(true) {
        builder = builder.with_allow_http(true);
    } else if plain {
        let advice = "'aws.endpoint' is not encrypted. To use it, set 'aws.allow_http' to true.";
        return Err(Error::invalid(advice).into());
    }
    let keyless = builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_none();
    Ok(builder.with_skip_signature(keyless || options.skip_signature == Some(true)))
}
