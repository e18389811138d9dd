// Compares an output with its reference, checks the memory around it, and tells the host.

constexpr u32 SAMPLES = 4;
// How far past the first wrong element the other samples are looked for.
constexpr u64 SAMPLE_WINDOW = 1 << 14;

// What `compare` and `scan_guards` add up. All zero at the start, so minima are kept inverted.
struct Tally {
    u64 wrong;
    u64 inverted_first_wrong;
    u64 inverted_lowest[3];  // Batch, row and column of the box around the wrong elements.
    u64 highest[3];
    u64 stray;
    u64 inverted_first_stray;
    u64 fingerprint;
    double error_squares;
    double reference_squares;
};

struct Mismatch {
    u64 batch;
    u64 row;
    u64 column;
    double got;
    double expected;
    double allowed;
};

// Lies in host memory, where it can still be read after a later kernel has faulted or hung.
struct Report {
    u64 sequence;  // Written last.
    Tally tally;
    u64 samples;
    Mismatch sample[SAMPLES];
};
static_assert(sizeof(Report) == 312);

struct Compare {
    View got;
    View expected;          // With the layout of `got`.
    const double* allowed;  // The error allowed before rounding, by index; null for none.
    double allowed_factor;
    double expected_rounding;  // The relative error of expected values that were rounded themselves.
    double epsilon;            // If positive, the relative rule replaces `allowed`.
    double floor;
    const u8* region;  // The output, its padding and its guard bands; aligned to 16 bytes.
    u64 region_bytes;
    u64 poison;
    Part part;  // The elements that are compared. The others must still be poison.
    Tally* tally;
    Report* report;
    u64 sequence;
};
static_assert(sizeof(Compare) == 240);

__device__ double allowed_error(const Compare& p, u64 index, double expected) {
    return (p.allowed ? p.allowed[index] * p.allowed_factor : 0.0) + fabs(expected) * p.expected_rounding;
}

// Rounding never reverses an order, so a value within `allowed` of the truth is stored between the
// rounded ends of that interval. That covers saturation, overflow and subnormals alike.
__device__ bool agrees(const Compare& p, u64 index, double got, double expected) {
    if (got == expected || (isnan(got) && isnan(expected))) return true;
    if (p.epsilon > 0.0) {
        const double rounded = round_to(p.got.type, expected);
        const double size = fabs(got) + fabs(rounded);
        const double scale = got == 0.0 || rounded == 0.0 || size < p.floor ? p.floor : size;
        return got == rounded || fabs(got - rounded) < p.epsilon * scale;
    }
    const double allowed = allowed_error(p, index, expected);
    return round_to(p.got.type, expected - allowed) <= got && got <= round_to(p.got.type, expected + allowed);
}

// One element, and what is made of it.
struct Finding {
    u64 bits;
    double got;
    double expected;
    bool is_used;
    bool is_right;
};

__device__ Finding judge(const Compare& p, u64 index, Place place) {
    const u64 bits = load_bits(p.got, place);
    const double got = decode(p.got.type, bits);
    if (!lies_in(p.part, p.got, place)) {
        const u64 poison = p.poison * 0x0101010101010101 >> (64 - 8 * p.got.element_bytes);
        return {bits, got, decode(p.got.type, poison), false, bits == poison};
    }
    const double expected = load(p.expected, place);
    return {bits, got, expected, true, agrees(p, index, got, expected)};
}

template <class Number>
__device__ void add_across_warp(Number* total, Number value) {
    for (u32 distance = 16; distance > 0; distance /= 2) value += __shfl_down_sync(WHOLE_WARP, value, distance);
    if (threadIdx.x % 32 == 0 && value != 0) atomicAdd(total, value);
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) compare(const Compare p) {
    Tally mine = {};
    for_each_element(p.got, [&](u64 index, Place place) {
        const auto [bits, got, expected, is_used, is_right] = judge(p, index, place);
        mine.fingerprint += scramble(index * 0x9e3779b97f4a7c15 + bits);
        mine.error_squares += is_used ? (got - expected) * (got - expected) : 0.0;
        mine.reference_squares += is_used ? expected * expected : 0.0;
        if (is_right) return;
        mine.wrong += 1;
        mine.inverted_first_wrong = max(mine.inverted_first_wrong, ~index);
        const bool by_row = p.got.row_major;
        place = number_at(p.got, place);
        const u64 position[3] = {place.batch, by_row ? place.line : place.along, by_row ? place.along : place.line};
        for (u32 axis = 0; axis < 3; ++axis) {
            mine.inverted_lowest[axis] = max(mine.inverted_lowest[axis], ~position[axis]);
            mine.highest[axis] = max(mine.highest[axis], position[axis]);
        }
    });
    add_across_warp(&p.tally->wrong, mine.wrong);
    add_across_warp(&p.tally->fingerprint, mine.fingerprint);
    add_across_warp(&p.tally->error_squares, mine.error_squares);
    add_across_warp(&p.tally->reference_squares, mine.reference_squares);
    if (mine.wrong == 0) return;
    atomicMax(&p.tally->inverted_first_wrong, mine.inverted_first_wrong);
    for (u32 axis = 0; axis < 3; ++axis) {
        atomicMax(&p.tally->inverted_lowest[axis], mine.inverted_lowest[axis]);
        atomicMax(&p.tally->highest[axis], mine.highest[axis]);
    }
}

