//! Typed values out of the YAML tree. Each function reports every fault beneath its node.

use std::str::FromStr;

use falchion_core::Extent;

use super::yaml::{Field, Node, Value};
use super::{COMBINATIONS, Fault};
use crate::suggest::{excerpt, unknown};

pub(super) type Read<T> = Result<T, Vec<Fault>>;

pub(super) fn fail<T>(line: usize, message: impl Into<String>) -> Read<T> {
    Err(vec![Fault::new(line, message)])
}

fn mismatch<T>(node: &Node, expected: &str) -> Read<T> {
    let found = match &node.value {
        Value::Empty => "nothing".into(),
        Value::Text(text) if text.contains(',') => format!("`{}`; put a list in [brackets]", excerpt(text)),
        Value::Text(text) => format!("`{}`", excerpt(text)),
        Value::List(_) => "a list".into(),
        Value::Map(_) => "a map".into(),
    };
    fail(node.line, format!("expected {expected}, but found {found}"))
}

/// A map whose keys are known, and which gathers the faults of all its values.
pub(super) struct Map<'a> {
    line: usize,
    fields: &'a [Field],
    faults: Vec<Fault>,
    /// A misspelt key is probably the missing one, which then needs no report of its own.
    misspelt: bool,
}

impl<'a> Map<'a> {
    pub(super) fn new(node: &'a Node, keys: &[&str]) -> Read<Self> {
        let Value::Map(fields) = &node.value else { return mismatch(node, &format!("a map of {}", keys.join(", "))) };
        let mut map = Self { line: node.line, fields, faults: Vec::new(), misspelt: false };
        let mut seen = Vec::new();
        for Field { key, line, .. } in fields {
            if !keys.contains(&key.as_str()) {
                map.misspelt = true;
                map.faults.push(Fault::new(*line, unknown("key", key, keys)));
            } else if seen.contains(&key) {
                map.faults.push(Fault::new(*line, format!("`{key}` is given twice; list its values under one key")));
            } else {
                seen.push(key);
            }
        }
        Ok(map)
    }

    pub(super) fn field(&self, key: &str) -> Option<&'a Field> {
        self.fields.iter().find(|field| field.key == key)
    }

    /// `None` if the key is absent or its value is at fault.
    pub(super) fn optional<T>(&mut self, key: &str, read: impl FnOnce(&'a Node) -> Read<T>) -> Option<T> {
        let read = read(&self.field(key)?.node);
        read.map_err(|faults| self.faults.extend(faults.into_iter().map(|fault| fault.under(key)))).ok()
    }

    /// The default stands in for a value at fault, until `finish` reports it.
    pub(super) fn required<T: Default>(
        &mut self,
        key: &str,
        example: &str,
        read: impl FnOnce(&'a Node) -> Read<T>,
    ) -> T {
        if self.field(key).is_none() && !self.misspelt {
            self.faults.push(Fault::new(self.line, format!("`{key}` is missing; add it, as in `{key}: {example}`")));
        }
        self.optional(key, read).unwrap_or_default()
    }

    pub(super) fn finish(self) -> Read<()> {
        if self.faults.is_empty() { Ok(()) } else { Err(self.faults) }
    }
}

/// The fields of a map whose keys are the user's own.
pub(super) fn fields<'a>(node: &'a Node, what: &str) -> Read<&'a [Field]> {
    if let Value::Map(fields) = &node.value { Ok(fields) } else { mismatch(node, &format!("a map of {what}")) }
}

/// The items of a list, or a lone value as if it were a list of one.
pub(super) fn items(node: &Node) -> &[Node] {
    match &node.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(node),
    }
}

/// One value or a list of them.
pub(super) fn each<T>(node: &Node, read: impl Fn(&Node) -> Read<T>) -> Read<Vec<T>> {
    sweeps(node, |item| read(item).map(|value| vec![value]))
}

