//! Packing quantised weights.

use std::ffi::c_void;
use std::slice;

use falchion::{Checkpoint, GgufType, GptqVersion, Grouping, Integers, Matrix, Quantisation};

use crate::arguments::{Growing, check_pointer, clear, sized};
use crate::call::Purpose;
use crate::handle::on_stream;
use crate::matrices::Matrices;
use crate::status::{Outcome, falchion_status, invalid, report};
use crate::vocabulary::{Numbers, PACKINGS, decode, falchion_packing};
use crate::{falchion_handle, falchion_matrix, falchion_packed};

/// How a checkpoint stores a layer. Each gives the sizes of `weight`, `scales` and `zeros`, where g is the number of
/// groups and w the codes in a 32-bit word. Sizes round up.
pub type falchion_format = u32;
/// n x k of f16, bf16 or f32, to be quantised to nearest.
pub const FALCHION_DENSE: falchion_format = 1;
/// k/w x n, g x n and g x n/w, with zero points stored less one.
pub const FALCHION_GPTQ: falchion_format = 2;
/// The same with zero points as they are.
pub const FALCHION_GPTQ_V2: falchion_format = 3;
/// k x n/w, g x n and g x n/w.
pub const FALCHION_AWQ: falchion_format = 4;
/// `pack-quantized`: n x k/w, n x g and, unless it is absent, n/w x g.
pub const FALCHION_COMPRESSED_TENSORS: falchion_format = 5;
/// n x k of e4m3, and n x 1, or 1 x 1 with FALCHION_EACH_TENSOR.
pub const FALCHION_SCALED_E4M3: falchion_format = 6;
/// n x k/2 and n x k/32, both of u8.
pub const FALCHION_MXFP4: falchion_format = 7;
/// n x k/2 of u8, and n x k/16 of e4m3, which `factor` multiplies.
pub const FALCHION_NVFP4: falchion_format = 8;
/// The same where `factor` divides, as in compressed-tensors.
pub const FALCHION_COMPRESSED_NVFP4: falchion_format = 9;
/// n rows of GGUF's blocks, as u8.
pub const FALCHION_Q4_0: falchion_format = 10;
/// Likewise.
pub const FALCHION_Q8_0: falchion_format = 11;
/// Likewise.
pub const FALCHION_Q4_K: falchion_format = 12;
/// Likewise.
pub const FALCHION_Q5_K: falchion_format = 13;
/// Likewise.
pub const FALCHION_Q6_K: falchion_format = 14;

/// As a `group_size`: each output has one scale.
pub const FALCHION_EACH_CHANNEL: usize = 0x4000_0000_0000_0000;
/// As a `group_size`: each matrix has one scale.
pub const FALCHION_EACH_TENSOR: usize = 0x4000_0000_0000_0001;

const GGUF_TYPES: Numbers<GgufType> = &[
    (FALCHION_Q4_0, GgufType::Q4_0),
    (FALCHION_Q8_0, GgufType::Q8_0),
    (FALCHION_Q4_K, GgufType::Q4_K),
    (FALCHION_Q5_K, GgufType::Q5_K),
    (FALCHION_Q6_K, GgufType::Q6_K),
];

/// The tensors of one layer's weights, in device memory. Start it with `falchion_checkpoint_init`.
#[repr(C)]
pub struct falchion_checkpoint {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// The layer's outputs.
    pub n: usize,
    /// Its inputs.
    pub k: usize,
    /// The matrices, such as a layer's experts.
    pub batch_count: usize,
    /// The inputs that share a scale, for integers and FALCHION_DENSE. With zero, that takes the packing's usual ones.
    pub group_size: usize,
    /// The codes, or the dense values.
    pub weight: falchion_matrix,
    /// The scales.
    pub scales: falchion_matrix,
    /// The zero points.
    pub zeros: falchion_matrix,
    /// NVFP4's one f32.
    pub factor: falchion_matrix,
    /// The group of each input, on the host, or NULL.
    pub g_idx: *const i32,
    /// What those are.
    pub format: falchion_format,
    /// Of an integer: 4 or 8.
    pub bits: u32,
    /// What FALCHION_DENSE is quantised to.
    pub packing: falchion_packing,
    /// 1 if its integers are to have no zero points.
    pub is_symmetric: u32,
}

impl Growing for falchion_checkpoint {}

impl falchion_checkpoint {
    fn grouping(&self) -> Grouping {
        match self.group_size {
            FALCHION_EACH_CHANNEL => Grouping::Channel,
            FALCHION_EACH_TENSOR => Grouping::Tensor,
            size => Grouping::Inputs(size),
        }
    }

    fn quantisation(&self) -> Outcome<Quantisation> {
        let usual = Quantisation::new(decode(PACKINGS, self.packing, "packing", "packing")?);
        let grouped = if self.group_size == 0 { usual } else { usual.grouping(self.grouping()) };
        Ok(if self.is_symmetric == 0 { grouped } else { grouped.symmetric() })
    }

