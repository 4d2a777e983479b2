//! A planned statement, and running it.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::{Schema, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use fluss_core::error::Result;
use fluss_live::{Insert, Settings, change_schema};
use futures::future::BoxFuture;

use crate::command::Command;
use crate::engine::Engine;
use crate::execution::kind_of;
use crate::output::{Output, StatementKind, count_schema};
use crate::parse::tokenize;
use crate::planning::Action;
use crate::points::{Point, Template};
use crate::{live, parameters};

/// A planned statement, from [`FlussSession::prepare`](crate::FlussSession::prepare). It can run
/// any number of times.
#[derive(Clone)]
pub struct Statement {
    engine: Arc<Engine>,
    action: Arc<Action>,
    parameters: SchemaRef,
    point: Arc<Point>,
    /// The session's, when the statement was planned.
    settings: Settings,
}

/// What a statement changes, as a job has to know it.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Only the session, so it is run again in every run.
    Session,
    /// The cluster's tables, in a way that can be done again if it was cut off.
    Cluster,
    Inserts,
    /// Nothing, or rows in a way that cannot be resumed.
    Other,
}

#[doc(hidden)]
impl Statement {
    pub fn effect(&self) -> Effect {
        match self.action.as_ref() {
            Action::Together(_) => Effect::Inserts,
            Action::Plan(plan) if live::is_insert(plan) => Effect::Inserts,
            Action::Plan(plan) if matches!(&**plan, LogicalPlan::Dml(dml) if matches!(dml.op, WriteOp::Truncate | WriteOp::Delete)) => {
                Effect::Cluster
            }
            Action::Command(Command::Ddl(_)) => Effect::Cluster,
            Action::Command(Command::Call { call, .. }) if call.changes_cluster() => {
                Effect::Cluster
            }
            _ if self.kind() == StatementKind::Command => Effect::Session,
            _ => Effect::Other,
        }
    }

    /// Its `INSERT`s as dataflows that can be resumed. To those that end, `now()` is `started`.
    pub fn inserts(&self, started: DateTime<Utc>) -> BoxFuture<'_, Result<Vec<Insert>>> {
        Box::pin(async move {
            let (mut state, mut inserts) = (self.engine.context.state(), Vec::new());
            state.execution_props_mut().query_execution_start_time = Some(started);
            let plans = match self.action.as_ref() {
                Action::Together(plans) => plans.as_slice(),
                Action::Plan(plan) => std::slice::from_ref(plan),
                _ => &[],
            };
            for plan in plans {
                inserts.push(
                    Insert::plan(live::planner(&state, &self.settings, plan, true), plan).await?,
                );
            }
            Ok(inserts)
        })
    }
}

impl Statement {
    pub(crate) async fn plan(
        engine: &Arc<Engine>,
        state: &SessionState,
        sql: &str,
    ) -> Result<Self> {
        let action =
            Box::pin(engine.plan(state, &|| tokenize(sql, state.config_options()))).await?;
        let parameters = match &action {
            Action::Plan(plan) | Action::CreateAs(_, plan) => parameters::describe(plan)?,
            Action::Command(_) | Action::Together(_) => Schema::empty(),
        };
        Ok(Self {
            engine: Arc::clone(engine),
            action: Arc::new(action),
            parameters: Arc::new(parameters),
            point: Arc::default(),
            settings: engine.settings.lock().clone(),
        })
    }

    /// What the statement does.
    pub fn kind(&self) -> StatementKind {
        match self.action.as_ref() {
            Action::Plan(plan) => kind_of(plan),
            Action::CreateAs(..) | Action::Together(_) => StatementKind::Write,
            Action::Command(Command::Show(_) | Command::Call { .. }) => StatementKind::Query,
            Action::Command(_) => StatementKind::Command,
        }
    }

    /// The schema of its output, as far as that is known before parameters have values.
    pub fn schema(&self) -> SchemaRef {
        match (self.kind(), self.action.as_ref()) {
            (StatementKind::Write, _) => count_schema(),
            (StatementKind::Query, Action::Plan(plan)) => {
                // Some types, such as a UNION's, are known only after analysis.
                let state = self.engine.context.state();
                let analysed = state.analyzer().execute_and_check(
                    plan.as_ref().clone(),
                    state.config_options(),
                    |_, _| {},
                );
                let schema = analysed.as_ref().unwrap_or(plan.as_ref()).schema().inner();
                match self.settings.is_streaming && live::gives_changes(plan) {
                    true => change_schema(schema.fields()),
                    false => Arc::clone(schema),
                }
            }
            (_, Action::Command(Command::Show(show))) => show.schema(),
            (_, Action::Command(Command::Call { call, .. })) => call.schema(),
            _ => Arc::new(Schema::empty()),
        }
    }

    /// Its parameters, written `$1`, `$2`, ... or `?`, in order. A parameter whose type cannot be
    /// inferred has the type `Null`, and takes any value.
    pub fn parameters(&self) -> SchemaRef {
        Arc::clone(&self.parameters)
    }

