// The BLAS-3 kinds as GEMMs whose factors are written out element by element.
namespace blas3 {

// What A is. A general one belongs to a rank update.
enum class Structure : u64 { General, Triangular, Symmetric };

struct Parameters {
    GemmReference gemm;  // With the caller's A and B. A rank-k update has A for both.
    Structure structure;
    Part stored;
    u64 is_left;
};
static_assert(sizeof(Parameters) == 776);

__device__ double at(const View& view, u64 batch, u64 row, u64 column) {
    return load(view, place_at(view, batch, row, column));
}

// An element of [left right].
__device__ double beside(const View& left, const View& right, u64 batch, u64 row, u64 column) {
    const u64 width = left.row_major ? left.line_length : left.lines;
    return column < width ? at(left, batch, row, column) : at(right, batch, row, column - width);
}

__device__ double whole_a(const Parameters& p, u64 batch, u64 row, u64 column) {
    const View& a = p.gemm.a;
    if (lies_in(p.stored, a, place_at(a, batch, row, column))) return at(a, batch, row, column);
    if (p.structure == Structure::Symmetric) return at(a, batch, column, row);
    return row == column ? 1.0 : __longlong_as_double(GAP);
}

__device__ __noinline__ double left_factor(const Parameters& p, u64 batch, u64 row, u64 depth) {
    if (p.structure == Structure::General) return beside(p.gemm.a, p.gemm.b, batch, row, depth);
    return p.is_left ? whole_a(p, batch, row, depth) : at(p.gemm.b, batch, row, depth);
}

__device__ __noinline__ double right_factor(const Parameters& p, u64 batch, u64 depth, u64 column) {
    if (p.structure == Structure::General) return beside(p.gemm.b, p.gemm.a, batch, column, depth);
    return p.is_left ? at(p.gemm.b, batch, depth, column) : whole_a(p, batch, depth, column);
}

}  // namespace blas3

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) blas3_reference(const __grid_constant__ blas3::Parameters p) {
    const bool has_gaps = p.structure == blas3::Structure::Triangular;
    multiply_tiles(p.gemm, has_gaps, [&](Stage& a, Stage& b, u64 batch, u64 top, u64 left, u64 depth) {
        // A warp takes 4 x 8 elements, which suits either layout.
        for (u32 slot = threadIdx.x; slot < K_TILE * TILE; slot += BLOCK_THREADS) {
            const u32 down = slot / 8 % K_TILE;
            const u32 along = slot / (8 * K_TILE) * 8 + slot % 8;
            const bool is_term = depth + down < p.gemm.k;
            a[down][along] = is_term && top + along < p.gemm.m ? blas3::left_factor(p, batch, top + along, depth + down) : 0.0;
            b[down][along] = is_term && left + along < p.gemm.n ? blas3::right_factor(p, batch, depth + down, left + along) : 0.0;
        }
    });
}
