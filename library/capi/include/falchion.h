/* falchion's C interface. Link with -lfalchion_c; see docs/c-api.md.
 * Generated from the crate falchion-capi. Do not edit. */

#ifndef FALCHION_H
#define FALCHION_H

#include <stddef.h>
#include <stdint.h>

// As a `group_size`: each output has one scale.
#define FALCHION_EACH_CHANNEL 4611686018427387904

// As a `group_size`: each matrix has one scale.
#define FALCHION_EACH_TENSOR 4611686018427387905

// In a convolution's `flags`: the filters are mirrored, as in mathematics. Without it, it is a cross-correlation.
#define FALCHION_MIRROR_FILTERS 8

// Among a grouped product's flags: the groups divide k, and `rows` counts B's. A and B are single matrices, and the
// `batch_stride` of C and D leads from one group's to the next.
#define FALCHION_ALONG_K 64

// As a `leading_dimension`: a distance of 0, so that all rows, or all columns, of an input are the same memory.
#define FALCHION_REPEATED 4611686018427387904

// In `flags`: beta * C is added after the activation instead of before it.
#define FALCHION_RESIDUAL 1

// In `flags`: no kernel starts before the one ahead of it in the stream has finished.
#define FALCHION_NO_DEPENDENT_LAUNCH 2

// In `flags`: A is what `falchion_compress` wrote. It serves the whole batch, and only its data and type count.
#define FALCHION_SPARSE_A 4

// In `flags`: B is packed weights that have `is_reordered` set.
#define FALCHION_REORDERED_B 8

// In `flags`: D has n / 2 columns. Each is the activation of a column in the product's first half, times that in its
// second. With a `custom` epilogue, it only says that this makes one value of each of its pairs.
#define FALCHION_GATED 16

// In `flags`, with FALCHION_GATED: the two halves of the built-in gate take turns, column by column.
#define FALCHION_INTERLEAVED 32

// In `flags`: each element of a complex A is conjugated. For its conjugate transpose, give the other layout too.
#define FALCHION_CONJUGATE_A 64

// In `flags`: the same for B.
#define FALCHION_CONJUGATE_B 128

// In a `falchion_blas3`'s `flags`: each transpose, and the mirror image, is conjugated. That gives herk, her2k and hemm.
#define FALCHION_HERMITIAN 256

// Runs operations on one GPU: on its own stream, or on the one that a call names. Any thread may use it.
typedef struct falchion_handle falchion_handle;

// What a call returns. After any but FALCHION_OK, `falchion_last_error` says more. Later versions may add some.
typedef uint32_t falchion_status;

// An element type. Zero marks an operand or a vector as absent.
typedef uint32_t falchion_type;

// Which elements of a matrix are adjacent.
typedef uint32_t falchion_layout;

// A matrix, or a batch of them, in device memory. Distances are in elements.
typedef struct falchion_matrix {
  // The first element, aligned to its own size.
  const void *data;
  // The type of the elements.
  falchion_type dtype;
  // Which elements are adjacent.
  falchion_layout layout;
  // Between rows if it is row-major, or else between columns. Zero means packed. An input's may overlap.
  size_t leading_dimension;
  // Between the matrices of a batch. With zero, one input serves the whole batch.
  size_t batch_stride;
} falchion_matrix;

// How the sum along k is shared out. Zero lets the dispatcher choose.
typedef uint32_t falchion_split;

// The direction in which a band of tiles is walked. Zero lets the dispatcher choose.
typedef uint32_t falchion_raster;

// Pins parts of a plan. The dispatcher decides whatever is zero.
typedef struct falchion_choice {
  // A kernel's name, or NULL.
  const char *kernel;
  // How k is shared out.
  falchion_split split;
  // The slices of a serial or parallel split.
  uint32_t slices;
  // The order of tiles.
  falchion_raster raster;
  // The tiles across a band.
  uint32_t band;
  // The most multiprocessors that it multiplies on, with one block on each.
  uint32_t max_sms;
  // Zero. This struct lies inside others, so it grows into here.
  uint32_t reserved[3];
} falchion_choice;

// D = alpha * A B + beta * D for each address of three arrays, as `cublasGemmBatchedEx` does it. Start it with
// `falchion_array_gemm_init`. Each matrix's `data` is an array of `batch_count` pointers in device memory, which is read
// when the kernel runs, and its `batch_stride` is zero. Each pointer is aligned to the size of an element.
typedef struct falchion_array_gemm {
  // The size of this struct as the caller was compiled.
  size_t size;
  // Rows of A and D.
  size_t m;
  // Columns of B and D.
  size_t n;
  // Columns of A and rows of B.
  size_t k;
  // How many products there are.
  size_t batch_count;
  // m x k.
  struct falchion_matrix a;
  // k x n.
  struct falchion_matrix b;
  // m x n. They are written, and share no element.
  struct falchion_matrix d;
  // Multiplies the product.
  double alpha;
  // Multiplies what D holds.
  double beta;
  // The imaginary part of alpha, if D is complex.
  double alpha_imaginary;
  // That of beta.
  double beta_imaginary;
  // FALCHION_NO_DEPENDENT_LAUNCH, FALCHION_CONJUGATE_A and FALCHION_CONJUGATE_B, joined with `|`.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
  // What is pinned.
  struct falchion_choice choice;
} falchion_array_gemm;

// How an operation would run.
typedef struct falchion_plan {
  // Set this to `sizeof(falchion_plan)` first.
  size_t size;
  // The choice that pins this plan. The kernel's name lasts as long as the library.
  struct falchion_choice choice;
  // The scratch memory that a run needs.
  size_t workspace_bytes;
  // The cost model's estimate of the time on the GPU.
  double predicted_us;
} falchion_plan;

// The product that a `falchion_blas3` computes.
typedef uint32_t falchion_routine;

// The triangle that is used, whatever the matrix's layout.
typedef uint32_t falchion_fill;

