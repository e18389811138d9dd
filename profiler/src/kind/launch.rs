//! The arguments that say how a kernel is launched. What they leave open, the library chooses.

use falchion::{Plan, Split};
pub use falchion_tuner::arena::Launch;

use crate::argument::{Argument, Problem, Role, Syntax};
use crate::cells::Cells;

const MODES: &[(&str, &str)] =
    &[("serial", "serial"), ("none", "serial"), ("parallel", "parallel"), ("stream", "stream")];
const ORDERS: &[(&str, &str)] = &[
    ("heuristic", "heuristic"),
    ("along_m", "along_m"),
    ("along_n", "along_n"),
    ("H", "heuristic"),
    ("M", "along_m"),
    ("N", "along_n"),
];
const COUNT: Syntax = Syntax::Integer(1, u32::MAX as u64);

pub(super) const SPLIT_K_MODE: Argument = Argument::new(
    "split_k_mode",
    Syntax::Word(MODES),
    Role::Launch,
    "How slices of k are summed: serial, parallel or stream",
)
.alias(&["split-k-mode"]);
pub(super) const SPLIT_K_SLICES: Argument =
    Argument::new("split_k_slices", COUNT, Role::Launch, "Slices of k [default: the library's choice]")
        .alias(&["split-k-slices"]);
pub(super) const RASTER_ORDER: Argument = Argument::new(
    "raster_order",
    Syntax::Word(ORDERS),
    Role::Launch,
    "The order of tiles: heuristic, along_m or along_n",
)
.alias(&["raster-order"]);
pub(super) const SWIZZLE_SIZE: Argument =
    Argument::new("swizzle_size", COUNT, Role::Launch, "The width of a band of tiles [default: the library's choice]")
        .alias(&["swizzle-size"]);
pub(crate) const USE_PDL: Argument = Argument::new(
    "use_pdl",
    Syntax::Switch,
    Role::Launch,
    "Dependent launch [default: true; false beside a timing option]",
)
.alias(&["use-pdl"]);

/// What `problem` pins, or why that makes no sense.
pub fn pinned(problem: &Problem, dependent_by_default: bool) -> Result<Launch, String> {
    let count = |name| problem.integer(name).map(|count| count as u32);
    let split = match (problem.word("split_k_mode"), count("split_k_slices")) {
        (None, None) => None,
        (Some("stream"), None | Some(1)) => Some(Split::Stream),
        (Some("stream"), Some(_)) => return Err("stream-K has no slices; leave out --split_k_slices".into()),
        (_, None | Some(1)) => Some(Split::None),
        _ if is_batched(problem) => {
            return Err("a batch is not sliced; set --split_k_slices or --batch_count to 1".into());
        }
        (Some("parallel"), Some(slices)) => Some(Split::Parallel(slices)),
        (_, Some(slices)) => Some(Split::Serial(slices)),
    };
    let raster = problem.word("raster_order").and_then(|word| word.parse().ok());
    let dependent = problem.word("use_pdl").map_or(dependent_by_default, |word| word == "true");
    Ok(Launch { split, raster, band: count("swizzle_size"), dependent })
}

/// `launch` without slices, if `plan` slices a batch: no row could ask for that again.
pub fn repeatable(launch: Launch, problem: &Problem, plan: &Plan) -> Option<Launch> {
    let sliced = matches!(plan.choice().split, Some(Split::Serial(2..) | Split::Parallel(2..)));
    (sliced && is_batched(problem)).then_some(Launch { split: Some(Split::None), ..launch })
}

/// The launch arguments as `plan` resolved them, or their defaults if there is no plan.
pub fn describe(plan: Option<&Plan>, dependent: bool) -> Cells {
    let (mode, slices) = match plan.and_then(|plan| plan.choice().split) {
        Some(Split::Serial(slices)) => ("serial", slices),
        Some(Split::Parallel(slices)) => ("parallel", slices),
        Some(Split::Stream) => ("stream", 1),
        _ => ("serial", 1),
    };
    let mut cells = Cells::default();
    cells.set("split_k_mode", mode);
    cells.set("split_k_slices", slices);
    cells.set("raster_order", "heuristic");
    cells.set("swizzle_size", plan.and_then(|plan| plan.choice().band).unwrap_or(1));
    cells.set("use_pdl", dependent);
    cells
}

fn is_batched(problem: &Problem) -> bool {
    problem.integer("batch_count").is_some_and(|count| count > 1)
}
