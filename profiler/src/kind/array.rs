//! GEMM on matrices whose addresses are in arrays on the device.

use falchion::{Instance, Kind};

use super::gemm::arguments::{A, ALPHA, B, BATCH_COUNT, BETA, D, K, M, N};
use super::launch::{RASTER_ORDER, SPLIT_K_MODE, SPLIT_K_SLICES, SWIZZLE_SIZE, USE_PDL};
use super::{Facts, OperationProfiler, Refusal, Vendor, Work, gemm};
use crate::argument::{Argument, Problem};
use crate::engine::Workload;
use crate::engine::array::Arrays;

const COUNT: Argument = Argument { help: "Addresses in each array [default: 1]", ..BATCH_COUNT };
const ARGUMENTS: &[Argument] =
    &[M, N, K, A, B, D, ALPHA, BETA, COUNT, SPLIT_K_MODE, SPLIT_K_SLICES, RASTER_ORDER, SWIZZLE_SIZE, USE_PDL];

#[derive(Debug)]
pub(super) struct Profiler;

impl OperationProfiler for Profiler {
    fn facts(&self) -> Facts {
        Facts {
            kind: Kind::ArrayGemm,
            spellings: &["array_gemm"],
            heading: "Arguments of array_gemm, D = alpha A B + beta D for each address of three arrays",
            arguments: ARGUMENTS,
            own_arguments: &[],
            suite_keys: &["m", "n", "k", "A"],
            vendor: Vendor::CUBLAS,
            routines: ["cublasGemmBatchedEx"; 2],
            decode: super::decode::<Arrays>,
        }
    }

    fn work(&self, problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal> {
        let work = gemm::Profiler.work(problem, instance)?;
        let arrays = Arrays::new(gemm::case(&work.case));
        arrays.check().map_err(|error| Refusal::Unable(error.to_string()))?;
        Ok(Work {
            case: super::encode(&arrays),
            summary: arrays.to_string(),
            moved_bytes: arrays.bytes() as u64,
            ..work
        })
    }
}