    /// # Safety
    /// `g_idx` is null or has k entries. If the result is packed, the device memory is valid.
    unsafe fn checkpoint(&self, purpose: Purpose) -> Outcome<Checkpoint<'static>> {
        let &Self { n, k, bits, format, .. } = self;
        let matrices = Matrices::new([n, k], self.batch_count, true, purpose);
        // SAFETY: the caller vouches for the memory.
        let view = |matrix, size, name| -> Outcome<Matrix<'static>> { unsafe { matrices.input(matrix, size, name) } };
        let (weight, scales) = (|size| view(self.weight, size, "weight"), |size| view(self.scales, size, "scales"));
        let (zeros, factor) = (|size| view(self.zeros, size, "zeros"), || view(self.factor, [1, 1], "factor"));
        let layer = Integers { bits, inputs: k, group_size: Some(self.group_size) };
        let (groups, each) = (k.div_ceil(self.group_size.max(1)).max(1), if bits == 8 { 4 } else { 8 });
        let [n_words, k_words] = [n, k].map(|count| count.div_ceil(each));
        let checkpoint = match format {
            FALCHION_DENSE => Checkpoint::nearest(weight([n, k])?, self.quantisation()?),
            FALCHION_GPTQ | FALCHION_GPTQ_V2 => {
                let version = if format == FALCHION_GPTQ { GptqVersion::V1 } else { GptqVersion::V2 };
                Checkpoint::gptq(layer, version, weight([k_words, n])?, zeros([groups, n_words])?, scales([groups, n])?)
            }
            FALCHION_AWQ => {
                Checkpoint::awq(layer, weight([k, n_words])?, zeros([groups, n_words])?, scales([groups, n])?)
            }
            FALCHION_COMPRESSED_TENSORS => {
                let zeros = (self.zeros.dtype != 0 || !self.zeros.data.is_null()).then(|| zeros([n_words, groups]));
                Checkpoint::compressed_tensors(layer, weight([n, k_words])?, scales([n, groups])?, zeros.transpose()?)
            }
            FALCHION_SCALED_E4M3 => {
                Checkpoint::e4m3(weight([n, k])?, scales([if self.grouping() == Grouping::Tensor { 1 } else { n }, 1])?)
            }
            FALCHION_MXFP4 => Checkpoint::mxfp4(weight([n, k / 2])?, scales([n, k.div_ceil(32)])?),
            FALCHION_NVFP4 | FALCHION_COMPRESSED_NVFP4 => {
                let read = if format == FALCHION_NVFP4 { Checkpoint::nvfp4 } else { Checkpoint::compressed_nvfp4 };
                read(weight([n, k / 2])?, scales([n, k.div_ceil(16)])?, factor()?)
            }
            _ => {
                let kind = decode(GGUF_TYPES, format, "format", "format")?;
                let [depth, bytes] = kind.block();
                Checkpoint::gguf(kind, weight([n, (k / depth).saturating_mul(bytes)])?)
            }
        }?;
        if checkpoint.shape().columns() != k {
            return Err(invalid("k", format_args!("it is {k}, but this format stores whole bytes and blocks")));
        }
        if self.g_idx.is_null() {
            return Ok(checkpoint);
        }
        check_pointer(self.g_idx, "g_idx")?;
        // SAFETY: the caller vouches for the array.
        Ok(checkpoint.g_idx(unsafe { slice::from_raw_parts(self.g_idx, k) })?)
    }
}

/// Sets `size`, sets `batch_count` to 1 and `bits` to 4, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *checkpoint`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_checkpoint_init(
    checkpoint: *mut falchion_checkpoint,
    size: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for it.
    report(|| unsafe { clear(checkpoint, size, "checkpoint", |it| (it.batch_count, it.bits) = (1, 4)) })
}

/// Sets `packed` to what `checkpoint` is once packed. It needs no GPU, and the tensors' data may be NULL.
///
/// # Safety
/// The structs and `g_idx` are valid during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_checkpoint_shape(
    checkpoint: *const falchion_checkpoint,
    packed: *mut falchion_packed,
) -> falchion_status {
    // SAFETY: the caller vouches for both.
    report(|| unsafe {
        falchion_packed::write(packed, sized(checkpoint, "checkpoint")?.checkpoint(Purpose::Plan)?.shape())
    })
}

/// Enqueues packing `checkpoint` into `target`, which is aligned to 16 bytes. A NULL stream is the legacy default one.
/// With act-order the call waits for the stream, so it cannot be captured into a graph.
///
/// # Safety
/// As `falchion_checkpoint_shape`. The device memory must hold what is described, until the work has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_pack(
    handle: *mut falchion_handle,
    checkpoint: *const falchion_checkpoint,
    stream: *mut c_void,
    target: *mut c_void,
    target_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for every pointer and address.
    report(|| unsafe {
        let given = sized(checkpoint, "checkpoint")?;
        let checkpoint = given.checkpoint(Purpose::Run)?;
        let bytes = if target.is_null() { 0 } else { target_bytes };
        falchion_handle::with(handle, |handle| {
            on_stream(handle, Some(stream), |handle| Ok(handle.pack_raw(&checkpoint, target.addr() as u64, bytes)?))
        })
    })
}
