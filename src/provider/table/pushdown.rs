//! Reads a query's filters for what they say about partitions, keys, buckets, offsets and times.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use fluss_client::read::{FlussSource, Meta, Narrowing};

use crate::exec::ExprPredicate;

/// A filter that cannot be understood here narrows nothing, and is still applied to every row.
pub fn narrowing(state: &dyn Session, source: &FlussSource, filters: &[Expr]) -> Narrowing {
    let mut narrowing = Narrowing::default();
    let layout = source.layout();
    let Ok(schema) = DFSchema::try_from(Arc::clone(&layout.schema)) else { return narrowing };
    let partitioned = source.only_table().is_none_or(|table| table.is_partitioned());
    for filter in filters.iter().flat_map(split_conjunction).filter(|filter| !filter.is_volatile())
    {
        let filter = unnormalize_col(filter.clone());
        if let Some((column, operator, value)) = comparison(&filter) {
            match layout.schema.index_of(column).ok().and_then(|column| layout.meta(column)) {
                Some(Meta::Offset) => restrict(&mut narrowing.offsets, operator, value),
                Some(Meta::Timestamp) => restrict(&mut narrowing.times, operator, value),
                _ => {}
            }
            limit(&mut narrowing, source, column, operator, value);
        }
        let Ok(physical) = state.create_physical_expr(filter, &schema) else { continue };
        for LiteralGuarantee { column, guarantee, literals } in LiteralGuarantee::analyze(&physical)
        {
            let Some(field) =
                layout.schema.fields().iter().position(|field| field.name() == column.name())
            else {
                continue;
            };
            let data_type = layout.schema.field(field).data_type();
            // Equality of floats is not that of their bytes.
            if guarantee != Guarantee::In
                || data_type.is_floating()
                || literals.iter().any(|value| value.data_type() != *data_type)
            {
                continue;
            }
            let literals = literals.into_iter().filter(|value| !value.is_null());
            match (layout.table_column(field), layout.meta(field)) {
                (Some(column), _) => narrowing.values.extend(
                    ScalarValue::iter_to_array(literals).ok().map(|values| (column, values)),
                ),
                (_, Some(Meta::Bucket)) => {
                    narrowing.buckets =
                        Some(literals.filter_map(|value| i32::try_from(value).ok()).collect())
                }
                (_, Some(Meta::Offset)) => {
                    let offsets: BTreeSet<_> =
                        literals.filter_map(|value| i64::try_from(value).ok()).collect();
                    if let Some((first, last)) = offsets.first().zip(offsets.last()) {
                        restrict(
                            &mut narrowing.offsets,
                            Operator::GtEq,
                            &ScalarValue::from(*first),
                        );
                        restrict(&mut narrowing.offsets, Operator::LtEq, &ScalarValue::from(*last));
                    }
                }
                _ => {}
            }
        }
        if partitioned && let Ok(condition) = ExprPredicate::new(&layout.schema, &[physical], &[]) {
            narrowing.conditions.push(condition);
        }
    }
    narrowing
}

/// Notes the limit that `name <operator> value` sets, if `name` is a table column of that type.
fn limit(
    narrowing: &mut Narrowing,
    source: &FlussSource,
    name: &str,
    operator: Operator,
    value: &ScalarValue,
) {
    let layout = source.layout();
    if let Some((index, field)) = layout.schema.column_with_name(name)
        && *field.data_type() == value.data_type()
        && let Some(column) = layout.table_column(index)
        && let Ok(value) = value.to_array()
    {
        narrowing.limits.push(match operator {
            Operator::Gt => (column, Excluded(value), Unbounded),
            Operator::GtEq => (column, Included(value), Unbounded),
            Operator::Lt => (column, Unbounded, Excluded(value)),
            Operator::LtEq => (column, Unbounded, Included(value)),
            _ => return,
        });
    }
}

/// `column <operator> value`, whichever way round it is written.
fn comparison(filter: &Expr) -> Option<(&str, Operator, &ScalarValue)> {
    fn column(expr: &Expr) -> Option<&str> {
        match expr {
            // A time keeps its order in a finer unit, but not if it loses its zone.
            Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Timestamp(unit, Some(_)) if *unit >= arrow::datatypes::TimeUnit::Millisecond) => {
                column(&cast.expr).filter(|name| name.ends_with("timestamp"))
            }
            other => other.try_as_col().map(|column| column.name.as_str()),
        }
    }
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    match (left.as_literal(), right.as_literal()) {
        (None, Some(value)) => Some((column(left)?, *op, value)),
        (Some(value), None) => Some((column(right)?, op.swap()?, value)),
        _ => None,
    }
}

