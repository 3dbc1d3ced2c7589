// NEON multiplies and adds in 32 bits, so Pillow's weights are used as they are.
#include "resample/kernels.h"

#ifdef STOKER_ARM
#include <arm_neon.h>

#include <algorithm>

namespace stoker::resample {
namespace {

STOKER_INLINE uint8x8_t to_pixels(int32x4_t low, int32x4_t high) {
  return vqmovn_u16(vcombine_u16(vqmovun_s32(vrshrq_n_s32(low, kPillowBits)),
                                 vqmovun_s32(vrshrq_n_s32(high, kPillowBits))));
}

STOKER_INLINE int16x8_t widened(const uint8_t* from) {
  return vreinterpretq_s16_u16(vmovl_u8(vld1_u8(from)));
}

// Moderate scales. A table look-up picks one tap for each of four outputs. Such a group has its indices, and
// then a vector of weights for each tap.
template <bool kPillow>
void filter_by_tables(const RowFilter& filter, const uint8_t* in, void* out) {
  const int steps = filter.steps, count = filter.taps->count;
  const int32x4_t shift = vdupq_n_s32(-wide_shift(filter.arithmetic));
  const auto* offsets = reinterpret_cast<const int32_t*>(filter.offsets.data());
  const auto* vectors = reinterpret_cast<const int32_t*>(filter.vectors.data());
  for (int x = 0; x < count; x += 8) {
    int32x4_t sums[2];
#pragma GCC unroll 2
    for (int32x4_t& sum : sums) {
      const uint8_t* pixels = in + *offsets++;
      const uint8x16_t indices = vreinterpretq_u8_s32(vld1q_s32(vectors));
      vectors += 4;
      sum = vdupq_n_s32(0);
      for (int step = 0; step < steps; ++step, vectors += 4) {
        const int32x4_t taps = vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(pixels + step), indices));
        sum = vmlaq_s32(sum, taps, vld1q_s32(vectors));
      }
    }
    if constexpr (kPillow) {
      vst1_u8(static_cast<uint8_t*>(out) + x, to_pixels(sums[0], sums[1]));
    } else {
      vst1q_s16(static_cast<int16_t*>(out) + x,
                vcombine_s16(vmovn_s32(vshlq_s32(sums[0], shift)), vmovn_s32(vshlq_s32(sums[1], shift))));
    }
  }
}

// False if four neighbouring outputs start too far apart for one load.
bool prepare_tables(RowFilter& filter) {
  const Taps& taps = *filter.taps;
  filter.steps = taps.longest;
  const size_t quads = round_up(taps.count, 8) / 4, group_size = size_t{4} * (1 + taps.longest);
  auto* offsets = filter.offsets.reserve<int32_t>(quads);
  auto* vectors = filter.vectors.reserve<int32_t>(quads * group_size);
  std::fill_n(offsets, quads, 0);
  std::fill_n(vectors, quads * group_size, 0);
  for (int start = 0; start < taps.count; start += 4, vectors += group_size) {
    const int end = std::min(start + 4, taps.count);
    const int base = *std::min_element(taps.first.begin() + start, taps.first.begin() + end);
    offsets[start / 4] = base - taps.low;
    for (int x = start; x < end; ++x) {
      const int skip = taps.first[x] - base;
      if (skip > 15) return false;
      vectors[x % 4] = -256 + skip;  // an index of 255 gives zero
      for (int i = 0; i < taps.length[x]; ++i) vectors[4 * (i + 1) + x % 4] = taps.weights_of(x)[i];
    }
  }
  return true;
}

// Strong shrinking. Each output runs along its own taps, eight at a step.
void filter_by_runs(const RowFilter& filter, const uint8_t* in, void* out) {
  const Taps& taps = *filter.taps;
  const auto* vectors = reinterpret_cast<const int32_t*>(filter.vectors.data());
  for (int x = 0; x < taps.count; ++x, vectors += ptrdiff_t{8} * filter.steps) {
    const uint8_t* pixels = in + (taps.first[x] - taps.low);
    int32x4_t low = vdupq_n_s32(0), high = low;
    for (int i = 0; i < taps.length[x]; i += 8) {
      const int16x8_t values = widened(pixels + i);
      low = vmlaq_s32(low, vmovl_s16(vget_low_s16(values)), vld1q_s32(vectors + i));
      high = vmlaq_s32(high, vmovl_high_s16(values), vld1q_s32(vectors + i + 4));
    }
    const int sum = vaddvq_s32(vaddq_s32(low, high)) + (1 << (kPillowBits - 1));
    static_cast<uint8_t*>(out)[x] = clamp_u8(sum >> kPillowBits);
  }
}

void prepare_runs(RowFilter& filter) {
  const Taps& taps = *filter.taps;
  filter.steps = (taps.longest + 7) / 8;
  const size_t output_size = size_t{8} * filter.steps;
  auto* vectors = filter.vectors.reserve<int32_t>(taps.count * output_size);
  std::fill_n(vectors, taps.count * output_size, 0);
  for (int x = 0; x < taps.count; ++x)
    std::copy_n(taps.weights_of(x), taps.length[x], vectors + x * output_size);
}

void prepare(RowFilter& filter) {
  const bool pillow = filter.arithmetic == Arithmetic::pillow;
  if (filter.taps->longest <= 12 && prepare_tables(filter)) {
    filter.apply = pillow ? filter_by_tables<true> : filter_by_tables<false>;
  } else if (pillow && filter.taps->longest > 1) {
    prepare_runs(filter);
    filter.apply = filter_by_runs;
  } else {
    kPortableKernels.prepare(filter);
  }
}

void blend_rows(const uint8_t* const* rows, const int32_t* weights, int count, int width, uint8_t* out) {
  for (int x = 0; x < width; x += 16) {
    int32x4_t sums[4] = {};
    for (int i = 0; i < count; ++i) {
#pragma GCC unroll 2
      for (ptrdiff_t half = 0; half < 2; ++half) {
        const int16x8_t values = widened(rows[i] + x + 8 * half);
        sums[2 * half] = vmlaq_n_s32(sums[2 * half], vmovl_s16(vget_low_s16(values)), weights[i]);
        sums[2 * half + 1] = vmlaq_n_s32(sums[2 * half + 1], vmovl_high_s16(values), weights[i]);
      }
    }
    vst1q_u8(out + x, vcombine_u8(to_pixels(sums[0], sums[1]), to_pixels(sums[2], sums[3])));
  }
}

}  // namespace

const Kernels kNeonKernels{prepare, blend_rows};

}  // namespace stoker::resample
#endif
