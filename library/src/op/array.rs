//! Batches whose matrices each have an address of their own.

use cudarc::driver::CudaStream;
use num_complex::Complex64;

use super::{Gemm, Operation, sealed};
use crate::error::ensure;
use crate::memory::{Memory, Uses};
use crate::problem::{Bindings, FULL_ALIGNMENT, Form, Operand, Problem};
use crate::shape::MAX_EXTENT;
use crate::{Buffer, Choice, DataType, Kernel, Matrix, MatrixMut, Result, Shape};

/// Matrices of one type and shape, whose addresses are in an array on the device.
#[derive(Clone)]
pub struct MatrixArray<'a> {
    addresses: Memory<'a>,
    count: usize,
    /// Any one of them, with no memory.
    matrix: Matrix<'a>,
}

impl<'a> MatrixArray<'a> {
    /// A matrix for each of `addresses`. `shape` is that of one.
    pub fn new(stream: &'a CudaStream, addresses: &'a impl Buffer<u64>, dtype: DataType, shape: Shape) -> Self {
        Self { addresses: Memory::shared(stream, addresses), ..Self::placeholder(addresses.len(), dtype, shape) }
    }

    /// The same for `count` addresses that lie at a device address. [`ArrayGemm::new`]'s caller vouches for those too.
    pub fn from_raw(addresses: u64, count: usize, dtype: DataType, shape: Shape) -> Self {
        Self { addresses: Memory::raw(addresses, u64::MAX), ..Self::placeholder(count, dtype, shape) }
    }

    /// A view of nothing, to plan with where there is no GPU.
    pub fn placeholder(count: usize, dtype: DataType, shape: Shape) -> Self {
        Self { addresses: Memory::PLACEHOLDER, count, matrix: Matrix::placeholder(dtype, shape) }
    }

    /// The same memory as the transposed matrices.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { matrix: self.matrix.transposed(), ..self }
    }

    /// As [`Matrix::conjugated`].
    #[must_use]
    pub fn conjugated(self) -> Self {
        Self { matrix: self.matrix.conjugated(), ..self }
    }

    fn check(&self, argument: &'static str, wanted: usize) -> Result<()> {
        let (count, address) = (self.count, self.addresses.address);
        let Shape { rows, columns, batch_count, .. } = self.matrix.shape;
        ensure!(batch_count == 1, argument, "its shape is a batch, but it must be that of one matrix");
        ensure!(count == wanted, argument, "it has {count} addresses, but d has {wanted}; give that many");
        ensure!(
            rows.max(columns).max(count) <= MAX_EXTENT,
            argument,
            "{count} of {rows} x {columns} is past the limit of {MAX_EXTENT} for each size; make several calls"
        );
        ensure!(address.is_multiple_of(8), argument, "its array's address {address:#x} is not a multiple of 8");
        Ok(())
    }
}

impl std::fmt::Debug for MatrixArray<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Matrix { dtype, shape, .. } = self.matrix;
        write!(f, "{} of {dtype} {shape:?}, listed at {:#x}", self.count, self.addresses.address)
    }
}

/// D = alpha · A·B + beta · D for each address of three arrays, as `cublasGemmBatchedEx` does it.
///
/// It needs the cargo feature `array`. The kernel reads the arrays when it runs, so the work before it may write them,
/// and a graph follows what they hold at each replay. A matrix may start at any element, though 16 bytes is faster.
///
/// ```
/// use falchion::{ArrayGemm, Handle, MatrixArray, Result};
///
/// /// # Safety
/// /// As for `ArrayGemm::new`.
/// unsafe fn subtract_each(handle: &Handle, [a, b, d]: [MatrixArray; 3]) -> Result<()> {
///     handle.run(&unsafe { ArrayGemm::new(a, b, d) }.alpha(-1.0).accumulate(1.0))
/// }
/// ```
#[doc(alias("GemmBatchedEx", "GemmArray", "pointer"))]
#[derive(Debug)]
#[must_use = "an `ArrayGemm` does nothing until a `Handle` runs it"]
pub struct ArrayGemm<'a> {
    arrays: [MatrixArray<'a>; 3],
    gemm: Gemm<'a>,
}

impl<'a> ArrayGemm<'a> {
    /// D = A·B for each.
    ///
    /// # Safety
    /// Whenever it runs, each array is readable, and each address in it is that of a matrix of its shape in the handle's
    /// context, aligned to the size of an element. Until that work has finished, nothing changes the arrays or the
    /// matrices of `a` and `b`, and nothing else uses those of `d`, which share no element.
    #[expect(unsafe_code)]
    pub unsafe fn new(a: MatrixArray<'a>, b: MatrixArray<'a>, d: MatrixArray<'a>) -> Self {
        Self { gemm: Gemm::new(a.matrix.clone(), b.matrix.clone(), MatrixMut(d.matrix.clone())), arrays: [a, b, d] }
    }

    /// Multiplies the product. It is an `f64`, or a `Complex64` if D is complex.
    pub fn alpha(self, alpha: impl Into<Complex64>) -> Self {
        Self { gemm: self.gemm.complex_alpha(alpha.into()), ..self }
    }

    /// Adds beta, which is likewise, times what D holds already.
    pub fn accumulate(self, beta: impl Into<Complex64>) -> Self {
        Self { gemm: self.gemm.complex_accumulate(beta.into()), ..self }
    }

    /// Pins the kernel, or other parts of the plan.
    pub fn choice(self, choice: Choice) -> Self {
        Self { gemm: self.gemm.choice(choice), ..self }
    }
}

const NAMES: [&str; 3] = ["a", "b", "d"];

impl Operation for ArrayGemm<'_> {}

impl sealed::Lower for ArrayGemm<'_> {
    fn problem(&self) -> Result<(Problem, Choice)> {
        let d = &self.arrays[2];
        self.arrays.iter().zip(NAMES).try_for_each(|(array, name)| array.check(name, d.count))?;
        ensure!(!d.matrix.is_conjugated, "d", "only a and b can be conjugated; conjugate both of those instead");
        let (one, choice) = self.gemm.problem_of_batch(1)?;
        // The planner sees the matrices aligned and one after another, however far that would reach.
        let batched = |operand: Operand| {
            let stride = operand.shape.span().next_multiple_of(FULL_ALIGNMENT.into()) as usize;
            Operand { shape: operand.shape.batched(d.count, if d.count == 1 { 0 } else { stride }), ..operand }
        };
        let ([a, b, d], c, batch_count) = ([one.a, one.b, one.d].map(batched), one.c.map(batched), d.count as u32);
        Ok((Problem { form: Form::Array, batch_count, a, b, c, d, ..one }, choice))
    }

    fn bind<'s>(&'s self, problem: &Problem, _: &Kernel, uses: &mut Uses<'s>) -> Result<Bindings> {
        let [a, b, d] = [0, 1, 2].map(|index| uses.admit(&self.arrays[index].addresses, NAMES[index]));
        let (a, b, d) = (a?, b?, d?);
        Ok(Bindings { a, b, c: d, d, ..self.gemm.epilogue.bind(problem.types, problem.k, None, uses)? })
    }
}
