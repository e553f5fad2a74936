//! An exponential without branches or calls, so that a loop over logits is vectorised.

use std::f64::consts::LOG2_E;

/// exp of less is 0 to any budget, and its square would be subnormal, which is slow.
const LEAST: f64 = -320.0;
/// exp of more is past every limit that it is compared with.
const MOST: f64 = 700.0;
/// Adding it rounds to a whole number, and leaves that in the lowest bits.
const ROUNDER: f64 = (3u64 << 51) as f64;
/// ln 2 as a sum, whose first part has so few bits that its whole multiples are exact.
const LN_2: [f64; 2] = [0.693_145_751_953_125, 1.428_606_820_309_417_3e-6];
/// 1/2!, 1/3! and so on.
const SERIES: [f64; 12] = {
    let (mut terms, mut factorial, mut i) = ([0.0; 12], 1.0, 0);
    while i < terms.len() {
        factorial *= (i + 2) as f64;
        terms[i] = 1.0 / factorial;
        i += 1;
    }
    terms
};

/// Within one unit in the last place, as 2^k · exp(r) with |r| at most ln 2 / 2.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let bounded = x.clamp(LEAST, MOST);
    let rounded = bounded * LOG2_E + ROUNDER;
    let k = rounded - ROUNDER;
    let r = bounded - k * LN_2[0] - k * LN_2[1];
    let mut tail = 0.0;
    for term in SERIES.iter().rev() {
        tail = tail * r + term;
    }
    let power = f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52);
    if x < LEAST { 0.0 } else { (1.0 + (r + r * r * tail)) * power }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Stream;

    #[test]
    fn it_is_within_an_ulp_of_the_library() {
        for (i, reach) in (0..300_000).zip([1e-3, 2.0, -LEAST].into_iter().cycle()) {
            let x = reach * (2.0 * Stream::new(1, "x").uniform(i) - 1.0);
            assert!(exp(x).to_bits().abs_diff(x.exp().to_bits()) <= 1, "{x}");
        }
        assert_eq!([0.0, -400.0, f64::NEG_INFINITY].map(exp), [1.0, 0.0, 0.0]);
        assert!(exp(f64::NAN).is_nan() && exp(f64::INFINITY) > 1e300);
    }
}
