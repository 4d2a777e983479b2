//! Corrects `min` and `max` of floats in a query with `GROUP BY`.
//!
//! DataFusion starts each group's maximum at the least finite value, which a group of -Infinity
//! never replaces. It also lets any value replace a NaN, which without groups is the greatest.

use std::sync::Arc;

use arrow::array::ArrowNativeTypeOp;
use arrow::datatypes::{ArrowPrimitiveType, DataType, FieldRef, Float32Type, Float64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, GroupsAccumulator, Signature,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

/// Replaces DataFusion's `min` or `max` of floats in one expression of a grouping.
pub(super) fn correct(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        let Expr::AggregateFunction(call) = &mut part else { return Ok(Transformed::no(part)) };
        let is_builtin = call.func.inner().is::<Max>() || call.func.inner().is::<Min>();
        let is_float = |argument: &Expr| argument.get_type(schema).is_ok_and(|t| t.is_floating());
        let applies = is_builtin && call.params.args.iter().all(is_float);
        if applies {
            call.func = float_extreme(Arc::clone(&call.func));
        }
        Ok(Transformed::new_transformed(part, applies))
    })
}

/// The correction of DataFusion's `min` or `max`. It keeps that function's name.
pub fn float_extreme(builtin: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(FloatExtreme(builtin)))
}

pub fn is_float_extreme(function: &AggregateUDF) -> bool {
    function.inner().is::<FloatExtreme>()
}

/// DataFusion's function, with another accumulator for groups.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FloatExtreme(Arc<AggregateUDF>);

impl FloatExtreme {
    fn groups<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let is_max = self.0.inner().is::<Max>();
        let keep = move |kept: &mut T::Native, new: T::Native| {
            if new.is_gt(*kept) == is_max {
                *kept = new;
            }
        };
        let start = if is_max { T::Native::MIN_TOTAL_ORDER } else { T::Native::MAX_TOTAL_ORDER };
        let groups = PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep);
        Box::new(groups.with_starting_value(start))
    }
}

impl AggregateUDFImpl for FloatExtreme {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        matches!(args.return_field.data_type(), DataType::Float32 | DataType::Float64)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match args.return_field.data_type() {
            DataType::Float32 => self.groups::<Float32Type>(),
            _ => self.groups::<Float64Type>(),
        })
    }
}
