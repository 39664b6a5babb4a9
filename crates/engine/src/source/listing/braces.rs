//! Ranges and alternatives in braces, as in `shard-{000..999}.tar` and `*.{jpg,png}`.

use std::borrow::Cow;
use std::ops::ControlFlow;

use shardmill_store::{Location, Options, is_web_address};

use crate::exec::wait;
use crate::{Error, Monitor, Result};

const MOST_INPUTS: usize = 1_000_000;
const MOST_BRACES: usize = 64;

/// What a pair of braces stands for. `None` if it is ordinary text.
fn choices(inside: &str, most: usize) -> Option<Vec<String>> {
    if inside.contains(',') {
        return Some(inside.split(',').map(String::from).collect());
    }
    let (from, to) = inside.split_once("..")?;
    let (to, step) = to.split_once("..").unwrap_or((to, "1"));
    let step = step.parse::<u64>().ok()?.max(1);
    let (first, last) = (from.parse::<u64>().ok()?, to.parse::<u64>().ok()?);
    let is_padded = [from, to].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if is_padded { from.len().max(to.len()) } else { 0 };
    let number = |steps| if first <= last { first + steps * step } else { first - steps * step };
    Some(
        (0..=(first.abs_diff(last) / step).min(most as u64))
            .map(|it| format!("{:0width$}", number(it)))
            .collect(),
    )
}

/// All that `text` stands for, in the order written, if that is no more than `most`.
pub(super) fn expand(text: &str, most: usize) -> Result<Vec<String>> {
    let too_many = || {
        let cause = format!("the braces in {text} stand for more than {most} names");
        Error::usage(format!("{cause}; use a wildcard, or name the folder"))
    };
    if text.matches('{').count() > MOST_BRACES {
        return Err(too_many());
    }
    let (mut done, mut pending) = (Vec::new(), vec![text.to_owned()]);
    while let Some(next) = pending.pop() {
        let innermost = |(close, _): (usize, &str)| {
            let open = next[..close].rfind(['{', '}']).filter(|&at| next[at..].starts_with('{'))?;
            Some((&next[..open], choices(&next[open + 1..close], most)?, &next[close + 1..]))
        };
        match next.match_indices('}').find_map(innermost) {
            Some((before, choices, after)) => {
                pending.extend(choices.iter().rev().map(|it| format!("{before}{it}{after}")));
            }
            None => done.push(next),
        }
        if done.len() + pending.len() > most {
            return Err(too_many());
        }
    }
    // Braces inside braces give the outer ones' other choices again.
    let mut seen = std::collections::HashSet::new();
    done.retain(|name| seen.insert(xxhash_rust::xxh3::xxh3_128(name.as_bytes())));
    Ok(done)
}

/// Puts what its braces stand for in the place of each input, so that every one must exist, keeps
/// its order and needs no listing. An input with wildcards or partitions stays a pattern.
pub(in crate::source) fn with_braces_expanded<'a>(
    inputs: &'a [String],
    options: &Options,
    monitor: &dyn Monitor,
) -> Result<Cow<'a, [String]>> {
    let has_braces = |input: &String| {
        let path = if is_web_address(input) { input.split('?').next() } else { Some(&**input) };
        let path = path.unwrap_or_default();
        let level = path.find('{').map(|at| path[..at].rfind('/').unwrap_or(0));
        let is_pattern =
            |level: usize| path.contains(['*', '?', '[']) || path[level..].contains('=');
        level.is_some_and(|level| is_web_address(input) || !is_pattern(level))
    };
    if !inputs.iter().any(has_braces) {
        return Ok(inputs.into());
    }
    let mut all = Vec::new();
    for input in inputs {
        match has_braces(input) && !exists(&Location::parse(input, options)?, monitor)? {
            true => all.append(&mut expand(input, MOST_INPUTS)?),
            false => all.push(input.clone()),
        }
    }
    Ok(all.into())
}

/// Whether a file or a folder has this very name.
fn exists(place: &Location, monitor: &dyn Monitor) -> Result<bool> {
    let mut is_found = matches!(wait(monitor, place.stat())?, Ok(Some(_)));
    if !is_found {
        let mut visit = |_: &str, _| {
            is_found = true;
            ControlFlow::Break(())
        };
        wait(monitor, place.list(&|_| true, &mut visit))?.ok();
    }
    Ok(is_found)
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn braces_expand_as_in_a_shell() {
        for (text, names) in [
            ("s-{008..010}.tar", "s-008.tar s-009.tar s-010.tar"),
            ("{9..11}", "9 10 11"),
            ("{00..11..5} {7..2..3}", "00 7 00 4 05 7 05 4 10 7 10 4"),
            ("{2..1}{b,a}", "2b 2a 1b 1a"),
            ("x{,.gz}", "x x.gz"),
            ("{a,b{1..2}}", "a b1 b2"),
            ("{a}{b,c}{", "{a}b{ {a}c{"),
            ("{1..x}}", "{1..x}}"),
        ] {
            assert_eq!(expand(text, 100).unwrap().join(" "), names);
        }
    }

    #[test]
    fn too_many_names_are_refused() {
        assert_eq!(expand("{1..100}", 100).unwrap().len(), 100);
        for text in ["{0..100}", "{0..18446744073709551615}", &"{a,b}".repeat(60)] {
            assert!(expand(text, 100).is_err(), "{text}");
        }
    }
}
