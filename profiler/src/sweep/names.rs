//! Matching kernels by name: their own, or the one that CUTLASS would give them.

use falchion::{Arch, DataType, Extent, Family, Instance, Kind, Layout, Schedule};

/// Patterns that select exactly the kernels whose names begin with them.
const FAMILIES: [&str; 5] = ["sgemm", "dgemm", "hgemm", "igemm", "wmma_gemm"];

/// Everything that a kernel answers to.
#[derive(Clone, Debug)]
pub struct Names {
    /// Its name in the manifest.
    pub own: String,
    /// Its CUTLASS-style name, then the names of the other CUTLASS kernels whose job it does.
    pub cutlass: Vec<String>,
}

impl Names {
    /// The shape of the instruction is known only for a kernel that was built.
    pub fn new(instance: &Instance, instruction: Option<Extent>) -> Self {
        let cutlass = match instance.family {
            Family::Wgmma => since_sm90(instance),
            _ => vec![before_sm90(instance, instruction)],
        };
        Self { own: instance.to_string(), cutlass }
    }

    /// Whether `pattern` selects the kernel.
    pub fn matches(&self, pattern: &str) -> bool {
        if FAMILIES.contains(&pattern) {
            return self.own.strip_prefix(pattern).is_some_and(|rest| rest.starts_with('_'));
        }
        // Only a pattern that is written for CUTLASS sees the further names, or `void` would match them all.
        let visible = if pattern.contains("cutlass") { self.cutlass.len() } else { 1 };
        holds(&self.own, pattern) || self.cutlass[..visible].iter().any(|name| holds(name, pattern))
    }

    /// Each name.
    pub fn all(&self) -> impl Iterator<Item = &str> {
        [&self.own].into_iter().chain(&self.cutlass).map(String::as_str)
    }
}

/// Whether the pieces between the pattern's stars occur in `name`, in order and without overlap.
/// As in `cutlass_profiler`, the pieces after one that ends the name count as found.
pub fn holds(name: &str, pattern: &str) -> bool {
    let after = |rest: &'_ str, piece: &str| {
        if rest.is_empty() { Some(0) } else { rest.find(piece).map(|at| at + piece.len()) }
    };
    pattern.split('*').try_fold(name, |rest, piece| Some(&rest[after(rest, piece)?..])).is_some()
}

/// The accumulator's letter and the operation in a field such as `s16816gemm` or `s64x128x16gemm`.
fn around_instruction(field: &str) -> Option<(&str, &str)> {
    let rest = field.strip_prefix(['h', 's', 'd', 'i'])?;
    let operation = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == 'x');
    (operation.len() + 3 <= rest.len()).then_some((&field[..1], operation))
}

fn is_layout(field: &str) -> bool {
    matches!(field.len(), 2 | 3) && field.chars().all(|c| "nt".contains(c))
}

/// The layout of D in the GEMMs that `loose` stands for, if it says. Before SM90, CUTLASS's is column-major.
pub fn output_layout(loose: &str) -> Option<Layout> {
    let layouts = loose.rsplit('_').next().filter(|field| is_layout(field))?;
    match &layouts[2..] {
        "" if loose.starts_with("cutlass3x") => None,
        "t" => Some(Layout::Row),
        _ => Some(Layout::Column),
    }
}

/// A pattern for CUTLASS's kernels with only their arithmetic, types and layouts left, for [`is_like`].
pub fn without_shape(pattern: &str) -> Option<String> {
    let is_size = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || "x*".contains(c));
    // CUTLASS's tensor cores take f32 and round it, which falchion calls tf32.
    let pattern = pattern.trim_start_matches('*').replace("tf32gemm_f32_f32", "gemm_tf32_tf32");
    let (start, rest) = match pattern.split_once('_').unwrap_or((&pattern, "")) {
        (start @ ("cutlass" | "cutlass3x"), rest) => (start, rest),
        (first, _) => around_instruction(first).map(|_| ("tensorop*", pattern.as_str()))?,
    };
    let is_blas3 = ["syrk", "syr2k", "trmm", "symm"].iter().any(|operation| rest.contains(operation));
    let mut fields = Vec::new();
    for field in rest.split('_') {
        fields.push(match (field, around_instruction(field)) {
            _ if field.starts_with("align") => break,
            // A BLAS-3 kernel of falchion's serves every layout, side, triangle and diagonal.
            _ if is_blas3 && is_size(field) => break,
            _ if is_size(field) || field.strip_prefix("sm").is_some_and(is_size) => "*".into(),
            ("analytic" | "few" | "fixed", _) => "optimized".into(),
            ("channels", _) => continue,
            (_, Some((_, operation))) if start == "cutlass3x" => operation.into(),
            (_, Some((core, rest))) if rest.is_empty() || rest.starts_with('*') => format!("{core}gemm{rest}"),
            (_, Some((core, operation))) => format!("{core}{operation}"),
            _ => field.to_owned(),
        });
        if is_layout(field) || ["nhwc", "ndhwc"].contains(&field) {
            break;
        }
    }
    fields.dedup_by(|a, b| a == "*" && b == "*");
    fields.iter().any(|field| field.len() > 1).then(|| format!("{start}_{}", fields.join("_")))
}

