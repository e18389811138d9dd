//! The same product on cuBLASLt, which is opened only for the comparison. cudarc's own loader does not
//! find CUDA 13's library when its bindings are for CUDA 12.
#![expect(unsafe_code, reason = "calls cuBLASLt")]

use std::ffi::{c_int, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use cudarc::cublaslt::sys::{
    cublasComputeType_t, cublasLtMatmulAlgo_t, cublasLtMatmulDescAttributes_t, cublasLtMatmulHeuristicResult_t,
    cublasLtMatmulPreferenceAttributes_t, cublasStatus_t, cudaDataType,
};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut};
use example_bench::{Operands, Result};
use libloading::Library;

const WORKSPACE_BYTES: usize = 128 << 20;
const CUBLAS_OP_T: i32 = 1;

/// A handle or a descriptor. They are small, and are left to the end of the process.
type Object = *mut c_void;
type Data = *const c_void;

macro_rules! functions {
    ($($field:ident = $symbol:ident($($parameter:ty),*);)*) => {
        struct Functions {
            $($field: unsafe extern "C" fn($($parameter),*) -> u32,)*
        }

        impl Functions {
            fn find(library: &'static Library) -> Result<Self> {
                // SAFETY: the signatures are those of `cublasLt.h`, and the library is never closed.
                unsafe { Ok(Self { $($field: *library.get(stringify!($symbol))?,)* }) }
            }
        }
    };
}

functions! {
    create = cublasLtCreate(*mut Object);
    create_operation = cublasLtMatmulDescCreate(*mut Object, cublasComputeType_t, cudaDataType);
    set_operation = cublasLtMatmulDescSetAttribute(Object, cublasLtMatmulDescAttributes_t, Data, usize);
    create_layout = cublasLtMatrixLayoutCreate(*mut Object, cudaDataType, u64, u64, i64);
    create_preference = cublasLtMatmulPreferenceCreate(*mut Object);
    set_preference = cublasLtMatmulPreferenceSetAttribute(Object, cublasLtMatmulPreferenceAttributes_t, Data, usize);
    heuristics = cublasLtMatmulAlgoGetHeuristic(
        Object, Object, Object, Object, Object, Object, Object, c_int, *mut cublasLtMatmulHeuristicResult_t, *mut c_int
    );
    matmul = cublasLtMatmul(
        Object, Object, *const f32, u64, Object, u64, Object, *const f32, u64, Object, u64, Object,
        *const cublasLtMatmulAlgo_t, u64, usize, Object
    );
}

fn check(call: &str, status: u32) -> Result {
    if status == 0 { Ok(()) } else { Err(format!("{call} failed with cuBLAS status {status}").into()) }
}

pub struct CublasLt {
    api: Functions,
    stream: Arc<CudaStream>,
    handle: Object,
    preference: Object,
    workspace: CudaSlice<u8>,
}

/// One algorithm for one product, with its descriptors made beforehand.
#[derive(Clone, Copy)]
pub struct Matmul {
    sizes: [usize; 3],
    operation: Object,
    /// Of w, x and y.
    layouts: [Object; 3],
    algorithm: cublasLtMatmulAlgo_t,
}

impl CublasLt {
    pub fn open(stream: &Arc<CudaStream>) -> Result<Self> {
        let names = ["libcublasLt.so.13", "libcublasLt.so.12", "libcublasLt.so"];
        // SAFETY: opening cuBLASLt runs only its own initialisers.
        let library = names.into_iter().find_map(|name| unsafe { Library::new(name) }.ok());
        let library = library.ok_or("the remaining checks compare with cuBLASLt; put it on the loader's path")?;
        let api = Functions::find(Box::leak(Box::new(library)))?;
        let workspace = stream.alloc_zeros(WORKSPACE_BYTES)?;
        let (mut handle, mut preference) = (null_mut(), null_mut());
        let limit = cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
        // SAFETY: the outputs are valid to write, and the attribute's value has the size that is given.
        unsafe {
            check("cublasLtCreate", (api.create)(&mut handle))?;
            check("cublasLtMatmulPreferenceCreate", (api.create_preference)(&mut preference))?;
            let bytes = from_ref(&WORKSPACE_BYTES).cast();
            check("setting the workspace", (api.set_preference)(preference, limit, bytes, size_of::<usize>()))?;
        }
        Ok(Self { api, stream: stream.clone(), handle, preference, workspace })
    }

    /// The heuristic's first `count`, up to eight. In cuBLAS's column-major terms the product is y (n x m) = wᵀ · x.
    pub fn algorithms(&self, sizes @ [m, n, k]: [usize; 3], count: c_int) -> Result<Vec<Matmul>> {
        let Self { api, handle, preference, .. } = self;
        let (mut operation, mut layouts, mut found) = (null_mut(), [null_mut(); 3], 0);
        let (compute, bf16) = (cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_16BF);
        let transpose_a = cublasLtMatmulDescAttributes_t::CUBLASLT_MATMUL_DESC_TRANSA;
        // SAFETY: as in `open`. A result is plain numbers, and there is room for as many as are asked for.
        let results = unsafe {
            let status = (api.create_operation)(&mut operation, compute, cudaDataType::CUDA_R_32F);
            check("cublasLtMatmulDescCreate", status)?;
            check("transposing w", (api.set_operation)(operation, transpose_a, from_ref(&CUBLAS_OP_T).cast(), 4))?;
            for (layout, (rows, columns)) in layouts.iter_mut().zip([(k, n), (k, m), (n, m)]) {
                let status = (api.create_layout)(layout, bf16, rows as u64, columns as u64, rows as i64);
                check("cublasLtMatrixLayoutCreate", status)?;
            }
            let mut results: [cublasLtMatmulHeuristicResult_t; 8] = std::mem::zeroed();
            let ([w, x, y], out) = (layouts, results.as_mut_ptr());
            let status = (api.heuristics)(*handle, operation, w, x, y, y, *preference, count.min(8), out, &mut found);
            check("cublasLtMatmulAlgoGetHeuristic", status)?;
            results
        };
        let usable = results.iter().take(found as usize).filter(|r| r.state == cublasStatus_t::CUBLAS_STATUS_SUCCESS);
        Ok(usable.map(|result| Matmul { sizes, operation, layouts, algorithm: result.algo }).collect())
    }

    /// y = x · wᵀ + beta · y.
    pub fn run(&self, matmul: &Matmul, beta: f64, Operands { sizes, x, w, y }: &mut Operands) -> Result {
        assert_eq!(*sizes, matmul.sizes);
        let (stream, [w_layout, x_layout, y_layout]) = (&self.stream, matmul.layouts);
        let [(x, _x_guard), (w, _w_guard)] = [x.device_ptr(stream), w.device_ptr(stream)];
        let ((y, _y_guard), (workspace, _guard)) = (y.device_ptr_mut(stream), self.workspace.device_ptr(stream));
        // SAFETY: the buffers have the sizes that were described, and the workspace is this stream's alone.
        check("cublasLtMatmul", unsafe {
            (self.api.matmul)(
                self.handle,
                matmul.operation,
                &1.0,
                w,
                w_layout,
                x,
                x_layout,
                &(beta as f32),
                y,
                y_layout,
                y,
                y_layout,
                &matmul.algorithm,
                workspace,
                WORKSPACE_BYTES,
                stream.cu_stream().cast(),
            )
        })
    }
}
