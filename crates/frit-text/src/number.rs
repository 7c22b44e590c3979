//! How long a number in JSON may grow. A schema has no keyword for that, and a small model may never stop.

/// Any two decimals of this many digits are different doubles.
const EXACT_DIGITS: usize = 15;
/// Any double can be written in this many.
const MAX_DIGITS: usize = 17;
/// The zeros between the point and the first digit of the least double.
const MAX_ZEROS: usize = 323;
const MAX_EXPONENT_DIGITS: usize = 3;

pub(crate) fn is_numeric(byte: &u8) -> bool {
    byte.is_ascii_digit() || b"+-.eE".contains(byte)
}

/// The characters of a number that stand at the end of a reply.
#[derive(Default)]
pub(crate) struct Number(String);

impl Number {
    pub fn push(&mut self, token: &[u8]) {
        let start = token.iter().rposition(|byte| !is_numeric(byte)).map(|at| at + 1);
        if start.is_some() || token.is_empty() {
            self.0.clear();
        }
        for &byte in &token[start.unwrap_or(0)..] {
            // The last letter of a word starts no number.
            if !self.0.is_empty() || byte.is_ascii_digit() {
                self.0.push(byte.into());
            }
        }
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether `token` puts off the end of a fraction. One with an exclusive bound cannot end in a zero.
    pub fn is_padded_by(&self, token: &[u8]) -> bool {
        self.0.contains('.') && token.iter().all(|&byte| byte == b'0')
    }

    /// Whether a double can hold the number once `token` has followed. `may_scale` is whether an exponent may come.
    pub fn has_room_for(&self, token: &[u8], may_scale: bool) -> bool {
        let more = token.iter().copied().take_while(is_numeric).map(char::from);
        let number: String = self.0.chars().chain(more).collect();
        number.len() == self.0.len() || fits(&number, may_scale || number.contains(['e', 'E']))
    }
}

fn fits(number: &str, may_scale: bool) -> bool {
    // What is no number, such as a date, has no bound.
    let Ok(value) = number.trim_end_matches(['.', 'e', 'E', '+', '-']).parse::<f64>() else { return true };
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, ""));
    let digits = mantissa.replace('.', "");
    let significant = digits.trim_start_matches('0');
    let needed = significant.trim_end_matches('0').len();
    let is_in_range = value.is_finite() && (value != 0.0 || needed == 0);
    // 3.0000000000000001 is over 3 for the grammar, but not for whoever reads it. With a bound there is no exponent.
    let is_distinct =
        may_scale || needed <= EXACT_DIGITS || format!("{value:e}").find('e').is_some_and(|at| at > EXACT_DIGITS + 1);
    let is_short = significant.len() < MAX_DIGITS || needed == MAX_DIGITS && needed == significant.len();
    let fraction_fits = is_short && is_distinct && digits.len() - significant.len() <= 1 + MAX_ZEROS;
    let exponent_fits = exponent.trim_start_matches(['+', '-']).len() <= MAX_EXPONENT_DIGITS;
    is_in_range && exponent_fits && (fraction_fits || !mantissa.contains('.'))
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn every_double_and_integer_can_be_written() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        let edges = [0.0, 0.1 + 0.2, 5e-324, f64::MIN_POSITIVE, f64::MAX, 1f64.next_up(), 1f64.next_down()];
        let doubles = (0..300).map(|_| f64::from_bits(random.random_range(0..f64::MAX.to_bits()))).chain(edges);
        for text in doubles.flat_map(|x| [format!("{x}"), format!("{x:e}")]).chain([u64::MAX.to_string()]) {
            assert!((1..=text.len()).all(|end| fits(&text[..end], text.contains('e'))), "{text}");
        }
    }
}
