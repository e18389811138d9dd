//! The copy of an operand that a kernel cannot read where it lies.

use falchion_core::limbs::{self, Limbs};
use falchion_core::params::{
    self, Divisor, OperandCopy, PackWeights, REPACK_PIECES, Source, UNUSED_MIRROR, UNUSED_NONE,
};
use falchion_core::patch::Patch;
use falchion_core::{DataType, Format, Layout};

use super::Refusal;
use crate::Shape;
use crate::problem::{FULL_ALIGNMENT, Operand};
use crate::shape::MAX_EXTENT;

/// Lines of at least this many bytes start on a cache line, which costs little room and loads faster.
const LONG_LINE_BYTES: u64 = 1024;
const CACHE_LINE_BYTES: u64 = 128;

/// The used triangle of a square operand, and what its copy has in the other.
#[derive(Clone, Copy, Debug)]
pub struct Triangle {
    pub upper: bool,
    /// An `UNUSED_` constant.
    pub unused: u32,
    /// How far past the diagonal zeros are needed.
    pub reach: u32,
    /// Whether the mirror image is conjugated.
    pub is_hermitian: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    /// Every element keeps its row and column.
    Plain,
    /// It follows the order of a packed A.
    Reordered,
    /// It brings together pairs that lie this far apart, or with 0 in two matrices.
    Interleaved(u32),
}

/// The addresses and values that a copy may need.
#[derive(Clone, Copy)]
pub struct Sources {
    pub own: u64,
    /// Of a second half.
    pub up: u64,
    /// Of a packed A's order.
    pub order: u64,
    /// The bits of its two parts.
    pub alpha: [u64; 2],
}

/// One operand's copy into the workspace.
#[derive(Clone, Copy, Debug)]
pub struct Repacking {
    pub source: Operand,
    pub target: Operand,
    /// The size of the copy, a multiple of a cache line.
    pub bytes: u64,
    way: Way,
    /// With its addresses left at zero.
    copy: OperandCopy,
}

impl Repacking {
    /// Plans a copy of `source`, which is not empty, into `layout`.
    pub fn new(source: Operand, layout: Layout) -> Result<Self, Refusal> {
        Self::for_type(source, source.format.multiplied, layout, None)
    }

    /// The same for a kernel that multiplies it as `dtype`, reading only `triangle` of it if there is one.
    pub fn for_type(
        source: Operand,
        dtype: DataType,
        layout: Layout,
        triangle: Option<Triangle>,
    ) -> Result<Self, Refusal> {
        let (limbs, element_bytes) = (Limbs::of(dtype), u64::from(source.element_bytes()));
        let writes_limbs = limbs.count > 1;
        if source.pitch_bytes() == 0 && layout == source.shape.layout && triangle.is_none() && !writes_limbs {
            return Self::of_repeated_line(source);
        }
        let triangle =
            triangle.unwrap_or(Triangle { upper: false, unused: UNUSED_NONE, reach: 0, is_hermitian: false });
        let Shape { rows, columns, batch_count, .. } = source.shape;
        let mut target = Operand { shape: Shape::new(rows, columns, layout), base_alignment: FULL_ALIGNMENT, ..source };
        // A symmetric matrix is the same in both layouts, and a Hermitian one is conjugated.
        let transposes = layout != source.shape.layout && triangle.unused != UNUSED_MIRROR;
        target.is_conjugated ^= layout != source.shape.layout && triangle.is_hermitian;
        let stored = source.format.multiplied;
        // Limbs are real, so A's have twice the depth of a complex product, and B's twice the width too.
        let expands = writes_limbs && stored.is_complex() && layout == Layout::Column;
        if writes_limbs {
            (target.is_conjugated, target.shape.columns) = (false, columns << u32::from(expands));
            let length = if layout == Layout::Row { &mut target.shape.columns } else { &mut target.shape.rows };
            *length = (*length * stored.parts() as usize).next_multiple_of(limbs::RUN as usize) * limbs.count as usize;
            // That also rules out the pieces of a longer sum, none of which has all of its terms.
            if *length > MAX_EXTENT / 2 {
                return Err(Refusal::Limit("k is too long for bf16x6; leave the kernel unset"));
            }
            target.format = Format::dense(limbs.dtype);
        }
        let unit = if target.line_bytes() >= LONG_LINE_BYTES { CACHE_LINE_BYTES } else { FULL_ALIGNMENT.into() };
        let pitch = target.line_bytes().next_multiple_of(unit);
        let matrix_bytes = pitch * target.shape.lines().1 as u64;
        let elements = |bytes| (bytes / u64::from(target.element_bytes())) as usize;
        let batch_stride = if batch_count > 1 { elements(matrix_bytes) } else { 0 };
        target.shape = target.shape.leading_dimension(elements(pitch)).batched(batch_count, batch_stride);

        let by_elements =
            triangle.unused != UNUSED_NONE || transposes && element_bytes == 8 || writes_limbs || stored.is_complex();
        let (pieces, lines) = (source.line_bytes().div_ceil(16), source.shape.lines().1 as u64);
        // A patch is 1 KiB wide, unless the operand is too narrow or too low to fill that.
        let lowest = u64::from(REPACK_PIECES) / lines.next_power_of_two();
        let width = match (by_elements, transposes) {
            (true, _) => 16,
            (false, true) => 8,
            (false, false) => pieces.next_power_of_two().min(lowest.max(64)),
        };
        let (across, down) = (pieces.div_ceil(width), lines.div_ceil(u64::from(REPACK_PIECES) / width));
        // Two copies share one grid.
        let patches = (across * down).checked_mul(batch_count as u64).filter(|&patches| patches < 1 << 30);
        let bytes = matrix_bytes.checked_mul(batch_count as u64).filter(|&bytes| bytes < 1 << 40);
        let (patches, bytes) =
            patches.zip(bytes).ok_or(Refusal::Limit("an operand is too large to repack; align it"))?;
        let copy = OperandCopy {
            source_end: source.shape.span() as u64 * element_bytes,
            source_pitch: source.pitch_bytes(),
            source_batch_stride: source.batch_stride_bytes(),
            target_pitch: pitch,
            target_batch_stride: matrix_bytes,
            line_bytes: source.line_bytes(),
            lines: lines as u32,
            transposed_bytes: if transposes { source.element_bytes() } else { 0 },
            element_bytes: if by_elements { source.element_bytes() } else { 0 },
            writes_limbs: writes_limbs.into(),
            is_complex: stored.is_complex().into(),
            conjugates: (writes_limbs && source.is_conjugated).into(),
            is_hermitian: triangle.is_hermitian.into(),
            expands: expands.into(),
            unused: triangle.unused,
            uses_heads: (triangle.upper == (source.shape.layout == Layout::Column)).into(),
            reach: triangle.reach,
            width_log2: width.ilog2(),
            patches_across: Divisor::new(across as u32),
            patches_down: Divisor::new(down as u32),
            patches: patches as u32,
            ..OperandCopy::default()
        };
        Ok(Self { source, target, bytes: bytes.next_multiple_of(CACHE_LINE_BYTES), way: Way::Plain, copy })
    }

