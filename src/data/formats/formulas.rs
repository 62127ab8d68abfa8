//! Which text a spreadsheet would run as a formula.
//!
//! Text that begins with a sign is one, unless it is of a usual kind that can call nothing.

const SPACES: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\u{2009}'];

pub(super) fn is_formula(text: &str) -> bool {
    if text.as_bytes().first().is_some_and(u8::is_ascii_alphanumeric) {
        return false;
    }
    let start = text.trim_start();
    let is_harmless = |rest: &str| {
        rest.chars().all(|c| c == '-' || SPACES.contains(&c))
            || is_amount(rest)
            || start.starts_with('+') && is_phone_number(rest)
    };
    text.starts_with(['\t', '\r'])
        || start.starts_with(['=', '@', '＝', '＋', '－', '＠'])
        || start.strip_prefix(['+', '-']).is_some_and(|rest| !is_harmless(rest))
}

/// A number, a percentage or a sum of money, with its digits grouped in any way.
fn is_amount(text: &str) -> bool {
    let number = text.trim_matches(|c| SPACES.contains(&c) || "%‰$€£¥₹".contains(c));
    let is_part = |c: char| c.is_ascii_digit() || ".,'’".contains(c) || SPACES.contains(&c);
    number.chars().all(is_part) || number.replace(',', ".").parse().is_ok_and(f64::is_finite)
}

/// What follows the `+`. It has too many digits to be taken for a sum such as `+1-2`.
fn is_phone_number(text: &str) -> bool {
    const FEWEST_DIGITS: usize = 7;
    let is_part = |c: char| c.is_ascii_digit() || "()-./,‑–".contains(c) || SPACES.contains(&c);
    let (number, extension) = text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()));
    let is_digit = |c: char| c.is_ascii_digit();
    let word = extension.trim_end().trim_end_matches(is_digit).trim_end_matches(['.', ':', ' ']);
    number.matches(is_digit).count() >= FEWEST_DIGITS
        && ["", "x", "ext", "#"].iter().any(|known| word.eq_ignore_ascii_case(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signed_text_is_a_formula_unless_it_is_a_dash_an_amount_or_a_phone_number() {
        let harmless = "-|+|--|- |-5%|+2,5 %|-1 234,50|-$5.00|-5 €|-1.5e-3|+47 22 00 00 00|\
                        +1 (555) 010-0000|+1-555-010-0000 ext. 12|+49 (0)30/1234567|+1.555.010.0000x7";
        harmless.split('|').for_each(|text| assert!(!is_formula(text), "{text}"));
        for text in [
            "=1+1",
            "@x",
            "-1+cmd|' /C calc'!A0",
            "+SUM(A1)",
            "-2+3",
            "+1-2",
            "-5%*A1",
            "-$A$1",
            "--A1",
            "-inf",
            "- item",
            "+4722000000+cmd|x!A0",
            "+4722000000-x1(A1)",
            "+47 22 00 00 00\n=1",
            "\t5",
        ] {
            assert!(is_formula(text), "{text}");
        }
    }
}
