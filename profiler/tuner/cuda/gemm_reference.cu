// GEMM and its epilogue in f64, with a bound on the error of each element.

constexpr u32 TILE = 64;
constexpr u32 K_TILE = 16;
// A block is SIDE x SIDE threads, each with PATCH x PATCH elements that lie SIDE apart.
constexpr u32 SIDE = 16;
constexpr u32 PATCH = TILE / SIDE;
constexpr u32 LOADS = TILE * K_TILE / BLOCK_THREADS;

enum class Activation : u64 { None, Relu, Gelu, Silu, GeluErf };

// `ErrorModel` in gemm/tolerance.rs, which derives it.
struct ErrorModel {
    double per_sum;
    double per_peak;
    double per_norm;
    double absolute;
    double epilogue;
    double activation;
    double expression;
    double underflow;
};

struct Sum {
    double value;
    double squares;  // Of the products.
    double lowest;   // Of the running totals after each k-tile.
    double highest;
};

// A view with address 0 is absent. Vectors are one row, one column or one element.
struct GemmReference {
    View a;
    View b;
    View c;
    View scale_a;
    View scale_b;
    View bias;
    View scale_d;
    View expected;    // Packed.
    double* allowed;  // Laid out like `expected`; may be null.
    u64 m;
    u64 n;
    u64 k;  // 0 if A and B must not be read.
    double alpha;
    double beta;
    Activation activation;
    u64 gate_distance;  // If it is not 0, only the first of each two runs of this many columns is activated.
    u64 residual;
    u64 sum_wraps;
    u64 epilogue_wraps;
    ErrorModel model;
    u64 slices;        // Of each sum. If there are several, they go to `parts`.
    u64 slice_length;  // A multiple of K_TILE.
    Sum* parts;        // By slice, matrix, row and column.
};
static_assert(sizeof(GemmReference) == 752);

struct Estimate {
    double value;
    double error;
};

struct Estimates {
    View values;
    double* errors;  // Laid out alike.

    __device__ Estimate at(u64 batch, u64 row, u64 column) const {
        const Place place = place_at(values, batch, row, column);
        return {load(values, place), errors[offset_of(values, place)]};
    }

    __device__ void set(u64 batch, u64 row, u64 column, Estimate estimate) const {
        const Place place = place_at(values, batch, row, column);
        store(values, place, estimate.value);
        errors[offset_of(values, place)] = estimate.error;
    }

    __device__ u64 rows() const { return values.row_major ? values.lines : values.line_length; }
    __device__ u64 columns() const { return values.row_major ? values.line_length : values.lines; }
};

__device__ double broadcast(const View& vector, u64 batch, u64 row, u64 column, double absent) {
    if (vector.address == 0) return absent;
    const Place place = place_at(vector, 0, row, column);
    const u64 line = vector.lines > 1 ? place.line : 0;
    return load(vector, {vector.count > 1 ? batch : 0, line, vector.line_length > 1 ? place.along : 0});
}

__device__ u32 wrapped(double whole) { return u32(i64(whole)); }

// Unlike fmax, this keeps a NaN.
__device__ double maximum(double x, double y) { return isnan(x) || x > y ? x : y; }

__device__ double sigmoid(double x) {
    const double small = exp(-fabs(x));
    return (x < 0.0 ? small : 1.0) / (1.0 + small);
}

// GELU and SiLU are x sigmoid(gate): 0.5 (1 + tanh(y)) is sigmoid(2y), in which nothing cancels.
// Exact GELU's step falls at least as fast as such a one.
__device__ double gate(Activation activation, double x) {
    if (activation == Activation::GeluErf) return -0.5 * x * x;
    return activation == Activation::Gelu ? 1.5957691216057308 * (x + 0.044715 * x * x * x) : x;
}

__device__ double activate(Activation activation, double x) {
    if (activation == Activation::Relu) return maximum(x, 0.0);
    return maximum(x, -0x1.fffffffffffffp1023) * (activation == Activation::GeluErf ? normcdf(x) : sigmoid(gate(activation, x)));
}

