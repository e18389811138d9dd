//! What a kernel is made of. A kind writes the description, and a family sizes it and lowers it to templates.
//!
//! It holds choices only. Every number follows from the instance.

use falchion_core::params::{CpAsyncGemm, Param, ScaledGemm, StructLayout, TmaGemm, TmaTerms};
use falchion_core::{Format, Instance, Kind, SideData, Weights, rules};

/// A kernel whose mainloop is an `M`, and whose results leave through an `S`.
#[derive(Clone, Copy, Debug)]
pub struct Description<M, S> {
    /// The struct that it receives.
    pub params: &'static StructLayout,
    pub scheduler: Scheduler,
    pub mainloop: M,
    pub epilogue: Epilogue<S>,
}

/// A kernel of the `wgmma` family.
pub type TmaKernel = Description<WarpSpecialized, Sink>;
/// A kernel of any other family.
pub type CpAsyncKernel = Description<Multistage, DirectSink>;

/// Which tiles there are, and which k-tiles each of them has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    /// All of D, with split-K and stream-K.
    Rectangle,
    /// The same for one triangle of it.
    Triangle,
    /// All of D, over the k-tiles in which a triangular operand is not zero.
    LongestFirst,
    /// The phases of a strided dgrad, each as deep as its own taps.
    Phases,
    /// One group after another, with sizes that may be known only on the device.
    Groups,
    /// A matrix of the batch for each group, over its own part of k.
    KGroups,
}

impl Scheduler {
    /// Whether any cluster can take any item at any time. The others count on each cluster's items going up.
    pub fn allows_stealing(self) -> bool {
        matches!(self, Self::Rectangle | Self::Triangle | Self::Phases | Self::KGroups)
    }
}

/// A producer warp fills a pipeline by TMA, and consumer warpgroups multiply.
#[derive(Clone, Copy, Debug)]
pub struct WarpSpecialized {
    /// Of A and B.
    pub loaders: [TmaLoader; 2],
    pub copies: Copies,
    pub a_source: OperandSource,
    pub summation: Summation,
    /// Whether a tile takes the narrowest instruction that covers its columns.
    pub narrows: bool,
    /// Whether the producer can prefetch into the L2 beyond the pipeline, which slows its loop.
    pub prefetches_ahead: bool,
}

/// What two more warps bring into each stage, because TMA cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copies {
    /// The block scales of both operands.
    pub scales: bool,
    /// The lines of B, in a call that gathers them.
    pub lines: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TmaLoader {
    /// Tiles of a matrix, which are patches if it is packed.
    Matrix,
    /// Those of its own matrix for half of k, and then those of the other operand's.
    Pairs,
    /// Those of the tile's own group.
    Group,
    /// The part of k that is its own group's.
    KGroup,
    /// A convolution's windows, over `rank` spatial axes.
    Im2col { rank: u32 },
    /// The filter's taps for those windows.
    Filter,
}

/// How a k-tile's products reach the accumulators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Summation {
    /// wgmma adds to them.
    Direct,
    /// wgmma sums each k-tile apart, which is then added to them.
    Promoted,
    /// Each warp adds to its own with `mma.sync`.
    ByWarps,
}

/// Where wgmma finds A.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandSource {
    SharedMemory,
    /// Each lane reads its part first, which is how tf32 is transposed.
    Registers,
    /// In shared memory, with metadata in registers.
    Sparse,
    /// Each lane turns codes into values.
    Weights(Weights),
}

/// Every thread both copies by `cp.async` and multiplies.
#[derive(Clone, Copy, Debug)]
pub struct Multistage {
    /// Of A and B.
    pub loaders: [CpAsyncLoader; 2],
    /// Whether C is drawn into the L2 along with a tile's first copies, which costs registers.
    pub prefetches_c: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpAsyncLoader {
    Matrix,
    /// As [`TmaLoader::Pairs`].
    Pairs,
    /// Tiles of the matrix whose address an array has.
    Array,
    Gather(Gather),
}

/// An implicit matrix of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gather {
    /// The spatial axes.
    pub rank: u32,
    /// What its indices along m or n count, and those along k.
    pub side: Numbering,
    pub depth: Numbering,
    /// Whether unaligned channels are common enough to be worth longer code.
    pub is_often_unaligned: bool,
}

/// See `loader/spot.cuh.tera`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    Plain,
    Pixel,
    Channel,
}

/// What becomes of the accumulators. Any transform, addressing and sink go together.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<S> {
    pub transform: Transform,
    pub addressing: Addressing,
    pub sink: S,
    /// If the kernel multiplies zeros or limbs of its own making, the true terms from which it sums a NaN again.
    pub terms: Option<Terms>,
}

