//! From a path, a pattern or a URL to files, and from a file to its text.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use encoding_rs_io::DecodeReaderBytesBuilder;
use fluss_core::error::{Error, Result};
use fluss_core::runtime;
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::path::Path as StorePath;
use object_store::{ObjectStore, ObjectStoreExt};
use percent_encoding::percent_decode_str;
use tempfile::NamedTempFile;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};
use url::Url;

use crate::options::{Options, extensions};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The process's standard input. A session whose configuration has this extension may read it.
///
/// It is copied to a temporary file when it is first named, because a load reads its input twice.
#[derive(Debug, Default)]
pub struct Stdin(OnceLock<Result<NamedTempFile>>);

impl Stdin {
    fn path(&self) -> Result<PathBuf> {
        let copy = self.0.get_or_init(|| {
            if io::stdin().is_terminal() {
                return Err(Error::invalid("stdin is a terminal. Pipe the data to fluss-sql -c."));
            }
            let copy = NamedTempFile::new().and_then(|mut file| {
                io::copy(&mut io::stdin(), &mut file).map(|size| (file, size))
            });
            match copy.map_err(|e| Error::storage(format!("cannot copy stdin to TMPDIR: {e}")))? {
                (_, 0) => Err(Error::invalid(
                    "stdin is empty, or held the script. Give the statements with -c or -f.",
                )),
                (file, _) => Ok(file),
            }
        });
        copy.as_ref().map(|file| file.path().to_owned()).map_err(Clone::clone)
    }
}

pub(crate) fn is_stdin(location: &str) -> bool {
    ["-", "/dev/stdin"].contains(&location)
}

/// One file.
#[derive(Debug, Clone)]
pub(crate) struct Input {
    /// What messages call it.
    pub(crate) name: String,
    place: Place,
    /// If it was found in a folder: the names and values of the `name=value` folders on its way.
    pub(crate) partition: Option<Vec<(String, String)>>,
}

#[derive(Debug, Clone)]
enum Place {
    Local(PathBuf),
    Remote(Arc<dyn ObjectStore>, Url, StorePath),
}

impl Input {
    fn local(path: PathBuf) -> Self {
        Self { name: path.display().to_string(), place: Place::Local(path), partition: None }
    }

    /// This file as a member of a folder, unless it is hidden or a marker such as `_SUCCESS`.
    fn member(self, relative: &str) -> Option<Self> {
        let is_hidden = |part: &str| part.starts_with(['.', '_']) && !part.contains('=');
        (!relative.split('/').any(is_hidden)).then(|| self.below(relative))
    }

    fn below(self, relative: &str) -> Self {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = relative.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
        let mut pairs: Vec<_> = pairs.map(|(name, it)| (decoded(name), decoded(it))).collect();
        pairs.reverse();
        Self { partition: Some(pairs), ..self }
    }

    pub(crate) fn url(&self) -> Result<ListingTableUrl> {
        let url = match &self.place {
            Place::Remote(_, url, _) => Some(url.clone()),
            Place::Local(path) => {
                path.canonicalize().ok().and_then(|it| Url::from_file_path(it).ok())
            }
        };
        let url = url.ok_or_else(|| missing(&self.name))?;
        Ok(ListingTableUrl::try_new(url, None)?)
    }

    /// The file's text as UTF-8. It blocks, and needs a thread of [`runtime::blocking`].
    pub(crate) fn open(&self, options: &Options) -> Result<impl Read + use<>> {
        let bytes: Box<dyn Read + Send> = match &self.place {
            Place::Local(path) => Box::new(File::open(path).map_err(unreadable)?),
            Place::Remote(store, _, path) => {
                let object = Handle::current().block_on(store.get(path)).map_err(unreadable)?;
                let chunks = object.into_stream().map_err(io::Error::other);
                Box::new(SyncIoBridge::new(StreamReader::new(chunks)))
            }
        };
        let compression = options.compression.unwrap_or_else(|| extensions(&self.name).1);
        Ok(DecodeReaderBytesBuilder::new()
            .encoding(options.encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(true)
            .build(compression.convert_read(bytes)?))
    }
}

pub(crate) fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::storage(format!("cannot read the file: {error}"))
}

fn missing(location: &str) -> Error {
    let folder = std::env::current_dir()
        .ok()
        .filter(|_| Path::new(location).is_relative() && !location.contains("://"));
    let start = folder.map(|it| format!(". Relative paths start from '{}'.", it.display()));
    Error::not_found(format!("there is no file '{location}'{}", start.unwrap_or_default()))
}

