//! Which expressions mean SeaTunnel's functions and operators.
//!
//! What DataFusion lacks always does. What both have does so in SeaTunnel's dialect, and is
//! otherwise noted as a difference, unless its arguments show that there is none.

use std::collections::BTreeSet;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType as Arrow, Schema};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, TimezoneInfo, Value,
};

use crate::syntax::{
    arguments, as_text, call, called, case, cast, nested, null, push_argument, rename, take, text,
};

/// Functions of ours that have the same name after the prefix, and that DataFusion lacks or means alike.
const ADDED: &str = "hextoraw rawtohex insert locate regexp_substr split murmur64 soundex space mod sign trim_scale \
    dateadd datediff formatdatetime is_date parsedatetime now current_date current_time vector_dims vector_norm \
    vector_normalize vector_reduce l1_distance l2_distance";

const ALIASES: [(&str, &str); 7] = [
    ("char", "chr"),
    ("lcase", "lower"),
    ("ucase", "upper"),
    ("array", "make_array"),
    ("truncate", "seatunnel_trunc"),
    ("timestampadd", "seatunnel_dateadd"),
    ("current_timestamp", "seatunnel_now"),
];

/// Functions that are a field of `EXTRACT`, and those that are a pattern of `FORMATDATETIME`.
const FIELDS: [(&str, &str); 10] = [
    ("year", "YEAR"),
    ("quarter", "QUARTER"),
    ("month", "MONTH"),
    ("week", "WEEK()"),
    ("day_of_year", "DOY"),
    ("day_of_month", "DAY"),
    ("day_of_week", "ISODOW"),
    ("hour", "HOUR"),
    ("minute", "MINUTE"),
    ("second", "SECOND"),
];
const NAMES: [(&str, &str); 2] = [("dayname", "EEEE"), ("monthname", "MMMM")];

const SUBSTRING: &str =
    "SUBSTRING counts a negative start from the end, and gives NULL for no characters";
const TRIM: &str = "TRIM, LTRIM, RTRIM, LPAD and RPAD use only the first of the characters given";
const SPELLING: &str =
    "floats and times become text as in Java, such as 1.0E7 and 2024-02-29T13:04";
const ZONE: &str = "the clock and FROM_UNIXTIME are in the machine's time zone, and not in UTC";

pub(super) struct Rewriter<'a> {
    pub(super) is_seatunnel: bool,
    pub(super) input: &'a Schema,
    /// What is otherwise in SeaTunnel, each as a clause.
    pub(super) differences: BTreeSet<&'static str>,
}

fn whole(number: Expr) -> Expr {
    cast(number, DataType::Int(None))
}

fn is_one_letter(expr: &Expr) -> bool {
    as_text(expr).is_some_and(|text| text.chars().count() == 1)
}

