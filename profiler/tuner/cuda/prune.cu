// Makes a matrix of f16 or bf16 2:4-sparse, as people prune weights: the two largest of every four stay.

struct Prune {
    u64 address;
    u64 rows;
    u64 columns;
    u64 row_stride;
    u64 column_stride;
};
static_assert(sizeof(Prune) == 40);

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) prune(const Prune p) {
    const u64 row_groups = (p.columns + 3) / 4;
    for (u64 group = grid_thread(); group < p.rows * row_groups; group += grid_threads()) {
        const u64 first = group % row_groups * 4, length = min(p.columns - first, 4ull);
        u16* four = reinterpret_cast<u16*>(p.address) + group / row_groups * p.row_stride + first * p.column_stride;
        // Without their signs, the bits of both types order as their magnitudes do. The earlier wins a tie.
        u32 ranks[4];
        for (u32 i = 0; i < 4; ++i) ranks[i] = (i < length ? four[i * p.column_stride] & 0x7fff : 0) * 4 + 3 - i;
        for (u32 i = 0; i < 4; ++i) {
            u32 larger = 0;
            for (const u32 other : ranks) larger += other > ranks[i];
            if (larger >= 2 && i < length) four[i * p.column_stride] = 0;
        }
    }
}
