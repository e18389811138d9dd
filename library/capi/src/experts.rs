//! Mixture-of-experts layers.

use std::ffi::c_void;

use falchion::{
    Choice, Dispatcher, ExpertWeights, Experts, Matrix, Moe, MoeGradient, Operation, Pairing, ScaledMatrix,
};

use crate::arguments::{Growing, sized};
use crate::call::{self, Descriptor, Purpose};
use crate::matrices::Views;
use crate::scaled::height;
use crate::status::{Outcome, falchion_status, invalid};
use crate::vocabulary::*;
use crate::{falchion_choice, falchion_handle, falchion_matrix, falchion_plan};

/// A linear layer for each expert. Each `batch_stride` leads from one expert's to the next.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct falchion_expert_layer {
    /// outputs x inputs, of the tokens' type or of e4m3. Packed weights have their packing as the `dtype`.
    pub weights: falchion_matrix,
    /// For e4m3, outputs / `block_rows` x inputs / 128 of f32, each rounded up.
    pub scales: falchion_matrix,
    /// The rows of their blocks: 128 or 1.
    pub block_rows: usize,
    /// If it has a type, 1 x outputs of the tokens' type.
    pub bias: falchion_matrix,
}

impl falchion_expert_layer {
    /// Its weights and any bias. `names` are theirs.
    ///
    /// # Safety
    /// If the result is run, its device memory is valid.
    unsafe fn views<'a>(
        self,
        views: Views,
        size @ [experts, outputs, inputs]: [usize; 3],
        names: [&str; 2],
    ) -> Outcome<(ExpertWeights<'a>, Option<Matrix<'a>>)> {
        // Packed matrices follow each other.
        let (matrices, stacked) = (views.of(size), falchion_matrix { batch_stride: 1, ..self.weights });
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let weights = match matrices.packed(stacked, [outputs, inputs], 0, names[0])? {
                Some(packed) => packed.into(),
                None if self.scales.is_given() => {
                    let codes = views.input(self.weights, size, names[0])?;
                    let scales =
                        matrices.scales(self.scales, size, height(self.block_rows, "block_rows")?, names[0])?;
                    ScaledMatrix::new(codes, scales).into()
                }
                None => views.input(self.weights, size, names[0])?.into(),
            };
            Ok((
                weights,
                self.bias.is_given().then(|| views.input(self.bias, [experts, 1, outputs], names[1])).transpose()?,
            ))
        }
    }
}

/// Each token's y is the sum over its choices of weight * down(activation(gate(x)) * up(x)). An id that is negative or past
/// the experts adds nothing. Nothing returns to the host. Start it with `falchion_moe_init`.
#[repr(C)]
pub struct falchion_moe {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// The rows of x and y.
    pub tokens: usize,
    /// Their columns.
    pub hidden: usize,
    /// The inputs of `down`.
    pub width: usize,
    /// How many experts there are, up to 4,096.
    pub experts: usize,
    /// The choices of each token.
    pub top_k: usize,
    /// Of f16 or bf16.
    pub x: falchion_matrix,
    /// 2 * width outputs, whose gates come first.
    pub gate_up: falchion_expert_layer,
    /// `hidden` outputs.
    pub down: falchion_expert_layer,
    /// tokens x top_k of s32.
    pub topk_ids: falchion_matrix,
    /// tokens x top_k, of f32 or of x's type.
    pub topk_weights: falchion_matrix,
    /// Of x's type. It is written.
    pub y: falchion_matrix,
    /// If it has a type, tokens * top_k x 2 * width of x's type, which gets what `falchion_moe_gradient` needs.
    pub saved: falchion_matrix,
    /// The gate's.
    pub activation: falchion_activation,
    /// FALCHION_INTERLEAVED, if gates and ups take turns, and FALCHION_NO_DEPENDENT_LAUNCH, joined with `|`.
    pub flags: u32,
    /// What is pinned, for each product whose groups are rows.
    pub choice: falchion_choice,
}

impl falchion_moe {
    /// The sizes of x, the router's weights, the two matrices and their biases.
    fn sizes(&self) -> [[usize; 3]; 6] {
        let (&Self { tokens, hidden, width, experts, top_k, .. }, both) = (self, self.width.saturating_mul(2));
        let weights = [[experts, both, hidden], [experts, hidden, width]];
        [[1, tokens, hidden], [1, tokens, top_k], weights[0], weights[1], [experts, 1, both], [experts, 1, hidden]]
    }

    fn saved_size(&self) -> [usize; 3] {
        [1, self.tokens.saturating_mul(self.top_k), self.width.saturating_mul(2)]
    }

    /// What both passes read: x, the ids and their weights, the experts, and what is pinned.
    ///
    /// # Safety
    /// As [`Descriptor::operation`].
    unsafe fn inputs<'a>(
        &self,
        dispatcher: &Dispatcher,
        views: Views,
    ) -> Outcome<([Matrix<'a>; 3], Experts<'a>, Choice)> {
        let (flags, [of_x, of_choices, of_gate_up, of_down, ..]) = (self.flags, self.sizes());
        if flags & !(FALCHION_INTERLEAVED | FALCHION_NO_DEPENDENT_LAUNCH) != 0 {
            return Err(invalid("flags", format_args!("{flags:#x} has bits that a layer of experts does not take")));
        }
        let pairing = if flags & FALCHION_INTERLEAVED == 0 { Pairing::Halves } else { Pairing::Adjacent };
        // SAFETY: the caller vouches for every pointer that is followed here.
        unsafe {
            let (gate_up, gate_up_bias) = self.gate_up.views(views, of_gate_up, ["gate_up", "gate_up.bias"])?;
            let (down, down_bias) = self.down.views(views, of_down, ["down", "down.bias"])?;
            let experts = Experts::new(gate_up, down)
                .gated(decode(ACTIVATIONS, self.activation, "activation", "activation")?, pairing);
            let experts = down_bias
                .into_iter()
                .fold(gate_up_bias.into_iter().fold(experts, Experts::gate_up_bias), Experts::down_bias);
            let matrices = [
                views.input(self.x, of_x, "x")?,
                views.input(self.topk_ids, of_choices, "topk_ids")?,
                views.input(self.topk_weights, of_choices, "topk_weights")?,
            ];
            Ok((
                matrices,
                experts,
                self.choice.decode(dispatcher)?.dependent_launch(flags & FALCHION_NO_DEPENDENT_LAUNCH == 0),
            ))
        }
    }
}

