//! Problem arguments: flags that take lists, and that are also columns of the report.

mod problem;
mod range;

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use falchion::num_complex::Complex64;
use falchion::{DataType, Layout};

pub use self::problem::Problem;
pub use self::range::Values;
use crate::engine::gemm::Operand;
use crate::table::Comma;
use crate::text;

/// One argument of an operation kind.
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    /// The flag and the column.
    pub name: &'static str,
    /// Other spellings of the flag. Of those given, the name wins, then the earliest alias.
    pub aliases: &'static [&'static str],
    /// What it takes.
    pub syntax: Syntax,
    /// What it decides.
    pub role: Role,
    /// For `--help`.
    pub help: &'static str,
}

impl Argument {
    /// An argument without aliases.
    pub const fn new(name: &'static str, syntax: Syntax, role: Role, help: &'static str) -> Self {
        Self { name, aliases: &[], syntax, role, help }
    }

    /// The same with `aliases`.
    pub const fn alias(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    /// The name, then the aliases.
    pub fn spellings(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.name].into_iter().chain(self.aliases.iter().copied())
    }
}

/// What an argument decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// What is computed. Rows that agree in all of these did the same work.
    Problem,
    /// How a kernel is launched.
    Launch,
    /// Which kernels are selected.
    Kernel,
    /// Nothing: it is accepted for `cutlass_profiler`'s sake.
    Inert {
        /// What rows show where it is not given.
        default: &'static str,
    },
}

/// The form of an argument's values.
#[derive(Clone, Copy, Debug)]
pub enum Syntax {
    /// Whole numbers from the first bound to the second, and ranges of them.
    Integer(u64, u64),
    /// Real numbers, or complex ones.
    Scalar,
    /// True or false.
    Switch,
    /// `type[:layout]`.
    Tensor,
    /// `type[:layout]`, where this is the only layout.
    Image(&'static str),
    /// An element type.
    Type,
    /// Spellings, each with the word that rows print for it.
    Word(&'static [(&'static str, &'static str)]),
    /// A name that the operation kind makes sense of.
    Name,
    /// Its placeholder in `--help`, and what turns its text into the word that rows print.
    Parsed(&'static str, fn(&str) -> Result<String>),
}

/// One value of an argument.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Of [`Syntax::Integer`].
    Integer(u64),
    /// Of [`Syntax::Scalar`].
    Scalar(Complex64),
    /// Of [`Syntax::Tensor`] and [`Syntax::Image`].
    Tensor(Tensor),
    /// Of the other syntaxes, as rows print it.
    Word(String),
}

/// What a tensor argument asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tensor {
    /// Its type.
    pub element: Element,
    /// Its layout, or any.
    pub layout: Option<Layout>,
    /// Whether it stands for its conjugate.
    pub is_conjugated: bool,
}

/// The type in a tensor argument.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Element {
    /// `*`.
    #[default]
    Any,
    /// The tensor is absent.
    Void,
    /// This type.
    Of(DataType),
}

impl Tensor {
    /// An operand's layout, with this type.
    pub fn of(element: Element, operand: Operand) -> Self {
        Self { element, layout: Some(operand.layout), is_conjugated: operand.is_conjugated }
    }

    /// Its type, if it names one.
    pub fn dtype(self) -> Option<DataType> {
        if let Element::Of(dtype) = self.element { Some(dtype) } else { None }
    }
}

