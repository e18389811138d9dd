//! The rules on types. The generator refuses a spec by them, and the library tells by them whether a spec could help.

use crate::limbs::Limbs;
use crate::{Accumulation, Arch, ConvKind, DataType, Family, Instance, Kind, Layout, Pairing, Scales, Types};

/// Why a combination is not a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// A short label to count dropped combinations by.
    pub rule: &'static str,
    /// The spec key that is most to blame.
    pub key: &'static str,
    /// The need, the limit and a way out.
    pub message: String,
}

/// Returns a [`Refusal`] from the enclosing function unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $rule:literal, $key:literal, $($message:tt)*) => {
        if !$condition {
            return Err($crate::rules::Refusal { rule: $rule, key: $key, message: format!($($message)*) });
        }
    };
}

/// Whether any family can have a kernel of this kind with these types.
pub fn check_types(
    kind: Kind,
    conv_kind: Option<ConvKind>,
    arch: Arch,
    types: Types,
    accumulation: Accumulation,
) -> Result<(), Refusal> {
    use DataType::{Bf16, Bf16x6, Cbf16x6, Cf32, Cf64, E4m3, E5m2, F16, F32, F64, S8, S32, Tf32, U8};
    let Types { a, b, accum, d } = types;
    let (partners, accumulators): (&[_], &[_]) = match a {
        F16 => (&[F16], &[F32, F16]),
        E4m3 | E5m2 => (&[E4m3, E5m2], &[F32]),
        S8 | U8 => (&[S8, U8], &[S32]),
        F64 | Cf32 | Cf64 => (&[a], &[a]),
        Bf16 | Tf32 | F32 | Bf16x6 => (&[a], &[F32]),
        _ => (&[], &[]),
    };
    let list = |types: &[DataType]| types.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(" or ");
    require!(a != Cbf16x6, "operand types", "types", "{a} runs on the kernels of bf16x6; use a: bf16x6");
    require!(!partners.is_empty(), "operand types", "types", "no kernel multiplies {a}; use s8, u8 or a float type");
    require!(
        partners.contains(&b),
        "operand types",
        "types",
        "{a} cannot be multiplied by {b}; use b: {}",
        list(partners)
    );
    require!(
        accumulators.contains(&accum),
        "accumulator type",
        "types",
        "{a} products cannot be summed in {accum}; use accum: {}",
        list(accumulators)
    );
    let outputs: &[_] = match (accum, arch) {
        (F64 | Cf32 | Cf64, _) => &[accum],
        (S32, _) => &[S32, F32, F16, Bf16, S8, U8],
        (_, Arch::Sm80) => &[F32, F16, Bf16],
        _ => &[F32, F16, Bf16, E4m3, E5m2],
    };
    require!(
        outputs.contains(&d),
        "output type",
        "types",
        "{accum} accumulators cannot be stored as {d} on {}; use d: {}",
        arch,
        list(outputs)
    );
    require!(
        accumulation == Accumulation::Full || a.is_fp8(),
        "fast accumulation",
        "accumulation",
        "fast accumulation is for e4m3 and e5m2, not {a}; leave `accumulation` out"
    );
    require!(
        a != Bf16x6 || arch == Arch::Sm90a && !matches!(kind, Kind::Conv2d | Kind::Conv3d | Kind::ArrayGemm),
        "bf16x6",
        "types",
        "bf16x6 is for gemm and the BLAS-3 kinds on sm_90a, not {kind} on {arch}; use a: f32"
    );
    check_kind(kind, conv_kind, types)
}

