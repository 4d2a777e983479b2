//! The table that a statement changes, and the queries through which DataFusion plans its parts.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{
    SchemaError, TableReference, internal_err, plan_err, schema_datafusion_err,
};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, Ident, ObjectName, Query, SelectItem, SetExpr, Statement, TableAlias, TableFactor,
    TableFunctionArgs, TableWithJoins, With,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use fluss_client::read::Shape;
use fluss_core::error::Error;
use fluss_provider::{FlussTable, with_calls, with_dress};

use crate::case::needs_quotes;
use crate::inner_values::Planned;
use crate::names::resolve;
use crate::table_spec::position;

/// What all parts of a statement are planned with.
pub(super) struct Planner<'a> {
    pub(super) state: &'a SessionState,
    /// The names that mean only table functions.
    pub(super) calls: &'a [String],
    pub(super) with: Option<With>,
}

impl Planner<'_> {
    /// The table `name`, in its stored columns.
    pub(super) async fn target(&self, name: &ObjectName, alias: Option<Ident>) -> Result<Target> {
        let state = self.state;
        let folds = state.config_options().sql_parser.enable_ident_normalization;
        let reference = object_name_to_table_reference(name.clone(), folds)?;
        let (resolved, mut provider) = (resolve(state, reference.clone()), None);
        if let Ok(database) = state.schema_for_ref(reference.clone()) {
            provider = with_dress(Arc::new(Ok), database.table(&resolved.table)).await?;
        }
        let alias = alias.or_else(|| name.0.last()?.as_ident().cloned());
        let (Some(provider), Some(alias)) = (provider, alias) else {
            return plan_err!("table '{resolved}' not found");
        };
        Ok(Target {
            name: reference,
            qualifier: object_name_to_table_reference(vec![alias.clone()].into(), folds)?,
            alias,
            schema: provider.schema(),
            provider,
            state: state.clone(),
            calls: self.calls.to_vec(),
            with: self.with.clone(),
        })
    }

    /// The table that `factor` names, if that is a Fluss table.
    pub(super) async fn fluss_target(&self, factor: &TableFactor) -> Result<Option<Target>> {
        let TableFactor::Table { name, alias, .. } = factor else { return Ok(None) };
        let alias_name = alias.as_ref().map(|alias| alias.name.clone());
        let target = self.target(name, alias_name).await?;
        if target.fluss().is_err() {
            return Ok(None);
        }
        if *factor != table_factor(name.clone(), None, alias.clone())
            || alias.as_ref().is_some_and(|alias| !alias.columns.is_empty())
        {
            return Err(Error::unsupported(format!(
                "the table that is changed takes only a name and an alias, not {factor}"
            ))
            .into());
        }
        Ok(Some(target))
    }
}

pub(super) struct Target {
    pub(super) name: TableReference,
    /// What the statement calls the table, as it is written and as a plan has it.
    pub(super) alias: Ident,
    pub(super) qualifier: TableReference,
    pub(super) provider: Arc<dyn TableProvider>,
    pub(super) schema: SchemaRef,
    /// The session's, with a function for each relation that has been planned apart.
    pub(super) state: SessionState,
    calls: Vec<String>,
    with: Option<With>,
}

impl Target {
    pub(super) fn fluss(&self) -> Result<&FlussTable> {
        let refuse = || Error::unsupported(format!("{} is not a Fluss table", self.name)).into();
        self.provider.downcast_ref().ok_or_else(refuse)
    }

    /// The table's column that `name` means.
    pub(super) fn column(&self, name: &Ident) -> Result<usize> {
        let names = || self.schema.fields().iter().map(|field| field.name());
        let at = position(&name.value, names()).map_err(|e| e.context(&self.name))?;
        let (found, folded) = (self.schema.field(at).name(), name.value.to_ascii_lowercase());
        let is_clear = match name.quote_style {
            Some(_) => *found == name.value,
            None => *found == folded || names().all(|other| *other != folded),
        };
        if is_clear { Ok(at) } else { Err(needs_quotes(found).into()) }
    }