// Where a triangular or symmetric A stands.
typedef uint32_t falchion_side;

// The diagonal of a triangular A.
typedef uint32_t falchion_diagonal;

// Precision to give up for speed. Each applies to the types that it names.
typedef uint32_t falchion_precision;

// D = alpha * product + beta * C, for each matrix of a batch, in f32, f64, cf32 or cf64. Start it with
// `falchion_blas3_init`.
// The triangle that is not used is neither read nor written. A routine ignores the sizes and matrices that it lacks.
typedef struct falchion_blas3 {
  // The size of this struct as the caller was compiled.
  size_t size;
  // Which product.
  falchion_routine routine;
  // The triangle of D in a rank update, and otherwise of A.
  falchion_fill fill;
  // Of trmm and symm.
  falchion_side side;
  // Of trmm.
  falchion_diagonal diagonal;
  // Rows of D, except in a rank update.
  size_t m;
  // Columns of D.
  size_t n;
  // The rank of an update.
  size_t k;
  // How many products there are.
  size_t batch_count;
  // For its transpose, give the other layout, and for a triangular one the other fill too.
  struct falchion_matrix a;
  // Of A's type.
  struct falchion_matrix b;
  // Like D. It may be a copy of `d`.
  struct falchion_matrix c;
  // It is written.
  struct falchion_matrix d;
  // Multiplies the product.
  double alpha;
  // Multiplies C.
  double beta;
  // What to give up for speed.
  falchion_precision precision;
  // FALCHION_NO_DEPENDENT_LAUNCH, FALCHION_CONJUGATE_A, FALCHION_CONJUGATE_B and FALCHION_HERMITIAN, joined with `|`.
  uint32_t flags;
  // What is pinned.
  struct falchion_choice choice;
  // The imaginary part of alpha, if D is complex.
  double alpha_imaginary;
  // That of beta.
  double beta_imaginary;
} falchion_blas3;

// How a checkpoint stores a layer. Each gives the sizes of `weight`, `scales` and `zeros`, where g is the number of
// groups and w the codes in a 32-bit word. Sizes round up.
typedef uint32_t falchion_format;

// How quantised weights are packed. As the `dtype` of a product's B, it makes that such weights.
typedef uint32_t falchion_packing;

// The tensors of one layer's weights, in device memory. Start it with `falchion_checkpoint_init`.
typedef struct falchion_checkpoint {
  // The size of this struct as the caller was compiled.
  size_t size;
  // The layer's outputs.
  size_t n;
  // Its inputs.
  size_t k;
  // The matrices, such as a layer's experts.
  size_t batch_count;
  // The inputs that share a scale, for integers and FALCHION_DENSE. With zero, that takes the packing's usual ones.
  size_t group_size;
  // The codes, or the dense values.
  struct falchion_matrix weight;
  // The scales.
  struct falchion_matrix scales;
  // The zero points.
  struct falchion_matrix zeros;
  // NVFP4's one f32.
  struct falchion_matrix factor;
  // The group of each input, on the host, or NULL.
  const int32_t *g_idx;
  // What those are.
  falchion_format format;
  // Of an integer: 4 or 8.
  uint32_t bits;
  // What FALCHION_DENSE is quantised to.
  falchion_packing packing;
  // 1 if its integers are to have no zero points.
  uint32_t is_symmetric;
} falchion_checkpoint;

// What packed weights are. Their bytes may be copied, but another release may arrange them differently.
typedef struct falchion_packed {
  // The outputs, or n.
  size_t rows;
  // The inputs, or k.
  size_t columns;
  // The matrices, which follow each other.
  size_t batch_count;
  // The size of all.
  size_t bytes;
  // The size of what `falchion_packed_save` writes.
  size_t saved_bytes;
  // A product's `b.dtype`.
  falchion_packing packing;
  // 1 if they have act-order, so that a product needs FALCHION_REORDERED_B.
  uint32_t is_reordered;
} falchion_packed;

// The tensor that a convolution computes from the other two.
typedef uint32_t falchion_conv_kind;

// The function that an epilogue applies. Zero is none.
typedef uint32_t falchion_activation;

// What a vector has a value for.
typedef uint32_t falchion_axis;

// Adjacent values in device memory that are broadcast over D. It is absent if it is all zero.
typedef struct falchion_vector {
  // The first value.
  const void *data;
  // The type of the values.
  falchion_type dtype;
  // What there is a value for.
  falchion_axis axis;
  // Elements between the vectors of a batch. With zero, one serves the whole batch.
  size_t batch_stride;
} falchion_vector;

// A value for one of the names in a spec's own epilogue.
typedef struct falchion_input {
  // The name.
  const char *name;
  // Its vector, if it has one.
  struct falchion_vector vector;
  // Otherwise its scalar.
  double scalar;
} falchion_input;

// One of the matrices or outputs of a spec's own epilogue. A reduction's result is m x 1, 1 x n or 1 x 1.
typedef struct falchion_named_matrix {
  // The name.
  const char *name;
  // Where it is. In a stack, a reduction over rows has a `batch_stride` from one group's result to the next.
  struct falchion_matrix matrix;
  // Its rows.
  size_t rows;
  // Its columns.
  size_t columns;
} falchion_named_matrix;

// The arrays of matrices and of outputs of a spec's own epilogue.
typedef struct falchion_named_matrices {
  // Those that it reads.
  const struct falchion_named_matrix *matrices;
  // Those that it writes.
  const struct falchion_named_matrix *outputs;
  // How many `matrices` there are.
  uint32_t matrix_count;
  // How many `outputs` there are.
  uint32_t output_count;
} falchion_named_matrices;