/// Cuts `range`, of offsets or of milliseconds, down to what can stand in `operator` to `value`.
fn restrict(range: &mut Range<i64>, operator: Operator, value: &ScalarValue) {
    let (value, per_unit) = match *value {
        ScalarValue::Int64(Some(value)) | ScalarValue::TimestampMillisecond(Some(value), _) => {
            (value, 1)
        }
        ScalarValue::TimestampMicrosecond(Some(value), _) => (value, 1000),
        ScalarValue::TimestampNanosecond(Some(value), _) => (value, 1_000_000),
        _ => return,
    };
    let above = value.div_euclid(per_unit).saturating_add(1);
    let at_least = if value.rem_euclid(per_unit) == 0 { value / per_unit } else { above };
    let (start, end) = match operator {
        Operator::Eq => (at_least, above),
        Operator::GtEq => (at_least, i64::MAX),
        Operator::Gt => (above, i64::MAX),
        Operator::Lt => (i64::MIN, at_least),
        Operator::LtEq => (i64::MIN, above),
        _ => return,
    };
    *range = range.start.max(start)..range.end.min(end);
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::Int64Type;
    use datafusion::logical_expr::simplify::SimplifyContext;
    use datafusion::optimizer::simplify_expressions::ExprSimplifier;
    use datafusion::prelude::SessionContext;
    use fluss_client::read::Shape;

    use super::*;
    use crate::testing::{source, table};

    /// What `condition` narrows a log with metadata to, in the form that the optimizer gives it.
    fn narrowed(condition: &str) -> Narrowing {
        let source = source(table("t", &["k"]), Shape::Log { metadata: true });
        let schema = Arc::new(DFSchema::try_from(Arc::clone(&source.layout().schema)).unwrap());
        let state = SessionContext::new().state();
        let context = SimplifyContext::builder().with_schema(Arc::clone(&schema)).build();
        let simplifier = ExprSimplifier::new(context);
        let filter = state.create_logical_expr(condition, &schema).unwrap();
        let filter = simplifier.simplify(simplifier.coerce(filter, &schema).unwrap()).unwrap();
        narrowing(&state, &source, &[filter])
    }

    #[test]
    fn comparisons_give_the_range_of_offsets() {
        for (condition, range) in [
            ("__offset = 7", 7..8),
            ("__offset > 3 AND 9 >= __offset", 4..10),
            ("__offset IN (12, 5, 8, 6)", 5..13),
            ("__offset < 3 OR k = 1", i64::MIN..i64::MAX),
            ("__offset <> 3", i64::MIN..i64::MAX),
        ] {
            assert_eq!(narrowed(condition).offsets, range, "{condition}");
        }
    }

    #[test]
    fn time_between_two_milliseconds_keeps_every_commit_that_can_match() {
        for (operator, range) in [
            (Operator::Gt, 2..i64::MAX),
            (Operator::GtEq, 2..i64::MAX),
            (Operator::Lt, i64::MIN..2),
            (Operator::LtEq, i64::MIN..2),
            (Operator::Eq, 2..2),
        ] {
            let mut times = i64::MIN..i64::MAX;
            restrict(&mut times, operator, &ScalarValue::TimestampMicrosecond(Some(1500), None));
            assert_eq!(times, range, "{operator}");
        }
        assert_eq!(narrowed("__timestamp >= '1970-01-01T00:00:01Z'").times.start, 1000);
    }

    #[test]
    fn only_a_closed_list_gives_a_column_its_values() {
        let keys = |condition: &str| {
            let values = narrowed(condition).values.remove(&0)?;
            Some(BTreeSet::from_iter(values.as_primitive::<Int64Type>().values().to_vec()))
        };
        assert_eq!(keys("k = 1 OR k = 2"), Some([1, 2].into()));
        assert_eq!(keys("k IN (4, NULL, 5, 6) AND note = 'a'"), Some([4, 5, 6].into()));
        for open in ["k <> 1", "k NOT IN (1, 2)", "k = 1 OR note = 'a'", "k + 1 = 2"] {
            assert_eq!(keys(open), None, "{open}");
        }
        assert_eq!(narrowed("__bucket IN (0, 3)").buckets, Some([0, 3].into()));
    }
}
