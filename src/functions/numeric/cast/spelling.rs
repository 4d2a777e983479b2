//! Values as Flink's cast to `STRING` spells them.

use std::ops::Range;

use arrow::array::{Array, AsArray, LargeStringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, IntervalMonthDayNano};
use chrono::{NaiveDateTime, Timelike};
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use fluss_core::type_names::digits;

use crate::java::java_float;
use crate::numeric::time::{NANOS_PER_DAY, Times, intervals};

pub(super) fn spell(array: &dyn Array, config: &ConfigOptions) -> Result<LargeStringArray> {
    use DataType::*;
    let rows = 0..array.len();
    let each = |text: &dyn Fn(usize) -> String| -> LargeStringArray {
        rows.clone().map(|row| array.is_valid(row).then(|| text(row))).collect()
    };
    let places = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    Ok(match array.data_type() {
        Boolean => array
            .as_boolean()
            .iter()
            .map(|it| it.map(|it| if it { "TRUE" } else { "FALSE" }))
            .collect(),
        Float32 => {
            array.as_primitive::<Float32Type>().iter().map(|it| it.map(java_float)).collect()
        }
        Float64 => {
            array.as_primitive::<Float64Type>().iter().map(|it| it.map(java_float)).collect()
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            let bytes = cast(array, &Binary)?;
            bytes.as_binary::<i32>().iter().map(|it| it.map(String::from_utf8_lossy)).collect()
        }
        Time32(_) | Time64(_) => {
            let times = Times::new(array, config)?;
            rows.map(|row| Some(clock(times.local(row)?, 0))).collect()
        }
        Timestamp(unit, _) => {
            let times = Times::new(array, config)?;
            let text =
                |time: NaiveDateTime| format!("{} {}", time.date(), clock(time, digits(*unit)));
            rows.map(|row| times.local(row).map(text)).collect()
        }
        Interval(_) | Duration(_) => intervals(array)?.iter().map(|it| it.map(interval)).collect(),
        List(_) => {
            let list = array.as_list::<i32>();
            let elements = spell(list.values(), config)?;
            each(&|row| {
                listed("[", places(list.offsets(), row), |at| or_null(&elements, at).into(), "]")
            })
        }
        LargeList(element) | FixedSizeList(element, _) => {
            spell(&cast(array, &List(element.clone()))?, config)?
        }
        Map(..) => {
            let map = array.as_map();
            let (keys, values) = (spell(map.keys(), config)?, spell(map.values(), config)?);
            let entry = |at| format!("{}={}", or_null(&keys, at), or_null(&values, at));
            each(&|row| listed("{", places(map.offsets(), row), entry, "}"))
        }
        Struct(_) => {
            let fields = array.as_struct().columns().iter().map(|field| spell(field, config));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            each(&|row| listed("(", 0..fields.len(), |at| or_null(&fields[at], row).into(), ")"))
        }
        _ => cast(array, &LargeUtf8)?.as_string().clone(),
    })
}

fn or_null(texts: &LargeStringArray, at: usize) -> &str {
    if texts.is_valid(at) { texts.value(at) } else { "NULL" }
}

fn listed(open: &str, places: Range<usize>, item: impl Fn(usize) -> String, close: &str) -> String {
    format!("{open}{}{close}", places.map(item).collect::<Vec<_>>().join(", "))
}

fn clock(time: NaiveDateTime, digits: usize) -> String {
    let (hour, minute, second) = (time.hour(), time.minute(), time.second());
    let mut text = format!("{hour:02}:{minute:02}:{second:02}.{:09}", time.nanosecond());
    text.truncate(if digits == 0 { 8 } else { 9 + digits });
    text
}

/// `+1-02` for months, and `+1 02:03:04.500` for the rest. Only DataFusion's intervals have both.
fn interval(length: IntervalMonthDayNano) -> String {
    let sign = |is_negative| if is_negative { '-' } else { '+' };
    let nanos =
        i128::from(length.days) * i128::from(NANOS_PER_DAY) + i128::from(length.nanoseconds);
    let (months, millis) = (length.months.unsigned_abs(), nanos.unsigned_abs() / 1_000_000);
    let long = format!("{}{}-{:02}", sign(length.months < 0), months / 12, months % 12);
    let short = format!(
        "{}{} {:02}:{:02}:{:02}.{:03}",
        sign(nanos < 0),
        millis / 86_400_000,
        millis / 3_600_000 % 24,
        millis / 60_000 % 60,
        millis / 1000 % 60,
        millis % 1000
    );
    match (months, nanos) {
        (0, _) => short,
        (_, 0) => long,
        _ => format!("{long} {short}"),
    }
}
