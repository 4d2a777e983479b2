//! Making changes to directories survive a power cut.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// Creates a directory and its parents durably.
pub fn create_dir(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing = dir.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&dir)?;
    dir.ancestors().skip(1).take(missing).try_for_each(sync_dir)
}

/// Makes the names in `dir` durable. Windows cannot open a directory to do so.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}

/// The file at `path`, or the files at any depth in the folder there, if there are any.
pub fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(path.try_exists()?.then(|| path.to_owned()).into_iter().collect());
    }
    let below = fs::read_dir(path)?.map(|entry| files_at(&entry?.path()));
    Ok(below.collect::<io::Result<Vec<_>>>()?.concat())
}

/// The advice for a checkpoint that cannot be used. Emptying a target could lose rows that its source no longer has.
pub(crate) const START_OVER: &str =
    "To start the job over, give it new, empty targets and delete the checkpoint directory.";
