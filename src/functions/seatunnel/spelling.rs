//! Values as Java's `toString` gives them.

use arrow::array::{Array, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use chrono::{NaiveTime, Timelike};
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;

use crate::java::java_float;
use crate::numeric::time::Times;

/// Each value as text. Bytes are taken for UTF-8.
pub fn java_texts(array: &dyn Array) -> Result<StringArray> {
    use DataType::*;
    Ok(match array.data_type() {
        Float32 => {
            array.as_primitive::<Float32Type>().iter().map(|it| it.map(java_float)).collect()
        }
        Float64 => {
            array.as_primitive::<Float64Type>().iter().map(|it| it.map(java_float)).collect()
        }
        bytes if bytes.is_binary() => cast(array, &Binary)?
            .as_binary::<i32>()
            .iter()
            .map(|it| it.map(String::from_utf8_lossy))
            .collect(),
        own @ (Time32(_) | Time64(_) | Timestamp(..)) => {
            let times = Times::new(array, &ConfigOptions::default())?;
            let text = |row| {
                let time = times.stored(row)?;
                Some(match own {
                    Timestamp(_, zone) => format!(
                        "{}T{}{}",
                        time.date(),
                        clock(time.time()),
                        zone.as_ref().map_or("", |_| "Z")
                    ),
                    _ => clock(time.time()),
                })
            };
            (0..array.len()).map(text).collect()
        }
        _ => cast(array, &Utf8)?.as_string::<i32>().clone(),
    })
}

/// Java leaves out seconds that are zero.
fn clock(time: NaiveTime) -> String {
    let is_whole = (time.second(), time.nanosecond()) == (0, 0);
    time.format(if is_whole { "%H:%M" } else { "%T%.f" }).to_string()
}
