//! The order in which `part.2` comes before `part.10`.
//!
//! Unfinished jobs and loader checkpoints rest on this very order. The crates for it order leading
//! zeros, spaces or other scripts differently.

use std::cmp::Ordering;

use crate::{Message, Setting, message};

pub(crate) fn compare(a: &str, b: &str) -> Ordering {
    runs(a).cmp(runs(b)).then_with(|| a.cmp(b))
}

/// Tells of the first two names that are not in the order of their numbers.
pub(super) fn warning<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<Message> {
    let without_digits = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let mut last = names.next()?;
    let (a, b) = names.map(|name| (std::mem::replace(&mut last, name), name)).find(|(a, b)| {
        a.len() != b.len() && compare(a, b).is_gt() && without_digits(a) == without_digits(b)
    })?;
    Some(message![
        "{a} is read before {b}; pass ",
        Setting::NaturalOrder,
        " to sort by the numbers"
    ])
}

/// A byte of text, or a whole number, which sorts as the digit `0` and then by value.
fn runs(text: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
        if !run[0].is_ascii_digit() {
            return (run[0], 0, &run[..0]);
        }
        let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
        (b'0', digits.len(), digits)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_sort_by_value() {
        let mut names = ["b", "a10/1", "a2/10", "a02/10", "a2/9", "a", "10", "9"];
        names.sort_by(|a, b| super::compare(a, b));
        assert_eq!(names, ["9", "10", "a", "a2/9", "a02/10", "a2/10", "a10/1", "b"]);
    }
}
