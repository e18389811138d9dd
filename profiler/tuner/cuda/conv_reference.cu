// Convolutions and their gradients in f64. Each group is one product of the GEMM reference, whose
// factors are gathered element by element.

namespace conv {

enum class Pass : u64 { Fprop, Dgrad, Wgrad };

struct Axis {
    u64 input;
    u64 filter;
    u64 output;
    u64 stride;
    u64 padding;
    u64 dilation;
};

struct Reference {
    GemmReference product;  // Its A and B are the whole packed tensors.
    Pass pass;
    u64 flipped;
    u64 c;  // In one group.
    u64 k;  // In one group.
    u64 groups;
    u64 taps;
    Axis axes[3];  // The one that varies fastest comes first.
};
static_assert(sizeof(Reference) == 944);

constexpr i64 OUTSIDE = -1;

// The remainder of a division, which leaves the quotient in `index`.
__device__ u64 peel(u64& index, u64 size) {
    const u64 remainder = index % size;
    index /= size;
    return remainder;
}

// From an output coordinate times the stride to the input coordinate under the next digit of `tap`.
__device__ i64 reach(const Reference& p, const Axis& axis, u64& tap) {
    const u64 digit = peel(tap, axis.filter);
    return i64((p.flipped ? axis.filter - 1 - digit : digit) * axis.dilation) - i64(axis.padding);
}

// The input pixel that an output pixel multiplies by a tap.
__device__ i64 input_pixel(const Reference& p, u64 pixel, u64 tap) {
    u64 found = 0;
    u64 pitch = 1;
    for (const Axis& axis : p.axes) {
        const i64 at = i64(peel(pixel, axis.output) * axis.stride) + reach(p, axis, tap);
        if (at < 0 || at >= i64(axis.input)) return OUTSIDE;
        found += at * pitch;
        pitch *= axis.input;
    }
    return found + pixel * pitch;
}

// The output pixel that multiplies an input pixel by a tap.
__device__ i64 output_pixel(const Reference& p, u64 pixel, u64 tap) {
    u64 found = 0;
    u64 pitch = 1;
    for (const Axis& axis : p.axes) {
        const i64 stretched = i64(peel(pixel, axis.input)) - reach(p, axis, tap);
        u64 at = stretched;
        if (stretched < 0 || peel(at, axis.stride) != 0 || at >= axis.output) return OUTSIDE;
        found += at * pitch;
        pitch *= axis.output;
    }
    return found + pixel * pitch;
}

// An element of a tensor that has `width` channels in each group, or a zero of its padding.
__device__ double activation(const Reference& p, const View& tensor, i64 pixel, u64 width, u64 group, u64 channel) {
    return pixel == OUTSIDE ? 0.0 : load(tensor, {0, u64(pixel), group * width + channel});
}

__device__ double weight(const Reference& p, u64 group, u64 filter, u64 tap, u64 channel) {
    return load(p.product.b, {0, group * p.k + filter, tap * p.c + channel});
}

__device__ double left_factor(const Reference& p, u64 group, u64 row, u64 depth) {
    if (p.pass == Pass::Wgrad) return activation(p, p.product.a, depth, p.k, group, row);
    const u64 width = p.pass == Pass::Fprop ? p.c : p.k;
    const u64 channel = peel(depth, width);
    const i64 pixel = p.pass == Pass::Fprop ? input_pixel(p, row, depth) : output_pixel(p, row, depth);
    if (pixel == OUTSIDE && p.pass == Pass::Dgrad) return __longlong_as_double(GAP);
    return activation(p, p.product.a, pixel, width, group, channel);
}

__device__ double right_factor(const Reference& p, u64 group, u64 column, u64 depth) {
    if (p.pass == Pass::Fprop) return weight(p, group, column, 0, depth);
    if (p.pass == Pass::Dgrad) return weight(p, group, depth % p.k, depth / p.k, column);
    const u64 channel = peel(column, p.c);
    return activation(p, p.product.b, input_pixel(p, depth, column), p.c, group, channel);
}

// Stages factor(line, depth) for TILE lines and K_TILE depths.
template <class Factor>
__device__ void gather(Stage& staged, bool k_is_contiguous, Factor factor) {
#pragma unroll
    for (u32 i = 0; i < LOADS; ++i) {
        const u32 slot = i * BLOCK_THREADS + threadIdx.x;
        const u32 line = k_is_contiguous ? slot / K_TILE : slot % TILE;
        const u32 depth = k_is_contiguous ? slot % K_TILE : slot / TILE;
        staged[depth][line] = factor(line, depth);
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) conv_reference(const __grid_constant__ Reference p) {
    const GemmReference& product = p.product;
    multiply_tiles(product, p.pass == Pass::Dgrad, [&](Stage& a, Stage& b, u64 group, u64 top, u64 left, u64 depth) {
        gather(a, p.pass != Pass::Wgrad, [&](u32 row, u32 step) {
            const bool is_inside = top + row < product.m && depth + step < product.k;
            return is_inside ? left_factor(p, group, top + row, depth + step) : 0.0;
        });
        gather(b, p.pass == Pass::Fprop, [&](u32 column, u32 step) {
            const bool is_inside = left + column < product.n && depth + step < product.k;
            return is_inside ? right_factor(p, group, left + column, depth + step) : 0.0;
        });
    });
}

// For so few channels that a tile would be all but empty.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) conv_narrow_dgrad(const __grid_constant__ Reference p) {
    for_each_position(p.product.expected, [&](u64 group, u64 row, u64 channel) {
        Sum sum = {};
        for (u64 tap = 0; tap < p.taps; ++tap) {
            const i64 pixel = output_pixel(p, row, tap);
            for (u64 filter = 0; pixel != OUTSIDE && filter < p.k; ++filter) {
                const double term =
                    activation(p, p.product.a, pixel, p.k, group, filter) * weight(p, group, filter, tap, channel);
                extend(sum, {term, term * term, term, term});
            }
        }
        write(p.product, sum, group, row, channel);
    });
}

}  // namespace conv