fn check_kind(kind: Kind, conv_kind: Option<ConvKind>, types: Types) -> Result<(), Refusal> {
    match kind {
        Kind::Gemm => {}
        Kind::ArrayGemm => require!(
            types.a.bytes() > 1 && types.a != DataType::Tf32 && types.accum != DataType::F16,
            "array types",
            "types",
            "array_gemm has no form that sums {} in {}; use f16, bf16, f32, f64, cf32 or cf64, and leave `accum` out",
            types.a,
            types.accum
        ),
        Kind::RankK | Kind::Rank2K | Kind::Trmm | Kind::Symm => {
            require!(
                matches!(types.a.storage().real(), DataType::F32 | DataType::F64) && types.d == types.a.storage(),
                "BLAS-3 types",
                "types",
                "{kind} has no form from {} to {}; use a: f32, tf32 or bf16x6 with d: f32, or f64, cf32 or cf64 throughout",
                types.a,
                types.d
            );
        }
        Kind::GroupedGemm => {
            require!(
                (types.a.bytes() == 2 || types.a.is_fp8()) && types.accum == DataType::F32,
                "grouped types",
                "types",
                "grouped_gemm sums f16, bf16 or fp8 in f32, not {} in {}; use those",
                types.a,
                types.accum
            );
        }
        Kind::GroupedKGemm => {
            require!(
                types.a.bytes() == 2 && types.accum == DataType::F32,
                "grouped types",
                "types",
                "grouped_k_gemm sums f16 or bf16 in f32, not {} in {}; use those",
                types.a,
                types.accum
            );
        }
        Kind::SparseGemm => {
            require!(
                matches!(types.a, DataType::F16 | DataType::Bf16),
                "sparse types",
                "types",
                "spgemm has no {} form; use f16 or bf16",
                types.a
            );
        }
        Kind::Conv2d | Kind::Conv3d => {
            require!(
                !types.a.is_complex(),
                "convolution types",
                "types",
                "{kind} has no complex form; use {}",
                types.a.real()
            );
            require!(
                types.a.bytes() > 1 || conv_kind == Some(ConvKind::Fprop),
                "convolution types",
                "types",
                "a convolution's gradients have no {} form; use f16, bf16, tf32, f32 or f64",
                types.a
            );
        }
    }
    Ok(())
}

/// Whether a kernel of this kind and these types can have quantised weights.
pub fn check_weights(kind: Kind, types: Types) -> Result<(), Refusal> {
    require!(
        matches!(kind, Kind::Gemm | Kind::GroupedGemm),
        "weights' operation",
        "weights",
        "only gemm and grouped_gemm have packed weights, not {kind}; leave `weights` out"
    );
    require!(
        matches!(types.a, DataType::F16 | DataType::Bf16) && types.accum == DataType::F32,
        "weights' types",
        "types",
        "packed weights are multiplied as f16 or bf16 and summed in f32, not as {} in {}; use those",
        types.a,
        types.accum
    );
    Ok(())
}

/// Whether a kernel of this kind and these types can have block scales.
pub fn check_scales(kind: Kind, types: Types, accumulation: Accumulation) -> Result<(), Refusal> {
    require!(
        matches!(kind, Kind::Gemm | Kind::GroupedGemm),
        "scales' operation",
        "scales",
        "only gemm and grouped_gemm have block scales, not {kind}; leave `scales` out"
    );
    require!(types.a.is_fp8(), "scales' types", "types", "block scales go with fp8, not {}; use a: e4m3", types.a);
    require!(
        accumulation == Accumulation::Full,
        "scales' accumulation",
        "accumulation",
        "each block's sum is scaled outside the tensor cores, so it cannot stay in them; leave `accumulation` out"
    );
    Ok(())
}

/// Whether a kernel can itself store fp8 with a scale for each 128 of a row, of which each takes `columns` of its own.
#[inline]
pub fn quantises(instance @ Instance { types, layouts, tile, .. }: &Instance, columns: u32) -> bool {
    let is_built_in = instance.kind == Kind::Gemm && instance.scales.is_some() && instance.epilogue.is_none();
    is_built_in
        && (types.d, layouts.d) == (DataType::Bf16, Layout::Row)
        && tile.n.is_multiple_of(columns * Scales::DEPTH)
}

/// Whether a kernel sums each k-tile apart, and then adds that to its accumulators.
#[inline]
pub fn promotes(instance: &Instance) -> bool {
    instance.types.a.is_fp8() && instance.accumulation == Accumulation::Full || has_limbs(instance)
}