impl Syntax {
    /// Reads one value. Ranges are [`super::range`]'s.
    pub fn parse(self, item: &str) -> Result<Value> {
        let item = item.trim();
        ensure!(!item.is_empty(), "a value is missing");
        Ok(match self {
            Self::Integer(min, max) => Value::Integer(within(whole(item)?, min, max)?),
            Self::Scalar => Value::Scalar(scalar(item.split(':').next().unwrap_or(item))?),
            Self::Switch => Value::Word(switch(&item.to_lowercase()).to_string()),
            Self::Tensor => {
                // Any further fields are strides, which change nothing: tensors are packed.
                let mut fields = item.split(':');
                let element = element(fields.next().unwrap_or(item))?;
                let (layout, is_conjugated) = fields.next().map(layout).transpose()?.unwrap_or_default();
                let is_real = matches!(element, Element::Of(dtype) if !dtype.is_complex());
                ensure!(!(is_conjugated && is_real), "{element} is real, and has no conjugate; use row or column");
                fields.try_for_each(|stride| whole(stride).map(drop))?;
                Value::Tensor(Tensor { element, layout, is_conjugated })
            }
            Self::Image(only) => {
                let (element, layout) = item.split_once(':').unwrap_or((item, only));
                let is_right = ["*", only].iter().any(|word| word.eq_ignore_ascii_case(layout.trim()));
                ensure!(is_right, "falchion has no kernels for the layout `{layout}` here; its layout is {only}");
                Value::Tensor(Tensor { element: self::element(element)?, ..Tensor::default() })
            }
            Self::Type => Value::Word(element(item)?.to_string()),
            Self::Word(spellings) => Value::Word(text::look_up("value", item, spellings)?.into()),
            Self::Name => Value::Word(item.to_lowercase()),
            Self::Parsed(_, read) => Value::Word(read(item)?),
        })
    }

    /// A table's cell as a flag would spell it. A number that cannot be read stays as it is, for [`Self::parse`].
    pub fn respell(self, cell: &str, comma: Comma) -> Result<String> {
        const SWITCHES: &[(&str, &str)] = &[
            ("true", "true"),
            ("false", "false"),
            ("1", "1"),
            ("0", "0"),
            ("1.0", "1"),
            ("0.0", "0"),
            ("yes", "true"),
            ("no", "false"),
            ("on", "true"),
            ("off", "false"),
        ];
        Ok(match self {
            _ if cell.is_empty() => String::new(),
            Self::Integer(..) => whole(&comma.plain(cell)).map_or_else(|_| cell.into(), |number| number.to_string()),
            Self::Scalar => comma.plain(cell).into(),
            Self::Switch => text::look_up("value", cell, SWITCHES)?.into(),
            _ => cell.into(),
        })
    }

    /// The placeholder in `--help`.
    pub fn placeholder(self) -> &'static str {
        match self {
            Self::Integer(..) => "N,..",
            Self::Scalar => "X,..",
            Self::Switch => "BOOL",
            Self::Tensor => "TYPE:LAYOUT,..",
            Self::Image(_) | Self::Type => "TYPE,..",
            Self::Word(_) | Self::Name => "WORD,..",
            Self::Parsed(placeholder, _) => placeholder,
        }
    }
}

/// A boolean option is false only for `0` and `false`.
pub fn switch(word: &str) -> bool {
    !matches!(word, "0" | "false")
}

/// Reads a whole number, which may be spelt as spreadsheets and data frames do: 1024.0 or 1.024E+03.
pub fn whole(word: &str) -> Result<i128> {
    let spelt_out = |word: &str| {
        let (mantissa, exponent) = word.split_once(['e', 'E']).unwrap_or((word, "0"));
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        // The point in 1.000 might set off thousands.
        if (mantissa == word && fraction.len() == 3) || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        let shift = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
        let (digits, scale) =
            (format!("{integer}{fraction}").parse::<i128>().ok()?, 10_i128.checked_pow(shift.abs().try_into().ok()?)?);
        if shift < 0 { (digits % scale == 0).then_some(digits / scale) } else { digits.checked_mul(scale) }
    };
    let number = word.trim().parse().ok().or_else(|| spelt_out(word.trim()));
    let number = number.filter(|number: &i128| number.unsigned_abs() <= u64::MAX.into());
    number.with_context(|| format!("`{word}` is not a whole number below 2^64; write digits alone, such as 4096"))
}

/// Reads a finite number.
pub fn real(word: &str) -> Result<f64> {
    let number = word.trim().parse::<f64>().ok().filter(|number| number.is_finite());
    number.with_context(|| format!("`{word}` is not a finite number; write it like 0.5"))
}