// result = activation(alpha * convolution + beta * source + bias). Start it with `falchion_conv_init`.
// Sizes are those of the forward pass. Each array has `rank` entries: h and w, or d, h and w.
typedef struct falchion_conv {
  // The size of this struct as the caller was compiled.
  size_t size;
  // Which tensor is the result.
  falchion_conv_kind kind;
  // 2 or 3.
  uint32_t rank;
  // Images.
  size_t n;
  // Channels of the input.
  size_t c;
  // Filters, and channels of the output.
  size_t k;
  // Groups of channels and filters.
  size_t groups;
  // The size of an image.
  size_t input[3];
  // The size of a filter.
  size_t filter[3];
  // Where it is not zero, the output's size. The input is cut short or padded at its far end to suit.
  size_t output[3];
  // From one output to the next.
  size_t stride[3];
  // Zeros at both ends of the input.
  size_t padding[3];
  // From one tap of a filter to the next.
  size_t dilation[3];
  // The input in device memory, packed as NHWC or NDHWC.
  const void *x;
  // The filters, packed as KRSC or KTRSC with c / groups channels.
  const void *w;
  // The output, packed like the input.
  const void *y;
  // A tensor like the result. It may be the result itself; otherwise nothing may share an element with that.
  const void *source;
  // A value for each channel of the result. wgrad takes none.
  const void *bias;
  // Multiplies the convolution.
  double alpha;
  // Multiplies the source.
  double beta;
  // The type of the tensors.
  falchion_type dtype;
  // That of the result and the source, if it is another; otherwise zero.
  falchion_type result_dtype;
  // The result's type or f32, or zero if there is no bias.
  falchion_type bias_dtype;
  // The function to apply, or zero.
  falchion_activation activation;
  // What to give up for speed.
  falchion_precision precision;
  // FALCHION_RESIDUAL, FALCHION_NO_DEPENDENT_LAUNCH and FALCHION_MIRROR_FILTERS, joined with `|`.
  uint32_t flags;
  // What is pinned.
  struct falchion_choice choice;
  // The name of a spec's own epilogue to use in place of the built-in one, or NULL. Its rows are the result's pixels
  // and its columns their channels; for wgrad, the filters and their values.
  const char *custom;
  // That epilogue's vectors and scalars.
  const struct falchion_input *inputs;
  // How many `inputs` there are.
  uint32_t input_count;
  // The source's type, if that epilogue gives it one; otherwise zero.
  falchion_type source_dtype;
  // Its matrices and outputs, which are row-major and packed.
  struct falchion_named_matrices named;
} falchion_conv;

// A linear layer for each expert. Each `batch_stride` leads from one expert's to the next.
typedef struct falchion_expert_layer {
  // outputs x inputs, of the tokens' type or of e4m3. Packed weights have their packing as the `dtype`.
  struct falchion_matrix weights;
  // For e4m3, outputs / `block_rows` x inputs / 128 of f32, each rounded up.
  struct falchion_matrix scales;
  // The rows of their blocks: 128 or 1.
  size_t block_rows;
  // If it has a type, 1 x outputs of the tokens' type.
  struct falchion_matrix bias;
} falchion_expert_layer;

// Each token's y is the sum over its choices of weight * down(activation(gate(x)) * up(x)). An id that is negative or past
// the experts adds nothing. Nothing returns to the host. Start it with `falchion_moe_init`.
typedef struct falchion_moe {
  // The size of this struct as the caller was compiled.
  size_t size;
  // The rows of x and y.
  size_t tokens;
  // Their columns.
  size_t hidden;
  // The inputs of `down`.
  size_t width;
  // How many experts there are, up to 4,096.
  size_t experts;
  // The choices of each token.
  size_t top_k;
  // Of f16 or bf16.
  struct falchion_matrix x;
  // 2 * width outputs, whose gates come first.
  struct falchion_expert_layer gate_up;
  // `hidden` outputs.
  struct falchion_expert_layer down;
  // tokens x top_k of s32.
  struct falchion_matrix topk_ids;
  // tokens x top_k, of f32 or of x's type.
  struct falchion_matrix topk_weights;
  // Of x's type. It is written.
  struct falchion_matrix y;
  // If it has a type, tokens * top_k x 2 * width of x's type, which gets what `falchion_moe_gradient` needs.
  struct falchion_matrix saved;
  // The gate's.
  falchion_activation activation;
  // FALCHION_INTERLEAVED, if gates and ups take turns, and FALCHION_NO_DEPENDENT_LAUNCH, joined with `|`.
  uint32_t flags;
  // What is pinned, for each product whose groups are rows.
  struct falchion_choice choice;
} falchion_moe;

// The gradients of a layer whose experts are f16 or bf16. Each that has a type is written, with the size and type of what
// it belongs to. Start it with `falchion_moe_gradient_init`.
typedef struct falchion_moe_gradient {
  // The size of this struct as the caller was compiled.
  size_t size;
  // The layer as it ran, with what it `saved`. Its `y` is not used.
  const struct falchion_moe *layer;
  // The gradient of y.
  struct falchion_matrix dy;
  // That of x.
  struct falchion_matrix of_x;
  // That of the router's weights, which is f32.
  struct falchion_matrix of_topk_weights;
  // That of the first weights.
  struct falchion_matrix of_gate_up;
  // That of the second.
  struct falchion_matrix of_down;
  // That of the first biases.
  struct falchion_matrix of_gate_up_bias;
  // That of the second.
  struct falchion_matrix of_down_bias;
} falchion_moe_gradient;

// The f32 scales of a product's blocks, each of which has 128 of k. The last blocks may be short, so the sizes here are
// rounded up. A batch, or a stack's B, has scales for each matrix.
typedef struct falchion_block_scales {
  // A's rows x k / 128.
  struct falchion_matrix a;
  // n / `b_rows` x k / 128, as a checkpoint's `weight_scale_inv` is.
  struct falchion_matrix b;
  // The same for `up`, with which each has half of n.
  struct falchion_matrix up;
  // How much of n a block of B has: 128 or 1.
  size_t b_rows;
  // If it has a type, D is e4m3, and this gets a scale for each 128 of its rows' elements. C and a bias are then bf16,
  // or f16 if A is that.
  struct falchion_matrix d;
} falchion_block_scales;