/// The files that `location` means, in the order of their names. There is at least one.
pub(crate) async fn list(session: &dyn Session, location: &str) -> Result<Vec<Input>> {
    let mut inputs = match Url::parse(location).ok().filter(|_| location.contains("://")) {
        _ if is_stdin(location) => {
            let stdin = session.config().get_extension::<Stdin>();
            let stdin = stdin.ok_or_else(|| Error::unsupported("only the shell reads stdin"))?;
            let path = runtime::blocking(move || stdin.path()).await?;
            vec![Input { name: "stdin".to_owned(), ..Input::local(path) }]
        }
        Some(url) if url.scheme() == "file" => {
            let path = url.to_file_path().map_err(|()| missing(location))?;
            on_disk(&path.to_string_lossy())?
        }
        Some(url) => in_store(session, url).await?,
        None => on_disk(location)?,
    };
    inputs.sort_by(|a, b| a.name.cmp(&b.name));
    if inputs.is_empty() { Err(missing(location)) } else { Ok(inputs) }
}

/// The files that DataFusion reads for `location`, which it knows as `url`.
pub(crate) async fn list_as_datafusion(
    session: &dyn Session,
    location: &str,
    url: &ListingTableUrl,
    extension: &str,
) -> Result<Vec<Input>> {
    let store = session.runtime_env().object_store(url)?;
    let mut objects: Vec<_> =
        url.list_all_files(session, &*store, extension).await?.try_collect().await?;
    objects.retain(|object| object.size > 0);
    objects.sort_by(|a, b| a.location.cmp(&b.location));
    let input = |path: StorePath| {
        let relative = path.as_ref().strip_prefix(url.prefix().as_ref()).unwrap_or_default();
        let relative = relative.trim_start_matches('/').to_owned();
        let name = if relative.is_empty() { location.to_owned() } else { relative.clone() };
        let place = Place::Remote(Arc::clone(&store), url.get_url().clone(), path);
        Input { name, place, partition: None }.below(&relative)
    };
    Ok(objects.into_iter().map(|object| input(object.location)).collect())
}

fn on_disk(location: &str) -> Result<Vec<Input>> {
    let matching = |pattern: &str| -> Result<Vec<PathBuf>> {
        let paths = glob::glob(pattern).map_err(|_| missing(location))?;
        let paths = paths.collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
        Ok(paths.into_iter().filter(|path| path.is_file()).collect())
    };
    let path = Path::new(location);
    if path.is_file() {
        Ok(vec![Input::local(path.into())])
    } else if path.is_dir() {
        let root = path.canonicalize().map_err(unreadable)?;
        let all = matching(&format!("{}/**/*", Pattern::escape(&root.to_string_lossy())))?;
        let member = |file: &PathBuf| {
            let relative = file.strip_prefix(&root).ok()?;
            Input::local(path.join(relative)).member(&relative.to_string_lossy())
        };
        Ok(all.iter().filter_map(member).collect())
    } else if path.exists() {
        Err(Error::invalid(format!(
            "'{location}' is a pipe or a device, which cannot be read twice. Pipe it to stdin, and read '-'."
        )))
    } else {
        Ok(matching(location)?.into_iter().map(Input::local).collect())
    }
}

async fn in_store(session: &dyn Session, url: Url) -> Result<Vec<Input>> {
    let store = session.runtime_env().object_store_registry.get_store(&url)?;
    let input = |path: StorePath| {
        let mut url = url.clone();
        url.set_path(&path.as_ref().replace('%', "%25"));
        let place = Place::Remote(Arc::clone(&store), url.clone(), path);
        Input { name: url.into(), place, partition: None }
    };
    let key = percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy();
    let fixed = key.split(WILDCARDS).next().unwrap_or_default();
    if fixed == key && !key.ends_with('/') && !key.is_empty() {
        return Ok(vec![input(StorePath::parse(&key).map_err(unreadable)?)]);
    }
    let folder = &fixed[..fixed.rfind('/').map_or(0, |at| at + 1)];
    let prefix = StorePath::parse(folder).map_err(unreadable)?;
    let paths = store.list(Some(&prefix)).map_ok(|object| object.location);
    let paths = paths.try_collect::<Vec<_>>().await.map_err(unreadable)?.into_iter();
    if fixed == key {
        let member =
            |path: StorePath| input(path.clone()).member(path.as_ref().get(folder.len()..)?);
        return Ok(paths.filter_map(member).collect());
    }
    let pattern = Pattern::new(&key).map_err(|_| missing(url.as_str()))?;
    let by_folder = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    Ok(paths.filter(|path| pattern.matches_with(path.as_ref(), by_folder)).map(input).collect())
}
