//! Values as Java spells them.

use std::fmt::{Display, LowerExp};

/// A `FLOAT` or a `DOUBLE`.
pub(crate) trait JavaFloat: Copy + Display + LowerExp + Into<f64> {}

impl JavaFloat for f32 {}
impl JavaFloat for f64 {}

/// `Double.toString`: always with a point, and with an exponent below 0.001 and from 10,000,000.
pub(crate) fn java_float(number: impl JavaFloat) -> String {
    let size = number.into().abs();
    if !size.is_finite() {
        return number.to_string().replace("inf", "Infinity");
    }
    let is_plain = size == 0.0 || (1e-3..1e7).contains(&size);
    let mut text =
        if is_plain { number.to_string() } else { format!("{number:e}").replace('e', "E") };
    if !text.contains('.') {
        text.insert_str(text.find('E').unwrap_or(text.len()), ".0");
    }
    text
}
