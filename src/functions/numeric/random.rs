//! `RAND(seed)` and `RAND_INTEGER`, with the sequence of `java.util.Random`.

use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use arrow::array::{Float64Array, Int32Array};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};

use crate::args::Args;
use crate::udf::fit;

const RAND: &str = "flink_rand";
const RAND_INTEGER: &str = "rand_integer";

pub(super) fn functions() -> [ScalarUDF; 2] {
    [RAND, RAND_INTEGER].map(|name| Random::new(name, false).into())
}

/// The generator that the documentation of `java.util.Random` specifies.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Generator(u64);

impl Generator {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;

    pub(crate) fn new(seed: i32) -> Self {
        Self(i64::from(seed) as u64 ^ Self::MULTIPLIER)
    }

    fn bits(&mut self, count: u32) -> u64 {
        self.0 = self.0.wrapping_mul(Self::MULTIPLIER).wrapping_add(11) % (1 << 48);
        self.0 >> (48 - count)
    }

    pub(crate) fn fraction(&mut self) -> f64 {
        ((self.bits(26) << 27) + self.bits(27)) as f64 / (1_u64 << 53) as f64
    }

    fn below(&mut self, bound: u64) -> u64 {
        loop {
            let bits = self.bits(31);
            if bound.is_power_of_two() {
                return (bits * bound) >> 31;
            } else if bits - bits % bound + bound <= 1 << 31 {
                return bits % bound;
            }
        }
    }
}

#[derive(Debug)]
struct Random {
    name: &'static str,
    signature: Signature,
    /// Whether this is the function of one call in one plan, and not the registered one.
    is_own: bool,
    /// A constant seed, and where its sequence stands after the last batch.
    sequence: Mutex<Option<(i32, Generator)>>,
}

impl Random {
    fn new(name: &'static str, is_own: bool) -> Self {
        let signature = Signature::new(TypeSignature::UserDefined, Volatility::Volatile);
        Self { name, signature, is_own, sequence: Mutex::default() }
    }
}

impl PartialEq for Random {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Random {}

impl Hash for Random {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Random {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let fits = given.len() == 1 || (given.len() == 2 && self.name == RAND_INTEGER);
        match given.iter().map(|it| fit(it, &DataType::Int32)).collect() {
            Some(types) if fits => Ok(types),
            _ => exec_err!(
                "the forms are RAND([seed]) and RAND_INTEGER([seed,] bound), with integers"
            ),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.name == RAND { DataType::Float64 } else { DataType::Int32 })
    }

    /// Gives each call of each plan a sequence of its own.
    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self.is_own {
            true => ExprSimplifyResult::Original(args),
            false => ExprSimplifyResult::Simplified(
                ScalarUDF::from(Self::new(self.name, true)).call(args),
            ),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let args = Args::new(self.name, call, rows)?;
        let (seed, bound) =
            (args.number::<Int32Type>(0)?, args.number::<Int32Type>(args.count() - 1)?);
        let has_seed = self.name == RAND || args.count() == 2;
        let mut sequence = self.sequence.lock().unwrap_or_else(PoisonError::into_inner);
        let is_constant = args.constant(0).is_some();
        let seed = |row| if has_seed { seed(row) } else { Some(rand::random()) };
        let values = if self.name == RAND {
            args.map::<Float64Array, _>(|row| {
                Some(generator(&mut sequence, seed(row)?, is_constant).fraction())
            })
        } else {
            args.try_map::<Int32Array, _>(|row| match seed(row).zip(bound(row)) {
                None => Ok(None),
                Some((_, bound @ ..=0)) => {
                    exec_err!("RAND_INTEGER takes a bound above 0, not {bound}")
                }
                Some((seed, bound)) => {
                    Ok(Some(generator(&mut sequence, seed, is_constant).below(bound as u64) as i32))
                }
            })
        };
        values.map(ColumnarValue::Array)
    }
}

/// The generator of a row. A constant seed goes on with its sequence, and any other starts anew.
fn generator(
    sequence: &mut Option<(i32, Generator)>,
    seed: i32,
    is_constant: bool,
) -> &mut Generator {
    sequence.take_if(|(known, _)| *known != seed || !is_constant);
    &mut sequence.get_or_insert((seed, Generator::new(seed))).1
}
