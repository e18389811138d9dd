//! Tensor maps for TMA.

use cudarc::driver::sys::{
    self, CUtensorMapDataType as Type, CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion,
    CUtensorMapSwizzle as Swizzle,
};
use falchion_core::DataType;
use falchion_core::params::TensorMap;

use super::check;
use crate::Result;
use crate::plan::MapRequest;

const _: () = assert!(size_of::<TensorMap>() == size_of::<sys::CUtensorMap>());
const _: () = assert!(align_of::<TensorMap>() >= align_of::<sys::CUtensorMap>());

pub fn encode(map: &mut TensorMap, request: &MapRequest) -> Result<()> {
    let MapRequest { address, operand, dtype, box_size: [line_elements, box_lines] } = *request;
    let element = match (dtype, dtype.bytes()) {
        // This type rounds to nearest on the way in, where the tensor cores would truncate.
        (DataType::Tf32, _) => Type::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        (_, 1) => Type::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        (_, 2) => Type::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        _ => Type::CU_TENSOR_MAP_DATA_TYPE_UINT32,
    };
    let swizzle = match line_elements * dtype.bytes() {
        128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        _ => Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    let (length, lines) = operand.shape.lines();
    let extents = [length, lines, operand.shape.batch_count].map(|extent| extent as u64);
    // A lone matrix's batch stride is never used, but it must be a valid one.
    let batch_stride = if operand.shape.batch_count > 1 { operand.batch_stride_bytes() } else { operand.pitch_bytes() };
    let (strides, box_size, steps) = ([operand.pitch_bytes(), batch_stride], [line_elements, box_lines, 1], [1; 3]);
    // SAFETY: `map` has a CUtensorMap's size and alignment, the arrays have the lengths that rank 3
    // asks for, and the driver only records the address.
    let status = unsafe {
        sys::cuTensorMapEncodeTiled(
            std::ptr::from_mut(map).cast(),
            element,
            3,
            address as *mut _,
            extents.as_ptr(),
            strides.as_ptr(),
            box_size.as_ptr(),
            steps.as_ptr(),
            CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    check("cuTensorMapEncodeTiled", status)
}
