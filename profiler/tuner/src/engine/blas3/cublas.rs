//! cuBLAS's `syrk`, `syr2k`, `trmm` and `symm`, and their Hermitian forms.
#![expect(unsafe_code, reason = "calls cuBLAS")]

use std::ffi::c_int as Int;

use falchion::{DataType, Diagonal, Fill, Kind, Layout, Side};

use super::Case;
use crate::engine::gemm::{Role, Source};
use crate::engine::gpu::Gpu;
use crate::engine::vendor::Status;
use crate::engine::vendor::cublas::{Context, Cublas, Math, Scalar, int, operation, refuse, scalar_bits};
use crate::engine::workload::Baseline;
use crate::engine::{Bench, Error, Result};

/// On the device.
type Address = u64;

/// A signature. Each starts with four or more modes and sizes, and an operand is an address and a leading dimension.
macro_rules! routine {
    ($($parameter:ty),*) => { unsafe extern "C" fn(Context, Int, Int, Int, Int, $($parameter),*) -> Status };
}

type Syrk = routine!(Scalar, Address, Int, Scalar, Address, Int);
type Syr2kOrSymm = routine!(Scalar, Address, Int, Address, Int, Scalar, Address, Int);
type Trmm = routine!(Int, Int, Scalar, Address, Int, Address, Int, Address, Int);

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
    if case.reads_c() && case.c != Source::InPlace {
        return refuse("adds C only in place");
    }
    let is_hermitian = case.is_hermitian && case.d.dtype.is_complex();
    // An update or a mirrored A that is turned round is conjugated if it is Hermitian, which only the case can undo.
    let [a_turned, d_turned] = [case.a, case.d].map(|operand| operand.layout == Layout::Row);
    let conjugates = [case.a.is_conjugated, case.b.is_conjugated && case.kind != Kind::RankK];
    let wanted = is_hermitian && a_turned != d_turned;
    let conjugates_alike = match case.kind {
        Kind::Trmm => !conjugates[1],
        _ => conjugates == [wanted, wanted && case.kind == Kind::Rank2K],
    };
    if !conjugates_alike {
        return refuse(&format!("has no {routine} for these layouts and conjugates"));
    }
    let letter = match case.d.dtype {
        DataType::F64 => 'D',
        DataType::Cf32 => 'C',
        DataType::Cf64 => 'Z',
        _ => 'S',
    };
    let name = format!("cublas{letter}{}", routine.replace("sy", if is_hermitian { "he" } else { "sy" }));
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
    let [alpha, beta] = case.scalars();
    let alpha = if case.is_hermitian && case.kind == Kind::Rank2K && d_turned { alpha.conj() } else { alpha };
    let (alpha, beta, gpu) = (&scalar_bits(case.d.dtype, alpha), &scalar_bits(case.d.dtype, beta), bench.gpu());
    let turn = match case.kind {
        Kind::Trmm => operation(a_turned != d_turned, case.a.is_conjugated)?,
        _ => operation(a_turned, a_turned && case.is_hermitian && case.d.dtype.is_complex())?,
    };
    // SAFETY: the signatures are those of `cublas_api.h`, in which each mode is numbered as here. The scalars
    // are read before the call returns, and the operands are the bench's.
    unsafe {
        match case.kind {
            Kind::RankK => cublas.enqueue(gpu, symbol, |syrk: Syrk, handle| {
                syrk(handle, fill, turn, rows, columns, alpha, a, lda, beta, d, ldd)
            }),
            Kind::Rank2K => cublas.enqueue(gpu, symbol, |syr2k: Syr2kOrSymm, handle| {
                syr2k(handle, fill, turn, rows, columns, alpha, a, lda, b, ldb, beta, d, ldd)
            }),
            Kind::Trmm => cublas.enqueue(gpu, symbol, |trmm: Trmm, handle| {
                trmm(handle, side, fill, turn, unit, m, n, alpha, a, lda, b, ldb, d, ldd)
            }),
            _ => cublas.enqueue(gpu, symbol, |symm: Syr2kOrSymm, handle| {
                symm(handle, side, fill, m, n, alpha, a, lda, b, ldb, beta, d, ldd)
            }),
        }
    }
}
