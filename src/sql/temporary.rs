//! `CREATE TEMPORARY TABLE … WITH ('connector' = …)`: another system's table, for this session.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::Declaration;
use fluss_live::tables::Outlet;
use fluss_provider::{connectors, table_over};

use crate::command::{CreateTable, IfExists};
use crate::computed;
use crate::engine::Engine;
use crate::names::reference;

const OUTLETS: [&str; 3] = ["print", "blackhole", "filesystem"];

/// The options of Flink's connectors, and ours of the same meaning.
const RENAMED: [(&str, &str); 8] = [
    ("service-url", "service_url"),
    ("topics", "topic"),
    ("topic-pattern", "pattern"),
    ("value.format", "format"),
    ("source.start.message-id", "start"),
    ("source.stop.at-message-id", "stop"),
    ("source.subscription-name", "subscription"),
    ("source.subscription-type", "subscription_type"),
];

fn declaration(options: BTreeMap<String, String>) -> Declaration {
    let renamed =
        |(key, value): (String, String)| match RENAMED.iter().find(|(theirs, _)| *theirs == key) {
            Some((_, ours)) if key == "topics" => ((*ours).to_owned(), value.replace(';', ",")),
            Some((_, ours)) => ((*ours).to_owned(), value),
            None => (key, value),
        };
    Declaration { options: options.into_iter().map(renamed).collect(), ..Declaration::default() }
}

impl Engine {
    pub(crate) async fn create_temporary(
        &self,
        state: &SessionState,
        create: &CreateTable,
    ) -> Result<()> {
        let mut name = create.name.clone();
        name.table.make_ascii_lowercase();
        if self.context.table_exist(reference(&name))? {
            return match create.if_exists {
                IfExists::Keep => Ok(()),
                _ => Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("table {name} already exists"),
                )),
            };
        }
        let table = self
            .temporary(state, create)
            .await
            .map_err(|e| e.context(format_args!("cannot create {name}")))?;
        self.context.register_table(reference(&name), table)?;
        Ok(())
    }

    async fn temporary(
        &self,
        state: &SessionState,
        create: &CreateTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut spec = self.inherited(create).await?;
        let connector = spec.options.remove("connector").unwrap_or_default().to_lowercase();
        let stored = computed::stored_schema(&spec.columns);
        if spec.columns.is_empty() || !spec.partition_keys.is_empty() {
            return Err(Error::invalid("a temporary table needs columns, and has no partitions"));
        }
        if OUTLETS.contains(&connector.as_str()) {
            if let Some(key) = spec.options.keys().next().filter(|_| connector != "filesystem") {
                return Err(Error::invalid(format!(
                    "the connector '{connector}' has no option '{key}'"
                )));
            }
            return Ok(Arc::new(Outlet {
                name: create.name.table.clone(),
                schema: Arc::new(stored),
                connector,
                options: spec.options,
            }));
        }
        let source = connectors::find(&connector)?.ok_or_else(|| {
            Error::unsupported(format!(
                "a temporary table needs 'connector' = one of {}, {}. To name a query, use CREATE VIEW; to read files, CREATE EXTERNAL TABLE.",
                OUTLETS.join(", "),
                connectors::NAMES.join(", ").to_lowercase()
            ))
        })?;
        computed::settle(&mut spec.declared, &spec.columns, state)?;
        let mut declaration = declaration(spec.options);
        declaration.columns = Some(stored.fields().clone());
        declaration.unbounded = self.settings.lock().is_streaming
            && declaration.options.iter().all(|(key, _)| key != "stop");
        spec.declared.view(table_over(source.declare(declaration)?().await?), &stored, state)
    }
}
