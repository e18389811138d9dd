//! An f32 as the sum of three bf16 *limbs*, which is how `bf16x6` reaches the tensor cores.
//!
//! A kernel reads a copy of each operand with k contiguous. Each [`RUN`] of elements there is their high limbs, then
//! their middle ones, then their low ones, and zeros fill the last run. The values are first multiplied by 2^[`SHIFT`].
//! One that then has no finite high limb gets a NaN there, and its own bits in the other two. So the copy loses nothing,
//! and a sum that comes out as NaN can be worked out again from it.

use crate::DataType;

/// The elements whose limbs lie together.
pub const RUN: u32 = 32;
/// This lifts the last bit of the least subnormal f32 to the least normal bf16.
pub const SHIFT: u32 = 23;
/// The limb of A and of B in each product, smallest first. Those left out are below an f32's last bit.
pub const PRODUCTS: [[u32; 2]; 6] = [[2, 0], [0, 2], [1, 1], [1, 0], [0, 1], [0, 0]];

/// How the tensor cores take a type. Most types are one limb.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limbs {
    /// The type of each.
    pub dtype: DataType,
    /// How many an element has.
    pub count: u32,
    /// The products of limbs that make one of elements.
    pub products: u32,
}

impl Limbs {
    /// Those of `dtype`.
    #[inline]
    pub const fn of(dtype: DataType) -> Self {
        match dtype {
            DataType::Bf16x6 => Self { dtype: DataType::Bf16, count: 3, products: PRODUCTS.len() as u32 },
            _ => Self { dtype, count: 1, products: 1 },
        }
    }

    /// The size of all of an element's.
    #[inline]
    pub const fn bytes(self) -> u32 {
        self.count * self.dtype.bytes()
    }
}
