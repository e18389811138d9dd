//! Spelling: numbers as C prints them, and suggestions for mistyped words.

use std::cmp::Reverse;

use anyhow::{Result, bail};

/// `value` as C's `%g` prints it: six significant digits, without trailing zeros.
pub fn general(value: f64) -> String {
    let scientific = format!("{value:.5e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific.to_lowercase() };
    let exponent: i32 = exponent.parse().expect("Rust prints whole exponents");
    let trim = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    match exponent {
        -4..6 => trim(&format!("{value:.*}", (5 - exponent) as usize)),
        _ => format!("{}e{exponent:+03}", trim(mantissa)),
    }
}

/// Like [`general`], but with as many digits as it takes to read `value` back.
pub fn lossless(value: f64) -> String {
    let short = general(value);
    if short.parse() == Ok(value) { short } else { format!("{value:?}") }
}

/// The one of `known` that `word` may be a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.chars().take(200).collect::<String>().to_lowercase();
    let scored = known.into_iter().map(|name| (strsim::damerau_levenshtein(&word, &name.to_lowercase()), name));
    let close =
        |&(distance, name): &(usize, &str)| 2 * distance <= name.len().max(word.len()) || name.starts_with(&word);
    let shared_start = |name: &str| name.bytes().zip(word.bytes()).take_while(|(a, b)| a == b).count();
    scored.filter(close).min_by_key(|&(distance, name)| (distance, Reverse(shared_start(name)))).map(|(_, name)| name)
}

/// A sentence on a `word` that is none of `known`.
pub fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let choices = known.join(", ");
    match nearest(word, known.iter().copied()) {
        Some(name) => format!("unknown {what} `{word}`; did you mean `{name}`? The choices are {choices}"),
        None => format!("unknown {what} `{word}`; the choices are {choices}"),
    }
}

/// The meaning of `word` in a table of spellings, in any letter case.
pub fn look_up<T: Clone>(what: &str, word: &str, spellings: &[(&str, T)]) -> Result<T> {
    let word = word.trim();
    match spellings.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(word)) {
        Some((_, meaning)) => Ok(meaning.clone()),
        None => bail!(unknown(what, word, &spellings.iter().map(|&(spelling, _)| spelling).collect::<Vec<_>>())),
    }
}

/// `count` and `noun`, in the plural unless it is one.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
