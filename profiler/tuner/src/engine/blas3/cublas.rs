//! cuBLAS's `syrk`, `syr2k`, `trmm` and `symm`.
#![expect(unsafe_code, reason = "calls cuBLAS")]

use std::ffi::c_int as Int;

use falchion::{DataType, Diagonal, Fill, Kind, Layout, Side};

use super::Case;
use crate::engine::gemm::{Role, Source};
use crate::engine::gpu::Gpu;
use crate::engine::vendor::Status;
use crate::engine::vendor::cublas::{Context, Cublas, Math};
use crate::engine::workload::Baseline;
use crate::engine::{Bench, Error, Result};

/// A scalar's bits on the host, and a device address.
type Scalar = *const u64;
type Address = u64;

/// A signature. Each starts with four or more modes and sizes, and an operand is an address and a leading dimension.
macro_rules! routine {
    ($($parameter:ty),*) => { unsafe extern "C" fn(Context, Int, Int, Int, Int, $($parameter),*) -> Status };
}

type Syrk = routine!(Scalar, Address, Int, Scalar, Address, Int);
type Syr2kOrSymm = routine!(Scalar, Address, Int, Address, Int, Scalar, Address, Int);
type Trmm = routine!(Int, Int, Scalar, Address, Int, Address, Int, Address, Int);

fn refuse<T>(lack: &str) -> Result<T> {
    Err(Error::Unsupported(format!("cuBLAS {lack}")))
}

fn int(size: u64) -> Result<Int> {
    size.try_into().or_else(|_| refuse("takes sizes below 2^31"))
}

pub fn baseline<'s>(case: &Case, gpu: &Gpu) -> Result<Baseline<'s>> {
    let (routine, b_fits) = match case.kind {
        Kind::RankK => ("syrk", true),
        Kind::Rank2K => ("syr2k", case.b.layout == case.a.layout),
        Kind::Trmm => ("trmm", case.b.layout == case.d.layout || case.overwrites_b()),
        _ => ("symm", case.b.layout == case.d.layout),
    };
    if !b_fits {
        return refuse(&format!("has no {routine} for B's layout"));
    }
    if case.beta != 0.0 && case.c != Source::InPlace {
        return refuse("adds C only in place");
    }
    let name = format!("cublas{}{routine}", if case.d.dtype == DataType::F64 { 'D' } else { 'S' });
    let cublas = Cublas::new(gpu, if case.a.dtype == DataType::Tf32 { Math::Tf32 } else { Math::Default })?;
    let (case, symbol) = (case.clone(), format!("{name}_v2"));
    Ok(Baseline::new(name, move |bench, copy| {
        (0..case.batch_count).try_for_each(|batch| enqueue(&cublas, &symbol, &case, bench, copy, batch))
    }))
}

/// cuBLAS sees a row-major matrix as its transpose. With such a D, that turns the whole product round.
fn enqueue(cublas: &Cublas, symbol: &str, case: &Case, bench: &Bench, copy: usize, batch: u64) -> Result<()> {
    let operand = |role| {
        let found = bench.operand(role, copy).expect("each operand has a slot");
        Ok::<_, Error>((found.element([batch, 0, 0]).address, int(found.tensor.leading_dimension.max(1))?))
    };
    let b_role = match case.kind {
        Kind::RankK => Role::A,
        _ if case.overwrites_b() => Role::D,
        _ => Role::B,
    };
    let [(a, lda), (b, ldb), (d, ldd)] = [operand(Role::A)?, operand(b_role)?, operand(Role::D)?];
    let [a_turned, d_turned] = [case.a, case.d].map(|operand| operand.layout == Layout::Row);
    let fill = Int::from((case.fill == Fill::Upper) != if case.is_update() { d_turned } else { a_turned });
    let (side, unit) = (Int::from((case.side == Side::Right) != d_turned), Int::from(case.diagonal == Diagonal::Unit));
    let [rows, columns] = [int(case.size[0])?, int(case.size[1])?];
    let [m, n] = if d_turned { [columns, rows] } else { [rows, columns] };
    let bits =
        |value: f64| if case.d.dtype == DataType::F64 { value.to_bits() } else { (value as f32).to_bits().into() };
    let (alpha, beta, gpu) = (&bits(case.alpha), &bits(case.beta), bench.gpu());
    // SAFETY: the signatures are those of `cublas_api.h`, in which each mode is 0 or 1 as here. The scalars
    // are read before the call returns, and the operands are the bench's.
    unsafe {
        match case.kind {
            Kind::RankK => cublas.enqueue(gpu, symbol, |syrk: Syrk, handle| {
                syrk(handle, fill, a_turned.into(), rows, columns, alpha, a, lda, beta, d, ldd)
            }),
            Kind::Rank2K => cublas.enqueue(gpu, symbol, |syr2k: Syr2kOrSymm, handle| {
                syr2k(handle, fill, a_turned.into(), rows, columns, alpha, a, lda, b, ldb, beta, d, ldd)
            }),
            Kind::Trmm => cublas.enqueue(gpu, symbol, |trmm: Trmm, handle| {
                trmm(handle, side, fill, (a_turned != d_turned).into(), unit, m, n, alpha, a, lda, b, ldb, d, ldd)
            }),
            _ => cublas.enqueue(gpu, symbol, |symm: Syr2kOrSymm, handle| {
                symm(handle, side, fill, m, n, alpha, a, lda, b, ldb, beta, d, ldd)
            }),
        }
    }
}
