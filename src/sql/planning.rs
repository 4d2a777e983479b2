//! From the text of a statement to what it will do.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self, DdlStatement, LogicalPlan, SetVariable};
use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, Statement};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use fluss_core::error::{Error, Result};
use fluss_live::tables::check_as_of;
use fluss_provider::{meaning, with_dress};
use futures::future::BoxFuture;

use crate::case::{missed_column, needs_quotes, quote};
use crate::command::{Command, CreateTable, IfExists};
use crate::computed::Showing;
use crate::engine::Engine;
use crate::inspect::contains;
use crate::mistakes::wrong_width;
use crate::names::resolve;
use crate::parse::Parsed;
use crate::relations::Relations;
use crate::{copy, dml, file_load, live, parameters, select_names};

const NEVER_FINISHES: &str = "would never finish, because in streaming mode a table has no end. \
    SET 'execution.runtime-mode' = 'batch' first. To follow a table, use a plain INSERT.";

/// What running a statement does.
pub(crate) enum Action {
    Plan(Arc<LogicalPlan>),
    CreateAs(Box<CreateTable>, Arc<LogicalPlan>),
    Command(Command),
    /// The `INSERT`s of a statement set.
    Together(Vec<Arc<LogicalPlan>>),
}

/// Gives a statement's tokens. A second call is rare, so that a long statement is not copied for it.
pub(crate) type Tokens<'a> = dyn Fn() -> Result<Vec<TokenWithSpan>> + Sync + 'a;

