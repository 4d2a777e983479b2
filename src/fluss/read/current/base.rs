//! The bases of a bucket: its KV snapshot's files, and the server's own scan, from 1.0 on.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use fluss_core::error::{Error, Result};
use fluss_core::runtime;

use crate::format::sst::SnapshotEntries;
use crate::meta::{Bucket, Client, TableInfo, ValueLayout};
use crate::wire;
use crate::wire::Pool;
use crate::wire::messages::{
    GetSnapshotFiles, GetSnapshotFilesResponse, ScanBucket, ScanKv, ScanKvResponse,
};

impl Client {
    pub(in crate::read) async fn describe_snapshot(
        &self,
        bucket: Bucket,
        snapshot_id: i64,
    ) -> Result<GetSnapshotFilesResponse> {
        let request = GetSnapshotFiles {
            table_id: bucket.table,
            partition_id: bucket.partition,
            bucket: bucket.index,
            snapshot_id,
        };
        self.ask(&request).await
    }

    /// Opens a snapshot's files. Also gives their total size.
    pub(crate) async fn open_snapshot(
        &self,
        bucket: Bucket,
        snapshot_id: i64,
    ) -> Result<(SnapshotEntries, u64)> {
        let listed = self.describe_snapshot(bucket, snapshot_id).await?.files;
        let tables = listed.iter().filter(|file| file.name.ends_with(".sst"));
        let files =
            futures::future::try_join_all(tables.map(|file| self.storage().open(&file.path)))
                .await?;
        let bytes = files.iter().map(|file| file.len()).sum();
        Ok((SnapshotEntries::open(files).await?, bytes))
    }
}

/// A bucket's current rows as its leader reads them out, on servers from 1.0 on.
///
/// It ties up the leader and cannot be resumed, so it serves only where the snapshot's files are
/// out of reach.
pub(crate) struct ServerScan {
    leader: Arc<Pool>,
    scanner_id: Option<Bytes>,
    sequence: i32,
    page: Option<Bytes>,
    /// The scan shows the bucket as it was at this offset of the log.
    pub(crate) log_offset: i64,
}

impl ServerScan {
    const PAGE_BYTES: i32 = 2 << 20;

    pub(crate) async fn open(client: &Client, table: &TableInfo, bucket: Bucket) -> Result<Self> {
        let attempt = |leader: Arc<Pool>| async move {
            let open = Some(ScanBucket {
                table_id: bucket.table,
                partition_id: bucket.partition,
                bucket: bucket.index,
                routing_bucket_count: Some(client.routing_count(table, bucket)),
            });
            let request = ScanKv {
                open,
                sequence: Some(0),
                batch_bytes: Some(Self::PAGE_BYTES),
                ..Default::default()
            };
            let answer = call(&leader, &request).await?;
            Ok::<_, Error>((answer, leader))
        };
        let (answer, leader) = client.on_leader(table, bucket, attempt).await?;
        let log_offset =
            answer.log_offset.ok_or_else(|| Error::corrupt("the server's scan has no offset"))?;
        let mut scan = Self { leader, scanner_id: None, sequence: 0, page: None, log_offset };
        scan.receive(answer);
        Ok(scan)
    }

    fn receive(&mut self, answer: ScanKvResponse) {
        self.scanner_id =
            answer.scanner_id.or(self.scanner_id.take()).filter(|_| answer.has_more == Some(true));
        self.page = answer.records.filter(|records| !records.is_empty());
    }

    /// The next rows, each with its schema id, or `None` at the end.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<(i16, Bytes)>>> {
        loop {
            if let Some(page) = self.page.take() {
                return parse_page(page).map(Some);
            }
            let Some(scanner_id) = self.scanner_id.clone() else { return Ok(None) };
            self.sequence += 1;
            let request = ScanKv {
                scanner_id: Some(scanner_id),
                sequence: Some(self.sequence),
                batch_bytes: Some(Self::PAGE_BYTES),
                ..Default::default()
            };
            let answer = call(&self.leader, &request).await?;
            self.receive(answer);
        }
    }
}

impl Drop for ServerScan {
    fn drop(&mut self) {
        if let Some(scanner_id) = self.scanner_id.take() {
            let request =
                ScanKv { scanner_id: Some(scanner_id), close: Some(true), ..Default::default() };
            let leader = Arc::clone(&self.leader);
            runtime::spawn(async move { leader.call(&request).await }).detach();
        }
    }
}

async fn call(leader: &Pool, request: &ScanKv) -> Result<ScanKvResponse> {
    let answer = leader.call(request).await?;
    wire::check(answer.error_code, answer.error_message.as_deref()).map(|()| answer)
}

/// A page is its length `i32`, a magic `i8` and a count `i32`, then each value after its length.
fn parse_page(mut page: Bytes) -> Result<Vec<(i16, Bytes)>> {
    let damaged = || Error::corrupt("a page of the server's scan is damaged");
    let (Ok(_), Ok(0), Ok(count)) =
        (page.try_get_i32_le(), page.try_get_u8(), page.try_get_u32_le())
    else {
        return Err(damaged());
    };
    let mut rows = Vec::new();
    for _ in 0..count {
        let length = page
            .try_get_u32_le()
            .ok()
            .map(|length| length as usize)
            .filter(|length| *length <= page.len());
        let value = page.split_to(length.ok_or_else(damaged)?);
        rows.push((ValueLayout::PLAIN.split(&value)?.0, value.slice(2..)));
    }
    // Bytes that the count leaves over are rows that would go missing.
    if page.is_empty() { Ok(rows) } else { Err(damaged()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_page_is_refused_or_read_to_its_end() {
        let valid = b"\x17\0\0\0\0\x02\0\0\0\x05\0\0\0\x07\0one\x05\0\0\0\x08\0two";
        assert_eq!(
            parse_page(Bytes::from_static(valid)).unwrap(),
            [(7, Bytes::from("one")), (8, Bytes::from("two"))]
        );
        for page in fluss_testkit::fuzz::bytes(valid, 3000) {
            let size = page.len();
            if let Ok(rows) = parse_page(page.into()) {
                assert_eq!(9 + rows.iter().map(|(_, row)| 6 + row.len()).sum::<usize>(), size);
            }
        }
    }
}