/// What turns sums into results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    /// The spec's own expression, or else scales, a bias, an activation, a gate and C as the call chooses.
    General,
    /// The built-in one, which can also store its results as fp8 with block scales.
    Quantising,
    /// The built-in one with no scales.
    Unscaled,
    /// alpha · accumulator + beta · C.
    Linear,
}

/// Where each element of the product lies in C and D.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    Matrix,
    /// A matrix of which one triangle exists.
    Triangle,
    /// The matrix whose address an array has.
    Array,
    /// The matrix of the tile's own group, whose tiles end at any column.
    Group,
    /// A row is a pixel of one phase of dx.
    Phases,
    /// A row is a block of dx's pixels, and a column a channel of one of them.
    Folds,
    /// A row is a pixel of a region, and the columns are the channels of several groups.
    Region,
}

/// How results reach memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    Direct(DirectSink),
    /// Through shared memory, by TMA.
    Tma,
    /// Through shared memory, by 16-byte stores.
    Vector,
}

/// Straight from the registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirectSink {
    /// Whether lanes first swap values so as to write whole sectors.
    pub by_sectors: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    /// A product's, with the parameters that hold its A, B and k.
    Matrices(&'static str),
    Fprop,
    Dgrad,
}

impl From<DirectSink> for Sink {
    fn from(sink: DirectSink) -> Self {
        Self::Direct(sink)
    }
}

impl<M, S> Description<M, S> {
    fn plain<P: Param>(&Instance { kind, types, .. }: &Instance, mainloop: M, sink: S) -> Self {
        let transform = if rules::is_linear(kind, types) { Transform::Linear } else { Transform::General };
        let epilogue = Epilogue { transform, addressing: Addressing::Matrix, sink, terms: None };
        Self { params: P::LAYOUT, scheduler: Scheduler::Rectangle, mainloop, epilogue }
    }
}

impl TmaKernel {
    /// The GEMM with `instance`'s formats and layouts.
    pub fn gemm(instance: &Instance) -> Self {
        let [a, _] = Format::of(instance);
        let a_source = match a.side_data {
            Some(SideData::Metadata) => OperandSource::Sparse,
            Some(SideData::Scales(weights)) => OperandSource::Weights(weights),
            None if rules::transposes_in_registers(instance) => OperandSource::Registers,
            None => OperandSource::SharedMemory,
        };
        let summation = match (rules::promotes(instance), rules::multiplies_by_warps(instance)) {
            (true, _) => Summation::Promoted,
            (_, true) => Summation::ByWarps,
            _ => Summation::Direct,
        };
        // A large tile leaves room for few stages, and leaves its producer time to spare.
        let prefetches_ahead =
            instance.kind == Kind::Gemm && a.is_dense() && instance.tile.m * instance.tile.n >= 128 * 160;
        let (loaders, copies) = ([TmaLoader::Matrix; 2], Copies { scales: instance.scales.is_some(), lines: false });
        let mainloop = WarpSpecialized { loaders, copies, a_source, summation, narrows: false, prefetches_ahead };
        let mut plain = Self::plain::<TmaGemm>(instance, mainloop, Sink::Tma);
        if rules::quantises(instance, 1) {
            plain.epilogue.transform = Transform::Quantising;
        }
        if rules::rereads_terms(instance) {
            (plain.params, plain.epilogue.terms) = (TmaTerms::LAYOUT, Some(Terms::Matrices("params.terms")));
        }
        if copies.scales { Self { params: ScaledGemm::LAYOUT, ..plain } } else { plain }
    }
}

impl CpAsyncKernel {
    pub fn gemm(instance @ &Instance { types, tile, warps, .. }: &Instance) -> Self {
        // Four lanes hold only half a sector of a 16-bit row, so they swap values if their warp has two fragments.
        // A lane's two elements of 16 bytes are a sector, which no one store can write.
        let by_sectors = types.d.bytes() == 2 && (tile.n / warps.n).is_multiple_of(16) || types.d.bytes() == 16;
        let mainloop = Multistage { loaders: [CpAsyncLoader::Matrix; 2], prefetches_c: rules::prefetches_c(instance) };
        let mut plain = Self::plain::<CpAsyncGemm>(instance, mainloop, DirectSink { by_sectors });
        plain.epilogue.terms = rules::rereads_terms(instance).then_some(Terms::Matrices("params"));
        plain
    }
}