impl Engine {
    pub(crate) async fn plan(&self, state: &SessionState, tokens: &Tokens<'_>) -> Result<Action> {
        let tokens = &|| tokens().map(dml::respell);
        let (statement, create, hint) = match self.parse(state, tokens()?)? {
            Parsed::Planned(statement, create, hint) => (statement, create, hint),
            Parsed::Command(command) => {
                self.access.check_command(&command)?;
                return Ok(Action::Command(command));
            }
            Parsed::CopyFrom(copy) => {
                self.access.check_external("COPY").and(self.access.check_write())?;
                return Ok(Action::Plan(Arc::new(Box::pin(self.plan_copy(state, *copy)).await?)));
            }
            Parsed::Together(members) => {
                let mut plans = Vec::new();
                for member in members {
                    if let Action::Plan(plan) =
                        self.plan_boxed(state, &|| Ok(member.clone())).await?
                    {
                        dml::refuse_merge(
                            &plan,
                            "cannot be in a statement set: run it on its own",
                        )?;
                        plans.push(plan);
                    }
                }
                return Ok(Action::Together(plans));
            }
            Parsed::Set(variable, value) => {
                let plan =
                    LogicalPlan::Statement(logical_expr::Statement::SetVariable(SetVariable {
                        variable,
                        value,
                    }));
                self.access.check_plan(&plan)?;
                return Ok(Action::Plan(Arc::new(plan)));
            }
        };
        let relations = Relations::of(&statement);
        self.access.check_syntax(&statement, &relations)?;
        if create.is_some() {
            self.access.check_write()?;
        }
        let is_streaming = self.settings.lock().is_streaming;
        let showing = Showing::new(is_streaming);
        let plan = match self.plan_showing(state, *statement, tokens, &relations, &showing).await {
            // The statement may name a computed column.
            Err(error) if showing.has_hidden.load(Ordering::Relaxed) => {
                let Parsed::Planned(statement, ..) = self.parse(state, tokens()?)? else {
                    return Err(error);
                };
                Box::pin(self.plan_showing(
                    state,
                    *statement,
                    tokens,
                    &relations,
                    &Showing { shows_all: true, ..showing },
                ))
                .await?
            }
            planned => planned?,
        };
        if hint.is_some() {
            dml::refuse_merge(&plan, "takes no OPTIONS hint on its table: leave the hint out")?;
        }
        if is_streaming && live::follows(&plan) {
            dml::refuse_merge(&plan, NEVER_FINISHES)?;
        }
        let plan = self.hints().on_target(plan, hint.as_ref())?;
        check_as_of(&plan)?;
        self.access.check_plan(&plan)?;
        self.refuse_twins(state, &plan, &relations).await?;
        if contains(&plan, |node| {
            matches!(node, LogicalPlan::Ddl(_)) && (create.is_some() || !std::ptr::eq(node, &plan))
        }) {
            return Err(Error::unsupported(
                "DDL cannot be explained, prepared or nested: run it as a statement of its own",
            ));
        }
        let plan = match plan {
            query if create.is_some() => query,
            // `SELECT INTO` makes a Fluss table, unless it names another catalog.
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => {
                let resolved = resolve(state, table.name.clone());
                match self.at(&resolved.catalog).ok() {
                    Some(_) => {
                        let create = CreateTable::named(&resolved, IfExists::Fail);
                        return Ok(Action::CreateAs(Box::new(create), table.input));
                    }
                    None => LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)),
                }
            }
            LogicalPlan::Ddl(DdlStatement::CreateView(mut view)) => {
                // Every view ends with its session, so Flink's TEMPORARY changes nothing.
                view.temporary = false;
                LogicalPlan::Ddl(DdlStatement::CreateView(view))
            }
            LogicalPlan::Dml(write) => LogicalPlan::Dml(file_load::unguessed(state, write)?),
            LogicalPlan::Copy(copy) => LogicalPlan::Copy(copy::keep_types(copy)?),
            LogicalPlan::Statement(logical_expr::Statement::Execute(call)) => {
                let prepared = self.prepared.lock().get(&call.name).cloned();
                let prepared = prepared.ok_or_else(|| parameters::not_prepared(&call.name))?;
                match parameters::call(state, &prepared, call.parameters)? {
                    LogicalPlan::Dml(write) => {
                        LogicalPlan::Dml(file_load::unguessed(state, write)?)
                    }
                    other => other,
                }
            }
            plan => plan,
        };
        match create {
            Some(_)
                if matches!(
                    plan,
                    LogicalPlan::Dml(_) | LogicalPlan::Copy(_) | LogicalPlan::Statement(_)
                ) =>
            {
                Err(Error::invalid("CREATE TABLE ... AS needs a query"))
            }
            Some(create) => Ok(Action::CreateAs(create, Arc::new(plan))),
            None => Ok(Action::Plan(Arc::new(plan))),
        }
    }

    fn plan_boxed<'a>(
        &'a self,
        state: &'a SessionState,
        tokens: &'a Tokens<'a>,
    ) -> BoxFuture<'a, Result<Action>> {
        Box::pin(self.plan(state, tokens))
    }

    async fn plan_showing(
        &self,
        state: &SessionState,
        statement: Ast,
        tokens: &Tokens<'_>,
        relations: &Relations,
        showing: &Showing,
    ) -> Result<LogicalPlan> {
        with_dress(showing.dress(&self.context, &statement), async {
            match to_plan(state, statement, relations).await {
                Ok(plan) => Ok(plan),
                Err(error) => Box::pin(self.plan_again(state, tokens()?, relations, error)).await,
            }
        })
        .await
    }

    /// After a failure, quotes each column that was missed only for its case, and plans again.
    async fn plan_again(
        &self,
        state: &SessionState,
        mut tokens: Vec<TokenWithSpan>,
        relations: &Relations,
        mut error: DataFusionError,
    ) -> Result<LogicalPlan> {
        let mut guessed = Vec::new();
        // The loop ends, because each round either quotes another token or returns.
        while let Some(column) = missed_column(&error) {
            if !quote(&mut tokens, &column, relations, |word| word == column) {
                if !quote(&mut tokens, &column, relations, |word| {
                    word.eq_ignore_ascii_case(&column)
                }) {
                    return Err(needs_quotes(&column));
                }
                guessed.push(column.clone());
            }
            let Ok(Parsed::Planned(statement, ..)) = self.parse(state, tokens.clone()) else {
                return Err(needs_quotes(&column));
            };
            let plan = match to_plan(state, *statement, relations).await {
                Ok(plan) => plan,
                Err(next) => {
                    error = next;
                    continue;
                }
            };
            // If another column has the lower-case name, a word that was quoted on a guess may have
            // meant that column.
            let has_twin = |column: &&String| {
                let is_twin =
                    |name: &str| name != column.as_str() && name == column.to_ascii_lowercase();
                contains(&plan, |node| {
                    node.schema().fields().iter().any(|field| is_twin(field.name()))
                })
            };
            return match guessed.iter().find(has_twin) {
                Some(column) => Err(needs_quotes(column)),
                None => Ok(plan),
            };
        }
        let error = Error::from(error);
        if error.to_string().starts_with("Column count doesn't match")
            && let Ok(Parsed::Planned(mut statement, ..)) = self.parse(state, tokens)
            && let Some(query) = select_names::inserted(&mut statement)
        {
            let query = Ast::Statement(Box::new(Statement::Query(Box::new(query.clone()))));
            return Err(wrong_width(to_plan(state, query, relations).await?.schema()));
        }
        Err(self.explain(state, relations, error).await)
    }
}

async fn to_plan(
    state: &SessionState,
    mut statement: Ast,
    relations: &Relations,
) -> Result<LogicalPlan, DataFusionError> {
    select_names::name_apart(&mut statement);
    meaning::prepare(&mut statement);
    let Ast::CreateExternalTable(mut table) = statement else {
        return dml::plan(state, statement, relations.only_called()).await;
    };
    // DataFusion needlessly looks up the new table's name, which would contact the cluster. So the
    // statement is planned under a stand-in name.
    let definition = table.to_string();
    let stand_in = ObjectName::from(vec![Ident::new("information_schema"), Ident::new("external")]);
    let name = std::mem::replace(&mut table.name, stand_in);
    let mut plan = state.statement_to_plan(Ast::CreateExternalTable(table)).await?;
    if let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) = &mut plan {
        table.name = object_name_to_table_reference(
            name,
            state.config_options().sql_parser.enable_ident_normalization,
        )?;
        table.definition = Some(definition);
    }
    Ok(plan)
}
