//! The parameters of GEMM kernels and their helpers, which every other kind builds on.

use super::Gather;

/// The units that a block of the repack kernel moves when it unfolds a tensor.
pub const UNFOLDING_UNITS: u32 = 2048;
/// The most warps of the split-K reduction kernel that share a fragment's partial sums.
pub const REDUCTION_TEAM: u32 = 16;
/// The 32-bit partial sums that such a warp loads at once.
pub const REDUCTION_IN_FLIGHT: u32 = 18;
/// The vectors that an epilogue can read.
pub const EPILOGUE_VECTORS: usize = 4;
/// The scalars that a custom epilogue can read besides alpha and beta.
pub const EPILOGUE_SCALARS: usize = 4;
/// The matrices that it can read and write besides C and D.
pub const EPILOGUE_MATRICES: usize = 6;

constants! {
    /// The names and values of the constants that every kernel shares with the host.
    CONSTANTS:
    /// The built-in epilogue's slot for A's scale.
    VECTOR_SCALE_A = 0;
    /// Its slot for B's scale.
    VECTOR_SCALE_B = 1;
    /// Its slot for the bias.
    VECTOR_BIAS = 2;
    /// Its slot for the scale of the result.
    VECTOR_SCALE_D = 3;
    /// `Vector::along`: one value for the whole matrix.
    ALONG_NOTHING = 0;
    /// `Vector::along`: one value per row.
    ALONG_ROWS = 1;
    /// `Vector::along`: one value per column.
    ALONG_COLUMNS = 2;
    /// `Epilogue::activation`: none.
    ACTIVATION_NONE = 0;
    /// `Epilogue::activation`: max(x, 0).
    ACTIVATION_RELU = 1;
    /// `Epilogue::activation`: GELU in its tanh form.
    ACTIVATION_GELU = 2;
    /// `Epilogue::activation`: x / (1 + exp(-x)).
    ACTIVATION_SILU = 3;
    /// `Epilogue::activation`: exact GELU.
    ACTIVATION_GELU_ERF = 4;
    /// `Epilogue::flags`: the result is the bare sum.
    FLAG_PLAIN = 1;
    /// `Epilogue::flags`: C is read.
    FLAG_READS_C = 2;
    /// `Epilogue::flags`: C is added after the activation.
    FLAG_RESIDUAL = 4;
    /// `Epilogue::flags`: A or B has a scale.
    FLAG_SCALED = 8;
    /// `Epilogue::flags`: C lies as D does, in lines that start and end on 16 bytes.
    FLAG_C_ALIGNED = 16;
    /// `Epilogue::flags`: D's lines start and end on 16 bytes.
    FLAG_D_ALIGNED = 32;
    /// `Epilogue::flags`: D is row-major, and each even column is aligned to two elements.
    FLAG_D_IN_PAIRS = 64;
    /// `Epilogue::flags`: there is at most alpha, single scales of A and B, a bias and an activation.
    FLAG_LIGHT = 128;
    /// `Epilogue::flags`: D is too large to stay in the L2, and should leave it first.
    FLAG_D_EVICT_FIRST = 256;
    /// `Epilogue::flags`: the triangle of a BLAS-3 operation, in D or in an operand, is the upper one.
    FLAG_UPPER = 512;
    /// `Epilogue::flags`: the kernel's rows are the caller's columns.
    FLAG_SWAPPED = 1024;
    /// `Epilogue::flags`: each pair gives one element of D, the first's activation times the second.
    FLAG_GATED = 2048;
    /// `Epilogue::flags`: there is nothing to that but GELU's tanh form or SiLU.
    FLAG_BARE_GATE = 4096;
    /// `Epilogue::flags`: a gate's vectors have all the firsts of the pairs, and then all the seconds.
    FLAG_HALVES = 8192;
    /// `Epilogue::flags`: the loader has to bring the two lines of each pair together.
    FLAG_INTERLEAVES = 16384;
    /// `Epilogue::flags`: it brings the second before the first.
    FLAG_REVERSED = 32768;
    /// `Epilogue::flags`: the kernel stores its results as fp8 with block scales, in place of D.
    FLAG_QUANTISES = 65536;
    /// The slot of `Epilogue::matrices` that then gets the fp8.
    MATRIX_CODES = 0;
    /// The one that gets the scales.
    MATRIX_SCALES = 1;
    /// `OperandCopy::unused`: every element of the source is used.
    UNUSED_NONE = 0;
    /// `OperandCopy::unused`: one triangle is, and the other becomes zeros.
    UNUSED_ZEROS = 1;
    /// `OperandCopy::unused`: the same, and the diagonal becomes ones.
    UNUSED_UNIT = 2;
    /// `OperandCopy::unused`: one triangle is, and the other becomes its mirror image.
    UNUSED_MIRROR = 3;
    /// Threads in a block of the split-K reduction kernel.
    REDUCTION_THREADS = 128;
    /// Threads in a block of the repack kernel.
    REPACK_THREADS = 256;
    /// The 16-byte pieces that a block of the repack kernel moves.
    REPACK_PIECES = 1024;
}

