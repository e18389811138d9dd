//! Convolutions and their gradients.

use std::array;
use std::ffi::{c_char, c_void};
use std::mem::offset_of;

use falchion::{Conv, ConvKind, ConvMode, ConvShape, Dispatcher, Layout, Matrix, MatrixMut, Operation, Shape};

use crate::arguments::{Growing, check_pointer, sized};
use crate::call::{self, Descriptor, Purpose};
use crate::custom::Named;
use crate::matrices::Matrices;
use crate::status::{Outcome, falchion_status, invalid, report};
use crate::vocabulary::*;
use crate::{
    FALCHION_NO_DEPENDENT_LAUNCH, FALCHION_RESIDUAL, falchion_choice, falchion_handle, falchion_input,
    falchion_named_matrices, falchion_plan,
};

/// The tensor that a convolution computes from the other two.
pub type falchion_conv_kind = u32;
/// The output y.
pub const FALCHION_FPROP: falchion_conv_kind = 0;
/// The input's gradient, into x. y holds the output's gradient.
pub const FALCHION_DGRAD: falchion_conv_kind = 1;
/// The filters' gradient, into w. y holds the output's gradient.
pub const FALCHION_WGRAD: falchion_conv_kind = 2;

/// In a convolution's `flags`: the filters are mirrored, as in mathematics. Without it, it is a cross-correlation.
pub const FALCHION_MIRROR_FILTERS: u32 = 8;

const KINDS: Numbers<ConvKind> =
    &[(FALCHION_FPROP, ConvKind::Fprop), (FALCHION_DGRAD, ConvKind::Dgrad), (FALCHION_WGRAD, ConvKind::Wgrad)];

/// result = activation(alpha * convolution + beta * source + bias). Start it with `falchion_conv_init`.
/// Sizes are those of the forward pass. Each array has `rank` entries: h and w, or d, h and w.
#[repr(C)]
pub struct falchion_conv {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// Which tensor is the result.
    pub kind: falchion_conv_kind,
    /// 2 or 3.
    pub rank: u32,
    /// Images.
    pub n: usize,
    /// Channels of the input.
    pub c: usize,
    /// Filters, and channels of the output.
    pub k: usize,
    /// Groups of channels and filters.
    pub groups: usize,
    /// The size of an image.
    pub input: [usize; 3],
    /// The size of a filter.
    pub filter: [usize; 3],
    /// Where it is not zero, the output's size. The input is cut short or padded at its far end to suit.
    pub output: [usize; 3],
    /// From one output to the next.
    pub stride: [usize; 3],
    /// Zeros at both ends of the input.
    pub padding: [usize; 3],
    /// From one tap of a filter to the next.
    pub dilation: [usize; 3],
    /// The input in device memory, packed as NHWC or NDHWC.
    pub x: *const c_void,
    /// The filters, packed as KRSC or KTRSC with c / groups channels.
    pub w: *const c_void,
    /// The output, packed like the input.
    pub y: *const c_void,
    /// A tensor like the result. It may be the result itself; otherwise nothing may share an element with that.
    pub source: *const c_void,
    /// A value for each channel of the result. wgrad takes none.
    pub bias: *const c_void,
    /// Multiplies the convolution.
    pub alpha: f64,
    /// Multiplies the source.
    pub beta: f64,
    /// The type of the tensors.
    pub dtype: falchion_type,
    /// That of the result and the source, if it is another; otherwise zero.
    pub result_dtype: falchion_type,
    /// The result's type or f32, or zero if there is no bias.
    pub bias_dtype: falchion_type,
    /// The function to apply, or zero.
    pub activation: falchion_activation,
    /// What to give up for speed.
    pub precision: falchion_precision,
    /// FALCHION_RESIDUAL, FALCHION_NO_DEPENDENT_LAUNCH and FALCHION_MIRROR_FILTERS, joined with `|`.
    pub flags: u32,
    /// What is pinned.
    pub choice: falchion_choice,
    /// The name of a spec's own epilogue to use in place of the built-in one, or NULL. Its rows are the result's pixels
    /// and its columns their channels; for wgrad, the filters and their values.
    pub custom: *const c_char,
    /// That epilogue's vectors and scalars.
    pub inputs: *const falchion_input,
    /// How many `inputs` there are.
    pub input_count: u32,
    /// The source's type, if that epilogue gives it one; otherwise zero.
    pub source_dtype: falchion_type,
    /// Its matrices and outputs, which are row-major and packed.
    pub named: falchion_named_matrices,
}

