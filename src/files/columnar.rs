//! Parquet and Arrow files, which DataFusion reads.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fluss_core::error::{Error, Result};
use fluss_core::forward_async;
use futures::future::BoxFuture;

use crate::files::Files;
use crate::inputs::{Input, list_as_datafusion};

type Planned = DataFusionResult<Arc<dyn ExecutionPlan>>;

pub(crate) async fn open(state: &SessionState, files: Files) -> Result<Arc<dyn TableProvider>> {
    let name = files.format.name();
    let factory = state.get_file_format_factory(name).ok_or_else(|| {
        Error::unsupported(format!("this build of DataFusion cannot read {name} files"))
    })?;
    let options = ListingOptions::new(factory.create(state, &Default::default())?);
    let inputs = files.list(state).await?;
    let unreadable =
        |error| Error::from(error).context(format_args!("'{}'", files.locations.join("', '")));
    if inputs.iter().any(|input| input.partition.as_ref().is_some_and(|it| !it.is_empty())) {
        // Only DataFusion's own listing of one folder gives the values of partitions.
        let url = ListingTableUrl::parse(&files.locations[0])?;
        if files.locations.len() > 1
            || list_as_datafusion(state, "", &url, name).await?.len() != inputs.len()
        {
            return Err(Error::invalid(format!(
                "'{}': a folder with partitions is read alone, and may hold only name=value folders of .{name} \
                 files. A pattern such as 'folder/**/*.{name}' reads any files, without the partitions' columns.",
                files.locations.join("', '")
            )));
        }
        let config =
            ListingTableConfig::new(url).with_listing_options(options.with_file_extension(name));
        let config = config.infer_partitions_from_path(state).await?;
        return Ok(Arc::new(ListingTable::try_new(
            config.infer_schema(state).await.map_err(unreadable)?,
        )?));
    }
    let options = options.with_file_extension("");
    let mut schemas = Vec::new();
    for input in &inputs {
        let schema = options.infer_schema(state, &input.url()?).await;
        let schema =
            schema.map_err(|error| Error::from(error).context(format_args!("'{}'", input.name)))?;
        schemas.push(Arc::unwrap_or_clone(schema));
    }
    let schema = merged(schemas).map_err(unreadable)?;
    Ok(Arc::new(Listed { files, options, schema }))
}

/// The columns of all files. One that some files lack is NULL in their rows.
fn merged(schemas: Vec<Schema>) -> DataFusionResult<SchemaRef> {
    let all = Schema::try_merge(schemas.clone())?;
    let fields = all.fields().iter().map(|field| {
        let is_lacking = schemas.iter().any(|schema| schema.index_of(field.name()).is_err());
        field.as_ref().clone().with_nullable(field.is_nullable() || is_lacking)
    });
    Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}

/// The files that some patterns match when a scan starts. DataFusion's own patterns span no
/// folders, and match nothing in an object store.
#[derive(Debug)]
struct Listed {
    files: Files,
    options: ListingOptions,
    schema: SchemaRef,
}

impl Listed {
    fn plan_scan<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        Box::pin(async move {
            let urls =
                self.files.list(session).await?.iter().map(Input::url).collect::<Result<_>>()?;
            let config = ListingTableConfig::new_with_multi_paths(urls)
                .with_listing_options(self.options.clone())
                .with_schema(Arc::clone(&self.schema));
            ListingTable::try_new(config)?.scan(session, projection, filters, limit).await
        })
    }
}

impl TableProvider for Listed {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);
}