// `ErrorModel::activated` in gemm/tolerance.rs, which explains it.
__device__ double activated_error(const GemmReference& p, double x, double error, double residual) {
    const double highest = isinf(x) ? x : x + error;
    const double t = fmax(gate(p.activation, fmin(highest, 0.0)), -1000.0);
    const bool is_relu = p.activation == Activation::Relu;
    const double slope = is_relu ? double(!(highest < 0.0)) : exp(t) * (1.0 - 3.0 * t);
    if (!is_relu) error = 1.13 * error + p.model.activation * fabs(x);
    return fmin(error, (slope > 0.0 ? slope * error : 0.0) + p.model.underflow + p.model.epilogue * fabs(residual));
}

__device__ Estimate finish(const GemmReference& p, Sum sum, u64 batch, u64 row, u64 column) {
    const double c = p.beta != 0.0 ? load(p.c, place_at(p.c, batch, row, column)) : 0.0;
    const double bias = broadcast(p.bias, batch, row, column, 0.0);
    if (p.epilogue_wraps) {
        const u32 source = wrapped(p.beta) * wrapped(c);
        int x = int(wrapped(p.alpha) * wrapped(sum.value) + wrapped(bias) + (p.residual ? 0 : source));
        if (p.activation == Activation::Relu) x = max(x, 0);
        return {double(int(u32(x) + (p.residual ? source : 0))), 0.0};
    }

    const ErrorModel& model = p.model;
    const double total = p.sum_wraps ? double(int(wrapped(sum.value))) : sum.value;
    const double scale =
        p.alpha * broadcast(p.scale_a, batch, row, column, 1.0) * broadcast(p.scale_b, batch, row, column, 1.0);
    const double source = p.beta * c;
    double error = model.per_sum * fabs(total) + model.per_peak * fmax(-sum.lowest, sum.highest) + model.per_norm * sqrt(sum.squares);
    error = fabs(scale) * (error + model.absolute) + model.epilogue * (fabs(scale * total) + fabs(source) + fabs(bias));

    const double residual = p.residual ? source : -0.0;  // Which keeps the sign of an activation's -0.
    double x = scale * total + bias + (p.residual ? 0.0 : source);
    if (p.activation != Activation::None && (p.gate_distance == 0 || column / p.gate_distance % 2 == 0)) {
        error = activated_error(p, x, error, residual);
        x = activate(p.activation, x);
    }
    const double scale_d = broadcast(p.scale_d, batch, row, column, 1.0);
    return {scale_d * (x + residual), fabs(scale_d) * error};
}

using Stage = double[K_TILE][TILE + 1];

// Copies TILE rows of A or columns of B, K_TILE deep, with zeros past the edges.
__device__ void stage(Stage& staged, const View& view, bool k_is_contiguous, Place corner) {
    const u32 width = k_is_contiguous ? K_TILE : TILE;
    u64 bits[LOADS];
#pragma unroll
    for (u32 i = 0; i < LOADS; ++i) {
        const u32 slot = i * BLOCK_THREADS + threadIdx.x;
        const Place place = {corner.batch, corner.line + slot / width, corner.along + slot % width};
        bits[i] = place.line < view.lines && place.along < view.line_length ? load_bits(view, place) : 0;
    }
#pragma unroll
    for (u32 i = 0; i < LOADS; ++i) {
        const u32 slot = i * BLOCK_THREADS + threadIdx.x;
        double& target = k_is_contiguous ? staged[slot % K_TILE][slot / K_TILE] : staged[slot / TILE][slot % TILE];
        target = decode(view.type, bits[i]);
    }
}

// The bits of a factor whose term is no part of the sum. A zero would turn an infinity into NaN.
constexpr i64 GAP = 0x7ff8000000000a55;

// Each k-tile is summed alone before it joins the total, which makes the reference several times
// more accurate than an f64 kernel that it judges.
template <bool HAS_GAPS>
__device__ void accumulate(Sum (&accumulators)[PATCH][PATCH], const Stage& a, const Stage& b, u32 row, u32 column) {
    double k_tile[PATCH][PATCH] = {};
#pragma unroll 2
    for (u32 depth = 0; depth < K_TILE; ++depth) {
#pragma unroll
        for (u32 i = 0; i < PATCH * PATCH; ++i) {
            const double left = a[depth][row + i / PATCH * SIDE];
            const double right = b[depth][column + i % PATCH * SIDE];
            if (HAS_GAPS && (__double_as_longlong(left) == GAP || __double_as_longlong(right) == GAP)) continue;
            k_tile[i / PATCH][i % PATCH] += left * right;
            accumulators[i / PATCH][i % PATCH].squares += (left * left) * (right * right);
        }
    }
#pragma unroll
    for (u32 i = 0; i < PATCH * PATCH; ++i) {
        Sum& sum = accumulators[i / PATCH][i % PATCH];
        sum.value += k_tile[i / PATCH][i % PATCH];
        sum.lowest = fmin(sum.lowest, sum.value);
        sum.highest = fmax(sum.highest, sum.value);
    }
}

