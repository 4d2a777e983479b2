//! Projections and filters, applied to each batch with its row kinds beside it.
//!
//! A `-D` finds the row that its `+I` wrote only if both are transformed alike. So a value that may
//! be another the second time decides neither whether a change passes, nor its key.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Volatility, ident};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::prelude::{SessionConfig, SessionContext};
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::source::{ROW_KIND_COLUMN, RowKind};
use fluss_functions::seatunnel;
use fluss_live::{Branch, Calc};
use fluss_provider::{install_planner, meaning};

use crate::meaning::Meaning;

/// Where a column's values come from.
#[derive(Debug, Clone, PartialEq)]
enum Origin {
    /// This column of the source, unchanged.
    Copied(String),
    Computed,
    /// Chance or the clock.
    Chance,
}

/// Everything that happens to one source's batches on their way to a sink.
#[derive(Debug)]
pub(crate) struct Transform {
    kind_column: Option<usize>,
    calc: Calc,
    schema: SchemaRef,
    origins: Vec<Origin>,
    /// Whether rows can be updates or deletes.
    has_changes: bool,
    pub(super) meaning: Meaning,
    pub(super) state: Box<SessionState>,
}

fn session(meaning: &Meaning) -> Result<SessionState> {
    // As in SeaTunnel, names keep their case.
    let mut config = SessionConfig::new();
    config.options_mut().sql_parser.enable_ident_normalization = false;
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    if meaning.is_seatunnel() {
        let zone = std::env::var("TZ").ok().or_else(|| iana_time_zone::get_timezone().ok());
        config.options_mut().execution.time_zone =
            zone.map(|zone| zone.trim_start_matches(':').to_owned());
    }
    let mut context = SessionContext::new_with_config(config);
    install_planner(&context);
    let to_json =
        fluss_functions::scalar_functions().into_iter().filter(|it| it.name() == "to_json");
    for function in seatunnel::functions().into_iter().chain(to_json) {
        FunctionRegistry::register_udf(&mut context, function)?;
    }
    Ok(context.state())
}

impl Transform {
    pub(crate) fn new(source: SchemaRef, has_changes: bool, meaning: &Meaning) -> Result<Self> {
        let names: Vec<_> = source.fields().iter().map(|field| field.name().clone()).collect();
        let mut transform = Self {
            kind_column: source.index_of(ROW_KIND_COLUMN).ok(),
            calc: Calc::default(),
            schema: source,
            origins: names.iter().cloned().map(Origin::Copied).collect(),
            has_changes,
            meaning: meaning.clone(),
            state: Box::new(session(meaning)?),
        };
        transform.hide_kinds()?;
        Ok(transform)
    }

    /// The columns that come out, all nullable.
    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn origin(&self, name: &str) -> Option<&Origin> {
        self.origins.get(self.schema.index_of(name).ok()?)
    }

    /// Whether the old and the new row of an update always reach the same row of a target with
    /// `target_key`. If so, the sink does not need the `-U`.
    pub(crate) fn keeps_rows_in_place(&self, source_key: &[String], target_key: &[String]) -> bool {
        let is_source_key = |name: &String| matches!(self.origin(name), Some(Origin::Copied(origin)) if source_key.contains(origin));
        target_key.iter().all(is_source_key) && !self.calc.filters()
    }

    /// Refuses a key that an update or a delete would not find again.
    pub(crate) fn check_key(&self, key: &[String]) -> Result<()> {
        match key.iter().find(|name| self.has_changes && self.origin(name) == Some(&Origin::Chance))
        {
            Some(name) => Err(by_chance(&format!("the key '{name}'"))),
            None => Ok(()),
        }
    }

    /// The column `name`, and its type.
    pub(super) fn column(&self, name: &str) -> Result<(Expr, &DataType)> {
        let field = self.schema.field_with_name(name).map_err(|_| {
            let hint =
                did_you_mean(name, self.schema.fields().iter().map(|field| field.name().as_str()));
            Error::invalid(format!("its input has no column '{name}'.{hint}"))
        })?;
        Ok((ident(name), field.data_type()))
    }

    /// A call of the function `seatunnel_NAME`.
    pub(super) fn call(&self, name: &str, args: impl Into<Vec<Expr>>) -> Result<Expr> {
        Ok(self.state.udf(&format!("seatunnel_{name}"))?.call(args.into()))
    }

    pub(super) fn input(&self) -> Result<DFSchemaRef> {
        Ok(Arc::new(DFSchema::try_from(Arc::clone(&self.schema))?))
    }

    /// Keeps these columns, in this order.
    pub(crate) fn select(&mut self, names: &[String]) -> Result<()> {
        self.rename(names.iter().map(|name| (name.clone(), name.clone())).collect())
    }

    /// The same for pairs of a column and its new name.
    pub(crate) fn rename(&mut self, names: Vec<(String, String)>) -> Result<()> {
        let mut columns = Vec::new();
        for (old, new) in names {
            self.column(&old)?;
            if columns.iter().any(|(known, _, _)| *known == new) {
                return Err(Error::invalid(format!("two columns would be named '{new}'")));
            }
            columns.push((
                new,
                Arc::new(Column::new(&old, self.schema.index_of(&old)?)) as _,
                false,
            ));
        }
        self.project(columns)
    }

    /// Replaces these columns, or adds them at the end.
    pub(super) fn set(&mut self, changed: Vec<(String, Expr)>) -> Result<()> {
        let mut columns: Vec<_> =
            self.names().into_iter().map(|name| (name.clone(), ident(name))).collect();
        for (name, expr) in changed {
            match columns.iter_mut().find(|column| column.0 == name) {
                Some(column) => column.1 = expr,
                None => columns.push((name, expr)),
            }
        }
        self.project_over(columns, &self.input()?)
    }

