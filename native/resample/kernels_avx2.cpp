// Pillow's weights have 22 bits and a multiply-add takes 16, so each weight is split in two and the sums are
// put together again. That makes the result exact, for half as many instructions again.
#include "resample/kernels.h"

#ifdef STOKER_X86
#include <algorithm>

#include "core/avx2.h"

namespace stoker::resample {
namespace {

constexpr int kLowBits = 11;

int16_t upper_part(int32_t weight) { return static_cast<int16_t>(weight >> kLowBits); }
int16_t lower_part(int32_t weight) { return static_cast<int16_t>(weight & ((1 << kLowBits) - 1)); }

struct Sums {
  __m256i upper, lower;

  STOKER_AVX2_INLINE void add(__m256i pixels, __m256i upper_weights, __m256i lower_weights) {
    upper = _mm256_add_epi32(upper, _mm256_madd_epi16(pixels, upper_weights));
    lower = _mm256_add_epi32(lower, _mm256_madd_epi16(pixels, lower_weights));
  }

  STOKER_AVX2_INLINE __m256i total() const {
    return _mm256_add_epi32(_mm256_slli_epi32(upper, kLowBits), lower);
  }
};

STOKER_AVX2_INLINE Sums no_sums() { return {_mm256_setzero_si256(), _mm256_setzero_si256()}; }

// From two vectors of sums to 16-bit pixels. All but the last of the 22 bits go before the pack, and a
// rounding multiply by a half takes that one.
STOKER_AVX2_INLINE __m256i round_and_pack(__m256i a, __m256i b) {
  const __m256i doubled =
      _mm256_packs_epi32(_mm256_srai_epi32(a, kPillowBits - 1), _mm256_srai_epi32(b, kPillowBits - 1));
  return _mm256_mulhrs_epi16(doubled, _mm256_set1_epi16(1 << 14));
}

// From four vectors of sums, each for eight neighbouring outputs.
STOKER_AVX2_INLINE void store_pixels(uint8_t* out, const __m256i (&sums)[4]) {
  const __m256i bytes =
      _mm256_packus_epi16(round_and_pack(sums[0], sums[1]), round_and_pack(sums[2], sums[3]));
  store256(out, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

// Moderate scales. Each half of a vector loads 16 source bytes, and a shuffle picks two taps for each of four
// outputs. A group of eight outputs has a shuffle mask, then upper and lower weights for each step of two
// taps.
template <int kSteps, bool kPillow>
STOKER_AVX2 void filter_by_shuffles(const RowFilter& filter, const uint8_t* in, void* out) {
  const int steps = kSteps ? kSteps : filter.steps, count = filter.taps->count;
  const __m128i shift = _mm_cvtsi32_si128(wide_shift(filter.arithmetic));
  const auto* offsets = reinterpret_cast<const int32_t*>(filter.offsets.data());
  const auto* vectors = reinterpret_cast<const __m256i*>(filter.vectors.data());
  for (int x = 0; x < count; x += 32) {
    __m256i totals[4];
#pragma GCC unroll 4
    for (__m256i& total : totals) {
      const uint8_t *left = in + offsets[0], *right = in + offsets[1];
      const __m256i mask = *vectors++;
      Sums sums = no_sums();
      for (int step = 0; step < steps; ++step, vectors += 2, left += 2, right += 2) {
        sums.add(_mm256_shuffle_epi8(_mm256_set_m128i(load128(right), load128(left)), mask), vectors[0],
                 vectors[1]);
      }
      total = sums.total();
      offsets += 2;
    }
    if constexpr (kPillow) {
      store_pixels(static_cast<uint8_t*>(out) + x, totals);
    } else {
      for (size_t i = 0; i < 4; i += 2) {
        const __m256i words =
            _mm256_packs_epi32(_mm256_sra_epi32(totals[i], shift), _mm256_sra_epi32(totals[i + 1], shift));
        store256(static_cast<int16_t*>(out) + x + 8 * i, _mm256_permute4x64_epi64(words, 0xD8));
      }
    }
  }
}

// False if four neighbouring outputs start too far apart for one load.
bool prepare_shuffles(RowFilter& filter) {
  const Taps& taps = *filter.taps;
  const int steps = filter.steps = (taps.longest + 1) / 2;
  const size_t quads = round_up(taps.count, 32) / 4, group_size = size_t{16} * (1 + 2 * steps);
  auto* offsets = filter.offsets.reserve<int32_t>(quads);
  auto* vectors = filter.vectors.reserve<int16_t>(quads / 2 * group_size);
  std::fill_n(offsets, quads, 0);
  std::fill_n(vectors, quads / 2 * group_size, 0);
  for (int start = 0; start < taps.count; start += 4) {
    const int end = std::min(start + 4, taps.count);
    const int base = *std::min_element(taps.first.begin() + start, taps.first.begin() + end);
    offsets[start / 4] = base - taps.low;
    for (int x = start; x < end; ++x) {
      const int skip = taps.first[x] - base;
      if (skip > 14) return false;
      int16_t* mask = vectors + x / 8 * group_size + size_t{2} * (x % 8);
      mask[0] = static_cast<int16_t>(0x8000 | skip);  // 0x80 makes the upper byte zero
      mask[1] = static_cast<int16_t>(0x8000 | (skip + 1));
      const int32_t* weights = taps.weights_of(x);
      for (int i = 0; i < taps.length[x]; ++i) {
        int16_t* slot = mask + 16 + (i / 2 * 32 + i % 2);
        slot[0] = upper_part(weights[i]);   // NOLINT(*.ArrayBound)
        slot[16] = lower_part(weights[i]);  // NOLINT(*.ArrayBound): no length is above taps.longest
      }
    }
  }
  return true;
}

// Strong shrinking. Each output runs along its own taps, 16 at a step.
STOKER_AVX2 void filter_by_runs(const RowFilter& filter, const uint8_t* in, void* out) {
  const int steps = filter.steps, count = filter.taps->count;
  const auto* offsets = reinterpret_cast<const int32_t*>(filter.offsets.data());
  const auto* vectors = reinterpret_cast<const __m256i*>(filter.vectors.data());
  for (int x = 0; x < count; x += 32) {
    __m256i totals[4];
    for (__m256i& total : totals) {
      __m256i parts[8];
#pragma GCC unroll 8
      for (__m256i& part : parts) {
        const uint8_t* pixels = in + offsets[0];
        Sums sums = no_sums();
        for (ptrdiff_t step = 0; step < offsets[1]; ++step) {
          sums.add(load_widened(pixels + 16 * step), vectors[2 * step], vectors[2 * step + 1]);
        }
        part = sums.total();
        offsets += 2;
        vectors += ptrdiff_t{2} * steps;
      }
      const __m256i a =
          _mm256_hadd_epi32(_mm256_hadd_epi32(parts[0], parts[1]), _mm256_hadd_epi32(parts[2], parts[3]));
      const __m256i b =
          _mm256_hadd_epi32(_mm256_hadd_epi32(parts[4], parts[5]), _mm256_hadd_epi32(parts[6], parts[7]));
      total = _mm256_add_epi32(_mm256_permute2x128_si256(a, b, 0x20), _mm256_permute2x128_si256(a, b, 0x31));
    }
    store_pixels(static_cast<uint8_t*>(out) + x, totals);
  }
}

void prepare_runs(RowFilter& filter) {
  const Taps& taps = *filter.taps;
  filter.steps = (taps.longest + 15) / 16;
  const size_t outputs = round_up(taps.count, 32), output_size = size_t{32} * filter.steps;
  auto* offsets = filter.offsets.reserve<int32_t>(2 * outputs);
  auto* vectors = filter.vectors.reserve<int16_t>(outputs * output_size);
  std::fill_n(offsets, 2 * outputs, 0);
  std::fill_n(vectors, outputs * output_size, 0);
  for (int x = 0; x < taps.count; ++x, offsets += 2, vectors += output_size) {
    offsets[0] = taps.first[x] - taps.low;
    offsets[1] = (taps.length[x] + 15) / 16;
    for (int i = 0; i < taps.length[x]; ++i) {
      int16_t* slot = vectors + (i / 16 * 32 + i % 16);
      slot[0] = upper_part(taps.weights_of(x)[i]);
      slot[16] = lower_part(taps.weights_of(x)[i]);
    }
  }
}

void prepare(RowFilter& filter) {
  const bool pillow = filter.arithmetic == Arithmetic::pillow;
  // The limit also keeps the last step's load within kSlack of the row.
  if (filter.taps->longest <= 24 && prepare_shuffles(filter)) {
    constexpr decltype(filter.apply) kUnrolled[] = {filter_by_shuffles<0, true>, filter_by_shuffles<1, true>,
                                                    filter_by_shuffles<2, true>, filter_by_shuffles<3, true>};
    filter.apply = pillow ? kUnrolled[filter.steps <= 3 ? filter.steps : 0] : filter_by_shuffles<0, false>;
  } else if (pillow && filter.taps->longest > 1) {
    prepare_runs(filter);
    filter.apply = filter_by_runs;
  } else {
    kPortableKernels.prepare(filter);
  }
}

struct RowPair {
  const uint8_t *first, *second;
  __m256i upper, lower;
};

STOKER_AVX2_INLINE RowPair pair_at(const uint8_t* const* rows, const int32_t* weights, int count, int i) {
  const int next = std::min(i + 1, count - 1), weight = next > i ? weights[next] : 0;
  return {rows[i], rows[next], factors(upper_part(weights[i]), upper_part(weight)),
          factors(lower_part(weights[i]), lower_part(weight))};
}

STOKER_AVX2_INLINE void add_pair(const RowPair& pair, int x, Sums (&sums)[4]) {
  const __m256i zero = _mm256_setzero_si256(), a = load256(pair.first + x), b = load256(pair.second + x);
  const __m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
  sums[0].add(_mm256_unpacklo_epi8(low, zero), pair.upper, pair.lower);
  sums[1].add(_mm256_unpackhi_epi8(low, zero), pair.upper, pair.lower);
  sums[2].add(_mm256_unpacklo_epi8(high, zero), pair.upper, pair.lower);
  sums[3].add(_mm256_unpackhi_epi8(high, zero), pair.upper, pair.lower);
}

// The first kKept pairs of rows stay in registers.
template <int kKept>
STOKER_AVX2 void blend_pairs(const uint8_t* const* rows, const int32_t* weights, int count, int width,
                             uint8_t* out) {
  RowPair kept[kKept];
  for (int i = 0; i < kKept; ++i) kept[i] = pair_at(rows, weights, count, 2 * i);
  for (int x = 0; x < width; x += 32) {
    Sums sums[4] = {no_sums(), no_sums(), no_sums(), no_sums()};
#pragma GCC unroll 4
    for (const RowPair& pair : kept) add_pair(pair, x, sums);
    if constexpr (kKept == 3) {
      for (int i = 2 * kKept; i < count; i += 2) add_pair(pair_at(rows, weights, count, i), x, sums);
    }
    store256(out + x, _mm256_packus_epi16(round_and_pack(sums[0].total(), sums[1].total()),
                                          round_and_pack(sums[2].total(), sums[3].total())));
  }
}

void blend_rows(const uint8_t* const* rows, const int32_t* weights, int count, int width, uint8_t* out) {
  (count <= 2   ? blend_pairs<1>
   : count <= 4 ? blend_pairs<2>
                : blend_pairs<3>)(rows, weights, count, width, out);
}

}  // namespace

const Kernels kAvx2Kernels{prepare, blend_rows};

}  // namespace stoker::resample
#endif