// Whether an offset from the view's address holds one of its elements. Either lines nest in
// matrices or matrices nest in lines, so the longer stride is taken off first.
__device__ bool holds(const View& view, u64 offset) {
    const auto take_off = [&](u64 stride, u64 steps) {
        if (steps > 1) offset -= min(offset / stride, steps - 1) * stride;
    };
    if (view.batch_stride > view.line_stride) take_off(view.batch_stride, view.count);
    take_off(view.line_stride, view.lines);
    if (view.batch_stride <= view.line_stride) take_off(view.batch_stride, view.count);
    return offset < view.line_length;
}

// Counts the elements of the region, outside the output, that no longer hold the poison.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) scan_guards(const Compare p) {
    const View& view = p.got;
    const u64 poison = p.poison * 0x0101010101010101;
    const u64 start = view.address - reinterpret_cast<u64>(p.region);
    const u64 elements = elements_of(view);
    const bool dense = elements > 0 && offset_of(view, {view.count - 1, view.lines - 1, view.line_length}) == elements;
    const u64 dense_end = start + (dense ? elements * view.element_bytes : 0);
    u64 stray = 0;
    u64 inverted_first = 0;
    for (u64 chunk = grid_thread() * 16; chunk < p.region_bytes; chunk += grid_threads() * 16) {
        if (start <= chunk && chunk + 16 <= dense_end) continue;
        if (chunk + 16 <= p.region_bytes) {
            const ulonglong2 words = *reinterpret_cast<const ulonglong2*>(p.region + chunk);
            if (words.x == poison && words.y == poison) continue;
        }
        for (u64 at = chunk; at < min(chunk + 16, p.region_bytes); at += view.element_bytes) {
            if (elements > 0 && at >= start && holds(view, (at - start) / view.element_bytes)) continue;
            bool intact = true;
            for (u64 byte = 0; byte < view.element_bytes; ++byte) intact &= p.region[at + byte] == p.poison;
            if (intact) continue;
            stray += 1;
            inverted_first = max(inverted_first, ~at);
        }
    }
    add_across_warp(&p.tally->stray, stray);
    if (stray > 0) atomicMax(&p.tally->inverted_first_stray, inverted_first);
}

// One warp finds the first wrong elements, writes the report and clears the tally for the next.
extern "C" __global__ void __launch_bounds__(32) publish(const Compare p) {
    const Tally tally = *p.tally;
    const u64 first = ~tally.inverted_first_wrong;
    const u64 end = tally.wrong > 0 ? min(first + SAMPLE_WINDOW, elements_of(p.got)) : 0;
    u32 samples = 0;
    for (u64 base = first; base < end && samples < SAMPLES; base += 32) {
        const u64 index = min(base + threadIdx.x, end - 1);
        const Place place = place_of(p.got, index);
        const auto [bits, got, expected, is_used, is_right] = judge(p, index, place);
        const bool wrong = base + threadIdx.x < end && !is_right;
        const u32 lanes = __ballot_sync(WHOLE_WARP, wrong);
        const u32 rank = samples + __popc(lanes & ((1u << threadIdx.x) - 1));
        if (wrong && rank < SAMPLES) {
            const u64 along = number_at(p.got, place).along;
            const u64 row = p.got.row_major ? place.line : along;
            const u64 column = p.got.row_major ? along : place.line;
            const double allowed = is_used ? allowed_error(p, index, expected) : 0.0;
            p.report->sample[rank] = {place.batch, row, column, got, expected, allowed};
        }
        samples += __popc(lanes);
    }
    __threadfence_system();
    __syncwarp();  // Every lane has read the tally and written its sample.
    if (threadIdx.x != 0) return;
    *p.tally = {};
    p.report->tally = tally;
    p.report->samples = min(samples, SAMPLES);
    __threadfence_system();
    *static_cast<volatile u64*>(&p.report->sequence) = p.sequence;
}
