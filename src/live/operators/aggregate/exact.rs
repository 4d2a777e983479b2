//! A sum of floats without rounding, so that taking a value back leaves no trace of it.

use num_bigint::{BigInt, Sign};

/// `mantissa` times two to the `exponent`, and the values that are not finite.
#[derive(Debug, Clone, Default)]
pub(super) struct ExactSum {
    mantissa: BigInt,
    exponent: i32,
    /// How many values are NaN, infinity, and minus infinity.
    others: [i64; 3],
}

impl ExactSum {
    pub(super) fn add(&mut self, value: f64, times: i64) {
        if !value.is_finite() {
            self.others[if value.is_nan() { 0 } else { 1 + usize::from(value < 0.0) }] += times;
            return;
        }
        let (fraction, biased) =
            (value.to_bits() & ((1 << 52) - 1), (value.to_bits() >> 52 & 0x7ff) as i32);
        let digits = if biased == 0 { fraction } else { fraction | 1 << 52 };
        if digits != 0 {
            let zeroes = digits.trailing_zeros();
            let signed =
                i128::from(digits >> zeroes) * i128::from(times) * if value < 0.0 { -1 } else { 1 };
            self.add_scaled(signed.into(), biased.max(1) - 1075 + zeroes as i32);
        }
    }

    fn add_scaled(&mut self, mantissa: BigInt, exponent: i32) {
        if exponent < self.exponent {
            self.mantissa <<= self.exponent - exponent;
            self.exponent = exponent;
        }
        self.mantissa += mantissa << (exponent - self.exponent);
    }

    pub(super) fn plus(mut self, other: &Self) -> Self {
        self.add_scaled(other.mantissa.clone(), other.exponent);
        self.others = std::array::from_fn(|kind| self.others[kind] + other.others[kind]);
        self
    }

    /// The nearest float.
    pub(super) fn value(&self) -> f64 {
        match self.others.map(|count| count > 0) {
            [true, ..] | [_, true, true] => return f64::NAN,
            [_, true, _] => return f64::INFINITY,
            [_, _, true] => return f64::NEG_INFINITY,
            _ => {}
        }
        // The last of the first 64 bits stands for all that are cut off, so that they round rightly.
        let (size, cut) = (self.mantissa.magnitude(), self.mantissa.bits().saturating_sub(64));
        let is_inexact = size.trailing_zeros().is_some_and(|zeroes| zeroes < cut);
        let digits = (size >> cut).iter_u64_digits().next().unwrap_or(0) | u64::from(is_inexact);
        // The power is applied in halves, since it may be beyond a float's range where the product is not.
        let exponent = (self.exponent + cut as i32).min(2000);
        let size = digits as f64 * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2);
        if self.mantissa.sign() == Sign::Minus { -size } else { size }
    }

    /// Appends the three counts, the exponent, and the mantissa without its trailing zeroes.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        self.others.iter().for_each(|count| out.extend_from_slice(&count.to_le_bytes()));
        if let Some(zeroes) = self.mantissa.trailing_zeros() {
            out.extend_from_slice(&(self.exponent + zeroes as i32).to_le_bytes());
            out.extend((&self.mantissa >> zeroes).to_signed_bytes_le());
        }
    }

    pub(super) fn read(bytes: &[u8]) -> Self {
        let (counts, finite) = bytes.split_at(bytes.len().min(24));
        let mut sum = Self::default();
        for (count, bytes) in sum.others.iter_mut().zip(counts.as_chunks().0) {
            *count = i64::from_le_bytes(*bytes);
        }
        if let Some((exponent, mantissa)) = finite.split_first_chunk() {
            (sum.exponent, sum.mantissa) =
                (i32::from_le_bytes(*exponent), BigInt::from_signed_bytes_le(mantissa));
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn stored(sum: &ExactSum) -> ExactSum {
        let mut bytes = Vec::new();
        sum.write(&mut bytes);
        ExactSum::read(&bytes)
    }

    #[test]
    fn two_values_add_as_floats_do_whatever_came_and_went() {
        let mut rng = StdRng::seed_from_u64(1);
        let odd =
            [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN, 5e-324, 0.1, 0.0];
        for _ in 0..20_000 {
            let [a, b, passing] = [(); 3].map(|()| match rng.random_range(0..3) {
                0 => *odd.choose(&mut rng).unwrap(),
                1 => rng.random_range(-1e3..1e3),
                _ => f64::from_bits(rng.random()),
            });
            let (mut first, mut second) = (ExactSum::default(), ExactSum::default());
            first.add(passing, 3);
            first.add(a, 1);
            second.add(b, 1);
            second.add(passing, -3);
            let found = stored(&stored(&first).plus(&second)).value();
            assert!(
                found == a + b || (found.is_nan() && (a + b).is_nan()),
                "{a:e} + {b:e} = {found:e}"
            );
        }
    }
}
