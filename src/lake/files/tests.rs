//! Random groups of real Parquet files, against a model of their live rows.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema};
use fluss_core::error::Result;
use fluss_core::source::{Bounds, Counter, Metrics, ScanContext, Unlimited};
use fluss_core::storage::Storage;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rand::prelude::*;

use super::*;
use crate::contract::{Contents, Filter, Request, Resources, Share};

#[derive(Debug)]
struct Uncounted;

impl Metrics for Uncounted {
    fn add(&self, _: Counter, _: usize) {}
}

/// The bounds of the first column, unless they are withheld.
struct FirstColumn(Option<(i64, i64)>);

impl Statistics for FirstColumn {
    fn bounds(&self, id: i32) -> Option<Bounds> {
        let (min, max) = self.0.filter(|_| id == 0)?;
        Some(Bounds {
            min: Arc::new(Int64Array::from(vec![min])),
            max: Arc::new(Int64Array::from(vec![max])),
        })
    }
}

/// A key of two columns, and a value.
type Row = (i64, String, i64);

fn fields() -> Vec<FieldRef> {
    let fields = [("a", DataType::Int64), ("b", DataType::Utf8), ("v", DataType::Int64)];
    fields.map(|(name, data_type)| Arc::new(Field::new(name, data_type, false))).into()
}

fn write(dir: &Path, sequence: i64, rows: &[Row], has_bounds: bool) -> Arc<File> {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1))),
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2))),
    ];
    let batch = RecordBatch::try_new(Arc::new(Schema::new(fields())), columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(70)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    let (bytes, path) = (writer.into_inner().unwrap(), dir.join(format!("{sequence}.parquet")));
    std::fs::write(&path, &bytes).unwrap();
    let firsts = || rows.iter().map(|row| row.0);
    Arc::new(File {
        path: path.display().to_string(),
        bytes: bytes.len() as u64,
        rows: rows.len() as u64,
        sequence,
        statistics: Box::new(FirstColumn(
            firsts().min().zip(firsts().max()).filter(|_| has_bounds),
        )),
    })
}

/// A partition in which each file replaces the keys of those before it.
fn partition(files: Vec<Arc<File>>) -> Arc<dyn Contents> {
    let ids = HashMap::from([("a".to_owned(), 0), ("b".to_owned(), 1), ("v".to_owned(), 2)]);
    let mut builder = Builder::new(Columns { ids, ..Columns::default() });
    let key: Arc<[Column]> =
        fields()[..2].iter().map(|field| builder.columns().get(field)).collect();
    let shadows = files.iter().map(|file| Shadow { file: Arc::clone(file), key: Arc::clone(&key) });
    let stored = Stored::Parquet(Deletes { shadows: shadows.collect(), ..Deletes::default() });
    builder.add(Vec::new(), Group { bucket: None, files, stored });
    builder.finish(1, &Storage::local()).unwrap().partitions.remove("").unwrap().contents
}

/// The rows by their numbers, and the number of all rows.
async fn read(
    contents: &Arc<dyn Contents>,
    from: u64,
    filter: Option<Filter>,
    buffer: usize,
) -> Result<(BTreeMap<u64, Row>, u64)> {
    let scan = ScanContext {
        schema: Arc::new(Schema::empty()),
        projection: Vec::new(),
        predicate: None,
        limit: None,
        batch_rows: 32,
        pollers: 1,
        resumable: false,
        memory: Arc::new(Unlimited),
        metrics: Arc::new(Uncounted),
    };
    let request =
        Request { fields: fields(), from, filter, resources: Resources::new(&scan, buffer) };
    let mut stream = Arc::clone(contents).read(Share { index: 0, of: 1 }, request);
    let (mut found, mut total) = (BTreeMap::new(), 0);
    while let Some(rows) = stream.try_next().await? {
        for row in 0..rows.len {
            let number =
                |column: usize| rows.columns[column].as_primitive::<Int64Type>().value(row);
            let text = rows.columns[1].as_string::<i32>().value(row).to_owned();
            assert!(found.insert(rows.first + row as u64, (number(0), text, number(2))).is_none());
        }
        total = rows.first;
    }
    Ok((found, total))
}

#[tokio::test]
async fn newest_row_of_each_key_keeps_its_number_whatever_the_memory_start_or_filter() {
    for seed in 0..12 {
        let (mut rng, dir) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let (mut files, mut model) = (Vec::new(), BTreeMap::new());
        for sequence in 0..rng.random_range(1..7) {
            let (low, width) = (rng.random_range(-60..60), rng.random_range(1..80));
            let key = |_| (rng.random_range(low..low + width), "x".repeat(rng.random_range(0..4)));
            let keys: BTreeMap<_, _> = (0..200).map(key).map(|key| (key, sequence)).collect();
            let rows: Vec<Row> = keys.iter().map(|((a, b), v)| (*a, b.clone(), *v)).collect();
            files.push(write(dir.path(), sequence, &rows, rng.random_bool(0.8)));
            model.extend(keys);
        }
        let mut expected: Vec<Row> = model.into_iter().map(|((a, b), v)| (a, b, v)).collect();
        expected.sort_by_key(|row| row.2);
        let (total, expected) =
            (expected.len() as u64, (0..).zip(expected).collect::<BTreeMap<u64, _>>());

        // The smaller buffer holds a few dozen keys.
        let contents = partition(files.clone());
        assert_eq!(
            read(&partition(files), 0, None, 8 << 10).await.unwrap(),
            (expected.clone(), total)
        );
        let from = rng.random_range(0..=total);
        let rest = expected.clone().split_off(&from);
        assert_eq!(
            read(&contents, from, None, 1 << 24).await.unwrap(),
            (rest, total),
            "seed {seed}"
        );

        let is_positive = |bounds: &[Option<Bounds>]| {
            bounds[0].as_ref().unwrap().max.as_primitive::<Int64Type>().value(0) > 0
        };
        let filter =
            Filter { fields: vec![Some(fields().remove(0))], may_match: Arc::new(is_positive) };
        let (some, _) = read(&contents, 0, Some(filter), 1 << 24).await.unwrap();
        assert!(some.iter().all(|(number, row)| expected[number] == *row), "seed {seed}");
        assert!(expected.iter().all(|(number, row)| row.0 <= 0 || some.contains_key(number)));
    }
}

#[tokio::test]
async fn damaged_file_is_an_error_that_names_it_or_has_all_its_rows() {
    let dir = tempfile::tempdir().unwrap();
    let rows: Vec<Row> = (0..100).map(|i| (i, format!("{}", i % 7), i)).collect();
    let file = write(dir.path(), 0, &rows, true);
    let (contents, valid) =
        (partition(vec![Arc::clone(&file)]), std::fs::read(&file.path).unwrap());
    for bytes in fluss_testkit::fuzz::bytes(&valid, 400) {
        std::fs::write(&file.path, bytes).unwrap();
        match read(&contents, 0, None, 1 << 24).await {
            Ok((found, total)) => assert_eq!((found.len(), total), (100, 100)),
            Err(error) => assert!(error.to_string().contains(&file.path), "{error}"),
        }
    }
}
