//! Numbers as digits and a scale, in which Flink rounds.

use arrow::datatypes::{DataType, i256};

pub(crate) const MOST_DIGITS: i32 = 38;

/// What happens to the digits that are dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// To the nearest, and a half away from zero.
    Nearest,
    ToZero,
    Down,
    Up,
}

pub(crate) fn power_of_ten(exponent: i32) -> Option<i256> {
    let exponent = u32::try_from(exponent).ok()?;
    let narrow = 10_i128.checked_pow(exponent).map(i256::from_i128);
    narrow.or_else(|| i256::from_i128(10).checked_pow(exponent))
}

/// `None` if `divisor` is zero.
pub(crate) fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> Option<i256> {
    // Long division of 256 bits is slow, and seldom needed.
    let quotient = match dividend.to_i128().zip(divisor.to_i128()) {
        Some((dividend, divisor)) => i256::from_i128(dividend.checked_div(divisor)?),
        None => dividend.checked_div(divisor)?,
    };
    let rest = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
    let is_negative = dividend.is_negative() != divisor.is_negative();
    let goes_out = rest != i256::ZERO
        && match rounding {
            Rounding::Nearest => rest >= divisor.wrapping_abs().wrapping_sub(rest),
            Rounding::ToZero => false,
            Rounding::Down => is_negative,
            Rounding::Up => !is_negative,
        };
    let step = if is_negative { i256::MINUS_ONE } else { i256::ONE };
    Some(if goes_out { quotient.wrapping_add(step) } else { quotient })
}

/// The number `digits / 10^scale`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Exact {
    pub(crate) digits: i256,
    pub(crate) scale: i32,
}

impl Exact {
    pub(crate) fn new(digits: i128, scale: i32) -> Self {
        Self { digits: i256::from_i128(digits), scale }
    }

    /// A number with perhaps a sign, a point and an exponent.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        /// Digits beyond these cannot change how 38 of them are rounded.
        const KEPT: usize = 70;
        let (number, exponent) = match text.split_once(['e', 'E']) {
            Some((number, exponent)) => (number, exponent.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() == 0 || !all.clone().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all.skip_while(|byte| *byte == b'0');
        let dropped = i16::try_from(significant.clone().count().saturating_sub(KEPT)).ok()?;
        let digits = significant.take(KEPT).fold(i256::ZERO, |digits, byte| {
            digits.wrapping_mul(i256::from(10)).wrapping_add(i256::from(i32::from(byte - b'0')))
        });
        let places = i32::from(i16::try_from(fraction.len()).ok()?);
        Some(Self {
            digits: if number.starts_with('-') { digits.wrapping_neg() } else { digits },
            scale: places - i32::from(exponent) - i32::from(dropped),
        })
    }

    /// The number that a double is spelled as, unless it is infinite or NaN.
    pub(crate) fn of_double(number: f64) -> Option<Self> {
        Self::parse(&format!("{number:e}"))
    }

    /// The nearest double.
    pub(crate) fn to_double(self) -> f64 {
        match self.digits.to_i128() {
            // Both operands are exact, so there is only one rounding.
            Some(digits) if digits.unsigned_abs() < 1 << 53 && (0..=22).contains(&self.scale) => {
                digits as f64 / 10_i128.pow(self.scale as u32) as f64
            }
            _ => format!("{}e{}", self.digits, -self.scale).parse().unwrap_or(f64::NAN),
        }
    }

    /// The number with `scale` places, or `None` if it then has too many digits.
    pub(crate) fn with_scale(self, scale: i32, rounding: Rounding) -> Option<Self> {
        let digits = match scale - self.scale {
            _ if self.digits == i256::ZERO => self.digits,
            0 => self.digits,
            more @ 1.. => self.digits.checked_mul(power_of_ten(more)?)?,
            fewer => divide(self.digits, power_of_ten(-fewer).unwrap_or(i256::MAX), rounding)?,
        };
        Some(Self { digits, scale })
    }

    /// The value in a `DECIMAL` of this precision and scale, if it fits.
    pub(crate) fn to_decimal(self, (precision, scale): (i32, i32)) -> Option<i128> {
        let digits = self.with_scale(scale, Rounding::Nearest)?.digits.to_i128()?;
        (digits.unsigned_abs() < 10_u128.checked_pow(precision.try_into().ok()?)?).then_some(digits)
    }
}

/// The precision and scale of a decimal, or those that Flink gives an integer beside one.
pub(crate) fn size(data_type: &DataType) -> Option<(i32, i32)> {
    use DataType::*;
    Some(match *data_type {
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i32::from(precision).min(MOST_DIGITS), scale.into()),
        Null => (1, 0),
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        _ => return None,
    })
}

pub(crate) fn decimal((precision, scale): (i32, i32)) -> DataType {
    DataType::Decimal128(precision.clamp(1, MOST_DIGITS) as u8, scale as i8)
}
