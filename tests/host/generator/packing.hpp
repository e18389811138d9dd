// Stands in for the PTX parts of the kernel that packs weights, so that the rest of its source runs on the host.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

using std::max;
using std::min;
using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
#define DEVICE inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define static_assert(...)  // NVRTC checks the offsets, with a built-in of its own

struct uint4 {
  u32 x, y, z, w;
};
struct float2 {
  float x, y;
};
static uint4 blockIdx, threadIdx;

template <class To, class From>
To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}
static float __uint_as_float(u32 bits) { return bits_as<float>(bits); }
static u32 __float_as_uint(float value) { return bits_as<u32>(value); }

static void atomicMax(u32* place, u32 value) { *place = max(*place, value); }
static u32 with_bits(u32 base, u32 value, u32 mask) { return base | value & mask; }

static u32 __byte_perm(u32 low, u32 high, u32 selectors) {
  u32 word = 0;
  for (u32 i = 0; i < 4; ++i) word |= u32((u64(high) << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}

static float from_f16(u16 bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float finite = exponent ? std::ldexp(1024.f + fraction, exponent - 25) : std::ldexp(float(fraction), -24);
  return (bits >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NAN : INFINITY);
}

// To nearest, with ties to even.
template <bool IS_BF16>
u32 half_of(double value) {
  const int digits = IS_BF16 ? 7 : 10, least = IS_BF16 ? -126 : -14;
  const u32 sign = std::signbit(value) << 15, infinity = IS_BF16 ? 0x7f80 : 0x7c00;
  if (!std::isfinite(value)) return sign | infinity | std::isnan(value);
  const int exponent = std::max(value ? std::ilogb(value) : least, least);
  const u32 steps = std::nearbyint(std::ldexp(std::fabs(value), digits - exponent));
  return sign | min((u32(exponent - least) << digits) + steps, infinity);
}

template <bool IS_BF16>
u32 pair_of(double low, double high) { return half_of<IS_BF16>(low) | half_of<IS_BF16>(high) << 16; }

template <bool IS_BF16>
u32 pair_fma(u32 a, u32 b, u32 c) {
  const auto wide = [](u16 bits) -> double { return IS_BF16 ? __uint_as_float(u32(bits) << 16) : from_f16(bits); };
  return pair_of<IS_BF16>(wide(a) * wide(b) + wide(c), wide(a >> 16) * wide(b >> 16) + wide(c >> 16));
}

// Its threads never wait for each other, so they may run one by one.
#define LAUNCHER(kernel)                                                       \
  extern "C" void launch(const PackWeights* params, u32 blocks, u32 threads) { \
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {                  \
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel(*params); \
    }                                                                          \
  }
