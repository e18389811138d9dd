// Fills operands. A value depends on the seed and the element's index alone.

enum class Pattern : u64 { Uniform, Integers, PowersOfTwo, Gaussian, Sequential, Identity };

// `Recipe` in data.rs, which says what the numbers mean to each pattern.
struct Recipe {
    Pattern pattern;
    u64 seed;
    double origin;
    double width;
    double quantum;
    double nonzero_share;
};

struct Fill {
    View view;
    Recipe recipe;
    Part part;
};
static_assert(sizeof(Fill) == 128);

// One of an element's three independent draws from [0, 1).
__device__ double draw(u64 seed, u64 index, u32 which) {
    return double(scramble(seed + (3 * index + which) * 0x9e3779b97f4a7c15) >> 11) * 0x1p-53;
}

__device__ double value_of(const Recipe& recipe, u64 index, bool is_on_diagonal) {
    const double first = draw(recipe.seed, index, 0);
    double value;
    switch (recipe.pattern) {
        case Pattern::Uniform: value = recipe.origin + recipe.width * first; break;
        case Pattern::Integers: return recipe.origin + floor(recipe.width * first);
        case Pattern::PowersOfTwo: return power_of_two(int(recipe.origin + floor(recipe.width * first)));
        case Pattern::Gaussian: {
            const double normal = sqrt(-2.0 * log(1.0 - first)) * cospi(2.0 * draw(recipe.seed, index, 1));
            value = recipe.origin + recipe.width * normal;
            break;
        }
        case Pattern::Sequential: return recipe.origin + recipe.width * double(index);
        default: return is_on_diagonal;
    }
    if (recipe.nonzero_share < 1.0 && draw(recipe.seed, index, 2) >= recipe.nonzero_share) return 0.0;
    return recipe.quantum > 0.0 ? rint(value / recipe.quantum) * recipe.quantum : value;
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) fill(const Fill p) {
    for_each_element(p.view, [&](u64 index, Place place) {
        const bool is_on_diagonal = place.along == (p.view.type >= Type::Cf32 ? 2 * place.line : place.line);
        if (lies_in(p.part, p.view, place)) store(p.view, place, value_of(p.recipe, index, is_on_diagonal));
    });
}

struct Copy {
    View source;
    View target;  // Of the same type and layout.
};

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) copy(const __grid_constant__ Copy p) {
    for_each_element(p.source, [&](u64, Place place) { store(p.target, place, load(p.source, place)); });
}