params! {
    /// An opaque `CUtensorMap`.
    #[repr(align(128))]
    struct TensorMap {
        /// Written by the driver.
        opaque: [u64; 16],
    }

    /// Divides any number below 2^31 by a multiplication and a shift.
    struct Divisor {
        /// What is divided by.
        value: u32,
        /// ceil(2^shift / value).
        multiplier: u32,
        /// 31 + ceil(log2(value)).
        shift: u32,
    }

    /// The order of tiles: bands of a few tiles' height, each walked across before the next.
    struct Raster {
        /// Tiles in one matrix of the batch.
        matrix_tiles: Divisor,
        /// Tiles in a full band.
        band_tiles: Divisor,
        /// The height of a full band.
        band_height: Divisor,
        /// The height of the band that is left over.
        last_height: Divisor,
        /// How many bands are full.
        full_bands: u32,
        /// 1 if a band's height runs along n, 0 if along m.
        transposed: u32,
    }

    /// The work of a launch: whole tiles, then even slices of the remaining tiles' k-tiles.
    struct Schedule {
        /// The order of tiles.
        raster: Raster,
        /// The k-tiles of a tile.
        k_tiles: Divisor,
        /// How many slices there are, or in a grouped product those of each tile; 1 if there are none.
        slices: Divisor,
        /// The k-tiles of all split tiles, divided by the slices.
        slice_k_tiles: u32,
        /// The remainder of that division.
        extra_k_tiles: u32,
        /// Tiles that are not split.
        whole_tiles: u32,
        /// Whole tiles plus slices.
        items: u32,
        /// The items in a wave.
        wave_items: Divisor,
        /// 1 if a cluster that has ended its own items takes those of others.
        steals: u32,
    }

    /// Where clusters meet: to add the partial sums of split tiles, and to steal items.
    struct Partials {
        /// Address of the partial sums.
        slots: u64,
        /// Address of zeroed arrival counts, or 0 if the split-K reduction kernel adds them.
        counters: u64,
        /// Address of a zeroed counter for each cluster and one more, if they steal.
        claims: u64,
        /// What each tile adds to a slot's number: 1, and the slices of it that other launches write.
        tile_slots: u32,
    }

    /// A batch of matrices in global memory. Strides are in elements.
    struct Matrix {
        /// Address of the first element.
        address: u64,
        /// From one row to the next.
        row_stride: u64,
        /// From one column to the next.
        column_stride: u64,
        /// From one matrix to the next.
        batch_stride: u64,
    }

    /// Values that are broadcast over D.
    struct Vector {
        /// Address of the first value, or 0 if there is no vector.
        address: u64,
        /// Elements from one matrix's vector to the next.
        batch_stride: u64,
        /// An ALONG_ constant.
        along: u32,
        /// 1 if the values are f32, 0 if they have D's type.
        is_f32: u32,
    }

    /// What turns accumulators into D. Scalars are the bits of the type that the epilogue computes in.
    struct Epilogue {
        /// Rows of D.
        m: u32,
        /// Columns of D.
        n: u32,
        /// FLAG_ constants.
        flags: u32,
        /// An ACTIVATION_ constant.
        activation: u32,
        /// The result.
        d: Matrix,
        /// Multiplies the sum.
        alpha: u64,
        /// Multiplies C.
        beta: u64,
        /// The source.
        c: Matrix,
        /// The VECTOR_ slots, or a custom epilogue's vectors.
        vectors: [Vector; EPILOGUE_VECTORS],
        /// A custom epilogue's scalars.
        scalars: [u64; EPILOGUE_SCALARS],
        /// Its matrices and outputs. A reduction's is that of its parts.
        matrices: [Matrix; EPILOGUE_MATRICES],
        /// What each matrix of the batch adds to its row index, and to its column index.
        index_steps: [u32; 2],
    }

    /// How TMA reads an operand.
    struct OperandLoads {
        /// From one matrix of the batch to the next, along the map's last axis.
        batch_step: u32,
        /// 1 if it is read once, and so should leave the L2 before anything else.
        evict_first: u32,
        /// The k-tiles of a cluster's first tile that are prefetched into the L2 before the previous grid has ended.
        prefetch_k_tiles: u32,
        /// The clusters that read each tile of it.
        readers: u32,
    }

    /// The parameters of a kernel that is fed by TMA.
    struct TmaGemm {
        /// The maps of A: for whole boxes, and for the lines that are left over at its edge.
        a_maps: [TensorMap; 2],
        /// The same of B.
        b_maps: [TensorMap; 2],
        /// The map of C.
        c_map: TensorMap,
        /// The map of D.
        d_map: TensorMap,
        /// The work.
        schedule: Schedule,
        /// How A is read.
        a: OperandLoads,
        /// How B is read.
        b: OperandLoads,
        /// How far beyond its loads a producer prefetches into the L2, if at all.
        ahead_k_tiles: u32,
        /// Keeps what follows aligned.
        padding: u32,
        /// The epilogue.
        epilogue: Epilogue,
        /// Where split tiles meet.
        partials: Partials,
    }

    /// The parameters of a kernel that computes its own addresses.
    struct CpAsyncGemm {
        /// A, m x k.
        a: Matrix,
        /// B, k x n.
        b: Matrix,
        /// The length of the sum.
        k: u64,
        /// The bytes from the first line of a pair to the second, if the loader interleaves them.
        pair_gap: u64,
        /// The work.
        schedule: Schedule,
        /// The epilogue.
        epilogue: Epilogue,
        /// Where split tiles meet.
        partials: Partials,
    }

    /// The parameters of the kernel that adds partial sums and applies the epilogue.
    struct SplitKReduction {
        /// The order of tiles in the launch that wrote the partial sums.
        raster: Raster,
        /// Fragments of 16 x 8 across a cluster's tile.
        fragments_across: u32,
        /// Fragments down a cluster's tile.
        fragments_down: u32,
        /// How many tiles there are.
        tiles: u32,
        /// Slices of each tile; with none, every sum is zero.
        slices: u32,
        /// The slices that one warp adds. If they are not all, a block has a warp for each run.
        run: u32,
        /// Address of the partial sums.
        partials: u64,
        /// The epilogue.
        epilogue: Epilogue,
    }

    /// One operand's copy into aligned memory. Lengths and strides are in bytes.
    struct OperandCopy {
        /// Address of the first line.
        source: u64,
        /// Address just past the last element.
        source_end: u64,
        /// From one source line to the next.
        source_pitch: u64,
        /// From one source matrix to the next.
        source_batch_stride: u64,
        /// Address of the copy, a multiple of 16.
        target: u64,
        /// From one line of the copy to the next, a multiple of 16.
        target_pitch: u64,
        /// From one matrix of the copy to the next, a multiple of 16.
        target_batch_stride: u64,
        /// The length of a source line.
        line_bytes: u64,
        /// Address of the 32-bit place in the source's line of each element of the copy's, or 0.
        order: u64,
        /// From one element of such a line to the next.
        source_step: u64,
        /// If the copy interleaves pairs, the firsts and the seconds. Their rows run along k, and their strides are in bytes.
        halves: [Matrix; 2],
        /// The pairs in each run of those, which a run of the other half follows.
        pair_run: Divisor,
        /// The size of an element if it interleaves, otherwise 0.
        interleaved_bytes: u32,
        /// 1 if the pairs are lines of the copy, 0 if they lie along them.
        pairs_are_lines: u32,
        /// Lines in a source matrix.
        lines: u32,
        /// The size of an element if the copy transposes, otherwise 0.
        transposed_bytes: u32,
        /// The size of an element if the copy moves them one at a time, otherwise 0.
        element_bytes: u32,
        /// 1 if it then writes each f32 as its limbs.
        writes_limbs: u32,
        /// 1 if the elements are complex. They then always go one at a time.
        is_complex: u32,
        /// 1 if it conjugates them.
        conjugates: u32,
        /// 1 if the mirror image is conjugated, and the diagonal real.
        is_hermitian: u32,
        /// 1 if it multiplies them by `factor`.
        scales: u32,
        /// The bits of a real part and an imaginary one.
        factor: [u64; 2],
        /// 1 if each line of limbs becomes two: the factors of a product's real part, and those of its imaginary part.
        expands: u32,
        /// An UNUSED_ constant. Any but UNUSED_NONE goes by the element.
        unused: u32,
        /// 1 if each line is used up to the diagonal, 0 if from there on.
        uses_heads: u32,
        /// How far past the diagonal a kernel reads the copy's zeros.
        reach: u32,
        /// The logarithm of a patch's width in pieces: 4 if it goes by the element, or else 3 if it is transposed.
        width_log2: u32,
        /// Patches along a line.
        patches_across: Divisor,
        /// Patches down a matrix.
        patches_down: Divisor,
        /// All patches; each is one block's work.
        patches: u32,
    }

    /// A copy between a convolution's input and the matrix that has a row for each window.
    struct Unfolding {
        /// Address of the tensor.
        tensor: u64,
        /// Address of the matrix.
        matrix: u64,
        /// Bytes from one of its rows to the next.
        pitch: u64,
        /// Its rows and columns in the tensor.
        windows: Gather,
        /// The size of an element.
        element_bytes: u32,
        /// The bytes that are adjacent and aligned in both, up to 16.
        unit_bytes: u32,
        /// The logarithm of a patch's width in those.
        width_log2: u32,
        /// Patches along a row. Each is one block's work.
        patches_across: Divisor,
        /// 1 if it is the tensor that is written.
        folds: u32,
    }

    /// The parameters of the repack kernel.
    struct Repack {
        /// The copies; an unused one has no patches.
        copies: [OperandCopy; 2],
        /// What any further blocks do.
        unfolding: Unfolding,
    }
}

impl TmaGemm {
    /// Its maps, in the order of their fields.
    pub fn maps(&mut self) -> Vec<&mut TensorMap> {
        self.a_maps.iter_mut().chain(&mut self.b_maps).chain([&mut self.c_map, &mut self.d_map]).collect()
    }
}

impl Divisor {
    /// The divisor for `value`, which is at least 1 and at most 2^31.
    pub fn new(value: u32) -> Self {
        let shift = 31 + value.next_power_of_two().trailing_zeros();
        Self { value, multiplier: (1_u64 << shift).div_ceil(u64::from(value)) as u32, shift }
    }

    /// `dividend / value`, computed as kernels do.
    pub fn divide(self, dividend: u32) -> u32 {
        ((u64::from(dividend) * u64::from(self.multiplier)) >> self.shift) as u32
    }
}