impl Growing for falchion_conv {
    const FIRST_BYTES: usize = offset_of!(Self, custom);
}

impl falchion_conv {
    fn is_3d(&self) -> Outcome<bool> {
        match self.rank {
            2 | 3 => Ok(self.rank == 3),
            other => Err(invalid("rank", format_args!("it is {other}; make it 2 or 3"))),
        }
    }

    fn shape<const RANK: usize>(&self) -> Outcome<ConvShape<RANK>> {
        let own = |sizes: [usize; 3]| array::from_fn(|axis| sizes[axis]);
        let shape = ConvShape::new(self.n, own(self.input), self.c, self.k, own(self.filter))
            .stride(own(self.stride))
            .padding(own(self.padding))
            .dilation(own(self.dilation))
            .groups(self.groups)
            .mode(if self.flags & FALCHION_MIRROR_FILTERS == 0 { ConvMode::Cross } else { ConvMode::Conv });
        let forced = own(self.output);
        let natural = if forced.contains(&0) { shape.output_size()? } else { forced };
        Ok(shape.output(array::from_fn(|axis| if forced[axis] == 0 { natural[axis] } else { forced[axis] })))
    }

    /// # Safety
    /// As [`Descriptor::operation`].
    unsafe fn with_tensors<const RANK: usize>(&self, purpose: Purpose) -> Outcome<Conv<'_>> {
        let shape = self.shape::<RANK>()?;
        let [x, w, y] = shape.matrices()?;
        let (x, w, y) = ((self.x, x, "x"), (self.w, w, "w"), (self.y, y, "y"));
        let (pass, a, b, d): (fn(_, _, _, _) -> _, _, _, _) = match decode(KINDS, self.kind, "conv_kind", "kind")? {
            ConvKind::Fprop => (Conv::fprop, x, w, y),
            ConvKind::Dgrad => (Conv::dgrad, y, w, x),
            ConvKind::Wgrad => (Conv::wgrad, y, x, w),
        };
        let dtype = decode(TYPES, self.dtype, "type", "dtype")?;
        let result =
            if self.result_dtype == 0 { dtype } else { decode(TYPES, self.result_dtype, "type", "result_dtype")? };

        let (has_result, is_custom) = (!d.1.is_empty(), !self.custom.is_null());
        let has_product = has_result && (self.alpha != 0.0 || is_custom) && !a.1.is_empty() && !b.1.is_empty();
        let address = |data: *const c_void, is_used: bool, argument| match data.is_null() && is_used {
            true if purpose == Purpose::Run => Err(invalid(argument, "it is NULL")),
            _ => Ok(data.addr() as u64),
        };
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let [a, b] = [a, b].map(|(data, shape, name)| {
                address(data, has_product, name).map(|address| Matrix::from_raw(address, dtype, shape))
            });
            let output = match d.0.is_null() && self.named.output_count > 0 {
                true => MatrixMut::placeholder(result, d.1),
                false => MatrixMut::from_raw(address(d.0, has_result, d.2)?, result, d.1),
            };
            let mut conv = pass(shape, a?, b?, output);
            if self.beta != 0.0 || is_custom && !self.source.is_null() {
                let own = self.source_dtype;
                let dtype = if own == 0 { result } else { decode(TYPES, own, "type", "source_dtype")? };
                conv = match address(self.source, has_result, "source")? {
                    _ if self.source == d.0 => conv.accumulate(self.beta),
                    source => conv.add(self.beta, Matrix::from_raw(source, dtype, d.1)),
                };
            }
            if self.bias_dtype != 0 || !self.bias.is_null() {
                let channels = if self.kind == FALCHION_DGRAD { self.c } else { self.k };
                let (dtype, shape) =
                    (decode(TYPES, self.bias_dtype, "type", "bias_dtype")?, Shape::new(1, channels, Layout::Row));
                conv = conv.bias(Matrix::from_raw(address(self.bias, has_result, "bias")?, dtype, shape));
            }
            let matrices = Matrices::new([d.1.rows(), d.1.columns()], 1, has_product, purpose);
            let named = matrices.named(self.custom, (self.inputs, self.input_count), self.named)?;
            Ok(named.into_iter().fold(conv, |conv, (name, named)| match named {
                Named::Epilogue => conv.custom(name),
                Named::Vector(vector) => conv.vector(name, vector),
                Named::Scalar(value) => conv.scalar(name, value),
                Named::Matrix(matrix) => conv.matrix(name, matrix),
                Named::Output(output) => conv.output(name, output),
            }))
        }
    }
}

