//! What a kernel receives: one parameter struct, with tensor maps that the driver has yet to encode.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use falchion_core::DataType;
use falchion_core::params::{Param, TensorMap};
use falchion_core::patch::{LINE_BYTES, PatchBoxes};

use crate::Result;
use crate::problem::Operand;

/// What one TMA instruction moves. The bytes along the first axis are also the swizzle's width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boxes {
    /// Elements along each axis.
    Tiled([u32; 5]),
    /// Channels of consecutive pixels, which are walked within the tensor's corners as moved by `lower`
    /// and `upper`. Those run from the innermost spatial axis.
    Im2col { channels: u32, pixels: u32, lower: [i32; 3], upper: [i32; 3] },
}

/// A tensor map. Axes run from the contiguous one, and entries past the rank are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapRequest {
    pub address: u64,
    pub dtype: DataType,
    pub rank: u32,
    pub extents: [u64; 5],
    /// In bytes, from the second axis on.
    pub strides: [u64; 4],
    /// Every how many elements one is taken.
    pub steps: [u32; 5],
    pub boxes: Boxes,
}

impl MapRequest {
    /// A batch of matrices, in boxes of `lines` lines of `line_elements`.
    pub fn matrix(address: u64, operand: Operand, dtype: DataType, [line_elements, lines]: [u32; 2]) -> Self {
        let (shape, pitch) = (operand.shape, operand.pitch_bytes());
        // A lone matrix's batch stride is never used, but it must be a valid one.
        let batch_stride = if shape.batch_count > 1 { operand.batch_stride_bytes() } else { pitch };
        Self {
            address,
            dtype,
            rank: 3,
            extents: [shape.lines().0, shape.lines().1, shape.batch_count, 0, 0].map(|extent| extent as u64),
            strides: [pitch, batch_stride, 0, 0],
            steps: [1; 5],
            boxes: Boxes::Tiled([line_elements, lines, 1, 0, 0]),
        }
    }

    /// The map of a packed matrix. Each row of patches is one of its matrices, so both edges of A are its edges.
    pub fn patches(address: u64, Operand { shape, .. }: Operand, boxes: PatchBoxes) -> Self {
        let [rows, columns] = boxes.patch.grid(shape.rows, shape.columns).map(|count| count as u64);
        let (line_bytes, lines) = (u64::from(LINE_BYTES), columns * u64::from(boxes.patch.lines()));
        Self {
            address,
            dtype: DataType::U8,
            rank: 3,
            extents: [line_bytes, lines, rows * shape.batch_count as u64, 0, 0],
            strides: [line_bytes, lines * line_bytes, 0, 0],
            steps: [1; 5],
            boxes: Boxes::Tiled([LINE_BYTES, boxes.lines_per_load(), 1, 0, 0]),
        }
    }
}

/// Host memory that a kernel reads a copy of, because it is too large for its parameters.
#[derive(Clone)]
pub struct Table {
    pub entries: Arc<dyn Entries>,
    /// The address in the workspace that has room for the copy.
    pub place: u64,
}

pub trait Entries: Send + Sync {
    fn range(&self) -> (*const c_void, usize);
}

impl<P: Param + Send + Sync> Entries for Vec<P> {
    fn range(&self) -> (*const c_void, usize) {
        (self.as_ptr().cast(), size_of_val(&self[..]))
    }
}

/// A parameter struct, and whatever goes with it.
pub trait Struct: Send {
    fn maps(&mut self) -> Vec<&mut TensorMap>;
    fn pointer(&mut self) -> *mut c_void;

    /// Gives up its table, whose maps are among its own until then.
    fn take_table(&mut self) -> Option<Table> {
        None
    }

    /// Points the kernel at a copy of that table.
    fn find_table_at(&mut self, _address: u64) {}
}

type Maps<P> = fn(&mut P) -> Vec<&mut TensorMap>;

impl<P: Param + Send> Struct for (P, Maps<P>) {
    fn maps(&mut self) -> Vec<&mut TensorMap> {
        self.1(&mut self.0)
    }

    fn pointer(&mut self) -> *mut c_void {
        ptr::from_mut(&mut self.0).cast()
    }
}

pub struct Arguments {
    pub params: Box<dyn Struct>,
    requests: Vec<Option<MapRequest>>,
}

impl Arguments {
    pub fn new<P: Param + Send + 'static>(params: P) -> Self {
        Self::with_maps(params, |_| Vec::new(), Vec::new())
    }

    /// `maps` lists the maps in `params`, and `requests` says what each is to hold.
    pub fn with_maps<P: Param + Send + 'static>(params: P, maps: Maps<P>, requests: Vec<Option<MapRequest>>) -> Self {
        Self::of((params, maps), requests)
    }

    pub fn of(params: impl Struct + 'static, requests: Vec<Option<MapRequest>>) -> Self {
        Self { params: Box::new(params), requests }
    }

    pub fn encode_maps(&mut self, encode: impl Fn(&mut TensorMap, &MapRequest) -> Result<()>) -> Result<()> {
        let mut maps = self.params.maps().into_iter().zip(&self.requests);
        maps.try_for_each(|(map, request)| request.as_ref().map_or(Ok(()), |request| encode(map, request)))
    }
}
