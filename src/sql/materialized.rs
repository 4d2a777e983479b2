//! Materialized tables: Fluss tables that store the query which keeps them current.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use fluss_client::format::{TableName, type_mapper};
use fluss_client::meta::TableInfo;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_functions::Dialect;
use fluss_live::{Insert, Planner, Scope, Settings};

use crate::FLUSS;
use crate::command::{CreateTable, IfExists};
use crate::engine::Engine;
use crate::live::follows;
use crate::load::insert_plan;
use crate::parse::tokenize;
use crate::planning::Action;
use crate::properties::{DEFAULT_FRESHNESS, Materialized, ONLY_KEY};

pub(crate) fn listing_schema() -> SchemaRef {
    let instant = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
    let columns = [
        ("table_name", DataType::Utf8),
        ("freshness_seconds", DataType::Float64),
        ("refreshed_at", instant),
        ("lag_seconds", DataType::Float64),
        ("query", DataType::Utf8),
    ];
    Arc::new(Schema::new(
        columns.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec(),
    ))
}

impl Engine {
    /// What a table of this catalog has to store, so that `query` keeps the meaning that it has now.
    pub(crate) fn definition_of(
        &self,
        query: String,
        freshness: Option<Duration>,
        state: &SessionState,
    ) -> Materialized {
        let options = state.config_options();
        Materialized {
            query,
            catalog: Some(self.cluster.catalog.clone()).filter(|catalog| catalog != FLUSS),
            database: options.catalog.default_schema.clone(),
            dialect: self.dialect.lock().unwrap_or(Dialect::Flink),
            zone: options.execution.time_zone.clone(),
            ttl: self.settings.lock().ttl,
            freshness: freshness.unwrap_or(DEFAULT_FRESHNESS),
            refreshed_at: None,
        }
    }

    /// The query of `definition`, planned in a session that has nothing but what the definition holds.
    async fn plan_definition(
        &self,
        definition: &Materialized,
    ) -> Result<(SessionState, Settings, LogicalPlan)> {
        let mut config = datafusion::prelude::SessionConfig::new();
        config.options_mut().execution.time_zone.clone_from(&definition.zone);
        let (connection, runtime) = (self.cluster.connection.clone(), self.context.runtime_env());
        let engine =
            Engine::new(connection, config, runtime, self.access, Some(definition.dialect))?;
        if let Some(catalog) = &definition.catalog {
            let options = [("type".to_owned(), FLUSS.to_owned())];
            engine.create_catalog(catalog, &options.into(), true)?;
        }
        let shared = engine.context.state_ref();
        shared
            .write()
            .config_mut()
            .options_mut()
            .catalog
            .default_schema
            .clone_from(&definition.database);
        let (state, settings) = (
            engine.context.state(),
            Settings { is_streaming: true, ttl: definition.ttl, ..Settings::default() },
        );
        engine.settings.lock().clone_from(&settings);
        match Box::pin(engine.plan(&state, &|| tokenize(&definition.query, state.config_options())))
            .await?
        {
            Action::Plan(plan) if crate::live::gives_changes(&plan) && follows(&plan) => {
                Ok((state, settings, Arc::unwrap_or_clone(plan)))
            }
            _ => Err(Error::invalid(
                "a materialized table needs a query that reads a Fluss table or a stream",
            )),
        }
    }