    /// Makes the copy of a complex matrix one that a kernel conjugates or not, as asked, and that may have alpha in it.
    pub fn restated(mut self, is_conjugated: bool, takes_alpha: bool) -> Self {
        self.copy.conjugates = (self.target.is_conjugated != is_conjugated).into();
        (self.target.is_conjugated, self.copy.scales) = (is_conjugated, takes_alpha.into());
        self
    }

    pub fn takes_alpha(&self) -> bool {
        self.copy.scales > 0
    }

    /// Plans a copy of a 16-bit B, which is not empty, into columns that have the order of A's k.
    pub fn reordered(source: Operand) -> Result<Self, Refusal> {
        let Shape { rows, columns, batch_count, batch_stride, .. } = source.shape;
        let shape = Shape::new(rows, columns, Layout::Column).batched(batch_count, batch_stride);
        let plain = Self::new(Operand { shape, ..source }, Layout::Column)?;
        let across = plain.copy.line_bytes.div_ceil(16 * u64::from(REPACK_PIECES));
        let patches = (across * columns as u64).checked_mul(batch_count as u64).filter(|&patches| patches < 1 << 30);
        let patches = patches.ok_or(Refusal::Limit("a has too many rows to reorder at once; make several calls"))?;
        let [source_step, source_pitch] = <[_; 2]>::from(source.shape.strides()).map(|stride| 2 * stride as u64);
        let copy = OperandCopy {
            source_step,
            source_pitch,
            width_log2: REPACK_PIECES.ilog2(),
            patches_across: Divisor::new(across as u32),
            patches_down: Divisor::new(columns as u32),
            patches: patches as u32,
            ..plain.copy
        };
        Ok(Self { source, way: Way::Reordered, copy, ..plain })
    }

