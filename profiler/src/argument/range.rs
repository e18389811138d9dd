//! Lists and ranges of values. They are never spelt out in memory, so a long one costs nothing.

use anyhow::{Context, Result, bail, ensure};

use super::{Argument, Syntax, Value, whole, within};

/// The values that one argument takes in a sweep.
#[derive(Clone, Debug)]
pub struct Values {
    items: Vec<Item>,
}

#[derive(Clone, Debug)]
enum Item {
    One(Value),
    Steps {
        start: u64,
        step: i128,
        count: u64,
    },
    /// `multiple` times a number drawn from `least..=most`.
    Random {
        spacing: Spacing,
        least: u64,
        most: u64,
        multiple: u64,
        count: u64,
        seed: u64,
    },
}

#[derive(Clone, Copy, Debug)]
enum Spacing {
    Linear,
    Logarithmic,
}

impl Values {
    /// Reads the comma lists given for `argument`, one after another.
    pub fn parse<'a>(argument: &Argument, lists: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        // The seed depends on the argument alone, so that shards and resumed runs draw alike.
        let seed = argument.name.bytes().fold(0u64, |seed, byte| seed.rotate_left(8) ^ u64::from(byte));
        let mut seeds = fastrand::Rng::with_seed(seed);
        let items =
            lists.into_iter().flat_map(|list| items(list.strip_suffix(',').unwrap_or(list))).map(|item| match argument
                .syntax
            {
                Syntax::Integer(min, max) if item.contains(':') => range(item, min, max, seeds.u64(..)),
                syntax => syntax.parse(item).map(Item::One),
            });
        Ok(Self { items: items.collect::<Result<_>>()? })
    }

    /// How many there are, or `u64::MAX` if more.
    pub fn count(&self) -> u64 {
        self.items.iter().map(Item::count).fold(0, u64::saturating_add)
    }

    /// The value at `index`, which is below [`Values::count`].
    pub fn get(&self, mut index: u64) -> Value {
        for item in &self.items {
            match index.checked_sub(item.count()) {
                Some(rest) => index = rest,
                None => return item.get(index),
            }
        }
        unreachable!("the index is below the count")
    }

    /// The first value alone.
    pub fn first(&self) -> Self {
        Self { items: vec![Item::One(self.get(0))] }
    }

    /// Every value in order.
    pub fn iter(&self) -> impl Iterator<Item = Value> {
        self.items.iter().flat_map(|item| (0..item.count()).map(|index| item.get(index)))
    }
}

/// Splits at the commas that are not in brackets, as a complex number's is.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    list.split(move |letter| {
        is_inside = letter == '(' || is_inside && letter != ')';
        letter == ',' && !is_inside
    })
}

fn range(item: &str, min: u64, max: u64, seed: u64) -> Result<Item> {
    let fields: Vec<_> = item.split(':').map(str::trim).collect();
    let bounded = |field| within(whole(field)?, min, max);
    let spacing = match fields[0] {
        "rand" => Spacing::Linear,
        "randlg2" => Spacing::Logarithmic,
        _ => {
            ensure!(fields.len() <= 3, "a range is start:end[:step], or rand:min:max:count[:multiple]");
            let (start, end) = (bounded(fields[0])?, bounded(fields[1])?);
            let step = fields.get(2).map_or(Ok(1), |step| whole(step))?;
            let distance = i128::from(end) - i128::from(start);
            ensure!(step != 0, "the step of `{item}` is zero");
            if distance.signum() == -step.signum() {
                bail!("`{item}` never reaches {end} in steps of {step}; write {start}:{end}:{}", -step);
            }
            return Ok(Item::Steps { start, step, count: u64::try_from(distance / step + 1).unwrap_or(u64::MAX) });
        }
    };
    ensure!(matches!(fields.len(), 4 | 5), "a random range is {}:min:max:count[:multiple]", fields[0]);
    let (low, high) = (bounded(fields[1])?, bounded(fields[2])?);
    let positive = |field, what| within(whole(field)?, 1, u64::MAX).with_context(|| format!("the {what} of `{item}`"));
    let count = positive(fields[3], "count")?;
    let multiple = fields.get(4).map_or(Ok(1), |field| positive(field, "multiple"))?;
    let (least, most) = (low.div_ceil(multiple), high / multiple);
    ensure!(least <= most, "`{item}` is empty: no multiple of {multiple} lies from {low} up to {high}");
    ensure!(least > 0 || matches!(spacing, Spacing::Linear), "`{item}` is logarithmic, so it must start above 0");
    Ok(Item::Random { spacing, least, most, multiple, count, seed })
}

impl Item {
    fn count(&self) -> u64 {
        match *self {
            Self::One(_) => 1,
            Self::Steps { count, .. } | Self::Random { count, .. } => count,
        }
    }

    fn get(&self, index: u64) -> Value {
        match *self {
            Self::One(ref value) => value.clone(),
            Self::Steps { start, step, .. } => Value::Integer((i128::from(start) + step * i128::from(index)) as u64),
            Self::Random { spacing, least, most, multiple, seed, .. } => {
                let mut rng = fastrand::Rng::with_seed(seed.wrapping_add(index)).fork();
                let drawn = match spacing {
                    Spacing::Linear => rng.u64(least..=most),
                    Spacing::Logarithmic => {
                        let ratio = (most as f64 + 1.0) / least as f64;
                        ((least as f64 * ratio.powf(rng.f64())) as u64).clamp(least, most)
                    }
                };
                Value::Integer(drawn * multiple)
            }
        }
    }
}
