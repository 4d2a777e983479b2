//! Keeps the types of an `INSERT`'s table away from a `VALUES` list inside its query.
//!
//! DataFusion casts every such list to the table's columns, by position. So it refuses a list of
//! another width, and `SELECT y, x FROM (VALUES (1.5, 2)) s(x, y)` may lose the digits of `x`. Here the
//! query is planned on its own, and the `INSERT` reads that plan.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::datasource::ViewTable;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::sqlparser::ast::{Query, SetExpr, Statement, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use fluss_provider::{statement_to_plan, with_calls};

use crate::select_names::inserted;

const STAND_IN: &str = "inserted_rows";

/// Plans `statement`, in which the names `calls` mean only table functions.
pub(crate) async fn plan(
    state: &SessionState,
    mut statement: Ast,
    calls: Vec<String>,
) -> Result<LogicalPlan> {
    let mut rewritten = None;
    if inserted(&mut statement).is_some_and(|query| has_inner_values(query)) {
        let apart = Box::pin(plan_apart(state, statement.clone(), calls.clone())).await;
        if apart.is_ok() {
            return apart;
        }
        rewritten = apart.err();
    }
    // A list whose rows have no type in common can still be cast to the table's types.
    let plan = with_calls(calls, statement_to_plan(state, statement)).await;
    plan.map_err(|error| rewritten.unwrap_or(error))
}

async fn plan_apart(
    state: &SessionState,
    mut statement: Ast,
    calls: Vec<String>,
) -> Result<LogicalPlan> {
    let mut state = state.clone();
    if let Some(source) = inserted(&mut statement) {
        let text = format!("SELECT * FROM {STAND_IN}()");
        let mut query = Parser::new(&GenericDialect).try_with_sql(&text)?.parse_query()?;
        std::mem::swap(source, &mut *query);
        let query = Ast::Statement(Box::new(Statement::Query(query)));
        let rows = with_calls(calls, statement_to_plan(&state, query)).await?;
        let columns = rows.schema().columns().into_iter().enumerate();
        let columns =
            columns.map(|(place, column)| Expr::Column(column).alias(format!("c{place}")));
        let rows = LogicalPlanBuilder::from(rows).project(columns)?.build()?;
        state.register_udtf(STAND_IN, Arc::new(Planned(rows)));
        keep_order(&mut state);
    }
    with_calls(vec![STAND_IN.to_owned()], state.statement_to_plan(statement)).await
}

/// Stops DataFusion from dropping the `ORDER BY` of a [`Planned`], as it does for any relation in
/// `FROM`. The order of an `INSERT`'s rows decides which of them a key keeps.
pub(crate) fn keep_order(state: &mut SessionState) {
    state.config_mut().options_mut().sql_parser.enable_subquery_sort_elimination = false;
}

/// A table function that gives rows which are planned already.
#[derive(Debug)]
pub(crate) struct Planned(pub(crate) LogicalPlan);

impl TableFunctionImpl for Planned {
    fn call_with_args(&self, _: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(ViewTable::new(self.0.clone(), None)))
    }
}

fn has_inner_values(query: &Query) -> bool {
    struct Finder {
        is_inside: bool,
    }
    impl Visitor for Finder {
        type Break = ();

        fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
            let is_inside = std::mem::replace(&mut self.is_inside, true);
            if is_inside && has_values(&query.body) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        }
    }
    fn has_values(body: &SetExpr) -> bool {
        match body {
            SetExpr::SetOperation { left, right, .. } => has_values(left) || has_values(right),
            body => matches!(body, SetExpr::Values(_)),
        }
    }
    query.visit(&mut Finder { is_inside: false }).is_break()
}
