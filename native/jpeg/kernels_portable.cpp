#include "jpeg/kernels.h"

namespace stoker::jpeg {
namespace {

// Transforms the columns of `in` into the rows of `out`, and returns the largest magnitude.
STOKER_INLINE int transform(const int (&in)[8][8], int shift, int (&out)[8][8]) {
  int result[8][8], largest = 0;
  for (int x = 0; x < 8; ++x) {
    const int sum = (in[0][x] + in[4][x]) * 8192, difference = (in[0][x] - in[4][x]) * 8192;
    const int outer = in[2][x] * kEvenFactors[0][0] + in[6][x] * kEvenFactors[0][1];
    const int inner = in[2][x] * kEvenFactors[1][0] + in[6][x] * kEvenFactors[1][1];
    const int even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const int16_t* f = kOddFactors[i];
      const int odd = in[1][x] * f[0] + in[3][x] * f[1] + in[5][x] * f[2] + in[7][x] * f[3];
      result[i][x] = (even[i] + odd + (1 << (shift - 1))) >> shift;
      result[7 - i][x] = (even[i] - odd + (1 << (shift - 1))) >> shift;
    }
  }
  for (int y = 0; y < 8; ++y) {
    for (int x = 0; x < 8; ++x) {
      out[x][y] = result[y][x];
      largest = std::max(largest, std::abs(result[y][x]));
    }
  }
  return largest;
}

bool inverse_dct(int16_t* blocks, int pairs, size_t pair_step, bool has_twins, const Steps& steps,
                 uint8_t* out, size_t stride) {
  for (int b = 0; b < 2 * pairs; ++b, out += 8) {
    const int16_t* block = blocks + pair_offset(b / 2, pair_step, has_twins) + block_offset(b % 2);
    int values[8][8], turned[8][8];
    bool inside = true;
#pragma GCC unroll 64
    for (int i = 0; i < 64; ++i) {
      const int value = block[place(i / 8, i % 8)] * steps.value[place(i / 8, i % 8)];
      values[i / 8][i % 8] = value;
      inside &= value >= -kCoefficientBound && value < kCoefficientBound;
    }
    if (!inside || transform(values, kFirstShift, turned) >= kFirstPassBound) return false;
    transform(turned, kSecondShift, values);
    for (int y = 0; y < 8; ++y) {
      for (int x = 0; x < 8; ++x) out[y * stride + x] = clamp_u8(values[y][x] + 128);
    }
  }
  for (int pair = 0; pair < pairs; ++pair)
    std::fill_n(blocks + pair_offset(pair, pair_step, has_twins), kPairValues, 0);
  return true;
}

void upsample(const ChromaRows& rows, int width, uint8_t* out) {
  const auto [nearer, farther, even_bias, odd_bias] = rows;
  for (ptrdiff_t x = 0; x < width; ++x) {
    const int centre = 3 * (3 * nearer[x] + farther[x]);
    out[2 * x] = (centre + 3 * nearer[x - 1] + farther[x - 1] + even_bias) >> 4;
    out[2 * x + 1] = (centre + 3 * nearer[x + 1] + farther[x + 1] + odd_bias) >> 4;
  }
}

void ycc_to_rgb(uint8_t* luma, const uint8_t* cb, const uint8_t* cr, int width, uint8_t* green,
                uint8_t* blue) {
  // By way of copies, because the compiler does not vectorise a loop whose rows may overlap.
  for (int at = 0; at < width; at += 32) {
    uint8_t rgb[3][32];
    for (int x = 0; x < 32; ++x) {
      const int y = luma[at + x], u = cb[at + x] - 128, v = cr[at + x] - 128;
      rgb[0][x] = clamp_u8(y + ((91881 * v + 32768) >> 16));
      rgb[1][x] = clamp_u8(y + ((-22554 * u - 46802 * v + 32768) >> 16));
      rgb[2][x] = clamp_u8(y + ((116130 * u + 32768) >> 16));
    }
    std::memcpy(luma + at, rgb[0], 32);
    std::memcpy(green + at, rgb[1], 32);
    std::memcpy(blue + at, rgb[2], 32);
  }
}

}  // namespace

void unstuff_portable(const uint8_t*& in, const uint8_t* end, uint8_t*& out) {
  while (in < end) {
    const auto* found = static_cast<const uint8_t*>(std::memchr(in, 0xFF, end - in));
    const size_t count = (found ? found : end) - in;
    std::memcpy(out, in, count);
    in += count;
    out += count;
    if (end - in < 2 || in[1] != 0) return;
    *out++ = 0xFF;
    in += 2;
  }
}

bool skip_mcus_portable(const Scan& scan, Cursor& cursor, int end, Checkpoint* notes) {
  return entropy::decode_mcus<false>(scan, cursor, end, nullptr, notes);
}

bool decode_mcus_portable(const Scan& scan, Cursor& cursor, int end, const Coefficients& out,
                          Checkpoint* notes) {
  return entropy::decode_mcus<true>(scan, cursor, end, &out, notes);
}

void run_lanes_portable(const LaneTables& tables, Lane* lanes, int count) {
  entropy::run_lanes(tables, lanes, count);
}

const Kernels kPortableKernels{unstuff_portable,   skip_mcus_portable, decode_mcus_portable,
                               run_lanes_portable, inverse_dct,        upsample,
                               ycc_to_rgb};

}  // namespace stoker::jpeg
