//! Making changes to directories survive a power cut.

use std::fs::{self, File};
use std::io;
use std::path::Path;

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