impl Rewriter<'_> {
    /// Whether to use SeaTunnel's meaning, of which `difference` tells if there may be one.
    fn adopts(&mut self, difference: Option<&'static str>) -> bool {
        self.differences.extend(difference.filter(|_| !self.is_seatunnel));
        self.is_seatunnel
    }

    fn input_has(&self, is_wanted: fn(&Arrow) -> bool) -> bool {
        self.input.fields().iter().any(|field| is_wanted(field.data_type()))
    }

    fn spelling(&self) -> Option<&'static str> {
        self.input_has(|it| it.is_floating() || (it.is_temporal() && *it != Arrow::Date32))
            .then_some(SPELLING)
    }

    /// Rewrites `expr`, whose parts have been rewritten.
    pub(super) fn rewrite(&mut self, expr: &mut Expr) -> Result<()> {
        let ours = |name: &str, args: Vec<Option<Expr>>| {
            call(&format!("seatunnel_{name}"), args.into_iter().flatten())
        };
        let part = |part: &mut Option<Box<Expr>>| part.take().map(|it| *it);
        *expr = match expr {
            Expr::Function(_) => return self.call(expr),
            Expr::BinaryOp { left, op, right } => match self.operator(left, op, right) {
                Some(other) => other,
                None => return Ok(()),
            },
            Expr::Cast { kind, expr: value, data_type, .. } => {
                let own = own_type(data_type);
                let difference = match data_type {
                    DataType::Decimal(_) => Some("CAST to DECIMAL rounds towards the ceiling"),
                    DataType::Date | DataType::Time(..) | DataType::Timestamp(..)
                        if as_text(value).is_none() =>
                    {
                        Some(
                            "CAST takes an INT for the digits of yyyyMMdd or HHmmss, and a BIGINT for milliseconds",
                        )
                    }
                    DataType::String(_) | DataType::Varchar(_) => self.spelling(),
                    DataType::Double(_) if self.input_has(|it| *it == Arrow::Float32) => {
                        Some("CAST of a FLOAT to DOUBLE keeps its decimal digits")
                    }
                    _ => None,
                };
                if own.is_none() && !self.adopts(difference) {
                    return Ok(());
                }
                let data_type = own.unwrap_or_else(|| match data_type {
                    DataType::Timestamp(None, TimezoneInfo::None) => {
                        DataType::Timestamp(Some(6), TimezoneInfo::None)
                    }
                    other => other.clone(),
                });
                let name = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) {
                    "try_cast"
                } else {
                    "cast"
                };
                ours(name, vec![Some(take(value)), Some(cast(null(), data_type))])
            }
            Expr::Substring { expr: value, substring_from, substring_for, .. }
                if self.adopts(Some(SUBSTRING)) =>
            {
                ours(
                    "substring",
                    vec![Some(take(value)), part(substring_from), part(substring_for)],
                )
            }
            Expr::Trim {
                expr: value,
                trim_characters: Some(letters),
                trim_where: None,
                trim_what: None,
            } if self.adopts((!letters.iter().all(is_one_letter)).then_some(TRIM)) => {
                ours("trim", vec![Some(take(value)), letters.pop()])
            }
            Expr::Ceil { expr: value, .. } if self.adopts(None) => {
                whole(ours("ceil", vec![Some(take(value))]))
            }
            Expr::Floor { expr: value, .. } if self.adopts(None) => {
                whole(ours("floor", vec![Some(take(value))]))
            }
            Expr::Extract { field, expr: value, .. } => {
                let field = field.to_string().to_uppercase();
                let difference = match field.as_str() {
                    "MILLISECOND" => Some("EXTRACT(MILLISECOND …) leaves out the seconds"),
                    "EPOCH" => Some("EXTRACT(EPOCH …) gives whole seconds"),
                    _ => None,
                };
                let is_added = ["DAYOFWEEK", "DAYOFYEAR", "DECADE", "CENTURY", "MILLENNIUM"]
                    .contains(&field.as_str());
                if !is_added && !self.adopts(difference) {
                    return Ok(());
                }
                ours("extract", vec![Some(take(value)), Some(text(field))])
            }
            Expr::Value(literal)
                if self.is_seatunnel
                    && matches!(&literal.value, Value::Number(digits, _) if digits.parse::<i32>().is_ok()) =>
            {
                cast(take(expr), DataType::Int(None))
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    fn operator(&mut self, left: &mut Expr, op: &BinaryOperator, right: &mut Expr) -> Option<Expr> {
        use BinaryOperator::{Divide, Minus, Modulo, Multiply, NotEq, Plus, StringConcat};
        let is_narrow =
            self.input_has(|it| matches!(it, Arrow::Int8 | Arrow::Int16 | Arrow::Float32));
        let difference = match op {
            NotEq => Some("<> and != are true where just one side is NULL"),
            StringConcat => Some("|| passes over NULL, as CONCAT does"),
            Divide if self.input_has(Arrow::is_decimal) => {
                Some("a quotient of decimals keeps their places, and is rounded away from zero")
            }
            Plus | Minus | Multiply | Divide | Modulo => is_narrow
                .then_some("arithmetic on TINYINT and SMALLINT is in INT, and on FLOAT in DOUBLE"),
            _ => return None,
        };
        if !self.adopts(difference) {
            return None;
        }
        let operands = [take(left), take(right)];
        Some(match op {
            NotEq => {
                let [left, right] = operands.map(|it| Box::new(nested(it)));
                nested(Expr::IsDistinctFrom(left, right))
            }
            StringConcat => call("seatunnel_concat", operands),
            Divide => call("seatunnel_divide", operands),
            _ => {
                // Beside a decimal, a literal is exact only as long as it stays one.
                let widen = |it| {
                    Box::new(if let Expr::Value(_) = it {
                        it
                    } else {
                        call("seatunnel_operand", [it])
                    })
                };
                let [left, right] = operands.map(widen);
                Expr::BinaryOp { left, op: op.clone(), right }
            }
        })
    }

    fn call(&mut self, expr: &mut Expr) -> Result<()> {
        let Some(name) = called(expr) else { return Ok(()) };
        self.adopts(
            ["now", "current_timestamp", "current_date", "current_time"]
                .contains(&name.as_str())
                .then_some(ZONE),
        );
        let mut args = arguments(expr).unwrap_or_default();
        let find = |pairs: &[(&str, &'static str)]| {
            pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
        };
        let literal = |index: usize| args.get(index).and_then(|arg| as_text(arg));
        // DataFusion's patterns have a %.
        let has_java_pattern = literal(1).is_some_and(|pattern| !pattern.contains('%'));
        let (mut target, mut last) = (name.as_str(), None);
        let adopts = match (name.as_str(), args.len()) {
            _ if ADDED.split(' ').any(|added| added == name) => true,
            _ if let Some(other) =
                find(&ALIASES).or((name == "rand" && args.is_empty()).then_some("random")) =>
            {
                rename(expr, other);
                return Ok(());
            }
            _ if let Some(field) = find(&FIELDS) => {
                (target, last) = ("extract", Some(field));
                true
            }
            _ if let Some(pattern) = find(&NAMES) => {
                (target, last) = ("formatdatetime", Some(pattern));
                true
            }
            ("rand" | "random", 1) => {
                target = "rand";
                true
            }
            ("ceiling", _) => {
                rename(expr, "seatunnel_ceil");
                *expr = whole(take(expr));
                return Ok(());
            }
            ("multi_if", count) if count % 2 == 1 => {
                let mut all: Vec<_> = args.iter_mut().map(|arg| take(arg)).collect();
                let mut choice = all.pop().unwrap_or_else(null);
                while let Some((result, condition)) = all.pop().zip(all.pop()) {
                    choice = case(condition, result, choice);
                }
                *expr = choice;
                return Ok(());
            }
            ("length" | "char_length" | "bit_length" | "octet_length", _) if self.is_seatunnel => {
                *expr = cast(take(expr), DataType::BigInt(None));
                return Ok(());
            }
            ("replace", 2) | ("instr" | "from_unixtime", 3) | ("to_char" | "date_trunc", 1) => true,
            ("date_trunc", 2) => literal(0).is_none() && literal(1).is_some(),
            ("to_date", 2) if has_java_pattern => {
                target = "parsedatetime";
                true
            }
            ("from_unixtime", 2) if literal(1).is_some_and(|it| it.parse::<Tz>().is_err()) => {
                self.adopts(Some(ZONE));
                true
            }
            ("inner_product" | "cosine_distance", _) => self.adopts(None),
            ("position", 2) => {
                target = "locate";
                self.adopts(Some("POSITION(a, b) looks for a in b"))
            }
            ("to_char", _) => self.adopts(
                has_java_pattern.then_some("TO_CHAR takes a Java pattern, such as yyyy-MM-dd"),
            ),
            ("regexp_replace", _) => {
                self.adopts(Some("REGEXP_REPLACE replaces every match, and not only the first"))
            }
            ("regexp_like", count) => {
                self.adopts((count > 2).then_some("REGEXP_LIKE has the flags i, c, n and m"))
            }
            ("concat", _) => self.adopts(self.spelling()),
            ("concat_ws", _) => self.adopts(if literal(0).is_none() {
                Some("CONCAT_WS takes a NULL separator for none")
            } else {
                self.spelling()
            }),
            ("instr", _) => self.adopts(Some("INSTR of NULL is 0")),
            ("replace", _) => self.adopts(
                literal(2).is_none().then_some("REPLACE takes a NULL replacement for none"),
            ),
            ("translate", _) => {
                let is_whole = literal(1)
                    .zip(literal(2))
                    .is_some_and(|(old, new)| old.chars().count() <= new.chars().count());
                self.adopts(
                    (!is_whole).then_some("TRANSLATE keeps a character that has no replacement"),
                )
            }
            ("lpad" | "rpad", _) => {
                self.adopts(args.get(2).filter(|it| !is_one_letter(it)).map(|_| TRIM))
            }
            ("ltrim" | "rtrim", _) => {
                self.adopts(args.get(1).filter(|it| !is_one_letter(it)).map(|_| TRIM))
            }
            ("round" | "trunc", count) => {
                let may_differ = count > 1 && self.input_has(Arrow::is_floating);
                self.adopts(may_differ.then_some("ROUND and TRUNC go by a float's decimal digits, so that 1.005 is rounded to 1.01"))
            }
            _ => false,
        };
        if adopts {
            rename(expr, &format!("seatunnel_{target}"));
            last.into_iter().for_each(|last| push_argument(expr, text(last)));
        }
        Ok(())
    }
}

/// What a name of a type that only SeaTunnel has stands for.
fn own_type(data_type: &DataType) -> Option<DataType> {
    Some(match data_type.to_string().to_uppercase().as_str() {
        "LONG" => DataType::BigInt(None),
        "BYTE" => DataType::TinyInt(None),
        "BYTES" | "BINARY" => DataType::Bytea,
        "DATETIME" => DataType::Timestamp(Some(6), TimezoneInfo::None),
        _ => return None,
    })
}
