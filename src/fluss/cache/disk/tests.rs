use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::{ArrayRef, Int64Array, StringArray};

use super::*;
use crate::format::log::batch::Witness;
use crate::meta::Bucket;
use crate::options::ClientOptions;

const NAME: Name =
    Name { created: 1000, bucket: Bucket { table: 7, partition: Some(2), index: 3 } };
const WITNESS: Witness = Witness { base: 40, committed: 1234, crc: 99 };

fn disk(dir: &Path, options: &[(&str, &str)]) -> Disk {
    let base = ClientOptions::default().with("client.scanner.cache.dir", dir.to_str().unwrap());
    let options = options.iter().fold(base.unwrap(), |all, (k, v)| all.with(k, v).unwrap());
    Directory::of(&options).unwrap().visit()
}

fn files(disk: &Disk) -> Vec<PathBuf> {
    fs::read_dir(disk.path("").unwrap()).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn columns() -> [ArrayRef; 2] {
    [Arc::new(Int64Array::from(vec![1, -2, 3])), Arc::new(StringArray::from(vec![Some("é"), None]))]
}

fn store(disk: &Disk) -> Option<()> {
    let (mut writer, mut index) = (PackWriter::new(disk), Index::new(WITNESS));
    index.frames = columns().iter().map(|values| writer.write(values)).collect::<Option<_>>()?;
    writer.commit();
    disk.write_index(NAME, index)
}

fn load(disk: &Disk) -> Option<Vec<ArrayRef>> {
    let index = disk.read_index(NAME)?;
    assert_eq!(index.witness(), WITNESS);
    index.frames.iter().map(|frame| Packs::new(disk).read(frame).ok()).collect()
}

#[test]
fn files_of_version_1_are_read() {
    let dir = tempfile::tempdir().unwrap();
    let disk = disk(dir.path(), &[]);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/cache-v1");
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), disk.path(file.file_name()).unwrap()).unwrap();
    }
    assert_eq!(load(&disk).unwrap(), columns());
}

#[test]
fn any_flipped_byte_and_any_cut_makes_a_file_unknown() {
    let dir = tempfile::tempdir().unwrap();
    let disk = disk(dir.path(), &[]);
    store(&disk).unwrap();
    for file in files(&disk) {
        let whole = fs::read(&file).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 0x10;
            for damaged in [&flipped, &whole[..at]] {
                fs::write(&file, damaged).unwrap();
                assert!(load(&disk).is_none(), "{} at {at}", file.display());
            }
        }
        fs::write(&file, whole).unwrap();
    }
    assert_eq!(load(&disk).unwrap(), columns());
}

#[test]
fn files_are_for_their_owner_and_their_fluss_user_alone() {
    let dir = tempfile::tempdir().unwrap();
    let user =
        |name| [("client.security.protocol", "SASL"), ("client.security.sasl.username", name)];
    let own = disk(dir.path(), &user("ann"));
    store(&own).unwrap();
    let folder = own.path("").unwrap();
    for path in files(&own).iter().chain([&folder]) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
    assert!(load(&disk(dir.path(), &user("ann"))).is_some());
    assert!(load(&disk(dir.path(), &user("bob"))).is_none());

    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let exposed = disk(dir.path(), &user("ann"));
    assert!(load(&exposed).is_none() && store(&exposed).is_none());
}

#[test]
fn scan_evicts_older_files_and_never_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..4000));
    let fill = || {
        let disk = disk(dir.path(), &[("client.scanner.cache.disk-size", "1mb")]);
        let mut writer = PackWriter::new(&disk);
        let frames: Vec<_> = (0..100).map_while(|_| writer.write(&values)).collect();
        writer.commit();
        let total: u64 = files(&disk).iter().map(|file| file.metadata().unwrap().len()).sum();
        assert!(frames.len() > 20 && total <= 1 << 20, "{} frames in {total}", frames.len());
        assert!(frames.iter().all(|frame| disk.has_pack(frame.pack)));
        for file in files(&disk) {
            let earlier = SystemTime::now() - Duration::from_secs(60);
            fs::File::open(file).unwrap().set_modified(earlier).unwrap();
        }
        (disk, frames)
    };
    let (_, first) = fill();
    let (disk, _) = fill();
    assert!(first.iter().filter(|frame| disk.has_pack(frame.pack)).count() < first.len() / 4);
}