    /// `input` is the present columns, perhaps under a table's name.
    pub(super) fn project_over(
        &mut self,
        columns: Vec<(String, Expr)>,
        input: &DFSchemaRef,
    ) -> Result<()> {
        let compile = |(name, expr)| {
            self.compile(&expr, input).map(|(expr, is_chance)| (name, expr, is_chance))
        };
        self.project(columns.into_iter().map(compile).collect::<Result<_>>()?)
    }

    fn project(&mut self, columns: Vec<(String, Arc<dyn PhysicalExpr>, bool)>) -> Result<()> {
        let (mut fields, mut origins, mut exprs) = (Vec::new(), Vec::new(), Vec::new());
        for (name, expr, is_chance) in columns {
            fields.push(Field::new(name, expr.data_type(&self.schema)?, true));
            let copied =
                expr.downcast_ref::<Column>().and_then(|column| self.origins.get(column.index()));
            origins.push(copied.cloned().unwrap_or(if is_chance {
                Origin::Chance
            } else {
                Origin::Computed
            }));
            exprs.push(expr);
        }
        (self.schema, self.origins) = (Arc::new(Schema::new(fields)), origins);
        self.calc.project(exprs, Arc::clone(&self.schema));
        Ok(())
    }

    pub(super) fn filter_over(&mut self, condition: &Expr, input: &DFSchemaRef) -> Result<()> {
        let (condition, is_chance) = self.compile(condition, input)?;
        if is_chance && self.has_changes {
            return Err(by_chance("a WHERE"));
        }
        self.calc.filter(condition);
        Ok(())
    }

    /// Repeats each row for each element of the array in the column `name`.
    pub(super) fn explode(&mut self, name: &str, is_outer: bool) -> Result<()> {
        let (index, mut fields) = (self.schema.index_of(name)?, self.schema.fields().to_vec());
        let DataType::List(item) = fields[index].data_type() else {
            return Err(Error::invalid("EXPLODE takes an ARRAY"));
        };
        fields[index] = Arc::new(Field::new(name, item.data_type().clone(), true));
        if self.origins[index] != Origin::Chance {
            self.origins[index] = Origin::Computed;
        }
        self.schema = Arc::new(Schema::new(fields));
        self.calc.explode(index, is_outer, Arc::clone(&self.schema));
        Ok(())
    }

    /// Lets `edit` read each row's kind, from the column that it is given.
    pub(super) fn with_kinds(
        &mut self,
        edit: impl FnOnce(&mut Self, Expr) -> Result<()>,
    ) -> Result<()> {
        self.schema = Arc::new(Schema::new(
            [&self.schema.fields()[..], &[Arc::new(RowKind::field())]].concat(),
        ));
        self.origins.push(Origin::Computed);
        self.calc.show_kinds(Arc::clone(&self.schema));
        edit(self, ident(ROW_KIND_COLUMN))?;
        self.hide_kinds()
    }

    fn hide_kinds(&mut self) -> Result<()> {
        self.select(
            &self.names().into_iter().filter(|name| name != ROW_KIND_COLUMN).collect::<Vec<_>>(),
        )
    }

    /// Drops the rows of other kinds.
    pub(crate) fn keep_kinds(&mut self, kinds: &[RowKind]) -> Result<()> {
        let kinds = kinds.iter().map(|kind| datafusion::prelude::lit(kind.as_str())).collect();
        self.with_kinds(|transform, kind| {
            transform.filter_over(&kind.in_list(kinds, false), &transform.input()?)
        })
    }

    pub(crate) fn make_inserts(&mut self) {
        self.has_changes = false;
        self.calc.as_inserts();
    }

    /// `expr` as it is run, and whether chance has a part in it.
    fn compile(&self, expr: &Expr, input: &DFSchemaRef) -> Result<(Arc<dyn PhysicalExpr>, bool)> {
        if expr.exists(|part| {
            Ok(matches!(part, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_)))
        })? {
            return Err(refusal("a subquery"));
        }
        let is_chance = expr.exists(|part| {
            Ok(matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
        })?;
        let options = Arc::clone(self.state.config_options());
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(input))
            .with_config_options(options)
            .build();
        let coerced = ExprSimplifier::new(context.clone()).coerce(expr.clone().unalias(), input)?;
        // Some functions, such as `coalesce`, exist only to be simplified into something else.
        let compiled =
            self.state.create_physical_expr(meaning::simplify(coerced, context)?, input)?;
        let reads_chance = collect_columns(&compiled)
            .iter()
            .any(|it| self.origins.get(it.index()) == Some(&Origin::Chance));
        Ok((compiled, is_chance || reads_chance))
    }

    /// The transform as the branch of the input numbered `input`.
    pub(crate) fn into_branch(self, input: usize) -> Branch {
        Branch { input, kinds: self.kind_column, calc: self.calc }
    }
}

fn by_chance(what: &str) -> Error {
    Error::unsupported(format!(
        "{what} depends on a function that is not deterministic, such as now() or random(), so an update or a \
         delete would miss the row that it changes. Use such a function only for other columns."
    ))
}

pub(super) fn refusal(what: &str) -> Error {
    Error::unsupported(format!(
        "{what} cannot be used in a job, which could not repeat its result after a restart. \
         A transform may hold a SELECT list and a WHERE over one row at a time. For more, write the job as a .sql file."
    ))
}