/// One item or a list of them, where an item may itself stand for several values.
pub(super) fn sweeps<T>(node: &Node, read: impl Fn(&Node) -> Read<Vec<T>>) -> Read<Vec<T>> {
    if items(node).is_empty() {
        return fail(node.line, "the list is empty; give at least one value");
    }
    let (mut values, mut faults) = (Vec::new(), Vec::new());
    for item in items(node) {
        match read(item) {
            Ok(more) => values.extend(more),
            Err(more) => faults.extend(more),
        }
        check_count(node.line, &[values.len()])?;
    }
    if faults.is_empty() { Ok(values) } else { Err(faults) }
}

/// The product of `lengths`, checked before anything that large is built.
pub(super) fn check_count(line: usize, lengths: &[usize]) -> Read<usize> {
    let count = lengths.iter().fold(1_usize, |count, length| count.saturating_mul(*length));
    if count > COMBINATIONS {
        let need = format!("the lists multiply to at least {count} combinations");
        return fail(line, format!("{need}, but a spec may have {COMBINATIONS}; shorten them or split the spec"));
    }
    Ok(count)
}

pub(super) fn text(node: &Node) -> Read<String> {
    match &node.value {
        Value::Text(text) => Ok(text.clone()),
        _ => mismatch(node, "text"),
    }
}

/// A variant of one of the vocabulary's enums.
pub(super) fn word<T: FromStr + ToString>(node: &Node, what: &str, all: &[T]) -> Read<T> {
    let known = || all.iter().map(T::to_string).collect::<Vec<_>>();
    match &node.value {
        Value::Text(text) if !text.contains(',') => text.parse().or_else(|_| {
            let known = known();
            fail(node.line, unknown(what, text, &known.iter().map(String::as_str).collect::<Vec<_>>()))
        }),
        _ => mismatch(node, &format!("one of {}", known().join(", "))),
    }
}

pub(super) fn is_word(node: &Node, word: &str) -> bool {
    matches!(&node.value, Value::Text(text) if text == word)
}

/// Large enough for any legal value, and small enough that a family's arithmetic cannot overflow.
pub(super) const LARGEST_NUMBER: u32 = 4096;

fn number_from(text: &str) -> Option<u32> {
    text.trim().parse().ok().filter(|number| (1..=LARGEST_NUMBER).contains(number))
}

pub(super) fn number(node: &Node) -> Read<u32> {
    let number = if let Value::Text(text) = &node.value { number_from(text) } else { None };
    number.map_or_else(|| mismatch(node, &format!("a whole number from 1 to {LARGEST_NUMBER}")), Ok)
}

/// Whether an extent must state its third side.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Required,
    DefaultsToOne,
}

/// `128x256x64`, or `{m: [64, 128], n: 256, k: 64}` for every combination.
pub(super) fn extents(node: &Node, depth: Depth) -> Read<Vec<Extent>> {
    if matches!(node.value, Value::Map(_)) {
        let mut map = Map::new(node, &["m", "n", "k"])?;
        let [m, n] = ["m", "n"].map(|side| map.required(side, "[64, 128]", |node| each(node, number)));
        let k = match depth {
            Depth::Required => map.required("k", "64", |node| each(node, number)),
            Depth::DefaultsToOne => map.optional("k", |node| each(node, number)).unwrap_or(vec![1]),
        };
        map.finish()?;
        check_count(node.line, &[m.len(), n.len(), k.len()])?;
        return Ok(itertools::iproduct!(m, n, k).map(|(m, n, k)| Extent::new(m, n, k)).collect());
    }
    let sides: Option<Vec<_>> = match &node.value {
        Value::Text(text) => text.split(['x', '×']).map(number_from).collect(),
        _ => None,
    };
    match (sides.as_deref(), depth) {
        (Some(&[m, n, k]), _) => Ok(vec![Extent::new(m, n, k)]),
        (Some(&[m, n]), Depth::DefaultsToOne) => Ok(vec![Extent::new(m, n, 1)]),
        (_, Depth::Required) => {
            mismatch(node, &format!("MxNxK with sides from 1 to {LARGEST_NUMBER}, as in 128x256x64"))
        }
        (_, Depth::DefaultsToOne) => {
            mismatch(node, &format!("MxN or MxNxK with sides from 1 to {LARGEST_NUMBER}, as in 2x1"))
        }
    }
}
