// Complex products of every kind in f64, with a bound on the error of each part. `engine/complex.rs` has the same formulas.
namespace complex {

struct Number {
    double re;
    double im;

    __device__ Number operator+(Number other) const { return {re + other.re, im + other.im}; }
    __device__ Number operator*(Number other) const { return {re * other.re - im * other.im, re * other.im + im * other.re}; }
    __device__ Number conjugated_if(bool wanted) const { return {re, wanted ? -im : im}; }
    __device__ Number scaled(Number factor) const { return factor.im == 0.0 ? Number{factor.re * re, factor.re * im} : factor * *this; }
    __device__ double square() const { return re * re + im * im; }
    __device__ double modulus() const { return hypot(re, im); }
};

enum class Routine : u64 { Gemm, RankK, Rank2K, Trmm, Symm };

struct Formula {
    Routine routine;
    Part stored;  // Of a triangular or symmetric A.
    u64 is_left;
    u64 is_hermitian;
    u64 conjugates[2];
    u64 k;  // 0 if A and B must not be read.
    Number alpha;
    Number beta;
    ErrorModel model;
};

struct Parameters {
    Formula formula;
    View inputs[3];   // A, B and C. A rank-k update has A for B too.
    View expected;    // Packed.
    double* allowed;  // Laid out like `expected`; may be null.
    u64 m;
    u64 n;
};
static_assert(sizeof(Parameters) == 464);

__device__ Place real_part(const View& view, u64 batch, u64 row, u64 column) {
    const Place place = place_at(view, batch, row, column);
    return {batch, place.line, 2 * place.along};
}

__device__ __noinline__ Number input(const Parameters& p, u32 which, u64 batch, u64 row, u64 column) {
    const View& view = p.inputs[which];
    const Place place = real_part(view, batch, row, column);
    const Number number = {load(view, place), load(view, {batch, place.line, place.along + 1})};
    return number.conjugated_if(which < 2 && p.formula.conjugates[which]);
}

__device__ bool is_beyond_triangle(const Formula& formula, u64 row, u64 column) {
    return formula.stored == Part::Lower || formula.stored == Part::StrictlyLower ? row < column : row > column;
}

// An element of a triangular or symmetric A. What lies beyond a triangular one is no term of any sum.
__device__ Number whole_a(const Parameters& p, u64 batch, u64 row, u64 column) {
    const Formula& formula = p.formula;
    if (is_beyond_triangle(formula, row, column)) {
        return formula.routine == Routine::Trmm ? Number{} : input(p, 0, batch, column, row).conjugated_if(formula.is_hermitian);
    }
    if (row == column && formula.stored >= Part::StrictlyLower) return {1.0, 0.0};
    const Number number = input(p, 0, batch, row, column);
    return {number.re, row == column && formula.is_hermitian ? 0.0 : number.im};
}

// A rank-2k update's second `product` has A and B exchanged.
__device__ Number left_factor(const Parameters& p, u32 product, u64 batch, u64 row, u64 depth) {
    if (p.formula.routine < Routine::Trmm) return input(p, product, batch, row, depth);
    return p.formula.is_left ? whole_a(p, batch, row, depth) : input(p, 1, batch, row, depth);
}

__device__ Number right_factor(const Parameters& p, u32 product, u64 batch, u64 depth, u64 column) {
    if (p.formula.routine == Routine::RankK || p.formula.routine == Routine::Rank2K) {
        return input(p, 1 - product, batch, column, depth).conjugated_if(p.formula.is_hermitian);
    }
    return p.formula.routine == Routine::Gemm || p.formula.is_left ? input(p, 1, batch, depth, column) : whole_a(p, batch, depth, column);
}

}  // namespace complex

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) complex_reference(const __grid_constant__ complex::Parameters p) {
    using namespace complex;
    __shared__ Number a[SIDE][SIDE + 1];
    __shared__ Number b[SIDE][SIDE + 1];
    const Formula& formula = p.formula;
    const u32 y = threadIdx.x / SIDE, x = threadIdx.x % SIDE;
    const u64 down = (p.m + SIDE - 1) / SIDE, across = (p.n + SIDE - 1) / SIDE;
    for (u64 tile = blockIdx.x; tile < p.expected.count * down * across; tile += gridDim.x) {
        const u64 batch = tile / (down * across), row = tile / across % down * SIDE + y, column = tile % across * SIDE + x;
        Number value = {};
        double error = 0.0;
        for (u32 product = 0; product < (formula.routine == Routine::Rank2K ? 2 : 1); ++product) {
            Number total = {};
            double squares = 0.0, peak = 0.0;
            for (u64 first = 0; first < formula.k; first += SIDE) {
                a[y][x] = row < p.m && first + x < formula.k ? left_factor(p, product, batch, row, first + x) : Number{};
                b[y][x] = column < p.n && first + y < formula.k ? right_factor(p, product, batch, first + y, column) : Number{};
                __syncthreads();  // The stages are full.
                Number k_tile = {};
                for (u32 i = 0; i < SIDE; ++i) {
                    const u64 depth = first + i;
                    if (formula.routine == Routine::Trmm && is_beyond_triangle(formula, formula.is_left ? row : depth, formula.is_left ? depth : column)) continue;
                    const Number term = a[y][i] * b[i][x];
                    k_tile = k_tile + term;
                    squares += term.square();
                }
                total = total + k_tile;
                peak = fmax(peak, fmax(fabs(total.re), fabs(total.im)));
                __syncthreads();  // Every thread has read them.
            }
            const ErrorModel& model = formula.model;
            const double bound = model.per_sum * total.modulus() + model.per_peak * peak + model.per_norm * sqrt(squares);
            value = value + total.scaled(formula.alpha.conjugated_if(product == 1 && formula.is_hermitian));
            error += formula.alpha.modulus() * (sqrt(2.0) * bound + model.epilogue * total.modulus());
        }
        if (row >= p.m || column >= p.n) continue;
        const bool is_real = row == column && formula.is_hermitian && formula.routine != Routine::Symm;
        if (formula.beta.square() != 0.0) {
            Number c = input(p, 2, batch, row, column);
            c = Number{c.re, is_real ? 0.0 : c.im}.scaled(formula.beta);
            value = value + c;
            error += formula.model.epilogue * c.modulus();
        }
        Place place = real_part(p.expected, batch, row, column);
        for (u32 part = 0; part < 2; ++part, ++place.along) {
            const bool is_zero = part == 1 && is_real;
            store(p.expected, place, is_zero ? 0.0 : part == 1 ? value.im : value.re);
            if (p.allowed) p.allowed[offset_of(p.expected, place)] = is_zero ? 0.0 : error;
        }
    }
}
