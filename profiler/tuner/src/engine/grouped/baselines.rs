//! The vendor's two ways: a loop of cuBLASLt calls, and cuBLAS's grouped call. Both leave out empty groups.
#![expect(unsafe_code, reason = "calls cuBLAS")]

use std::cell::Cell;
use std::ffi::c_int;
use std::rc::Rc;

use cudarc::cublaslt::sys::{cublasComputeType_t, cudaDataType_t};
use falchion::Layout;

use super::{Group, Place};
use crate::engine::gemm::cublaslt::{Product, data_type};
use crate::engine::gemm::{Epilogue, Role, Source};
use crate::engine::measure::Contender;
use crate::engine::tensor::DeviceTensor;
use crate::engine::vendor::Status;
use crate::engine::vendor::cublas::{Context, Cublas, Math};
use crate::engine::workload::Baseline;
use crate::engine::{Bench, Error, Result};

const GROUPED: &str = "cublasGemmGroupedBatchedEx";

/// Arrays of pointers are on the device, and the others on the host.
type Grouped = unsafe extern "C" fn(
    handle: Context,
    transposes_a: *const c_int,
    transposes_b: *const c_int,
    m: *const c_int,
    n: *const c_int,
    k: *const c_int,
    alphas: *const f32,
    a: *const u64,
    a_type: cudaDataType_t,
    lda: *const c_int,
    b: *const u64,
    b_type: cudaDataType_t,
    ldb: *const c_int,
    betas: *const f32,
    c: *const u64,
    c_type: cudaDataType_t,
    ldc: *const c_int,
    groups: c_int,
    group_sizes: *const c_int,
    compute_type: cublasComputeType_t,
) -> Status;

pub fn all<'s>(mut groups: Vec<Group>, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
    groups.retain(|group| group.case.output().elements() > 0);
    if groups.is_empty() {
        return Err(Error::Unsupported("cuBLAS has no work to do on empty groups".into()));
    }
    let groups: Rc<[Group]> = groups.into();
    let mut baselines = vec![looped(groups.clone(), bench), grouped(&groups, bench)];
    if baselines.iter().any(Result::is_ok) {
        baselines.retain(|baseline| !matches!(baseline, Err(Error::Unsupported(_))));
    }
    baselines.into_iter().collect()
}

impl Group {
    /// An operand in one of the bench's copies. For a call in place, C is D.
    fn in_copy(&self, role: Role, bench: &Bench, copy: usize) -> Option<DeviceTensor> {
        let role = if role == Role::C && self.case.c == Source::InPlace { Role::D } else { role };
        self.operand(role, &|role| bench.operand(role, copy))
    }

    /// The fastest of the product's algorithms. Calls take a stack's weights in turn, or they would stay in the L2.
    fn fastest(&self, product: &Product, all: &[Group], bench: &Bench) -> Result<usize> {
        let calls = &Cell::new(0);
        let contender = |algorithm| {
            Contender::new("cublasLtMatmul", move |copy| {
                let other = &all[calls.replace(calls.get() + 1) % all.len()];
                let owner = |role| if role == Role::B && matches!(self.place, Place::Rows(_)) { other } else { self };
                product.enqueue(bench.gpu(), algorithm, &|role| owner(role).in_copy(role, bench, copy))
            })
        };
        let mut usable = Vec::new();
        for (algorithm, contender) in (0..product.algorithms.len()).map(contender).enumerate() {
            match contender.enqueue(0) {
                Err(Error::Unsupported(_)) => {}
                outcome => usable.push(outcome.map(|()| (algorithm, contender))?),
            }
        }
        let contenders: Vec<_> = usable.iter().map(|(_, contender)| contender).collect();
        Ok(if usable.is_empty() { 0 } else { usable[bench.screen(&contenders, 1)?[0].0].0 })
    }
}

