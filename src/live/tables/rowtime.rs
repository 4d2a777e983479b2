//! Marks the expression of a view that is its table's event time.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// A function that gives its argument as it is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowTime {
    /// The watermark that a row brings, over the stored columns.
    pub(crate) watermark: Expr,
    signature: Signature,
}

impl RowTime {
    pub(super) fn mark(time: Expr, watermark: Expr) -> Expr {
        ScalarUDF::from(Self { watermark, signature: Signature::any(1, Volatility::Immutable) })
            .call(vec![time])
    }
}

impl ScalarUDFImpl for RowTime {
    fn name(&self) -> &str {
        "rowtime"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
