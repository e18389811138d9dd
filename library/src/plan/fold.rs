//! An epilogue's reductions. The product writes their parts to the workspace, and the fold kernel ends them.

use falchion_core::params::{FOLD_THREADS, FOLD_TYPES, Fold, Matrix};
use falchion_core::{Axis, EpilogueMatrix, Helper, Reduction};

use super::{Arguments, Launch, Plan};
use crate::Split;
use crate::problem::{Bindings, Form};

/// The rows of a part.
const PART_ROWS: u32 = 16;
/// A thread folds up to this many parts. More are folded in chunks first, by one more launch.
const THREAD_PARTS: u64 = 64;
const CHUNK_THREAD_PARTS: u64 = 16;
/// Beyond this many, each block takes several tasks.
const MAX_BLOCKS: u64 = 1 << 20;

/// Takes room for `count` values of `bytes`.
fn take(free: &mut u64, count: u64, bytes: u32) -> u64 {
    let start = *free;
    *free = start.saturating_add(count.saturating_mul(bytes.into()).min(1 << 60).next_multiple_of(128));
    start
}

impl Plan {
    /// How many groups there are, if its product is a stack of them.
    fn stacked_groups(&self) -> Option<u32> {
        matches!(&self.fit.problem.form, Form::Grouped(groups) if !groups.is_listed())
            .then_some(self.fit.problem.batch_count)
    }

    /// Points `matrix`, which is `output`'s, at room for its parts, and gives what folds those into it.
    fn fold(&self, output: &EpilogueMatrix, matrix: &mut Matrix, ends: u64, free: &mut u64) -> Vec<Fold> {
        let (instance, problem) = (self.kernel.instance(), &self.fit.problem);
        let Some((reduction, axis)) = output.reduction else { return Vec::new() };
        let by_reduction_kernel = matches!(self.tiling.split, Split::Parallel(_)) || !self.multiplies();
        let part_columns = if by_reduction_kernel { 8 } else { instance.tile.n / instance.warps.n };
        let groups = self.stacked_groups().filter(|_| !problem.is_empty()).unwrap_or(0);
        let [down, across] = [problem.m.div_ceil(PART_ROWS), problem.n.div_ceil(part_columns) + groups].map(u64::from);

        // The results, the parts of each that a column of parts has, and the strides that the product writes by.
        let (m, n) = if self.fit.swapped { (problem.n, problem.m) } else { (problem.m, problem.n) };
        let (rows, columns) = output.size(m as usize, n as usize);
        let (count, per_row) = ((rows * columns) as u64, axis.map(|axis| (axis == Axis::PerRow) != self.fit.swapped));
        let (parts, tile_rows, [row_stride, column_stride]) = match per_row {
            Some(true) => (across, 1, [1, count]),
            Some(false) => (down, 0, [count, 1]),
            None => (down * across, down, [1, down]),
        };
        let results_stride = if per_row == Some(true) { matrix.row_stride } else { matrix.column_stride };
        let target = Matrix { column_stride: results_stride, ..*matrix };
        // A stack's groups share one matrix of parts, and one of results that follow its columns.
        let is_stacked = self.stacked_groups().is_some();
        let batch_count =
            if is_stacked && per_row == Some(false) { problem.batch_count.min(1) } else { problem.batch_count };
        let (matrices, bytes) = (if is_stacked { 1 } else { batch_count }, instance.types.epilogue_type().bytes());
        let address = take(free, (parts * count).saturating_mul(matrices.into()), bytes);
        let batch_stride = if is_stacked { 0 } else { parts * count };
        *matrix = Matrix { address, row_stride, column_stride, batch_stride };

        let type_of = |dtype| FOLD_TYPES.iter().position(|&own| own == dtype).unwrap_or(0) as u32;
        let last = Fold {
            parts: Matrix { address, row_stride: count, column_stride: 1, batch_stride },
            target,
            rows: parts,
            ends: if groups > 0 { ends } else { 0 },
            columns: count as u32,
            batch_count,
            chunks: 1,
            width: count.next_power_of_two().min(32) as u32,
            reduction: Reduction::ALL.iter().position(|&own| own == reduction).unwrap_or(0) as u32,
            target_type: type_of(output.dtype.unwrap_or(instance.types.d)),
            groups,
            tile_rows: if groups > 0 { tile_rows as u32 } else { 0 },
            tile_columns: part_columns,
        };
        let (mut all, turns) = (vec![last], u64::from(FOLD_THREADS / last.width));
        while let Some(last) = all.pop_if(|last| last.rows > turns * THREAD_PARTS && last.tile_rows == 0) {
            let chunks = last.rows.div_ceil(turns * CHUNK_THREAD_PARTS);
            let address = take(free, (chunks * count).saturating_mul(batch_count.into()), bytes);
            let between = Matrix { address, row_stride: count, column_stride: 1, batch_stride: chunks * count };
            let target_type = type_of(instance.types.epilogue_type());
            all.push(Fold { target: between, chunks: chunks as u32, target_type, ..last });
            all.push(Fold { parts: between, rows: chunks, ..last });
        }
        all
    }

    /// The same for every output. A stack's room starts with the ends of its groups, which the product finds.
    fn folds(&self, matrices: &mut [Matrix], free: &mut u64) -> Vec<Fold> {
        let Some(own) = self.kernel.instance().epilogue.as_ref().filter(|own| own.reduces()) else { return Vec::new() };
        let ends = take(free, self.stacked_groups().unwrap_or(0).into(), 4);
        own.all_matrices().zip(matrices).flat_map(|(output, matrix)| self.fold(output, matrix, ends, free)).collect()
    }

    /// The workspace that its reductions need.
    pub(crate) fn fold_bytes(&self) -> u64 {
        let mut bytes = 0;
        self.folds(&mut [Matrix::default(); falchion_core::params::EPILOGUE_MATRICES], &mut bytes);
        bytes
    }

    /// Gives its reductions the workspace from `free` on, and the launches that follow the product. `bindings` are in
    /// the kernel's terms.
    pub(crate) fn fold_launches(&self, bindings: &mut Bindings, free: &mut u64) -> Vec<Launch> {
        let launch = |fold: Fold| {
            let tasks =
                u64::from(fold.batch_count) * u64::from(fold.chunks) * u64::from(fold.columns.div_ceil(fold.width));
            let binary = self.kernel.helper(Helper::Fold).filter(|_| tasks > 0)?;
            Some(self.launch(binary, tasks.min(MAX_BLOCKS) as u32, FOLD_THREADS, Arguments::new(fold)))
        };
        self.folds(&mut bindings.matrices, free).into_iter().filter_map(launch).collect()
    }
}