impl Growing for falchion_moe {}

impl Descriptor for falchion_moe {
    const ARGUMENT: &str = "moe";

    fn set_defaults(&mut self) {
        self.activation = FALCHION_SILU;
    }

    unsafe fn operation(&self, dispatcher: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        let views = Views(purpose);
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let ([x, ids, weights], experts, choice) = self.inputs(dispatcher, views)?;
            let layer = Moe::new(x, experts, ids, weights, views.output(self.y, self.sizes()[0], "y")?).choice(choice);
            Ok(if self.saved.is_given() {
                layer.save(views.output(self.saved, self.saved_size(), "saved")?)
            } else {
                layer
            })
        }
    }
}

/// The gradients of a layer whose experts are f16 or bf16. Each that has a type is written, with the size and type of what
/// it belongs to. Start it with `falchion_moe_gradient_init`.
#[repr(C)]
pub struct falchion_moe_gradient {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// The layer as it ran, with what it `saved`. Its `y` is not used.
    pub layer: *const falchion_moe,
    /// The gradient of y.
    pub dy: falchion_matrix,
    /// That of x.
    pub of_x: falchion_matrix,
    /// That of the router's weights, which is f32.
    pub of_topk_weights: falchion_matrix,
    /// That of the first weights.
    pub of_gate_up: falchion_matrix,
    /// That of the second.
    pub of_down: falchion_matrix,
    /// That of the first biases.
    pub of_gate_up_bias: falchion_matrix,
    /// That of the second.
    pub of_down_bias: falchion_matrix,
}

impl Growing for falchion_moe_gradient {}

impl Descriptor for falchion_moe_gradient {
    const ARGUMENT: &str = "gradient";

    fn set_defaults(&mut self) {}

    unsafe fn operation(&self, dispatcher: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        let views = Views(purpose);
        let wanted = [
            (self.of_x, "of_x", MoeGradient::of_x as fn(_, _) -> _),
            (self.of_topk_weights, "of_topk_weights", MoeGradient::of_topk_weights),
            (self.of_gate_up, "of_gate_up", MoeGradient::of_gate_up),
            (self.of_down, "of_down", MoeGradient::of_down),
            (self.of_gate_up_bias, "of_gate_up_bias", MoeGradient::of_gate_up_bias),
            (self.of_down_bias, "of_down_bias", MoeGradient::of_down_bias),
        ];
        // SAFETY: the caller vouches for every pointer that is followed here.
        unsafe {
            let layer = sized(self.layer, "layer")?;
            let (([x, ids, weights], experts, choice), sizes) = (layer.inputs(dispatcher, views)?, layer.sizes());
            let (saved, dy) =
                (views.input(layer.saved, layer.saved_size(), "saved")?, views.input(self.dy, sizes[0], "dy")?);
            let mut gradient = MoeGradient::new(x, experts, ids, weights, saved, dy).choice(choice);
            for ((matrix, argument, attach), size) in wanted.into_iter().zip(sizes).filter(|(it, _)| it.0.is_given()) {
                gradient = attach(gradient, views.output(matrix, size, argument)?);
            }
            Ok(gradient)
        }
    }
}

/// Sets `size`, sets `activation` to FALCHION_SILU, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *moe`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_moe_init(moe: *mut falchion_moe, size: usize) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(moe, size) }
}

/// Says what workspace `moe` needs, and how its first product would run. Pointers to device memory may be NULL.
///
/// # Safety
/// The structs are valid during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_moe_plan(
    handle: *mut falchion_handle,
    moe: *const falchion_moe,
    plan: *mut falchion_plan,
) -> falchion_status {
    // SAFETY: the caller vouches for all three.
    unsafe { call::plan(handle, moe, plan) }
}

/// Enqueues `moe`, as `falchion_gemm_run_on` does.
///
/// # Safety
/// As that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_moe_run_on(
    handle: *mut falchion_handle,
    moe: *const falchion_moe,
    stream: *mut c_void,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run_on(handle, moe, stream, (workspace, workspace_bytes)) }
}

/// Sets `size`, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *gradient`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_moe_gradient_init(
    gradient: *mut falchion_moe_gradient,
    size: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(gradient, size) }
}

/// Says what workspace `gradient` needs, and how its first product would run. Pointers to device memory may be NULL.
///
/// # Safety
/// The structs are valid during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_moe_gradient_plan(
    handle: *mut falchion_handle,
    gradient: *const falchion_moe_gradient,
    plan: *mut falchion_plan,
) -> falchion_status {
    // SAFETY: the caller vouches for all three.
    unsafe { call::plan(handle, gradient, plan) }
}

/// Enqueues `gradient`, as `falchion_gemm_run_on` does.
///
/// # Safety
/// As that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_moe_gradient_run_on(
    handle: *mut falchion_handle,
    gradient: *const falchion_moe_gradient,
    stream: *mut c_void,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run_on(handle, gradient, stream, (workspace, workspace_bytes)) }
}
