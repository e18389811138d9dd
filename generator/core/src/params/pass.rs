//! The parameters of the kernels that pass over rows between products.

use super::{Divisor, Matrix};

/// The threads in a block of each but the routing kernel.
pub const PASS_THREADS: u32 = 256;
/// The most in a block of that.
pub const ROUTE_THREADS: u32 = 1024;

params! {
    /// A matrix of f16 or bf16.
    struct Rows {
        /// Where it lies.
        matrix: Matrix,
        /// The length of its rows.
        columns: u32,
        /// 1 if it is bf16.
        is_bf16: u32,
    }

    /// The parameters of the kernel that makes fp8 with block scales.
    struct Quantise {
        /// The values.
        source: Rows,
        /// Gets their e4m3.
        codes: Matrix,
        /// Gets an f32 for each block.
        scales: Matrix,
        /// Address of the rows that count, or 0 if all do.
        row_limit: u64,
        /// Of each matrix.
        rows: u32,
        /// The rows of a block.
        height: u32,
        /// The blocks along a row.
        across: Divisor,
        /// The blocks down a matrix.
        down: Divisor,
        /// Those in the whole batch.
        blocks: u32,
        /// 1 if every eight of a row, in `source` and in `codes`, are whole, adjacent and aligned.
        is_wide: u32,
    }

    /// The parameters of the kernel that sorts the tokens' choices by expert.
    struct Route {
        /// The expert of each token's choices, as s32.
        ids: Matrix,
        /// Gets the row of each, or -1.
        places: Matrix,
        /// Address that gets the token of each row, or -1.
        tokens: u64,
        /// Address that gets the row after each expert's last.
        ends: u64,
        /// Address of room for each block's counts, if there are several.
        counts: u64,
        /// The choices of all tokens.
        slots: u32,
        /// Those of one.
        top_k: Divisor,
        /// How many there are.
        experts: u32,
        /// The slots that each warp takes, a multiple of 32.
        warp_slots: u32,
        /// 1 if the launch only writes `counts`.
        is_counting: u32,
    }

    /// The rows that each token has chosen.
    struct Choices {
        /// The row of each choice, as s32. One outside the rows stands for none.
        places: Matrix,
        /// The weight of each, or no address if all are 1.
        weights: Matrix,
        /// How many tokens there are.
        tokens: u32,
        /// The choices of each.
        top_k: Divisor,
        /// How many rows there are.
        rows: u32,
        /// 1 if the weights are f32, 0 if they have the rows' type.
        is_f32: u32,
    }

    /// The parameters of the kernel that sums each token's rows.
    struct Combine {
        /// Which those are.
        choices: Choices,
        /// The terms.
        rows: Rows,
        /// Gets a row for each token.
        result: Rows,
        /// The threads that share a token.
        across: Divisor,
        /// 1 if every eight of a row, in both, are whole, adjacent and aligned.
        is_wide: u32,
        /// 1 if it instead copies each token's row of `result` to those of its choices.
        spreads: u32,
    }

    /// The parameters of the kernel that gates an expert layer's rows, or gives the gradient of that.
    struct GateRows {
        /// The rows that count, and in the backward pass their weights.
        choices: Choices,
        /// The gates and the ups.
        saved: Rows,
        /// Gets their products, times the weights.
        gated: Rows,
        /// The gradient of those but for the weights. The forward pass has no address here, and none of what follows.
        gradient: Rows,
        /// Gets the gradient of `saved`.
        saved_gradient: Rows,
        /// Gets that of the weights, as f32, if it has an address.
        weight_gradient: Matrix,
        /// The second product's bias for each expert, or no columns.
        bias: Rows,
        /// The gradient of the layer's result, which goes with that.
        result_gradient: Rows,
        /// The expert of each choice.
        ids: Matrix,
        /// Address that gets 1, the weight and six zeros for each row, or 0.
        factors: u64,
        /// An ACTIVATION_ constant.
        activation: u32,
        /// 1 if each gate lies before its up, 0 if all gates come first.
        is_adjacent: u32,
        /// 1 if every eight of a row, in the first four, are whole, adjacent and aligned.
        is_wide: u32,
    }
}
