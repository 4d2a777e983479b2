//! `FOR SYSTEM_TIME AS OF` a time in the past, against a model of what was written by then.

mod history;
mod lake;
mod statements;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::prelude::*;

use crate::support::{Db, sorted};

/// `v` by `id`.
type Rows = BTreeMap<i64, i64>;

/// A time after all that has been written, and before all that will be, as a literal.
async fn now() -> String {
    tokio::time::sleep(Duration::from_millis(2)).await;
    let now = chrono::Utc::now().format("TIMESTAMP '%F %T%.3f'").to_string();
    tokio::time::sleep(Duration::from_millis(2)).await;
    now
}

/// The time that a refusal names as the earliest, as a literal.
#[track_caller]
fn reach(message: &str) -> String {
    let (_, rest) = message.split_once("reaches back to '").unwrap_or_else(|| panic!("{message}"));
    format!("'{}'", rest.split('\'').next().unwrap())
}

/// A table `(id, v, pad, p)`, and what it has held.
struct Timeline {
    db: Db,
    name: String,
    is_keyed: bool,
    /// Whether the servers keep the first row of each key.
    keeps_first: bool,
    rows: Rows,
    moments: Vec<(String, Rows)>,
    next_id: i64,
    rng: StdRng,
}

impl Timeline {
    /// `shape` is what follows the columns, from the key to the properties.
    async fn create(db: &Db, name: &str, shape: &str) -> Self {
        db.run(&format!("CREATE TABLE {name} (id BIGINT, v BIGINT, pad STRING, p STRING {shape}"))
            .await;
        let mut timeline = Self {
            db: db.clone(),
            name: name.to_owned(),
            is_keyed: shape.contains("PRIMARY KEY"),
            keeps_first: shape.contains("first_row"),
            rows: Rows::new(),
            moments: Vec::new(),
            next_id: 0,
            rng: StdRng::seed_from_u64(shape.len() as u64),
        };
        timeline.mark().await;
        timeline
    }

    /// Notes the present, and returns its number.
    async fn mark(&mut self) -> usize {
        self.moments.push((now().await, self.rows.clone()));
        self.moments.len() - 1
    }

    async fn put(&mut self, ids: Vec<i64>) {
        let v = self.rng.random_range(-999..999);
        self.db
            .run(&format!(
                "INSERT INTO {} (id, v, pad, p) SELECT id, id + {v}, repeat('x', 100),
                 chr(97 + id % 3) FROM (SELECT unnest({ids:?}) AS id)",
                self.name
            ))
            .await;
        for id in ids {
            if !(self.keeps_first && self.rows.contains_key(&id)) {
                self.rows.insert(id, id + v);
            }
        }
    }

    /// Adds `count` rows. With a key, it also replaces, brings back and deletes some.
    async fn change(&mut self, count: i64) -> usize {
        let mut ids: Vec<_> = (self.next_id..self.next_id + count).collect();
        let [again, deleted] = [(); 2].map(|()| match self.is_keyed {
            true => (0..self.next_id).choose_multiple(&mut self.rng, count as usize / 3),
            false => Vec::new(),
        });
        self.next_id += count;
        ids.extend(again);
        self.put(ids).await;
        if !deleted.is_empty() && !self.keeps_first {
            let ids: Vec<_> = deleted.iter().map(i64::to_string).collect();
            self.db
                .run(&format!("DELETE FROM {} WHERE id IN ({})", self.name, ids.join(",")))
                .await;
            self.rows.retain(|id, _| !deleted.contains(id));
        }
        self.mark().await
    }

    /// Changes the table until all that it held before has left the log.
    async fn expire(&mut self) {
        let sql = format!("SELECT coalesce(max(latest_offset), 0) FROM {}$buckets", self.name);
        let written = self.db.rows(&sql).await.remove(0);
        let name = self.name.clone();
        let all = |end| format!("SELECT min({end}) > {written} FROM {name}$buckets");
        // A segment holds fewer than 300 records.
        while self.db.rows(&all("latest_offset - 600")).await != ["true"] {
            self.change(120).await;
        }
        self.db.until(&all("earliest_offset")).await;
    }

    fn at(&self, moment: usize) -> String {
        format!("{} FOR SYSTEM_TIME AS OF {}", self.name, self.moments[moment].0)
    }

    fn expected(&self, moment: usize, wanted: impl Fn(i64, i64) -> bool) -> Vec<String> {
        let rows = self.moments[moment].1.iter().filter(|(id, v)| wanted(**id, **v));
        sorted(rows.map(|(id, v)| format!("{id}|{v}")))
    }

    /// Checks the whole table, its count, some keys and a range of values, as `reader` sees them.
    async fn check(&self, reader: &Db, moment: usize) {
        type Picks = fn(i64, i64) -> bool;
        let filters: [(&str, Picks); 3] = [
            ("true", |_, _| true),
            ("v < 100", |_, v| v < 100),
            ("id IN (1, 4, 7, 10, 31) AND p = 'b'", |id, _| [1, 4, 7, 10, 31].contains(&id)),
        ];
        for (filter, wanted) in filters {
            let sql = format!("SELECT id, v FROM {} WHERE {filter}", self.at(moment));
            let (found, expected) = (reader.rows(&sql).await, self.expected(moment, wanted));
            assert!(found == expected, "{sql}: {} rows of {}", found.len(), expected.len());
        }
        let count = self.moments[moment].1.len().to_string();
        reader.check(&format!("SELECT count(*) FROM {}", self.at(moment)), &[&count]).await;
    }

    async fn check_all(&self, reader: &Db) {
        for moment in 0..self.moments.len() {
            self.check(reader, moment).await;
        }
    }

    async fn plan(&self, reader: &Db, moment: usize) -> String {
        reader.explain(&format!("SELECT * FROM {}", self.at(moment))).await
    }
}