    /// DataFusion's plan of the statement, or of the query in `CREATE TABLE AS`. Other statements
    /// of Flink's grammar have none.
    pub fn logical_plan(&self) -> Option<&LogicalPlan> {
        match self.action.as_ref() {
            Action::Plan(plan) | Action::CreateAs(_, plan) => Some(plan.as_ref()),
            Action::Command(_) | Action::Together(_) => None,
        }
    }

    /// Runs the statement on the data as it is at this moment, with one value per parameter.
    pub async fn execute(&self, values: Vec<ScalarValue>) -> Result<Output> {
        self.execute_boxed(values).await
    }

    /// The box keeps calling crates from compiling this future again and proving it `Send`.
    fn execute_boxed(&self, values: Vec<ScalarValue>) -> BoxFuture<'_, Result<Output>> {
        Box::pin(async move {
            if let Some(output) = self.run_point(&values).await? {
                return Ok(output);
            }
            let output = self.execute_in(&self.engine.context.state(), values).await?;
            self.point.note(&output);
            Ok(output)
        })
    }

    /// The rows from the plan that is kept for a query of one key, if there is one and it holds.
    async fn run_point(&self, values: &[ScalarValue]) -> Result<Option<Output>> {
        let (Action::Plan(plan), false) = (self.action.as_ref(), self.settings.is_streaming) else {
            return Ok(None);
        };
        let engine = &self.engine;
        let make = async {
            let types = self.parameters.fields().iter().map(|field| field.data_type().clone());
            Template::new(engine.context.state(), &engine.rules, plan, types.collect()).await
        };
        let Some(template) = self.point.template(engine, make).await else { return Ok(None) };
        let values =
            parameters::convert_all(&template.state, plan, &self.parameters, values.to_vec())?;
        let is_exact = |(value, to): (&ScalarValue, _)| !value.is_null() && value.data_type() == to;
        if !values.iter().zip(template.parameters.iter().cloned()).all(is_exact) {
            return Ok(None);
        }
        let output = template.run_prepared(engine, &values).await?;
        if output.is_none() {
            self.point.forget();
        }
        Ok(output)
    }

    pub(crate) async fn execute_in(
        &self,
        state: &SessionState,
        values: Vec<ScalarValue>,
    ) -> Result<Output> {
        let output = self.run(state, values).await;
        if self.kind() == StatementKind::Command || matches!(*self.action, Action::CreateAs(..)) {
            *self.engine.redefined.lock() = Instant::now();
        }
        output
    }

    async fn run(&self, state: &SessionState, values: Vec<ScalarValue>) -> Result<Output> {
        let engine = &self.engine;
        match self.action.as_ref() {
            Action::Plan(plan) => {
                let plan = parameters::bind(state, plan, &self.parameters, values)?;
                if kind_of(&plan) != StatementKind::Command {
                    return engine.run(state, &self.settings, &plan).await;
                }
                Box::pin(engine.run_command(state, Arc::unwrap_or_clone(plan))).await?;
            }
            Action::CreateAs(create, query) => {
                let query = parameters::bind(state, query, &self.parameters, values)?;
                let engine = engine.at(&create.catalog)?;
                return Box::pin(engine.create_as(state, &self.settings, create, &query)).await;
            }
            Action::Together(plans) => {
                parameters::check_count(0, values.len())?;
                let plans: Vec<_> = plans.iter().map(|plan| &**plan).collect();
                return Box::pin(live::run_inserts(state, &self.settings, &plans)).await;
            }
            Action::Command(command) => {
                parameters::check_count(0, values.len())?;
                match command {
                    Command::Nothing => {}
                    Command::Show(show) => return Box::pin(engine.show(state, show)).await,
                    Command::Call { catalog, call } => {
                        return Box::pin(call.run(engine.at(catalog)?.client())).await;
                    }
                    Command::Dialect(dialect) => {
                        *engine.dialect.lock() = dialect.or(engine.first_dialect)
                    }
                    Command::CreateCatalog { name, options, if_not_exists } => {
                        engine.create_catalog(name, options, *if_not_exists)?
                    }
                    Command::DropCatalog { name, if_exists } => {
                        engine.drop_catalog(name, *if_exists)?
                    }
                    Command::Ddl(ddl) => {
                        Box::pin(engine.at(ddl.catalog())?.run_ddl(state, ddl)).await?
                    }
                    Command::Use { catalog, database } => {
                        Box::pin(engine.use_database(catalog, database.as_deref())).await?
                    }
                    Command::Set(key, value) => _ = engine.settings.lock().set(key, value)?,
                    Command::CreateTemporary(create) => {
                        Box::pin(engine.create_temporary(state, create)).await?
                    }
                    Command::DropTemporary { name, if_exists } => {
                        Box::pin(engine.drop_temporary(state, name, *if_exists)).await?
                    }
                }
            }
        }
        Ok(Output::done())
    }
}

// A plan can hold an external table's password, so the plan is left out.
impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement").field("kind", &self.kind()).finish_non_exhaustive()
    }
}
