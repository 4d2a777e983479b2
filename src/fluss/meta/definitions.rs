//! Asking for a table's definition, with one request for all who want it at the same moment.
//!
//! A server reads ZooKeeper three times for each request, and every query needs one. Callers share only a
//! request that is sent after they have called, so none misses a change that was made before.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Instant;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use lru::LruCache;
use parking_lot::Mutex;

use super::table_info::TableInfo;
use crate::format::{TableDefinition, TableName};
use crate::wire::code;
use crate::wire::messages::GetTableInfoResponse;

const KEPT_TABLES: NonZero<usize> = NonZero::new(256).unwrap();

/// Whoever holds it has a request in flight.
type Turn = Arc<tokio::sync::Mutex<Option<Heard>>>;

pub(super) struct Definitions(Mutex<LruCache<TableName, Turn>>);

/// The latest request for a table.
struct Heard {
    asked: Instant,
    answer: Option<GetTableInfoResponse>,
    table: Result<Arc<TableInfo>>,
}

impl Default for Definitions {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(KEPT_TABLES)))
    }
}

impl Definitions {
    /// The table `name`, from `request` or from another that is sent after this call.
    pub(super) async fn get(
        &self,
        name: &TableName,
        request: impl Future<Output = Result<GetTableInfoResponse>> + Send + 'static,
    ) -> Result<Arc<TableInfo>> {
        if !name.is_valid() {
            return Err(missing(name));
        }
        let turn = Arc::clone(self.0.lock().get_or_insert_ref(name, Turn::default));
        let (name, called) = (name.clone(), Instant::now());
        // As a task, it does not hold the others up if its caller is not polled for a while.
        runtime::run(async move {
            let mut last = turn.lock().await;
            if let Some(last) = last.as_ref().filter(|last| last.asked > called) {
                return last.table.clone();
            }
            let asked = Instant::now();
            let answer = request.await;
            let table = match (&answer, last.take()) {
                (Ok(answer), Some(last)) if last.answer.as_ref() == Some(answer) => last.table,
                (Ok(answer), _) => parse(&name, answer),
                (Err(e), _) if e.kind() == ErrorKind::NotFound => Err(missing(&name)),
                (Err(e), _) => Err(e.clone()),
            };
            last.insert(Heard { asked, answer: answer.ok(), table }).table.clone()
        })
        .await
    }
}

fn missing(name: &TableName) -> Error {
    Error::not_found(format!("table {name} does not exist")).with_code(code::TABLE_NOT_EXIST)
}

fn parse(name: &TableName, answer: &GetTableInfoResponse) -> Result<Arc<TableInfo>> {
    let GetTableInfoResponse { table_id, created, schema_id, ref json, .. } = *answer;
    TableDefinition::from_json(json)
        .and_then(|table| TableInfo::new(name.clone(), table_id, created, schema_id, table))
        .map(Arc::new)
        .map_err(|e| e.context(format_args!("table {name}")))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI32, Ordering};

    use futures::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn callers_share_the_next_request_and_never_the_one_in_flight() {
        let (definitions, name) = (Definitions::default(), TableName::new("db", "t"));
        let json = br#"{"bucket_count":1,"schema":{"columns":[{"name":"id","data_type":{"type":"INTEGER"}}]}}"#;
        let requests = Arc::new(AtomicI32::new(0));
        let request = || {
            let requests = Arc::clone(&requests);
            async move {
                let schema_id = requests.fetch_add(1, Ordering::Relaxed) + 1;
                Ok(GetTableInfoResponse { schema_id, json: json[..].into(), ..Default::default() })
            }
        };
        let ((sent, is_sent), (answer, may_answer)) = (oneshot::channel(), oneshot::channel());
        let held = request().then(|response| {
            sent.send(()).unwrap();
            may_answer.map(|_| response)
        });
        let mut first = definitions.get(&name, held).boxed();
        assert!((&mut first).now_or_never().is_none());
        is_sent.await.unwrap();
        let mut later: Vec<_> =
            (0..20).map(|_| definitions.get(&name, request()).boxed()).collect();
        assert!(later.iter_mut().all(|call| call.now_or_never().is_none()));
        answer.send(()).unwrap();
        // The first caller is not polled meanwhile.
        for call in later {
            assert_eq!(call.await.unwrap().schema_id, 2);
        }
        assert_eq!(first.await.unwrap().schema_id, 1);
        assert_eq!(definitions.get(&name, request()).await.unwrap().schema_id, 3);
    }
}
