// Block scales: the values that scaled operands stand for, and what quantising makes of a result.

constexpr u64 BLOCK_DEPTH = 128;

struct ApplyScales {
    View codes;   // Its rows run along k.
    View scales;
    View values;  // Gets their products.
    u64 height;   // Of a block.
    u64 half;     // The row at which a second matrix starts, with blocks of its own.
};

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) apply_scales(const __grid_constant__ ApplyScales p) {
    for_each_position(p.values, [&](u64 batch, u64 row, u64 column) {
        const u64 block = row < p.half ? row / p.height : (p.half + p.height - 1) / p.height + (row - p.half) / p.height;
        const double scale = load(p.scales, place_at(p.scales, batch, block, column / BLOCK_DEPTH));
        store(p.values, place_at(p.values, batch, row, column), scale * load(p.codes, place_at(p.codes, batch, row, column)));
    });
}

// Gives a matrix values that quantising keeps: codes times a power of two, which differs between neighbouring blocks.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) round_to_blocks(const __grid_constant__ View x) {
    for_each_position(x, [&](u64 batch, u64 row, u64 column) {
        const Place place = place_at(x, batch, row, column);
        const double value = 128 * load(x, place), code = column % BLOCK_DEPTH ? round_to(Type::E4m3, value) : copysign(448.0, value);
        store(x, place, code * power_of_two(-7 - int((row + column / BLOCK_DEPTH) % 3)));
    });
}

struct QuantiseReference {
    Estimates result;
    Estimates codes;
    Estimates scales;
    u64 columns;
    double rounding;  // The relative error of the result before it is quantised, and the absolute one.
    double underflow;
};

// `quantised` in gemm/scales.rs, which explains it.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) quantise_reference(const __grid_constant__ QuantiseReference p) {
    for_each_position(p.scales.values, [&](u64 batch, u64 row, u64 block) {
        const u64 first = block * BLOCK_DEPTH, end = min(first + BLOCK_DEPTH, p.columns);
        const auto rounded = [&](u64 column) {
            const Estimate own = p.result.at(batch, row, column);
            return Estimate{own.value, own.error + p.rounding * (fabs(own.value) + own.error) + p.underflow};
        };
        double most = 0x1p-100, least = most, highest = most;
        for (u64 column = first; column < end; ++column) {
            const auto [value, error] = rounded(column);
            most = maximum(most, fabs(value)), least = fmax(least, fabs(value) - error), highest = fmax(highest, fabs(value) + error);
        }
        const double spread = fmax(highest - most, most - least);
        p.scales.set(batch, row, block, {most / 448, spread / 448});
        for (u64 column = first; column < end; ++column) {
            const auto [value, error] = rounded(column);
            p.codes.set(batch, row, column, {448 * value / most, 448 * (error + fabs(value) * spread / most) / least});
        }
    });
}