    /// Plans a copy into `layout` in which pairs that lie `distance` apart are neighbours. `source` is A or B, as `side`
    /// says, and `up` its second half if that lies elsewhere.
    pub fn interleaved(
        source: Operand,
        up: Option<Operand>,
        layout: Layout,
        side: usize,
        distance: usize,
    ) -> Result<Self, Refusal> {
        let (Shape { rows, columns, batch_count, .. }, distance) = (source.shape, distance as u32);
        let way = Way::Interleaved(if up.is_some() { 0 } else { distance });
        if let Some(patch) = source.format.side_data.map(Patch::of) {
            let matrix_bytes = patch.matrix_bytes(rows, columns);
            let bytes = matrix_bytes.checked_mul(batch_count).filter(|&bytes| bytes < 1 << 40);
            let bytes =
                bytes.ok_or(Refusal::Limit("the weights are too large to interleave; make several calls"))? as u64;
            let shape = source.shape.batched(batch_count, if batch_count > 1 { matrix_bytes } else { 0 });
            return Ok(Self { source, target: Operand { shape, ..source }, bytes, way, copy: OperandCopy::default() });
        }
        let shape = Shape::new(rows, columns, layout).batched(batch_count, source.shape.batch_stride);
        let plain = Self::new(Operand { shape, ..source }, layout)?;
        let halves = [source, up.unwrap_or(source)].map(|half| {
            let (shape, bytes) = (if side == 0 { half.shape.transposed() } else { half.shape }, half.element_bytes());
            let [row_stride, column_stride] =
                <[_; 2]>::from(shape.strides()).map(|stride| stride as u64 * u64::from(bytes));
            params::Matrix { address: 0, row_stride, column_stride, batch_stride: half.batch_stride_bytes() }
        });
        let copy = OperandCopy {
            halves,
            pair_run: Divisor::new(distance),
            interleaved_bytes: source.element_bytes(),
            pairs_are_lines: ((side == 0) == (layout == Layout::Row)).into(),
            ..plain.copy
        };
        Ok(Self { source, way, copy, ..plain })
    }

    /// Lines that are all the same need one copy.
    fn of_repeated_line(source: Operand) -> Result<Self, Refusal> {
        let Shape { rows, columns, layout, .. } = source.shape;
        let line = if layout == Layout::Row {
            Shape { rows: 1, ..source.shape }
        } else {
            Shape { columns: 1, ..source.shape }
        };
        let mut copy = Self::new(Operand { shape: line, ..source }, layout)?;
        copy.target.shape = Shape { rows, columns, leading_dimension: 0, ..copy.target.shape };
        Ok(copy)
    }

    /// What it does to the operand, as a participle or the like.
    pub fn deed(&self) -> &'static str {
        match (self.copy.unused, self.copy.transposed_bytes) {
            _ if self.way == Way::Reordered => "reordered",
            _ if self.way != Way::Plain => "interleaved",
            (UNUSED_NONE, _) if self.copy.writes_limbs > 0 => "in limbs",
            _ if self.takes_alpha() => "scaled",
            _ if self.copy.conjugates > 0 => "conjugated",
            (UNUSED_NONE, 0) => "repacked",
            (UNUSED_NONE, _) => "transposed",
            (UNUSED_MIRROR, _) => "mirrored",
            _ => "masked",
        }
    }

    /// The bytes that it reads and writes.
    pub fn traffic_bytes(&self) -> f64 {
        let passes = match self.copy.unused {
            // Single elements take about twice as long.
            _ if self.copy.interleaved_bytes > 0 => 4.0,
            UNUSED_NONE => 2.0,
            UNUSED_MIRROR => 1.5,
            _ => 1.0,
        };
        let growth = if self.copy.writes_limbs > 0 { self.target.bytes() - self.source.bytes() } else { 0.0 };
        passes * self.source.bytes() + growth
    }

    /// What the repack kernel has to do. That is nothing if the operand is packed.
    pub fn params(&self, Sources { own, up, order, alpha }: Sources, target: u64) -> OperandCopy {
        let mut copy = OperandCopy { source: own, source_end: own + self.copy.source_end, target, ..self.copy };
        if self.takes_alpha() {
            let sign = u64::from(self.target.is_conjugated) << (4 * self.target.element_bytes() - 1);
            copy.factor = [alpha[0], alpha[1] ^ sign];
        }
        match self.way {
            Way::Plain => {}
            Way::Reordered => copy.order = order,
            Way::Interleaved(distance) => {
                let second = if distance == 0 { up } else { own + u64::from(distance) * copy.halves[1].column_stride };
                (copy.halves[0].address, copy.halves[1].address) = (own, second);
            }
        }
        copy
    }

    /// What the packer has to do, and its blocks, if the operand is packed.
    pub fn packer_params(&self, Sources { own, up, .. }: Sources, target: u64) -> Option<(PackWeights, u32)> {
        let (Way::Interleaved(pair_distance), Some(side_data)) = (self.way, self.source.format.side_data) else {
            return None;
        };
        let params = PackWeights {
            halves: [own, if pair_distance == 0 { up } else { own }],
            pair_distance,
            patches: target,
            rows: self.source.shape.rows as u32,
            columns: self.source.shape.columns as u32,
            source: Source::Halves as u32,
            ..PackWeights::default()
        };
        Some((params, (self.bytes / u64::from(Patch::of(side_data).bytes)) as u32))
    }
}