// D = scale_d * activation(alpha * scale_a * scale_b * A B + beta * C + bias), for each matrix of a batch.
// Start it with `falchion_gemm_init`. C is not read when beta is 0, nor A and B when alpha or k is,
// unless a `custom` epilogue uses them regardless.
typedef struct falchion_gemm {
  // The size of this struct as the caller was compiled.
  size_t size;
  // Rows of A, C and D.
  size_t m;
  // Columns of B, and unless FALCHION_GATED halves them, of C and D.
  size_t n;
  // Columns of A and rows of B.
  size_t k;
  // How many products there are.
  size_t batch_count;
  // m x k.
  struct falchion_matrix a;
  // k x n. Packed weights have their packing as the `dtype`, and any `batch_stride` but zero if they are a batch.
  struct falchion_matrix b;
  // m x n, of D's type or its spec's. It may be a copy of `d`; otherwise nothing may share an element with D.
  struct falchion_matrix c;
  // m x n. It is written. Its data may be NULL if a `custom` epilogue has only other outputs.
  struct falchion_matrix d;
  // Multiplies the product.
  double alpha;
  // Multiplies C.
  double beta;
  // Of D's type, or f32.
  struct falchion_vector bias;
  // A's f32 scale.
  struct falchion_vector scale_a;
  // B's f32 scale.
  struct falchion_vector scale_b;
  // The result's f32 scale.
  struct falchion_vector scale_d;
  // The function to apply, or zero.
  falchion_activation activation;
  // What to give up for speed.
  falchion_precision precision;
  // FALCHION_RESIDUAL, FALCHION_NO_DEPENDENT_LAUNCH, FALCHION_SPARSE_A, FALCHION_REORDERED_B, FALCHION_GATED,
  // FALCHION_INTERLEAVED, FALCHION_CONJUGATE_A and FALCHION_CONJUGATE_B, joined with `|`.
  uint32_t flags;
  // How many `inputs` there are.
  uint32_t input_count;
  // The name of a spec's own epilogue to use in place of the built-in one, or NULL.
  const char *custom;
  // That epilogue's vectors and scalars.
  const struct falchion_input *inputs;
  // What is pinned.
  struct falchion_choice choice;
  // If it has a type, the second half of B's columns, and `b` is the first. Each is k x n / 2.
  struct falchion_matrix up;
  // The `custom` epilogue's matrices and outputs.
  struct falchion_named_matrices named;
  // Block scales, if A and B are fp8 that has them.
  struct falchion_block_scales blocks;
  // The imaginary part of alpha, if D is complex.
  double alpha_imaginary;
  // That of beta.
  double beta_imaginary;
} falchion_gemm;

// How a grouped product's groups are given.
typedef uint32_t falchion_grouping;

// A `falchion_gemm` for each group, in f16, bf16 or fp8. Start it with `falchion_grouped_gemm_init`.
typedef struct falchion_grouped_gemm {
  // The size of this struct as the caller was compiled.
  size_t size;
  // How many groups there are, up to 65,536.
  size_t group_count;
  // An array of listed products, or the one of a stack. Each has a `batch_count` of 1 and pins nothing. A stack's
  // m counts all its rows, and the `batch_stride` of B and of a vector leads from one group's to the next.
  const struct falchion_gemm *products;
  // A number for each group of a stack. Rows past the last group are left as they are.
  const void *rows;
  // How the groups are given.
  falchion_grouping grouping;
  // FALCHION_NO_DEPENDENT_LAUNCH and FALCHION_ALONG_K, joined with `|`.
  uint32_t flags;
  // What is pinned.
  struct falchion_choice choice;
  // The row of A for each of a stack's m rows, on the device. One that is outside A gives zeros.
  const int32_t *indices;
  // The rows of the A that `indices` picks from. Rows are gathered if either is set.
  size_t a_rows;
} falchion_grouped_gemm;

// Sorts the tokens' choices by expert and then by token, so that each has a row of a stack. One whose id is negative or
// past the experts gets none. Its arrays are on the device. Start it with `falchion_route_init`.
typedef struct falchion_route {
  // The size of this struct as the caller was compiled.
  size_t size;
  // How many tokens there are.
  size_t tokens;
  // The choices of each.
  size_t top_k;
  // How many experts there are, up to 4,096.
  size_t experts;
  // tokens x top_k of s32.
  struct falchion_matrix ids;
  // The same. It gets each choice's row, or -1.
  struct falchion_matrix places;
  // Gets the row after each expert's last, for FALCHION_DEVICE_ENDS.
  int32_t *ends;
  // Gets the token of each of tokens * top_k rows, or -1 past the last expert's, for a stack's `indices`.
  int32_t *indices;
} falchion_route;

// Gives each token the sum of the rows that it chose, times their weights, in f32 and in the order of its choices.
// Start it with `falchion_combine_init`.
typedef struct falchion_combine {
  // The size of this struct as the caller was compiled.
  size_t size;
  // How many tokens there are.
  size_t tokens;
  // The choices of each.
  size_t top_k;
  // Of `rows`. A place that is not among them adds nothing.
  size_t row_count;
  // Of `rows` and `result`.
  size_t columns;
  // Of f16 or bf16.
  struct falchion_matrix rows;
  // tokens x top_k of s32.
  struct falchion_matrix places;
  // If it has a type, tokens x top_k of f32 or of the rows' type.
  struct falchion_matrix weights;
  // tokens x columns, of the rows' type. It is written.
  struct falchion_matrix result;
} falchion_combine;