/// Reads a real number, or a complex one as `1+2i` or as `cutlass_profiler` writes it: `(1,2)` or `1+i2`.
fn scalar(word: &str) -> Result<Complex64> {
    let pair = word.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')?.split_once(','));
    if let Some((re, im)) = pair.or_else(|| word.split_once("+i").filter(|(_, im)| !im.is_empty())) {
        return Ok(Complex64::new(real(re)?, real(im)?));
    }
    let complex = word.parse().ok().filter(|number: &Complex64| number.is_finite() && word.ends_with(['i', 'j']));
    complex.map_or_else(|| real(word).map(Into::into), Ok)
}

/// A scalar as rows print it.
pub fn scalar_text(Complex64 { re, im }: Complex64) -> String {
    let sign = if im > 0.0 { "+" } else { "" };
    if im == 0.0 { text::lossless(re) } else { format!("{}{sign}{}i", text::lossless(re), text::lossless(im)) }
}

/// Checks a number against an argument's bounds.
pub fn within(number: i128, min: u64, max: u64) -> Result<u64> {
    ensure!(number >= min.into(), "{number} is too small; the least is {min}");
    ensure!(number <= max.into(), "{number} is too large; the most is {max}");
    Ok(number as u64)
}

/// A type as arguments spell it.
pub fn type_name(dtype: DataType) -> &'static str {
    match dtype {
        DataType::E4m3 => "fe4m3",
        DataType::E5m2 => "fe5m2",
        other => other.name(),
    }
}

fn element(word: &str) -> Result<Element> {
    const LACKING: &str = "fe2m3 fe3m2 fe2m1 fue8m0 fue4m3 f8 f6 f4 b1 s2 s4 s16 s64 u2 u4 u16 u32 u64 \
        cf16 cbf16 ctf32 cs2 cs4 cs8 cs16 cs32 cs64 cu2 cu4 cu8 cu16 cu32 cu64";
    let word = word.trim();
    let mut types: Vec<_> = DataType::ALL.iter().map(|&dtype| (type_name(dtype), Element::Of(dtype))).collect();
    if LACKING.split(' ').any(|name| name.eq_ignore_ascii_case(word)) {
        let names: Vec<_> = types.iter().map(|&(name, _)| name).collect();
        bail!("falchion has no kernels for the type `{word}`; its types are {}", names.join(", "));
    }
    types.extend([("void", Element::Void), ("*", Element::Any)]);
    word.parse().map(Element::Of).or_else(|_| text::look_up("type", word, &types))
}

/// A layout, and whether it is conjugated. `h` and `c` are CUTLASS's letters for those.
fn layout(word: &str) -> Result<(Option<Layout>, bool)> {
    const LACKING: &str = "nk2 nk4 nk16 nk32 nk64 tk2 tk4 tk16 tk32 tk64 \
        nhwc nchw ndhwc ncdhw nc32hw32 nc64hw64 c32rsk32 c64rsk64";
    if LACKING.split(' ').any(|name| name.eq_ignore_ascii_case(word.trim())) {
        bail!("falchion has no kernels for the layout `{word}`; its layouts are row and column");
    }
    let (row, column) = (Some(Layout::Row), Some(Layout::Column));
    let plain = [("row", row), ("t", row), ("column", column), ("col", column), ("n", column), ("*", None)];
    let conjugated = [("conj_row", row), ("h", row), ("conj_column", column), ("c", column)];
    let all =
        plain.map(|(word, it)| (word, (it, false))).into_iter().chain(conjugated.map(|(word, it)| (word, (it, true))));
    text::look_up("layout", word, &Vec::from_iter(all))
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Any => "*",
            Self::Void => "void",
            Self::Of(dtype) => type_name(dtype),
        })
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.layout {
            Some(layout) => write!(f, "{}:{}{layout}", self.element, if self.is_conjugated { "conj_" } else { "" }),
            None => self.element.fmt(f),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Scalar(number) => f.write_str(&scalar_text(*number)),
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Word(word) => f.write_str(word),
        }
    }
}
