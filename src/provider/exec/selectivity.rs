//! How many rows a filter keeps, judged by its form alone.
//!
//! The shares are those of System R (Selinger et al., 1979) for columns without statistics.

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NotExpr,
};

const EQUALITY: f64 = 0.1;
const RANGE: f64 = 1.0 / 3.0;
/// For a list of values however long, and for a filter of no known form.
const HALF: f64 = 0.5;

/// The share of rows, from 0 to 1, that `filter` is likely to keep.
pub(crate) fn of(filter: &dyn PhysicalExpr) -> f64 {
    let negated_if = |negated: bool, share: f64| if negated { 1.0 - share } else { share };
    if let Some(binary) = filter.downcast_ref::<BinaryExpr>() {
        let sides = || (of(&**binary.left()), of(&**binary.right()));
        match binary.op() {
            Operator::And => {
                let (left, right) = sides();
                left * right
            }
            Operator::Or => {
                let (left, right) = sides();
                left + right - left * right
            }
            Operator::Eq | Operator::IsNotDistinctFrom => EQUALITY,
            Operator::NotEq | Operator::IsDistinctFrom => 1.0 - EQUALITY,
            Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => RANGE,
            _ => HALF,
        }
    } else if let Some(list) = filter.downcast_ref::<InListExpr>() {
        negated_if(list.negated(), HALF.min(EQUALITY * list.len() as f64))
    } else if let Some(like) = filter.downcast_ref::<LikeExpr>() {
        negated_if(like.negated(), EQUALITY)
    } else if let Some(not) = filter.downcast_ref::<NotExpr>() {
        1.0 - of(&**not.arg())
    } else if filter.is::<IsNullExpr>() || filter.is::<IsNotNullExpr>() {
        negated_if(filter.is::<IsNotNullExpr>(), EQUALITY)
    } else {
        HALF
    }
}