// Turns f16 or bf16 into e4m3, with a scale for each block: its largest magnitude over 448. Start it with
// `falchion_quantise_init`.
typedef struct falchion_quantise {
  // The size of this struct as the caller was compiled.
  size_t size;
  // Of `values` and `codes`.
  size_t rows;
  // Of both. A block has 128 of them.
  size_t columns;
  // How many matrices each of the three has.
  size_t batch_count;
  // The rows of a block: 1 for activations, or 128.
  size_t block_rows;
  // What is read.
  struct falchion_matrix values;
  // It is written.
  struct falchion_matrix codes;
  // `rows` / `block_rows` x `columns` / 128 of f32, each rounded up. It is written.
  struct falchion_matrix scales;
} falchion_quantise;

// One triangle of A A^T. A is n x k, and D is n x n.
#define FALCHION_RANK_K 1

// One triangle of A B^T + B A^T. A and B are n x k, and D is n x n.
#define FALCHION_RANK_2K 2

// A B or B A with a triangular A. B and D are m x n, and B may be a copy of `d`.
#define FALCHION_TRMM 3

// A B or B A with a symmetric A. B and D are m x n.
#define FALCHION_SYMM 4

// Where the row is at least the column.
#define FALCHION_LOWER 0

// Where the column is at least the row.
#define FALCHION_UPPER 1

// A B, with A m x m.
#define FALCHION_LEFT 0

// B A, with A n x n.
#define FALCHION_RIGHT 1

// It is in memory.
#define FALCHION_NON_UNIT 0

// It is all ones, and is not read.
#define FALCHION_UNIT 1

// n x k of f16, bf16 or f32, to be quantised to nearest.
#define FALCHION_DENSE 1

// k/w x n, g x n and g x n/w, with zero points stored less one.
#define FALCHION_GPTQ 2

// The same with zero points as they are.
#define FALCHION_GPTQ_V2 3

// k x n/w, g x n and g x n/w.
#define FALCHION_AWQ 4

// `pack-quantized`: n x k/w, n x g and, unless it is absent, n/w x g.
#define FALCHION_COMPRESSED_TENSORS 5

// n x k of e4m3, and n x 1, or 1 x 1 with FALCHION_EACH_TENSOR.
#define FALCHION_SCALED_E4M3 6

// n x k/2 and n x k/32, both of u8.
#define FALCHION_MXFP4 7

// n x k/2 of u8, and n x k/16 of e4m3, which `factor` multiplies.
#define FALCHION_NVFP4 8

// The same where `factor` divides, as in compressed-tensors.
#define FALCHION_COMPRESSED_NVFP4 9

// n rows of GGUF's blocks, as u8.
#define FALCHION_Q4_0 10

// Likewise.
#define FALCHION_Q8_0 11

// Likewise.
#define FALCHION_Q4_K 12

// Likewise.
#define FALCHION_Q5_K 13

// Likewise.
#define FALCHION_Q6_K 14

// The output y.
#define FALCHION_FPROP 0

// The input's gradient, into x. y holds the output's gradient.
#define FALCHION_DGRAD 1

// The filters' gradient, into w. y holds the output's gradient.
#define FALCHION_WGRAD 2

// `products` has a product for each group.
#define FALCHION_LISTED 0

// They are stacked, and `rows` is a host array of `size_t` with how many rows each has.
#define FALCHION_COUNTS 1

// They are stacked, and `rows` is a host array of `size_t` with the row after each one's last.
#define FALCHION_ENDS 2

// As FALCHION_COUNTS, in `int32_t` that the kernel reads on the device and keeps within the stack.
#define FALCHION_DEVICE_COUNTS 3

// As FALCHION_ENDS, in `int32_t` that the kernel reads on the device and keeps within the stack.
#define FALCHION_DEVICE_ENDS 4

// The call succeeded.
#define FALCHION_OK 0

// An argument is wrong. Nothing was launched.
#define FALCHION_INVALID_ARGUMENT 1

// The problem is valid, but no kernel in this build, or not the pinned one, can run it here.
#define FALCHION_UNSUPPORTED 2

// There is no usable NVIDIA driver, or no such GPU.
#define FALCHION_NO_GPU 3

// The CUDA driver reported a failure.
#define FALCHION_DRIVER_ERROR 4

// A tuning file cannot be read, or does not suit this GPU or this build.
#define FALCHION_TUNING_ERROR 5

// A spec cannot be read or compiled.
#define FALCHION_SPEC_ERROR 6

// A fault in falchion itself.
#define FALCHION_INTERNAL_ERROR 7

// IEEE half precision.
#define FALCHION_F16 1

// bfloat16.
#define FALCHION_BF16 2

// IEEE single precision. With FALCHION_PRECISION_TF32 it is multiplied as tf32.
#define FALCHION_F32 3

// IEEE double precision.
#define FALCHION_F64 4

// 8-bit float with 4 exponent bits and no infinity.
#define FALCHION_E4M3 5

// 8-bit float with 5 exponent bits.
#define FALCHION_E5M2 6

// Signed 8-bit integer.
#define FALCHION_S8 7

// Unsigned 8-bit integer.
#define FALCHION_U8 8

// Signed 32-bit integer.
#define FALCHION_S32 9

// A real part and an imaginary one in single precision, as `cuComplex`.
#define FALCHION_CF32 10

// The same in double precision, as `cuDoubleComplex`.
#define FALCHION_CF64 11

// `u4`.
#define FALCHION_PACKED_U4 256

// `u4_g32`.
#define FALCHION_PACKED_U4_G32 257

// `u4_wide`.
#define FALCHION_PACKED_U4_WIDE 258

// `u8`.
#define FALCHION_PACKED_U8 259

// `u8_wide`.
#define FALCHION_PACKED_U8_WIDE 260

// `e4m3`.
#define FALCHION_PACKED_E4M3 261

// `mxfp4`.
#define FALCHION_PACKED_MXFP4 262

// `nvfp4`.
#define FALCHION_PACKED_NVFP4 263

// `q4_k`.
#define FALCHION_PACKED_Q4_K 264

// `q5_k`.
#define FALCHION_PACKED_Q5_K 265

// `q6_k`.
#define FALCHION_PACKED_Q6_K 266