    /// The columns that `names` mean, each of which may have the table's name before it.
    pub(super) fn columns<'a>(
        &self,
        names: impl IntoIterator<Item = &'a ObjectName>,
    ) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for name in names {
            let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
            let problem = match parts[..] {
                [.., table, _] if !self.is_called(table) => "is not a whole column of",
                [.., column] => match self.column(column)? {
                    column if columns.contains(&column) => "is given twice for",
                    column => {
                        columns.push(column);
                        continue;
                    }
                },
                [] => "is not a column of",
            };
            return Err(Error::invalid(format!("{name} {problem} {}", self.name)).into());
        }
        Ok(columns)
    }

    pub(super) fn is_called(&self, name: &Ident) -> bool {
        name.value.eq_ignore_ascii_case(&self.alias.value)
    }

    /// The name of the column `at`, in quotes.
    pub(super) fn quoted(&self, at: usize) -> Ident {
        Ident::with_quote('"', self.schema.field(at).name())
    }

    /// A relation that gives `rows` to the queries of [`Self::select`].
    pub(super) fn relation(&mut self, rows: LogicalPlan, alias: Ident) -> TableFactor {
        let function = format!("__rows{}", self.calls.len());
        self.state.register_udtf(&function, Arc::new(Planned(rows)));
        self.calls.push(function.clone());
        let arguments = TableFunctionArgs { args: Vec::new(), settings: None };
        table_factor(vec![Ident::new(function)].into(), Some(arguments), Some(named(alias)))
    }

    /// Plans the expressions `items` over some rows, and gives them and the rows.
    pub(super) async fn select(
        &self,
        items: Vec<ast::Expr>,
        from: Vec<TableWithJoins>,
        selection: Option<ast::Expr>,
    ) -> Result<(Vec<Expr>, LogicalPlan)> {
        let mut query = template()?;
        query.with.clone_from(&self.with);
        if let SetExpr::Select(select) = &mut *query.body {
            let item = |(at, expr)| SelectItem::ExprWithAlias {
                expr,
                alias: Ident::new(format!("__{at}")),
            };
            select.projection.extend(items.into_iter().enumerate().map(item));
            (select.from, select.selection) = (from, selection);
        }
        let query = Ast::Statement(Box::new(Statement::Query(query)));
        let plan = with_calls(self.calls.clone(), self.state.statement_to_plan(query)).await;
        let LogicalPlan::Projection(list) = plan.map_err(|e| reworded(e, &self.alias))? else {
            return internal_err!("a query without clauses is a projection");
        };
        if matches!(
            *list.input,
            LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_)
        ) {
            return Err(Error::invalid(
                "a value or a condition of a write cannot have an aggregate, a window function or \
                 UNNEST. Put that into a subquery, as the source.",
            )
            .into());
        }
        let exprs = list.expr.into_iter().skip(1).map(Expr::unalias);
        Ok((exprs.collect(), Arc::unwrap_or_clone(list.input)))
    }
}

/// An error about a column, in the user's terms.
fn reworded(error: DataFusionError, alias: &Ident) -> DataFusionError {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return error };
    match &**cause {
        // The column of buckets is not one to offer.
        SchemaError::FieldNotFound { field, valid_fields } => {
            let valid_fields = valid_fields.iter().filter(|it| it.name != Shape::FOUND_IN).cloned().collect();
            schema_datafusion_err!(SchemaError::FieldNotFound { field: field.clone(), valid_fields })
        }
        SchemaError::AmbiguousReference { field } if field.relation.is_none() => Error::invalid(format!(
            "column '{0}' is ambiguous: put its table's name or alias before it, as in {alias}.{0}",
            field.name
        ))
        .into(),
        _ => error,
    }
}

/// A query of one constant.
pub(super) fn template() -> Result<Box<Query>> {
    Ok(Parser::new(&GenericDialect).try_with_sql("SELECT 1")?.parse_query()?)
}

pub(super) fn named(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

pub(super) fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

fn table_factor(
    name: ObjectName,
    args: Option<TableFunctionArgs>,
    alias: Option<TableAlias>,
) -> TableFactor {
    TableFactor::Table {
        name,
        alias,
        args,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}
