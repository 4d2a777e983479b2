//! Answering Flink's `SHOW` statements.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::comparison::{like, nlike};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use fluss_core::error::{Error, Result};

use crate::command::{Database, Name, Show};
use crate::ddl::partition_values;
use crate::engine::Engine;
use crate::materialized::listing_schema;
use crate::output::{Output, StatementKind};
use crate::properties::Materialized;
use crate::table_spec::TableSpec;
use crate::{describe, procedures};

impl Show {
    pub(crate) fn schema(&self) -> SchemaRef {
        let name = match self {
            Self::Catalogs | Self::CurrentCatalog => "catalog_name",
            Self::Databases | Self::CurrentDatabase => "database_name",
            Self::Matching { show, .. } => return show.schema(),
            Self::Views(_) => "view_name",
            Self::Procedures => "procedure_name",
            Self::Tables(_) => "table_name",
            Self::Partitions { .. } => "partition_name",
            Self::Create(_) => "definition",
            Self::Columns(_) => return describe::schema(),
            Self::Materialized(_) => return listing_schema(),
        };
        Arc::new(Schema::new(vec![Field::new(name, DataType::Utf8, false)]))
    }
}

impl Engine {
    pub(crate) async fn show(&self, state: &SessionState, show: &Show) -> Result<Output> {
        Ok(Output::of(StatementKind::Query, self.shown(state, show).await?))
    }

    async fn shown(&self, state: &SessionState, show: &Show) -> Result<RecordBatch> {
        let defaults = &state.config_options().catalog;
        let mut rows = match show {
            Show::Catalogs => self.catalog_names(),
            Show::CurrentCatalog => vec![defaults.default_catalog.clone()],
            Show::CurrentDatabase => vec![defaults.default_schema.clone()],
            Show::Databases => match self.at(&defaults.default_catalog) {
                Ok(engine) => engine.client().databases().await?,
                Err(_) => {
                    let catalog = self.context.catalog(&defaults.default_catalog);
                    catalog.map(|catalog| catalog.schema_names()).unwrap_or_default()
                }
            },
            Show::Procedures => procedures::names(),
            Show::Tables(Database { catalog, name }) => {
                let engine = self.at(catalog)?;
                let database = engine.find_database(name).await?;
                let mut names = engine.client().tables(&database).await?;
                // The catalog also lists views and external tables, but cannot report an error, so
                // the client is asked first.
                let schema =
                    self.context.catalog(catalog).and_then(|catalog| catalog.schema(&database));
                names.extend(schema.map(|schema| schema.table_names()).unwrap_or_default());
                names
            }
            Show::Partitions { table, filter } => {
                let engine = self.at(&table.catalog)?;
                let table = engine.client().find_table(&table.exact).await?;
                let wanted = partition_values(&table, filter)?;
                let mut names = Vec::new();
                for partition in engine.client().partitions(&table).await? {
                    if wanted
                        .iter()
                        .zip(&partition.values)
                        .all(|(wanted, value)| wanted.as_ref().is_none_or(|wanted| wanted == value))
                    {
                        let pairs = table.definition.partition_keys.iter().zip(&partition.values);
                        names.push(
                            pairs
                                .map(|(key, value)| format!("{key}={value}"))
                                .collect::<Vec<_>>()
                                .join("/"),
                        );
                    }
                }
                names
            }
            Show::Materialized(Database { catalog, name }) => {
                return self.at(catalog)?.list_materialized(name).await;
            }
            Show::Matching { show, pattern, is_negated } => {
                let (all, test) = (
                    Box::pin(self.shown(state, show)).await?,
                    if *is_negated { nlike } else { like },
                );
                return Ok(filter_record_batch(
                    &all,
                    &test(all.column(0), &StringArray::new_scalar(pattern))?,
                )?);
            }
            Show::Views(Database { catalog, name }) => {
                let (mut views, database) = (
                    Vec::new(),
                    state.schema_for_ref(TableReference::full(&**catalog, &**name, ""))?,
                );
                for name in database.table_names() {
                    let is_view = database.table_type(&name).await? == Some(TableType::View)
                        && database
                            .table(&name)
                            .await?
                            .is_some_and(|it| it.get_table_definition().is_some());
                    views.extend(is_view.then_some(name));
                }
                views
            }
            Show::Columns(name) => return Box::pin(self.describe(state, name)).await,
            Show::Create(name) => vec![self.definition(name).await?],
        };
        rows.sort();
        rows.dedup();
        Ok(RecordBatch::try_new(show.schema(), vec![Arc::new(StringArray::from(rows))])?)
    }

    async fn definition(&self, name: &Name) -> Result<String> {
        let Name { catalog, exact, folded } = name;
        if let Some(spec) = self.temporary_spec(folded).await {
            return Ok(spec.to_sql(exact, None).replacen("CREATE", "CREATE TEMPORARY", 1));
        }
        // Only views and external tables keep the SQL that defined them.
        let provider = self.context.table_provider(folded.clone()).await;
        if let Some(text) =
            provider.as_ref().ok().and_then(|provider| provider.get_table_definition())
        {
            return Ok(text.to_owned());
        }
        match self.at(catalog)?.client().find_table(exact).await {
            Ok(table) => {
                let materialized = Materialized::of(&table.definition.custom_properties)?;
                Ok(TableSpec::of(&table.definition).to_sql(&table.name, materialized.as_ref()))
            }
            Err(_) if provider.is_ok() && folded.table() == exact.table => Err(Error::invalid(
                format!("{exact} is not a stored Fluss table: DESCRIBE shows its columns"),
            )),
            Err(error) => Err(error),
        }
    }
}
