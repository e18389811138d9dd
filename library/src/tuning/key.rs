//! What tells one tuned problem from another: an operation's name, then `name=value` fields.
//!
//! A field at its default is left out, so a new one changes no existing line.

use std::fmt;

use falchion_core::{Accumulation, DataType, Kind, Layout, Pairing};

use super::text::{Fields, word};
use crate::problem::{Effort, FULL_ALIGNMENT, Operand, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Storage {
    dtype: DataType,
    layout: Layout,
    /// In bytes, of every line.
    alignment: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    kind: Kind,
    /// What else tells problems of that kind apart.
    form: Option<String>,
    /// The first and the last that it covers.
    m: [u32; 2],
    n: u32,
    k: u32,
    batch_count: u32,
    /// A, B and D.
    operands: [Storage; 3],
    accum: DataType,
    accumulation: Accumulation,
    reads_c: bool,
    effort: Effort,
    gate: Option<Pairing>,
    /// In lower case.
    custom: Option<String>,
}

const OPERANDS: [[&str; 2]; 3] = [["a", "a_alignment"], ["b", "b_alignment"], ["d", "d_alignment"]];

impl Key {
    pub fn of(problem: &Problem) -> Self {
        let storage =
            |dtype, operand: Operand| Storage { dtype, layout: operand.shape.layout, alignment: operand.alignment() };
        let Problem { m, n, k, batch_count, types, accumulation, a, b, c, d, effort, .. } = *problem;
        let scales = problem.scales().map(|scales| format!("b{scales}"));
        let format = problem.weights().map(|weights| weights.to_string()).or(scales);
        let stored = problem.quantised.map_or(types.d, |_| DataType::E4m3);
        Self {
            kind: problem.kind(),
            form: format.or_else(|| problem.form.tuning_word()),
            m: [m, m],
            n,
            k,
            batch_count,
            operands: [storage(types.a, a), storage(types.b, b), storage(stored, d)],
            accum: types.accum,
            accumulation,
            reads_c: c.is_some() && !problem.is_c_optional,
            effort,
            gate: problem.gate,
            custom: problem.custom.as_deref().map(str::to_ascii_lowercase),
        }
    }

    pub fn m(&self) -> [u32; 2] {
        self.m
    }

    pub fn is_range(&self) -> bool {
        self.m[0] != self.m[1]
    }

    pub fn with_m(self, m: [u32; 2]) -> Self {
        Self { m, ..self }
    }

    /// What the keys that differ only in m have in common.
    pub fn without_m(&self) -> Self {
        self.clone().with_m([0; 2])
    }

    pub fn without_built_in_epilogue(self) -> Self {
        let effort = if self.custom.is_some() { self.effort } else { Effort::Plain };
        Self { reads_c: false, effort, ..self }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text, ""));
        let kind = word(kind)?;
        let mut fields = Fields::new(rest)?;
        let m = fields.required("m", parse_range);
        let [n, k] = ["n", "k"].map(|name| fields.required(name, word));
        let [a, b, d] = OPERANDS.map(|[name, alignment]| {
            let alignment = fields.optional(alignment, parse_alignment)?.unwrap_or(FULL_ALIGNMENT);
            fields.required(name, |text| {
                let (dtype, layout) = text.split_once(':').ok_or("write it as type:layout, such as bf16:row")?;
                Ok(Storage { dtype: word(dtype)?, layout: word(layout)?, alignment })
            })
        });
        let key = Self {
            kind,
            form: fields.optional("form", word)?,
            m: m?,
            n: n?,
            k: k?,
            batch_count: fields.optional("batch_count", word)?.unwrap_or(1),
            operands: [a?, b?, d?],
            accum: fields.required("accum", word)?,
            accumulation: fields.optional("accumulation", word)?.unwrap_or(Accumulation::Full),
            reads_c: fields.optional("reads_c", word)?.unwrap_or(false),
            effort: fields.optional("epilogue", parse_effort)?.unwrap_or(Effort::Plain),
            gate: fields.optional("gate", word)?,
            custom: fields.optional("custom", word)?,
        };
        fields.finish().map(|()| key)
    }
}

fn parse_range(text: &str) -> Result<[u32; 2], String> {
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    match [first, last].map(word) {
        [Ok(first), Ok(last)] if first <= last => Ok([first, last]),
        [Ok(first), Ok(last)] => Err(format!("the range runs backwards; write {last}-{first}")),
        [Err(why), _] | [_, Err(why)] => Err(format!("{why}; write a size, or a range such as 17-32")),
    }
}

fn parse_alignment(text: &str) -> Result<u32, String> {
    let is_valid = |bytes: &u32| bytes.is_power_of_two() && *bytes <= FULL_ALIGNMENT;
    text.parse().ok().filter(is_valid).ok_or_else(|| "use 1, 2, 4, 8 or 16".into())
}

fn effort_name(effort: Effort) -> &'static str {
    match effort {
        Effort::Plain => "none",
        Effort::Light => "light",
        Effort::Heavy => "heavy",
    }
}

fn parse_effort(text: &str) -> Result<Effort, String> {
    let found = [Effort::Plain, Effort::Light, Effort::Heavy].into_iter().find(|&effort| effort_name(effort) == text);
    found.ok_or_else(|| "use none, light or heavy".into())
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        self.form.iter().try_for_each(|form| write!(f, " form={form}"))?;
        write!(f, " m={}", self.m[0])?;
        if self.is_range() {
            write!(f, "-{}", self.m[1])?;
        }
        write!(f, " n={} k={}", self.n, self.k)?;
        if self.batch_count != 1 {
            write!(f, " batch_count={}", self.batch_count)?;
        }
        for ([name, alignment_name], Storage { dtype, layout, alignment }) in OPERANDS.iter().zip(self.operands) {
            write!(f, " {name}={dtype}:{layout}")?;
            if alignment != FULL_ALIGNMENT {
                write!(f, " {alignment_name}={alignment}")?;
            }
        }
        write!(f, " accum={}", self.accum)?;
        if self.accumulation != Accumulation::Full {
            write!(f, " accumulation={}", self.accumulation)?;
        }
        if self.reads_c {
            f.write_str(" reads_c=true")?;
        }
        if self.effort != Effort::Plain {
            write!(f, " epilogue={}", effort_name(self.effort))?;
        }
        self.gate.iter().try_for_each(|pairing| write!(f, " gate={pairing}"))?;
        self.custom.iter().try_for_each(|name| write!(f, " custom={name}"))
    }
}
