//! Functions that tell the time at which a row is processed.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use chrono::DateTime;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, create_udf,
};

use crate::time::clock;

const PROCTIME: &str = "proctime";

/// `PROCTIME()`: the time at which it is evaluated, as a `TIMESTAMP_LTZ(3)`.
pub fn proctime() -> ScalarUDF {
    let now = |_: &_| {
        Ok(ColumnarValue::Scalar(ScalarValue::TimestampMillisecond(
            Some(clock()),
            Some("UTC".into()),
        )))
    };
    let instant = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
    create_udf(PROCTIME, Vec::new(), instant, Volatility::Volatile, Arc::new(now))
}

pub(crate) fn is_proctime(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == PROCTIME)
}

/// Whether `expr` is a call that gives the present time or date.
pub(crate) fn is_now(expr: &Expr) -> bool {
    is_proctime(expr)
        || matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Moving>())
}

/// `plan` with a `now()` that moves. DataFusion's own is fixed when the query is planned.
pub(crate) fn with_moving_clock(plan: LogicalPlan) -> Result<LogicalPlan> {
    let replace = |expr: Expr| match expr {
        Expr::ScalarFunction(mut call)
            if matches!(call.name(), "now" | "current_date" | "current_time")
                && !call.func.inner().is::<Moving>() =>
        {
            let signature = Signature::nullary(Volatility::Volatile);
            call.func = Arc::new(Moving { fixed: call.func, signature }.into());
            Ok(Transformed::yes(Expr::ScalarFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(|node| {
        node.map_expressions(|expr| expr.transform_up(replace))
    })
    .data()
}

/// A function of the query's start, under its own name, as if the query started at each call.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Moving {
    fixed: Arc<ScalarUDF>,
    signature: Signature,
}

impl ScalarUDFImpl for Moving {
    fn name(&self) -> &str {
        self.fixed.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.fixed.return_type(arguments)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.fixed.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let context = SimplifyContext::builder()
            .with_config_options(call.config_options)
            .with_query_execution_start_time(DateTime::from_timestamp_millis(clock()));
        match self.fixed.simplify(Vec::new(), &context.build())? {
            ExprSimplifyResult::Simplified(Expr::Literal(value, _)) => {
                Ok(ColumnarValue::Scalar(value))
            }
            _ => internal_err!("{}() gives no time", self.name()),
        }
    }
}
