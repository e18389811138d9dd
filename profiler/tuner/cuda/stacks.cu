// The rows of stacks: those that indices pick, and their weighted sums.

struct PickRows {
    View source;
    View target;
    const int* indices;  // One outside the source gives zeros.
    u64 source_rows;
};

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) pick_rows(const __grid_constant__ PickRows p) {
    for_each_position(p.target, [&](u64, u64 row, u64 column) {
        const u64 picked = i64(p.indices[row]);
        store(p.target, place_at(p.target, 0, row, column), picked < p.source_rows ? load(p.source, place_at(p.source, 0, picked, column)) : 0.0);
    });
}

struct SumRows {
    Estimates rows;
    Estimates sums;
    View weights;
    const int* places;  // Of each token's choices; -1 for none.
    u64 top_k;
    double rounding;  // The relative error of a row as it is stored, and the absolute one.
    double underflow;
};

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) sum_rows(const __grid_constant__ SumRows p) {
    for_each_position(p.sums.values, [&](u64, u64 token, u64 column) {
        Estimate sum = {};
        for (u64 choice = 0; choice < p.top_k; ++choice) {
            const int place = p.places[token * p.top_k + choice];
            if (place < 0) continue;
            const auto [value, error] = p.rows.at(0, place, column);
            const double weight = load(p.weights, place_at(p.weights, 0, token, choice));
            sum = {sum.value + weight * value, sum.error + fabs(weight) * (error + p.rounding * (fabs(value) + error) + p.underflow)};
        }
        p.sums.set(0, token, column, sum);
    });
}