// Each row is contiguous.
#define FALCHION_ROW_MAJOR 0

// Each column is contiguous.
#define FALCHION_COLUMN_MAJOR 1

// One value for all of D.
#define FALCHION_PER_MATRIX 0

// One for each of D's m rows.
#define FALCHION_PER_ROW 1

// One for each of D's n columns.
#define FALCHION_PER_COLUMN 2

// max(x, 0).
#define FALCHION_RELU 1

// GELU in its tanh form.
#define FALCHION_GELU 2

// x / (1 + exp(-x)).
#define FALCHION_SILU 3

// GELU in its exact form.
#define FALCHION_GELU_ERF 4

// Inputs are used whole, and summed in f32, f64 or s32.
#define FALCHION_PRECISION_FULL 0

// f32 inputs are rounded to 10 bits of mantissa.
#define FALCHION_PRECISION_TF32 1

// f16 products are summed in f16.
#define FALCHION_PRECISION_F16_ACCUMULATION 2

// fp8 products are summed with about 14 bits.
#define FALCHION_PRECISION_FAST_FP8_ACCUMULATION 3

// f32 GEMM and BLAS-3 products and cf32 GEMMs run on tensor cores with no loss, as six products of bf16, where that is
// faster.
#define FALCHION_PRECISION_BF16X6 4

// It is not.
#define FALCHION_SPLIT_NONE 1

// In slices, which the last to finish adds.
#define FALCHION_SPLIT_SERIAL 2

// In slices, which a second kernel adds.
#define FALCHION_SPLIT_PARALLEL 3

// Stream-K.
#define FALCHION_SPLIT_STREAM 4

// Down D.
#define FALCHION_RASTER_ALONG_M 1

// Across D.
#define FALCHION_RASTER_ALONG_N 2

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *falchion_version(void);

// The name of a built-in kernel, counting from 0, or NULL past the last. It needs no GPU.
const char *falchion_kernel_name(size_t index);

// Sets `size`, sets `alpha` to 1, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *array`.
falchion_status falchion_array_gemm_init(struct falchion_array_gemm *array, size_t size);

// Says how `array` would run.
//
// # Safety
// As `falchion_gemm_plan`.
falchion_status falchion_array_gemm_plan(struct falchion_handle *handle,
                                         const struct falchion_array_gemm *array,
                                         struct falchion_plan *plan);

// Enqueues `array` with the handle's own workspace.
//
// # Safety
// As `falchion_gemm_run`.
falchion_status falchion_array_gemm_run(struct falchion_handle *handle, const struct falchion_array_gemm *array);

// Enqueues `array` with the caller's workspace.
//
// # Safety
// As `falchion_gemm_run_with`.
falchion_status falchion_array_gemm_run_with(struct falchion_handle *handle,
                                             const struct falchion_array_gemm *array,
                                             void *workspace,
                                             size_t workspace_bytes);

// Enqueues `array` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
// NULL, the handle provides one that no other stream or graph is using.
//
// # Safety
// As `falchion_array_gemm_run_with`. The stream need last only as long as the call.
falchion_status falchion_array_gemm_run_on(struct falchion_handle *handle,
                                           const struct falchion_array_gemm *array,
                                           void *stream,
                                           void *workspace,
                                           size_t workspace_bytes);

// Sets `size`, sets `alpha` and `batch_count` to 1, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *blas3`.
falchion_status falchion_blas3_init(struct falchion_blas3 *blas3, size_t size);

// Says how `blas3` would run. A trmm counts as in place only if `b.data` and `d.data` are equal and not NULL.
//
// # Safety
// As `falchion_gemm_plan`.
falchion_status falchion_blas3_plan(struct falchion_handle *handle,
                                    const struct falchion_blas3 *blas3,
                                    struct falchion_plan *plan);

// Enqueues `blas3` with the handle's own workspace.
//
// # Safety
// As `falchion_gemm_run`.
falchion_status falchion_blas3_run(struct falchion_handle *handle, const struct falchion_blas3 *blas3);

// Enqueues `blas3` with the caller's workspace.
//
// # Safety
// As `falchion_gemm_run_with`.
falchion_status falchion_blas3_run_with(struct falchion_handle *handle,
                                        const struct falchion_blas3 *blas3,
                                        void *workspace,
                                        size_t workspace_bytes);

// Enqueues `blas3` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
// NULL, the handle provides one that no other stream or graph is using.
//
// # Safety
// As `falchion_blas3_run_with`. The stream need last only as long as the call.
falchion_status falchion_blas3_run_on(struct falchion_handle *handle,
                                      const struct falchion_blas3 *blas3,
                                      void *stream,
                                      void *workspace,
                                      size_t workspace_bytes);

// Sets `size`, sets `batch_count` to 1 and `bits` to 4, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *checkpoint`.
falchion_status falchion_checkpoint_init(struct falchion_checkpoint *checkpoint, size_t size);

// Sets `packed` to what `checkpoint` is once packed. It needs no GPU, and the tensors' data may be NULL.
//
// # Safety
// The structs and `g_idx` are valid during the call.
falchion_status falchion_checkpoint_shape(const struct falchion_checkpoint *checkpoint, struct falchion_packed *packed);

// Enqueues packing `checkpoint` into `target`, which is aligned to 16 bytes. A NULL stream is the legacy default one.
// With act-order the call waits for the stream, so it cannot be captured into a graph.
//
// # Safety
// As `falchion_checkpoint_shape`. The device memory must hold what is described, until the work has run.
falchion_status falchion_pack(struct falchion_handle *handle,
                              const struct falchion_checkpoint *checkpoint,
                              void *stream,
                              void *target,
                              size_t target_bytes);

// Sets `size`, sets `rank` to 2 and `alpha`, `groups`, `stride` and `dilation` to 1, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *conv`.
falchion_status falchion_conv_init(struct falchion_conv *conv, size_t size);