/// Each group with the fastest algorithm for its size.
fn looped<'s>(groups: Rc<[Group]>, bench: &Bench<'s>) -> Result<Baseline<'s>> {
    let mut calls: Vec<(Product, usize)> = Vec::new();
    for group in &*groups {
        let locate = |role| group.in_copy(role, bench, 0);
        let product = Product::new(bench.session().cublaslt()?, &group.case, &locate)?;
        let alike = groups.iter().zip(&calls).find(|(earlier, (other, _))| {
            earlier.case == group.case
                && other.algorithms.iter().map(|it| it.data).eq(product.algorithms.iter().map(|it| it.data))
        });
        let algorithm = alike.map_or_else(|| group.fastest(&product, &groups, bench), |(_, call)| Ok(call.1))?;
        calls.push((product, algorithm));
    }
    Ok(Baseline::new("cublasLtMatmul", move |bench, copy| {
        groups.iter().zip(&calls).try_for_each(|(group, (product, algorithm))| {
            product.enqueue(bench.gpu(), *algorithm, &|role| group.in_copy(role, bench, copy))
        })
    }))
}

/// cuBLAS is column-major, so a row-major D is computed as its transpose, Bᵀ·Aᵀ.
fn grouped<'s>(groups: &[Group], bench: &Bench<'s>) -> Result<Baseline<'s>> {
    let lacks = |what| Error::Unsupported(format!("{GROUPED} has no {what}"));
    let is_bare = |Group { case, .. }: &Group| {
        case.epilogue == Epilogue::default()
            && (case.beta == 0.0 || case.c == Source::InPlace)
            && case.a.dtype.bytes() == 2
    };
    if !groups.iter().all(is_bare) {
        return Err(lacks("epilogue, separate C or 8-bit inputs"));
    }
    let matrices = |group: &Group, copy| {
        let roles =
            if group.case.d.layout == Layout::Row { [Role::B, Role::A, Role::D] } else { [Role::A, Role::B, Role::D] };
        roles.map(|role| group.in_copy(role, bench, copy).expect("every product has these"))
    };
    let mut numbers: [Vec<c_int>; 9] = Default::default();
    for group in groups {
        let [a, b, d] = matrices(group, 0).map(|matrix| matrix.tensor);
        let [a_transposed, b_transposed] = [a, b].map(|input| u64::from(input.layout != d.layout));
        let [lda, ldb, ldd] = [a, b, d].map(|matrix| matrix.leading_dimension.max(1));
        let own = [a_transposed, b_transposed, d.line_length(), d.lines(), group.case.k, lda, ldb, ldd, 1];
        for (array, number) in numbers.iter_mut().zip(own) {
            array.push(number.try_into().map_err(|_| lacks("sizes past 2^31"))?);
        }
    }
    let addresses = |copy, operand: usize| groups.iter().map(move |group| matrices(group, copy)[operand].address);
    let all: Vec<_> = (0..3 * bench.copies()).flat_map(|array| addresses(array / 3, array % 3)).collect();
    // It cannot see the pointers, so it takes them to be aligned, and faults if they are not.
    if !all.iter().all(|address| address.is_multiple_of(16)) {
        return Err(lacks("matrices that start off a 16-byte boundary"));
    }
    let (pointers, count) = (bench.gpu().upload(&all)?, groups.len());
    let scalars = |scalar: fn(&Group) -> f64| groups.iter().map(|group| scalar(group) as f32).collect::<Vec<_>>();
    let (alphas, betas) = (scalars(|group| group.case.alpha), scalars(|group| group.case.beta));
    let (input, output) = (data_type(groups[0].case.a.dtype)?, data_type(groups[0].case.d.dtype)?);
    let cublas = Cublas::new(bench.gpu(), Math::Default)?;

    Ok(Baseline::new(GROUPED, move |bench, copy| {
        let [op_a, op_b, m, n, k, lda, ldb, ldd, sizes] = numbers.each_ref().map(|array| array.as_ptr());
        let [a, b, d] = [0, 1, 2]
            .map(|operand| (pointers.region().address as *const u64).wrapping_add((3 * copy + operand) * count));
        let (alphas, betas, compute) = (alphas.as_ptr(), betas.as_ptr(), cublasComputeType_t::CUBLAS_COMPUTE_32F);
        // SAFETY: the signature is that of `cublas_api.h`, each array has an entry for each group, and they live as
        // long as the baseline.
        unsafe {
            cublas.enqueue(bench.gpu(), GROUPED, |call: Grouped, handle| {
                call(
                    handle,
                    op_a,
                    op_b,
                    m,
                    n,
                    k,
                    alphas,
                    a,
                    input,
                    lda,
                    b,
                    input,
                    ldb,
                    betas,
                    d,
                    output,
                    ldd,
                    count as c_int,
                    sizes,
                    compute,
                )
            })
        }
    }))
}