/// Whether it reads copies of its operands in [limbs](crate::limbs).
#[inline]
pub fn has_limbs(instance: &Instance) -> bool {
    Limbs::of(instance.types.a).count > 1
}

/// Whether a product may give NaN where its true terms do not, so that it has to read those again.
#[inline]
pub fn rereads_terms(instance: &Instance) -> bool {
    instance.kind == Kind::Trmm || has_limbs(instance)
}

/// Whether its warps multiply with `mma.sync`, which is faster for quantised weights and a few tokens.
#[inline]
pub fn multiplies_by_warps(instance: &Instance) -> bool {
    instance.weights.is_some() && instance.tile.n <= 16
}

/// Whether a grouped kernel has a mainloop for each width. Many that turn quantised weights would not fit the registers.
#[inline]
pub fn narrows(instance: &Instance) -> bool {
    instance.weights.is_none() || instance.tile.n <= 64
}

/// Whether its A passes through registers, which is how tf32 is transposed.
#[inline]
pub fn transposes_in_registers(instance: &Instance) -> bool {
    instance.types.a == DataType::Tf32 && instance.layouts.a == Layout::Column
}

/// Whether a multistage kernel draws C into the L2 with a tile's first copies. Two stages suit a k of one k-tile.
#[inline]
pub fn prefetches_c(instance: &Instance) -> bool {
    instance.kind == Kind::Gemm && instance.stages == 2
}

/// The type that a kernel's instructions multiply. The tensor cores take f32 as f64.
#[inline]
pub fn multiplied_as(&Instance { family, types, .. }: &Instance) -> DataType {
    let real = types.a.real();
    if (family, real) == (Family::Mma, DataType::F32) { DataType::F64 } else { Limbs::of(real).dtype }
}

/// Whether its epilogue has only alpha and beta.
#[inline]
pub fn is_linear(kind: Kind, types: Types) -> bool {
    types.d.is_complex() || matches!(kind, Kind::RankK | Kind::Rank2K | Kind::Trmm | Kind::Symm | Kind::ArrayGemm)
}

/// The pairing of its own epilogue.
#[inline]
pub fn pairing(instance: &Instance) -> Option<Pairing> {
    instance.epilogue.as_ref()?.pairing
}

/// Whether it reads a layer's inputs as they usually lie, with k contiguous. Only such kernels have the code for gates,
/// and unrolled code for smooth activations, which together take a third of the time to compile.
#[inline]
pub fn suits_layers(&Instance { layouts, .. }: &Instance) -> bool {
    if layouts.d == Layout::Row { layouts.a == Layout::Row } else { layouts.b == Layout::Column }
}

/// The operand whose lines a kernel can take in pairs: 0 for A and 1 for B. The pairs run along D's lines.
#[inline]
pub fn paired_side(instance: &Instance) -> Option<usize> {
    let can_pair = match &instance.epilogue {
        Some(epilogue) => epilogue.pairing.is_some(),
        None => {
            let is_product = matches!(instance.kind, Kind::Gemm | Kind::GroupedGemm);
            is_product && instance.types.d != DataType::S32 && suits_layers(instance)
        }
    };
    (can_pair && !has_limbs(instance) && !instance.types.d.is_complex())
        .then_some(usize::from(instance.layouts.d == Layout::Row))
}

/// The same, if its loader can bring together pairs that lie apart. That takes lines along k, or whole patches.
#[inline]
pub fn interleaved_side(instance @ Instance { kind, layouts, tile, weights, .. }: &Instance) -> Option<usize> {
    let (side, pairing) = (paired_side(instance)?, pairing(instance));
    let can = match (side, pairing) {
        (_, Some(Pairing::Adjacent)) => false,
        (0, Some(Pairing::Apart(distance))) if weights.is_some() && !distance.is_multiple_of(64) => false,
        (0, _) if weights.is_some() => tile.m.is_multiple_of(128),
        (0, _) => layouts.a == Layout::Row && *kind != Kind::SparseGemm,
        _ => layouts.b == Layout::Column,
    };
    can.then_some(side)
}