// Writes the output's size along each of the `rank` axes. It needs no GPU.
//
// # Safety
// `conv` is valid, and `sizes` has room for that many.
falchion_status falchion_conv_output_size(const struct falchion_conv *conv, size_t *sizes);

// Says how `conv` would run.
//
// # Safety
// As `falchion_gemm_plan`.
falchion_status falchion_conv_plan(struct falchion_handle *handle,
                                   const struct falchion_conv *conv,
                                   struct falchion_plan *plan);

// Enqueues `conv` with the handle's own workspace.
//
// # Safety
// As `falchion_gemm_run`.
falchion_status falchion_conv_run(struct falchion_handle *handle, const struct falchion_conv *conv);

// Enqueues `conv` with the caller's workspace.
//
// # Safety
// As `falchion_gemm_run_with`.
falchion_status falchion_conv_run_with(struct falchion_handle *handle,
                                       const struct falchion_conv *conv,
                                       void *workspace,
                                       size_t workspace_bytes);

// Enqueues `conv` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
// NULL, the handle provides one that no other stream or graph is using.
//
// # Safety
// As `falchion_conv_run_with`. The stream need last only as long as the call.
falchion_status falchion_conv_run_on(struct falchion_handle *handle,
                                     const struct falchion_conv *conv,
                                     void *stream,
                                     void *workspace,
                                     size_t workspace_bytes);

// Sets `size`, sets `activation` to FALCHION_SILU, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *moe`.
falchion_status falchion_moe_init(struct falchion_moe *moe, size_t size);

// Says what workspace `moe` needs, and how its first product would run. Pointers to device memory may be NULL.
//
// # Safety
// The structs are valid during the call.
falchion_status falchion_moe_plan(struct falchion_handle *handle,
                                  const struct falchion_moe *moe,
                                  struct falchion_plan *plan);

// Enqueues `moe`, as `falchion_gemm_run_on` does.
//
// # Safety
// As that.
falchion_status falchion_moe_run_on(struct falchion_handle *handle,
                                    const struct falchion_moe *moe,
                                    void *stream,
                                    void *workspace,
                                    size_t workspace_bytes);

// Sets `size`, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *gradient`.
falchion_status falchion_moe_gradient_init(struct falchion_moe_gradient *gradient, size_t size);

// Says what workspace `gradient` needs, and how its first product would run. Pointers to device memory may be NULL.
//
// # Safety
// The structs are valid during the call.
falchion_status falchion_moe_gradient_plan(struct falchion_handle *handle,
                                           const struct falchion_moe_gradient *gradient,
                                           struct falchion_plan *plan);

// Enqueues `gradient`, as `falchion_gemm_run_on` does.
//
// # Safety
// As that.
falchion_status falchion_moe_gradient_run_on(struct falchion_handle *handle,
                                             const struct falchion_moe_gradient *gradient,
                                             void *stream,
                                             void *workspace,
                                             size_t workspace_bytes);

// Sets `size`, sets `alpha` and `batch_count` to 1, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *gemm`.
falchion_status falchion_gemm_init(struct falchion_gemm *gemm, size_t size);

// Says how `gemm` would run. Its data pointers may be NULL, which counts as fully aligned.
//
// # Safety
// The structs, and the strings and the array that `gemm` points to, are valid during the call.
falchion_status falchion_gemm_plan(struct falchion_handle *handle,
                                   const struct falchion_gemm *gemm,
                                   struct falchion_plan *plan);

// Enqueues `gemm` on the handle's stream, with the handle's own workspace. It may be captured into a graph.
//
// # Safety
// As `falchion_gemm_plan`. The device memory must hold what is described, until the work has run.
falchion_status falchion_gemm_run(struct falchion_handle *handle, const struct falchion_gemm *gemm);

// Enqueues `gemm` with the caller's workspace, of at least the plan's `workspace_bytes`. That needs no
// alignment and no initial value.
//
// # Safety
// As `falchion_gemm_run`. Nothing else may use the workspace until the work has run.
falchion_status falchion_gemm_run_with(struct falchion_handle *handle,
                                       const struct falchion_gemm *gemm,
                                       void *workspace,
                                       size_t workspace_bytes);

// Enqueues `gemm` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
// NULL, the handle provides one that no other stream or graph is using.
//
// # Safety
// As `falchion_gemm_run_with`. The stream need last only as long as the call.
falchion_status falchion_gemm_run_on(struct falchion_handle *handle,
                                     const struct falchion_gemm *gemm,
                                     void *stream,
                                     void *workspace,
                                     size_t workspace_bytes);

// Sets `size`, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *grouped`.
falchion_status falchion_grouped_gemm_init(struct falchion_grouped_gemm *grouped, size_t size);

// Says how `grouped` would run. Pointers to device memory may be NULL, which counts as fully aligned.
//
// # Safety
// The structs, and what they point to on the host, are valid during the call.
falchion_status falchion_grouped_gemm_plan(struct falchion_handle *handle,
                                           const struct falchion_grouped_gemm *grouped,
                                           struct falchion_plan *plan);

// Enqueues `grouped`, as `falchion_gemm_run` does. A graph that captures it needs none of the host's arrays.
//
// # Safety
// As `falchion_grouped_gemm_plan`. The device memory must hold what is described, until the work has run.
falchion_status falchion_grouped_gemm_run(struct falchion_handle *handle, const struct falchion_grouped_gemm *grouped);

// Enqueues `grouped` with the caller's workspace, as `falchion_gemm_run_with` does.
//
// # Safety
// As `falchion_grouped_gemm_run`. Nothing else may use the workspace until the work has run.
falchion_status falchion_grouped_gemm_run_with(struct falchion_handle *handle,
                                               const struct falchion_grouped_gemm *grouped,
                                               void *workspace,
                                               size_t workspace_bytes);

