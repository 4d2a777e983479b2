//! A scalar function from a name, its argument types and a kernel.
//!
//! ```text
//! Udf::fixed("repeat", &[&[Utf8, Int64]], Utf8, |args| {
//!     let (text, times) = (args.text(0)?, args.number::<Int64Type>(1)?);
//!     args.map::<StringArray, _>(|row| Some(text(row)?.repeat(times(row)? as usize)))
//! })
//! ```

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, plan_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use fluss_core::type_names::sql_name;

use crate::args::Args;

/// Computes [`Args::rows`] values of the type [`Args::returns`].
pub(crate) type Kernel = fn(&Args) -> Result<ArrayRef>;
/// The types that arguments of the given types are cast to, or `None` if they are not accepted.
pub(crate) type Coerce = fn(&[DataType]) -> Option<Vec<DataType>>;
/// The result's type, from the types after [`Coerce`] and the arguments that are literals.
pub(crate) type Returns = fn(&[DataType], &[Option<&ScalarValue>]) -> Result<DataType>;
/// An expression that replaces the call once types are known, if there is one.
pub(crate) type Simplify = fn(&[Expr], &SimplifyContext) -> Result<Option<Expr>>;

#[derive(Debug)]
enum Types {
    Fixed(Vec<Vec<DataType>>, DataType),
    Computed { takes: &'static str, coerce: Coerce, returns: Returns },
}

/// A scalar function. `into()` makes it DataFusion's.
#[derive(Debug)]
pub(crate) struct Udf {
    name: &'static str,
    signature: Signature,
    types: Types,
    kernel: Kernel,
    simplify: Option<Simplify>,
}

impl Udf {
    /// A function that takes the first of `overloads` that fits. `Utf8` stands for every kind of
    /// string, an integer type for every integer, `Float64` for every number, `Binary` for every
    /// kind of bytes, and `Null` for anything, which is not cast.
    pub(crate) fn fixed(
        name: &'static str,
        overloads: &[&[DataType]],
        returns: DataType,
        kernel: Kernel,
    ) -> Self {
        let overloads = overloads.iter().map(|types| types.to_vec()).collect();
        Self::new(name, Types::Fixed(overloads, returns), kernel)
    }

    /// A function whose types depend on its arguments'. `takes` ends "`name` takes …" in an error.
    pub(crate) fn computed(
        name: &'static str,
        takes: &'static str,
        coerce: Coerce,
        returns: Returns,
        kernel: Kernel,
    ) -> Self {
        Self::new(name, Types::Computed { takes, coerce, returns }, kernel)
    }

    fn new(name: &'static str, types: Types, kernel: Kernel) -> Self {
        let signature = Signature::user_defined(Volatility::Immutable);
        Self { name, signature, types, kernel, simplify: None }
    }

    pub(crate) fn simplified(mut self, simplify: Simplify) -> Self {
        self.simplify = Some(simplify);
        self
    }

    /// Keeps it from being computed while it is planned.
    pub(crate) fn volatile(mut self) -> Self {
        self.signature.volatility = Volatility::Volatile;
        self
    }

    /// The name that users call it by.
    fn own_name(&self) -> &'static str {
        self.name.trim_start_matches("flink_").trim_start_matches("seatunnel_")
    }

    fn coerce(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let coerced = match &self.types {
            Types::Fixed(overloads, _) => overloads
                .iter()
                .filter(|wanted| wanted.len() == given.len())
                .find_map(|wanted| given.iter().zip(wanted).map(|(a, b)| fit(a, b)).collect()),
            Types::Computed { coerce, .. } => coerce(given),
        };
        coerced.ok_or_else(|| self.refusal(given))
    }

    fn refusal(&self, given: &[DataType]) -> DataFusionError {
        let list = |types: &[DataType]| {
            format!("({})", types.iter().map(sql_name).collect::<Vec<_>>().join(", "))
        };
        let takes = match &self.types {
            Types::Fixed(overloads, _) => {
                overloads.iter().map(|types| list(types)).collect::<Vec<_>>().join(" or ")
            }
            Types::Computed { takes, .. } => (*takes).to_owned(),
        };
        let name = self.own_name().to_uppercase();
        plan_datafusion_err!("{name} takes {takes}, not {}", list(given))
    }
}

/// The type that an argument of type `given` is cast to where `wanted` is asked for, by the rules
/// of [`Udf::fixed`].
pub(crate) fn fit(given: &DataType, wanted: &DataType) -> Option<DataType> {
    use DataType::*;
    match (given, wanted) {
        (_, Null) | (Utf8 | LargeUtf8 | Utf8View, Utf8) => Some(given.clone()),
        (Dictionary(_, values), _) => fit(values, wanted),
        (Null, _) | (LargeBinary | BinaryView | FixedSizeBinary(_), Binary) => Some(wanted.clone()),
        _ => (given == wanted
            || given.is_integer() && wanted.is_integer()
            || given.is_numeric() && *wanted == Float64)
            .then(|| wanted.clone()),
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        self.name
    }

    /// A result's column has the name that the user wrote.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let args: Vec<_> = args.iter().map(|arg| arg.schema_name().to_string()).collect();
        Ok(format!("{}({})", self.own_name(), args.join(",")))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Leaves a refusal to `return_field_from_args`, whose errors DataFusion does not wrap in its own.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.coerce(given).unwrap_or_else(|_| given.to_vec()))
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let fields = types.iter().map(|it| Arc::new(Field::new("", it.clone(), true)));
        let (fields, literals) = (fields.collect::<Vec<_>>(), vec![None; types.len()]);
        let args = ReturnFieldArgs { arg_fields: &fields, scalar_arguments: &literals };
        Ok(self.return_field_from_args(args)?.data_type().clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let given: Vec<_> = args.arg_fields.iter().map(|it| it.data_type().clone()).collect();
        let types = self.coerce(&given)?;
        let returns = match &self.types {
            Types::Fixed(_, returns) => returns.clone(),
            Types::Computed { returns, .. } => returns(&types, args.scalar_arguments)?,
        };
        Ok(Arc::new(Field::new(self.name, returns, true)))
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self.simplify.map(|simplify| simplify(&args, context)).transpose()?.flatten() {
            Some(simpler) => ExprSimplifyResult::Simplified(simpler),
            None => ExprSimplifyResult::Original(args),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = |value: &ColumnarValue| matches!(value, ColumnarValue::Scalar(_));
        let once = call.args.iter().all(is_constant);
        let rows = if once { 1 } else { call.number_rows };
        let result = (self.kernel)(&Args::new(self.name, call, rows)?)?;
        Ok(match once {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

/// A [`Returns`] that gives the type of the first argument.
pub(crate) fn as_first(types: &[DataType], _: &[Option<&ScalarValue>]) -> Result<DataType> {
    Ok(types.first().cloned().unwrap_or(DataType::Null))
}

/// The functions, as DataFusion's.
pub(crate) fn all(functions: impl IntoIterator<Item = Udf>) -> Vec<ScalarUDF> {
    functions.into_iter().map(ScalarUDF::from).collect()
}
