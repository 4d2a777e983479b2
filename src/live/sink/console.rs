//! The console as a sink: each row on a line of stdout, such as `+I[1, apple]`, at least once.

use std::io::Write;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use async_trait::async_trait;
use fluss_core::error::{Error, Result};
use fluss_core::runtime::blocking;
use futures::future::{BoxFuture, FutureExt};

use super::contract::{Sink, Staged};
use crate::delta::Changes;

#[derive(Debug, Clone, Copy)]
pub struct Console {
    /// Whether it prints the rows, rather than discard them.
    pub prints: bool,
}

#[async_trait]
impl Sink for Console {
    async fn write(&mut self, changes: Changes) -> Result<()> {
        if self.prints { blocking(move || print(&changes)).await } else { Ok(()) }
    }

    async fn stage(&mut self) -> Result<Staged> {
        Ok(Staged::Nothing)
    }

    fn publish(&self, _: Staged) -> BoxFuture<'static, Result<()>> {
        futures::future::ok(()).boxed()
    }
}

fn print(changes: &Changes) -> Result<()> {
    let options = FormatOptions::default().with_null("NULL");
    let kinds = ArrayFormatter::try_new(changes.kinds.as_ref(), &options)?;
    let columns = changes
        .rows
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column.as_ref(), &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let mut text = String::new();
    for row in 0..changes.rows.num_rows() {
        kinds.value(row).write(&mut text)?;
        for (index, column) in columns.iter().enumerate() {
            text.push_str(if index == 0 { "[" } else { ", " });
            column.value(row).write(&mut text)?;
        }
        text.push_str("]\n");
    }
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|e| Error::storage(format!("cannot write to stdout: {e}")))
}
