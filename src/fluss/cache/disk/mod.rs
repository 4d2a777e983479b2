//! The cache's files, which any number of processes may read, write and delete at once.
//!
//! A *pack* is a file of *frames*, each an Arrow IPC stream with some rows of one column. A pack has a
//! random name and one writer. A bucket's *index* lists its frames with their checksums, and a witness
//! by which to tell that the log still agrees with them. An index is replaced as a whole, by renaming.
//! So a reader needs no lock, and whatever is missing or damaged is only fetched again.

mod directory;
mod index;
mod pack;
#[cfg(test)]
mod tests;

pub(super) use self::directory::{Directory, Disk};
pub(super) use self::index::{Frame, Index, Mask, Name};
pub(super) use self::pack::PackWriter;
pub(crate) use self::pack::Packs;
