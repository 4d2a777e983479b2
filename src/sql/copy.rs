//! Keeping `COPY TO` from losing a column's type or an earlier file, and from doubling rows in silence.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::Column;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast};
use datafusion::object_store::path::Path as StorePath;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::options::parse_bool;
use futures::{StreamExt, TryStreamExt, future};
use tempfile::TempPath;
use url::Url;

/// Parquet has no unit of seconds, so `TIME(0)` and `TIMESTAMP(0)` would be stored as bare
/// integers. Milliseconds hold the same values, and every reader knows them.
pub(crate) fn keep_types(mut copy: CopyTo) -> Result<CopyTo> {
    let schema = Arc::clone(copy.input.schema());
    let changes = |field: &FieldRef| in_milliseconds(field.data_type()) != *field.data_type();
    if copy.file_type.get_ext() != "parquet" || !schema.fields().iter().any(changes) {
        return Ok(copy);
    }
    let columns = schema.iter().map(|(table, field)| {
        let column = Expr::Column(Column::new(table.cloned(), field.name()));
        if changes(field) {
            cast(column, in_milliseconds(field.data_type()))
                .alias_qualified(table.cloned(), field.name())
        } else {
            column
        }
    });
    copy.input =
        Arc::new(LogicalPlanBuilder::from(Arc::clone(&copy.input)).project(columns)?.build()?);
    Ok(copy)
}

/// What happens once a copy has succeeded, and not before.
pub(crate) enum Ending {
    Nothing,
    /// DataFusion finishes a file even when its query fails, so the file is written under another name.
    Rename(TempPath, PathBuf),
    Delete(Arc<dyn ObjectStore>, Vec<StorePath>),
}

impl Ending {
    /// Changes `copy` into the one to run.
    pub(crate) async fn of(state: &SessionState, copy: &mut CopyTo) -> Result<Self> {
        let overwrites = copy.options.remove("format.overwrite").map(|it| parse_bool(&it));
        let overwrites = overwrites.transpose().map_err(|error| error.context("overwrite"))?;
        let suffix = copy.output_url.rsplit('.').next().unwrap_or_default();
        if ["csv", "json"].contains(&&*copy.file_type.get_ext())
            && ["gz", "bz2", "xz", "zst"].contains(&suffix)
        {
            copy.options
                .entry("format.compression".to_owned())
                .or_insert_with(|| suffix.to_owned());
        }
        if overwrites == Some(false) && Path::new(&copy.output_url).is_file() {
            let message =
                format!("'{}' exists, and the option 'overwrite' is false", copy.output_url);
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        // As a path, the draft would be taken for a pattern if a folder's name had a `[`.
        if let Some((draft, file)) = draft_for(copy)
            && let Ok(url) = Url::from_file_path(&draft)
        {
            copy.output_url = url.into();
            return Ok(Self::Rename(draft, file));
        }
        let Ok(url) = ListingTableUrl::parse(&copy.output_url) else { return Ok(Self::Nothing) };
        let Ok(store) = state.runtime_env().object_store(&url) else { return Ok(Self::Nothing) };
        let extension = copy.file_type.get_ext();
        // A copy into a folder gives its files new names, so those of an earlier run stay beside them.
        let files = store.list(Some(url.prefix())).map_ok(|file| file.location);
        let mut earlier =
            files.try_filter(|file| future::ready(is_data(url.prefix(), file, &extension)));
        if overwrites == Some(true) {
            let earlier: Vec<_> = earlier.try_collect().await.map_err(Error::storage)?;
            if let Some(other) = earlier.iter().find(|file| !is_from_copy(file)) {
                return Err(Error::invalid(format!(
                    "overwrite replaces only the files of an earlier COPY, and '{other}' is not named like one. Move it, or use another folder."
                )));
            }
            return Ok(Self::Delete(store, earlier));
        }
        if overwrites.is_none() && matches!(earlier.next().await, Some(Ok(_))) {
            log::warn!(
                "'{}' already holds files, and a reader of the folder gets the rows of \
                 both. OPTIONS ('overwrite' 'true') replaces those of an earlier COPY.",
                copy.output_url
            );
        }
        Ok(Self::Nothing)
    }

    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Rename(draft, file) => draft
                .persist(&file)
                .map_err(|e| Error::storage(format!("cannot write '{}': {e}", file.display()))),
            Self::Delete(store, earlier) => {
                for file in earlier {
                    store.delete(&file).await.map_err(|e| {
                        Error::storage(format!(
                            "the new files are written, but earlier ones remain: {e}"
                        ))
                    })?;
                }
                Ok(())
            }
        }
    }
}

/// A new file beside the one that `copy` writes, if that is a single local file.
fn draft_for(copy: &CopyTo) -> Option<(TempPath, PathBuf)> {
    let (target, path) = (&copy.output_url, Path::new(&copy.output_url));
    let is_single = copy.partition_by.is_empty()
        && !copy.options.keys().any(|key| key.ends_with("single_file_output"))
        && !target.contains("://")
        && !target.ends_with('/')
        && path.extension().is_some()
        && (path.is_file() || !path.exists());
    let file =
        path.canonicalize().or_else(|_| std::path::absolute(path)).ok().filter(|_| is_single)?;
    let draft = tempfile::Builder::new().suffix(".draft").tempfile_in(file.parent()?).ok()?;
    Some((draft.into_temp_path(), file))
}

/// Whether a reader of `folder` takes `file` for a part of the table.
fn is_data(folder: &StorePath, file: &StorePath, extension: &str) -> bool {
    let parts: Vec<_> = file.prefix_match(folder).into_iter().flatten().collect();
    let Some((name, partitions)) = parts.split_last() else { return false };
    name.as_ref().split('.').skip(1).any(|it| it == extension)
        && partitions.iter().all(|folder| folder.as_ref().contains('='))
}

/// DataFusion names its files by 16 random letters and digits, and a number.
fn is_from_copy(file: &StorePath) -> bool {
    let stem = file.filename().and_then(|name| name.split('.').next()).unwrap_or_default();
    let (id, number) = stem.split_once('_').unwrap_or((stem, "0"));
    id.len() == 16
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && id.bytes().skip(1).any(|byte| byte.is_ascii_uppercase())
        && number.parse::<usize>().is_ok()
}

fn in_milliseconds(data_type: &DataType) -> DataType {
    let child = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(in_milliseconds(field.data_type())))
    };
    match data_type {
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::List(item) => DataType::List(child(item)),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        other => other.clone(),
    }
}