impl Descriptor for falchion_conv {
    const ARGUMENT: &str = "conv";

    fn set_defaults(&mut self) {
        (self.rank, self.groups, self.stride, self.dilation, self.alpha) = (2, 1, [1; 3], [1; 3], 1.0);
    }

    unsafe fn operation(&self, dispatcher: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        let flags = self.flags;
        if flags & !(FALCHION_RESIDUAL | FALCHION_NO_DEPENDENT_LAUNCH | FALCHION_MIRROR_FILTERS) != 0 {
            return Err(invalid("flags", format_args!("{flags:#x} has bits that a convolution does not take")));
        }
        // SAFETY: the caller vouches for the memory and the kernel's name.
        let (conv, choice) = unsafe {
            let conv = if self.is_3d()? { self.with_tensors::<3>(purpose) } else { self.with_tensors::<2>(purpose) };
            (conv?, self.choice.decode(dispatcher)?)
        };
        let mut conv = conv
            .alpha(self.alpha)
            .precision(decode(PRECISIONS, self.precision, "precision", "precision")?)
            .choice(choice.dependent_launch(flags & FALCHION_NO_DEPENDENT_LAUNCH == 0));
        if self.activation != 0 {
            conv = conv.activation(decode(ACTIVATIONS, self.activation, "activation", "activation")?);
        }
        Ok(if flags & FALCHION_RESIDUAL == 0 { conv } else { conv.residual() })
    }
}

/// Sets `size`, sets `rank` to 2 and `alpha`, `groups`, `stride` and `dilation` to 1, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *conv`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_conv_init(conv: *mut falchion_conv, size: usize) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(conv, size) }
}

/// Writes the output's size along each of the `rank` axes. It needs no GPU.
///
/// # Safety
/// `conv` is valid, and `sizes` has room for that many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_conv_output_size(conv: *const falchion_conv, sizes: *mut usize) -> falchion_status {
    // SAFETY: the caller vouches for both.
    report(|| unsafe {
        let conv = sized(conv, "conv")?;
        check_pointer(sizes, "sizes")?;
        if conv.is_3d()? {
            sizes.cast::<[usize; 3]>().write(conv.shape()?.output_size()?);
        } else {
            sizes.cast::<[usize; 2]>().write(conv.shape()?.output_size()?);
        }
        Ok(())
    })
}

/// Says how `conv` would run.
///
/// # Safety
/// As `falchion_gemm_plan`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_conv_plan(
    handle: *mut falchion_handle,
    conv: *const falchion_conv,
    plan: *mut falchion_plan,
) -> falchion_status {
    // SAFETY: the caller vouches for all three.
    unsafe { call::plan(handle, conv, plan) }
}

/// Enqueues `conv` with the handle's own workspace.
///
/// # Safety
/// As `falchion_gemm_run`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_conv_run(
    handle: *mut falchion_handle,
    conv: *const falchion_conv,
) -> falchion_status {
    // SAFETY: the caller vouches for both.
    unsafe { call::run(handle, conv, None, None) }
}

/// Enqueues `conv` with the caller's workspace.
///
/// # Safety
/// As `falchion_gemm_run_with`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_conv_run_with(
    handle: *mut falchion_handle,
    conv: *const falchion_conv,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run(handle, conv, None, Some((workspace, workspace_bytes))) }
}

/// Enqueues `conv` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
/// NULL, the handle provides one that no other stream or graph is using.
///
/// # Safety
/// As `falchion_conv_run_with`. The stream need last only as long as the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_conv_run_on(
    handle: *mut falchion_handle,
    conv: *const falchion_conv,
    stream: *mut c_void,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run_on(handle, conv, stream, (workspace, workspace_bytes)) }
}
