// Reading, rounding and writing elements of any type, and walking a batch of matrices.
//
// The profiler's kernels judge falchion's, so they share no code with them. Every field of a
// parameter struct is eight bytes wide, and its twin in Rust asserts the same size.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr u32 BLOCK_THREADS = 256;
constexpr u32 WHOLE_WARP = 0xffffffff;

enum class Type : u64 { F16, Bf16, F32, F64, E4m3, E5m2, S8, U8, S32, Cf32, Cf64 };

// A batch of matrices. A line is a row of a row-major matrix, or a column of a column-major one. Each part of a
// complex number counts as an element of its line.
struct View {
    u64 address;
    Type type;
    u64 element_bytes;
    u64 row_major;
    u64 line_length;
    u64 lines;
    u64 count;
    u64 line_stride;
    u64 batch_stride;
};
static_assert(sizeof(View) == 72);

// An element's place in storage order.
struct Place {
    u64 batch;
    u64 line;
    u64 along;
};

__device__ u64 elements_of(const View& view) { return view.count * view.lines * view.line_length; }

__device__ Place place_of(const View& view, u64 index) {
    const u64 line = index / view.line_length;
    return {line / view.lines, line % view.lines, index % view.line_length};
}

__device__ Place place_at(const View& view, u64 batch, u64 row, u64 column) {
    return view.row_major ? Place{batch, row, column} : Place{batch, column, row};
}

// The place of the number that an element is, or is a part of.
__device__ Place number_at(const View& view, Place place) {
    return {place.batch, place.line, view.type >= Type::Cf32 ? place.along / 2 : place.along};
}

// Some of the numbers of each matrix.
enum class Part : u64 { Whole, Lower, Upper, StrictlyLower, StrictlyUpper };

__device__ bool lies_in(Part part, const View& view, Place place) {
    if (part == Part::Whole) return true;
    place = number_at(view, place);
    if (place.line == place.along) return part == Part::Lower || part == Part::Upper;
    const bool is_below = (place.line > place.along) == (view.row_major != 0);
    return is_below == (part == Part::Lower || part == Part::StrictlyLower);
}

__device__ u64 offset_of(const View& view, Place place) {
    return place.batch * view.batch_stride + place.line * view.line_stride + place.along;
}

__device__ u64 grid_thread() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ u64 grid_threads() { return u64(gridDim.x) * blockDim.x; }

// Calls visit(index, place) for this thread's share of a view that is not empty. It divides only
// at the start, which keeps a walk over billions of elements near the speed of memory.
template <class Visit>
__device__ void for_each_element(const View& view, Visit visit) {
    const Place step = place_of(view, grid_threads());
    Place place = place_of(view, grid_thread());
    for (u64 index = grid_thread(); place.batch < view.count; index += grid_threads()) {
        visit(index, place);
        place = {place.batch + step.batch, place.line + step.line, place.along + step.along};
        if (place.along >= view.line_length) {
            place.along -= view.line_length;
            place.line += 1;
        }
        if (place.line >= view.lines) {
            place.line -= view.lines;
            place.batch += 1;
        }
    }
}

// SplitMix64's finaliser.
__device__ u64 scramble(u64 x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

__device__ float from_half(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ u16 to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

__device__ u64 load_bits(const View& view, Place place) {
    const u64 address = view.address + offset_of(view, place) * view.element_bytes;
    if (view.element_bytes == 1) return *reinterpret_cast<const u8*>(address);
    if (view.element_bytes == 2) return *reinterpret_cast<const u16*>(address);
    if (view.element_bytes == 4) return *reinterpret_cast<const u32*>(address);
    return *reinterpret_cast<const u64*>(address);
}

// e5m2 is the top byte of an f16. e4m3 is the bits of an f16 that is 256 times smaller, less the
// top bit of the exponent.
__device__ double decode(Type type, u64 bits) {
    switch (type) {
        case Type::F16: return from_half(u16(bits));
        case Type::Bf16: return __uint_as_float(u32(bits) << 16);
        case Type::Cf32:
        case Type::F32: return __uint_as_float(u32(bits));
        case Type::E4m3:
            if ((bits & 0x7f) == 0x7f) return from_half(0x7fff);
            return 256.0f * from_half(u16((bits & 0x80) << 8 | (bits & 0x7f) << 7));
        case Type::E5m2: return from_half(u16(bits << 8));
        case Type::S8: return static_cast<signed char>(bits);
        case Type::U8: return u8(bits);
        case Type::S32: return int(bits);
        default: return __longlong_as_double(i64(bits));
    }
}

__device__ double load(const View& view, Place place) { return decode(view.type, load_bits(view, place)); }

__device__ double power_of_two(int exponent) { return __hiloint2double((exponent + 1023) << 20, 0); }

// Rounds to nearest even in a float format. A result past `largest` becomes `overflow`.
__device__ double round_float(double x, int fraction_bits, int min_exponent, double largest, double overflow) {
    const int exponent = max(((__double2hiint(x) >> 20) & 0x7ff) - 1023, min_exponent);
    const double rounded = rint(x * power_of_two(fraction_bits - exponent)) * power_of_two(exponent - fraction_bits);
    return fabs(rounded) > largest ? copysign(overflow, x) : rounded;
}

// The value of `type` that x is stored as. 8-bit types and integers saturate.
__device__ double round_to(Type type, double x) {
    const double infinity = power_of_two(1024);
    switch (type) {
        case Type::F16: return round_float(x, 10, -14, 65504.0, infinity);
        case Type::Bf16: return round_float(x, 7, -126, 0x1.fep127, infinity);
        case Type::Cf32:
        case Type::F32: return float(x);
        case Type::E4m3: return round_float(x, 3, -6, 448.0, 448.0);
        case Type::E5m2: return round_float(x, 2, -14, 57344.0, 57344.0);
        case Type::S8: return fmin(fmax(rint(x), -128.0), 127.0);
        case Type::U8: return fmin(fmax(rint(x), 0.0), 255.0);
        case Type::S32: return fmin(fmax(rint(x), -2147483648.0), 2147483647.0);
        default: return x;
    }
}

__device__ u64 encode(Type type, double x) {
    const double rounded = round_to(type, x);
    switch (type) {
        case Type::F16: return to_half(float(rounded));
        case Type::Bf16: return __float_as_uint(float(rounded)) >> 16;
        case Type::Cf32:
        case Type::F32: return __float_as_uint(float(rounded));
        case Type::E4m3: {
            const u32 half = to_half(float(rounded) / 256.0f);
            return isnan(x) ? 0x7f : (half >> 8 & 0x80) | (half >> 7 & 0x7f);
        }
        case Type::E5m2: return to_half(float(rounded)) >> 8;
        case Type::Cf64:
        case Type::F64: return u64(__double_as_longlong(rounded));
        default: return u32(int(rounded));
    }
}

__device__ void store(const View& view, Place place, double x) {
    const u64 address = view.address + offset_of(view, place) * view.element_bytes;
    const u64 bits = encode(view.type, x);
    switch (view.element_bytes) {
        case 1: *reinterpret_cast<u8*>(address) = u8(bits); break;
        case 2: *reinterpret_cast<u16*>(address) = u16(bits); break;
        case 4: *reinterpret_cast<u32*>(address) = u32(bits); break;
        default: *reinterpret_cast<u64*>(address) = bits;
    }
}