// Enqueues `grouped` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
// NULL, the handle provides one that no other stream or graph is using.
//
// # Safety
// As `falchion_grouped_gemm_run_with`. The stream need last only as long as the call.
falchion_status falchion_grouped_gemm_run_on(struct falchion_handle *handle,
                                             const struct falchion_grouped_gemm *grouped,
                                             void *stream,
                                             void *workspace,
                                             size_t workspace_bytes);

// Makes a handle for a stream (a `cudaStream_t` or `CUstream`; NULL is the legacy default stream) of a
// GPU's primary context, which is the one that the CUDA runtime uses. On failure `*handle` is NULL.
//
// # Safety
// The stream must outlive the handle.
falchion_status falchion_handle_create(int device, void *stream, struct falchion_handle **handle);

// Frees a handle, which waits for the GPU. Captured graphs keep what they need. NULL is ignored.
//
// # Safety
// No thread may use the handle from now on.
void falchion_handle_destroy(struct falchion_handle *handle);

// Follows the tuning file at `path`, in place of any earlier one. A file from another model of GPU, or one
// that names a kernel that the handle lacks, is FALCHION_TUNING_ERROR and changes nothing.
//
// # Safety
// `path` is a C string.
falchion_status falchion_handle_load_tuning(struct falchion_handle *handle, const char *path);

// As `falchion_handle_load_tuning`, given the file's contents.
//
// # Safety
// `contents` is a C string.
falchion_status falchion_handle_set_tuning(struct falchion_handle *handle, const char *contents);

// Compiles the spec at `path`, through the cache, and adds its kernels to those that the handle chooses
// among. It needs NVRTC, and a library built with the `jit` feature.
//
// # Safety
// `path` is a C string.
falchion_status falchion_handle_add_spec(struct falchion_handle *handle, const char *path);

// Enqueues writing the values of the weights at `data` to `dense`, of f16, bf16 or f32 and `rows` x `columns`. In 16
// bits they are those that a product multiplies. A NULL stream is the legacy default one.
//
// # Safety
// The device memory must hold what is described, and the two must not overlap, until the work has run.
falchion_status falchion_dequantise(struct falchion_handle *handle,
                                    const struct falchion_packed *packed,
                                    const void *data,
                                    const struct falchion_matrix *dense,
                                    void *stream);

// Turns a host copy of packed weights into `saved_bytes` bytes at `target`, which every later release loads. It
// needs no GPU.
//
// # Safety
// `data` has the weights' `bytes`, and `target` has `target_bytes`.
falchion_status falchion_packed_save(const struct falchion_packed *packed,
                                     const void *data,
                                     void *target,
                                     size_t target_bytes);

// Sets `packed` to what saved weights are. Unless `target` is NULL, it also writes their packed bytes there, on the
// host. It needs no GPU.
//
// # Safety
// `saved` has `saved_bytes`, and `target` has `target_bytes`.
falchion_status falchion_packed_load(const void *saved,
                                     size_t saved_bytes,
                                     struct falchion_packed *packed,
                                     void *target,
                                     size_t target_bytes);

// Sets `size`, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *route`.
falchion_status falchion_route_init(struct falchion_route *route, size_t size);

// Says what workspace `route` needs. Pointers to device memory may be NULL.
//
// # Safety
// The structs are valid during the call.
falchion_status falchion_route_plan(struct falchion_handle *handle,
                                    const struct falchion_route *route,
                                    struct falchion_plan *plan);

// Enqueues `route`, as `falchion_gemm_run_on` does.
//
// # Safety
// As that.
falchion_status falchion_route_run_on(struct falchion_handle *handle,
                                      const struct falchion_route *route,
                                      void *stream,
                                      void *workspace,
                                      size_t workspace_bytes);

// Sets `size`, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *combine`.
falchion_status falchion_combine_init(struct falchion_combine *combine, size_t size);

// Enqueues `combine` on any stream of the handle's GPU, where NULL is the legacy default stream. It needs no workspace.
//
// # Safety
// As `falchion_gemm_run_on`.
falchion_status falchion_combine_run_on(struct falchion_handle *handle,
                                        const struct falchion_combine *combine,
                                        void *stream);

// Sets `size`, sets `batch_count` and `block_rows` to 1, and zeroes the rest.
//
// # Safety
// `size` is `sizeof *quantise`.
falchion_status falchion_quantise_init(struct falchion_quantise *quantise, size_t size);

// Enqueues `quantise` on any stream of the handle's GPU, where NULL is the legacy default stream. It needs no workspace.
//
// # Safety
// As `falchion_gemm_run_on`.
falchion_status falchion_quantise_run_on(struct falchion_handle *handle,
                                         const struct falchion_quantise *quantise,
                                         void *stream);

// The size of a compressed matrix. It needs no GPU.
size_t falchion_sparse_bytes(size_t rows, size_t columns);

// Compresses `dense`, of f16 or bf16, into `target`, which is aligned to 16 bytes. A `falchion_gemm` with
// FALCHION_SPARSE_A takes the result as its A. Another release may arrange those bytes differently.
//
// If a row has more than two non-zeros among four columns, the error names the first such place, and
// `target` is unchanged. The call waits for the handle's stream, so it cannot be captured into a graph.
//
// # Safety
// The device memory must hold what is described, and the two must not overlap, until the work has run.
falchion_status falchion_compress(struct falchion_handle *handle,
                                  const struct falchion_matrix *dense,
                                  size_t rows,
                                  size_t columns,
                                  void *target,
                                  size_t target_bytes);

// The same on any stream of the handle's GPU, where NULL is the legacy default stream.
//
// # Safety
// As `falchion_compress`.
falchion_status falchion_compress_on(struct falchion_handle *handle,
                                     const struct falchion_matrix *dense,
                                     size_t rows,
                                     size_t columns,
                                     void *stream,
                                     void *target,
                                     size_t target_bytes);

// Why this thread's latest failed call failed, as UTF-8; never NULL. It lasts until the thread's next failure.
const char *falchion_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FALCHION_H */