__device__ __noinline__ void write(const GemmReference& p, Sum sum, u64 batch, u64 row, u64 column) {
    const Estimate result = finish(p, sum, batch, row, column);
    const Place place = place_at(p.expected, batch, row, column);
    store(p.expected, place, result.value);
    if (p.allowed) p.allowed[offset_of(p.expected, place)] = result.error;
}

// Works through this block's tiles. fill(a, b, batch, top, left, depth) stages one k-tile of both factors.
template <class FillStages>
__device__ void multiply_tiles(const GemmReference& p, bool has_gaps, FillStages fill) {
    __shared__ Stage a;
    __shared__ Stage b;
    // Neighbouring threads hold neighbouring elements of the result.
    const u32 row = p.expected.row_major ? threadIdx.x / SIDE : threadIdx.x % SIDE;
    const u32 column = p.expected.row_major ? threadIdx.x % SIDE : threadIdx.x / SIDE;
    const u64 down = (p.m + TILE - 1) / TILE;
    const u64 across = (p.n + TILE - 1) / TILE;
    for (u64 tile = blockIdx.x; tile < p.slices * p.expected.count * down * across; tile += gridDim.x) {
        const u64 part = tile / (down * across);
        const u64 batch = part % p.expected.count;
        const u64 first = part / p.expected.count * p.slice_length;
        const u64 top = tile / across % down * TILE;
        const u64 left = tile % across * TILE;
        Sum accumulators[PATCH][PATCH] = {};
        for (u64 depth = first; depth < min(first + p.slice_length, p.k); depth += K_TILE) {
            fill(a, b, batch, top, left, depth);
            __syncthreads();  // The stages are full.
            has_gaps ? accumulate<true>(accumulators, a, b, row, column)
                     : accumulate<false>(accumulators, a, b, row, column);
            __syncthreads();  // Every thread has read them.
        }
#pragma unroll
        for (u32 i = 0; i < PATCH * PATCH; ++i) {
            const u64 d_row = top + row + i / PATCH * SIDE;
            const u64 d_column = left + column + i % PATCH * SIDE;
            if (d_row >= p.m || d_column >= p.n) continue;
            if (p.slices == 1) write(p, accumulators[i / PATCH][i % PATCH], batch, d_row, d_column);
            else p.parts[(part * p.m + d_row) * p.n + d_column] = accumulators[i / PATCH][i % PATCH];
        }
    }
}

// Calls visit(batch, row, column) for this thread's share of a view.
template <class Visit>
__device__ void for_each_position(const View& view, Visit visit) {
    for_each_element(view, [&](u64, Place at) {
        visit(at.batch, view.row_major ? at.line : at.along, view.row_major ? at.along : at.line);
    });
}

// Adds a later part of a sum.
__device__ void extend(Sum& sum, Sum part) {
    sum = {sum.value + part.value, sum.squares + part.squares, fmin(sum.lowest, sum.value + part.lowest),
           fmax(sum.highest, sum.value + part.highest)};
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) join_slices(const __grid_constant__ GemmReference p) {
    for_each_position(p.expected, [&](u64 batch, u64 row, u64 column) {
        Sum sum = {};
        for (u64 slice = 0; slice < p.slices; ++slice) {
            extend(sum, p.parts[((slice * p.expected.count + batch) * p.m + row) * p.n + column]);
        }
        write(p, sum, batch, row, column);
    });
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) gemm_reference(const __grid_constant__ GemmReference p) {
    multiply_tiles(p, false, [&](Stage& a, Stage& b, u64 batch, u64 top, u64 left, u64 depth) {
        stage(a, p.a, p.a.row_major, place_at(p.a, batch, top, depth));
        stage(b, p.b, !p.b.row_major, place_at(p.b, batch, depth, left));
    });
}