/// Whether the kernel does the job of those that match `loose`, by the names of either generation of CUTLASS.
pub fn is_like(instance: &Instance, loose: &str) -> bool {
    let instance = &mut instance.clone();
    let Instance { kind, types, layouts, .. } = instance;
    if *kind == Kind::Gemm && output_layout(loose).is_some_and(|layout| layout != layouts.d) {
        // It computes Dᵀ = Bᵀ Aᵀ.
        (types.a, types.b) = (types.b, types.a);
        [layouts.a, layouts.b, layouts.d] = [layouts.b, layouts.a, layouts.d].map(Layout::transposed);
    }
    let bare =
        |field| around_instruction(field).map_or(field.to_owned(), |(core, operation)| [core, operation].concat());
    let older = before_sm90(instance, None);
    let older = older.split('_').map(bare).collect::<Vec<_>>().join("_");
    let newer = if matches!(instance.family, Family::Simt | Family::Direct | Family::Wmma) {
        Vec::new()
    } else {
        since_sm90(instance)
    };
    newer.into_iter().chain([older]).any(|name| holds(&name, loose))
}

fn letter(layout: Layout) -> char {
    if layout == Layout::Row { 't' } else { 'n' }
}

/// What stands for the operation in CUTLASS's names.
fn operation(instance: &Instance) -> String {
    match (instance.kind, instance.conv_kind) {
        (_, Some(pass)) => format!("{pass}{}_optimized", if instance.kind == Kind::Conv3d { "3d" } else { "" }),
        (Kind::RankK, _) => "syrk".into(),
        (Kind::Rank2K, _) => "syr2k".into(),
        (Kind::GroupedGemm, _) => "gemm_grouped".into(),
        (kind, _) => kind.to_string(),
    }
}

fn alignment(instance: &Instance) -> u32 {
    if matches!(instance.types.a.real(), DataType::F32 | DataType::F64) { 1 } else { 16 / instance.types.a.bytes() }
}

fn before_sm90(instance: &Instance, instruction: Option<Extent>) -> String {
    let Instance { types, layouts, tile, stages, .. } = instance;
    let (class, shape) = match (instance.family, instruction) {
        (Family::Simt | Family::Direct, _) => ("simt", None),
        (Family::Wmma, shape) => ("wmma_tensorop", shape.or(Some(Extent::new(16, 16, 16)))),
        (_, shape) => ("tensorop", shape.or(Some(Extent::new(16, 8, 32 / types.a.bytes())))),
    };
    let shape = shape.map(|Extent { m, n, k }| format!("{m}{n}{k}")).unwrap_or_default();
    let core = match types.accum {
        DataType::F16 => 'h',
        DataType::F64 => 'd',
        DataType::Cf32 => 'c',
        DataType::Cf64 => 'z',
        DataType::S32 => 'i',
        _ => 's',
    };
    let output = if types.d == types.accum { String::new() } else { format!("{}_", types.d) };
    let input = if types.a == types.accum { String::new() } else { format!("_{}", types.a) };
    let (operation, align) = (operation(instance), alignment(instance));
    let layouts = match instance.kind {
        Kind::Conv2d => "nhwc".into(),
        Kind::Conv3d => "ndhwc".into(),
        _ => String::from_iter([layouts.a, layouts.b].map(letter)),
    };
    format!(
        "cutlass_{class}_{output}{core}{shape}{operation}{input}_{}x{}_{}x{stages}_{layouts}_align{align}",
        tile.m, tile.n, tile.k
    )
}

fn since_sm90(instance: &Instance) -> Vec<String> {
    let Instance { types, layouts, tile, cluster, .. } = instance;
    let capability = Arch::compute_capability(instance.arch);
    let schedule = if instance.schedule == Schedule::Pingpong { "pingpong" } else { "cooperative" };
    let fast = if instance.accumulation == falchion::Accumulation::Fast { "_fp8_fastaccum" } else { "" };
    let (a, b, align) = (letter(layouts.a), letter(layouts.b), alignment(instance));
    // Swapping the operands turns tn and nt into themselves, with D's other layout.
    let outputs = [layouts.d, layouts.d.transposed()].map(letter);
    let is_sparse = instance.kind == Kind::SparseGemm;
    let operation = format!("{}tensorop_{}", if is_sparse { "sp" } else { "" }, operation(instance));
    let mut names = Vec::new();
    for d in &outputs[..if a == b || is_sparse { 1 } else { 2 }] {
        for (source, stages) in
            [types.d.name(), "void"].into_iter().flat_map(|source| [(source, instance.stages), (source, 0)])
        {
            names.push(format!(
                "cutlass3x_sm{capability}_{operation}_{}_{}_{}_{source}_{}_{tile}_{cluster}_{stages}_{a}{b}{d}_align{align}\
                 _warpspecialized_{schedule}{fast}_epi_tma",
                types.a, types.b, types.accum, types.d
            ));
        }
    }
    names
}