    pub(crate) async fn create_materialized(
        &self,
        state: &SessionState,
        create: &CreateTable,
        definition: &Materialized,
    ) -> Result<()> {
        let failed = |error: Error| error.context(format_args!("cannot create {}", create.name));
        let current = self.at(&state.config_options().catalog.default_catalog);
        if !current.is_ok_and(|it| it.cluster.connection.is_same(&self.cluster.connection)) {
            return Err(failed(Error::invalid(format!(
                "its query can only read its own catalog. USE CATALOG {} first.",
                self.cluster.catalog
            ))));
        }
        let (own, settings, query) =
            self.plan_definition(definition).await.map_err(|error| match error.kind() {
                ErrorKind::NotFound => failed(error.with_advice(
                    "The query is stored, so it cannot use a session's views and temporary tables.",
                )),
                _ => failed(error),
            })?;
        let planner = Planner {
            state: &own,
            settings: &settings,
            scope: Scope::Streaming,
            is_resumable: false,
        };
        let query = planner.optimize(&query)?;
        let (dataflow, mut create) =
            (planner.dataflow(&query, None).await.map_err(failed)?, create.clone());
        let (spec, fields) = (&mut create.spec, dataflow.schema.fields());
        if !spec.columns.is_empty()
            || spec.declared != Default::default()
            || create.like.is_some()
            || create.if_exists == IfExists::Replace
        {
            return Err(failed(Error::invalid(
                "a materialized table takes its columns from its query: give only its PRIMARY KEY",
            )));
        }
        spec.columns = fields
            .iter()
            .map(|field| type_mapper::to_column(field))
            .collect::<Result<_>>()
            .map_err(failed)?;
        let can_be_null = |column: &usize| query.schema().field(*column).is_nullable();
        // A result that only grows can do without a key, and so with NULL in it.
        match dataflow.key.filter(|key| dataflow.retracts || !key.iter().any(can_be_null)) {
            _ if !spec.primary_key.is_empty() => {}
            Some(key) if key.is_empty() => {
                spec.columns.push(type_mapper::to_column(&Field::new(
                    ONLY_KEY,
                    DataType::Int32,
                    false,
                ))?);
                spec.primary_key.push(ONLY_KEY.to_owned());
            }
            Some(key) => {
                spec.primary_key = key.iter().map(|column| fields[*column].name().clone()).collect()
            }
            None if dataflow.retracts => {
                return Err(failed(Error::invalid(
                    "its query updates rows, and no columns of the result are known to tell them apart. \
                     Select the keys of its tables or groups too, or name a key: (PRIMARY KEY (…) NOT ENFORCED).",
                )));
            }
            None => {}
        }
        spec.options.extend(definition.properties());
        self.create_table(state, &create).await.map(drop)
    }

    /// The `INSERT` that keeps `table` current, or with `once` brings it up to the present.
    pub(crate) async fn refresh(
        &self,
        table: &TableInfo,
        definition: &Materialized,
        once: bool,
    ) -> Result<Insert> {
        let (state, settings, query) = self.plan_definition(definition).await?;
        let mut columns: Vec<_> = query.schema().columns().into_iter().map(Expr::Column).collect();
        columns
            .extend((table.definition.primary_key == [ONLY_KEY]).then(|| lit(0).alias(ONLY_KEY)));
        let (query, name) = (
            LogicalPlanBuilder::from(query).project(columns)?.build()?,
            self.reference(&table.name),
        );
        // A table that `*` stands for may have gained a column, which this one then lacks.
        let place = |field: &Arc<Field>| table.schema.index_of(field.name()).unwrap_or(usize::MAX);
        let targets: Vec<_> = query.schema().fields().iter().map(place).collect();
        let plan = insert_plan(
            &state,
            query,
            name.clone(),
            self.context.table_provider(name).await?,
            &targets,
        )?;
        let scope = if once { Scope::CatchUp } else { Scope::Streaming };
        Insert::plan(
            Planner { state: &state, settings: &settings, scope, is_resumable: true },
            &plan,
        )
        .await
    }

    pub(crate) async fn list_materialized(&self, database: &str) -> Result<RecordBatch> {
        let (database, mut found) = (self.find_database(database).await?, Vec::new());
        let mut names = self.client().tables(&database).await?;
        names.sort();
        for name in names {
            match self.client().table(&TableName::new(&database, &name)).await {
                Ok(table) => found.extend(
                    Materialized::of(&table.definition.custom_properties)?.map(|it| (name, it)),
                ),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {}
                Err(error) => return Err(error),
            }
        }
        let (now, each) =
            (chrono::Utc::now().timestamp_millis(), || found.iter().map(|(_, it)| it));
        let columns: [ArrayRef; 5] = [
            Arc::new(StringArray::from_iter_values(found.iter().map(|(name, _)| name))),
            Arc::new(Float64Array::from_iter_values(each().map(|it| it.freshness.as_secs_f64()))),
            Arc::new(
                TimestampMillisecondArray::from_iter(each().map(|it| it.refreshed_at))
                    .with_timezone("UTC"),
            ),
            Arc::new(Float64Array::from_iter(
                each().map(|it| Some((now - it.refreshed_at?).max(0) as f64 / 1000.0)),
            )),
            Arc::new(StringArray::from_iter_values(each().map(|it| &it.query))),
        ];
        Ok(RecordBatch::try_new(listing_schema(), columns.into())?)
    }
}
