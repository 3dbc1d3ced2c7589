#include <algorithm>

#include "resample/kernels.h"

namespace stoker::resample {
namespace {

constexpr int kHalf = 1 << (kPillowBits - 1);
constexpr int kRun = 32;  // pixels at a time, for the compiler to vectorise

void filter_row(const RowFilter& filter, const uint8_t* in, void* out) {
  const Taps& taps = *filter.taps;
  const Arithmetic arithmetic = filter.arithmetic;
  const int *first = taps.first.data(), *length = taps.length.data(), count = taps.count, low = taps.low;
  const int32_t* weights = taps.weights.data();
  for (int x = 0, stride = taps.stride; x < count; ++x, weights += stride) {
    const uint8_t* pixels = in + (first[x] - low);
    int sum = 0;
    for (int i = 0; i < length[x]; ++i) sum += pixels[i] * weights[i];
    if (arithmetic == Arithmetic::pillow) {
      static_cast<uint8_t*>(out)[x] = clamp_u8((sum + kHalf) >> kPillowBits);
    } else {
      static_cast<int16_t*>(out)[x] = static_cast<int16_t>(sum >> wide_shift(arithmetic));
    }
  }
}

void prepare(RowFilter& filter) { filter.apply = filter_row; }

void blend_rows(const uint8_t* const* rows, const int32_t* weights, int count, int width, uint8_t* out) {
  for (int at = 0; at < width; at += kRun) {
    int sums[kRun];
    std::fill_n(sums, kRun, kHalf);
    for (int i = 0; i < count; ++i) {
      for (int x = 0; x < kRun; ++x) sums[x] += rows[i][at + x] * weights[i];
    }
    for (int x = 0; x < kRun; ++x) out[at + x] = clamp_u8(sums[x] >> kPillowBits);
  }
}

}  // namespace

void blend_wide_rows(const int16_t* const* rows, const int32_t* weights, int count, int width,
                     Arithmetic arithmetic, uint8_t* out) {
  // Each product keeps its upper 16 bits, as in OpenCV's linear pass. The cubic's weights are scaled up
  // first, and its bias makes good what the products drop.
  const bool linear = arithmetic == Arithmetic::opencv_linear;
  const int gain = linear ? 1 : 8, shift = linear ? 2 : 4;
  const int16_t bias = linear ? 2 : count > 4 ? 12 : 10;
  vectorised([=] {
    for (int at = 0; at < width; at += kRun) {
      int16_t sums[kRun];
      std::fill_n(sums, kRun, bias);
      for (int i = 0; i < count; ++i) {
        const auto weight = static_cast<int16_t>(weights[i] * gain);
        for (int x = 0; x < kRun; ++x)
          sums[x] = static_cast<int16_t>(sums[x] + ((rows[i][at + x] * weight) >> 16));
      }
      for (int x = 0; x < kRun; ++x) out[at + x] = clamp_u8(sums[x] >> shift);
    }
  });
}

const Kernels kPortableKernels{prepare, blend_rows};

}  // namespace stoker::resample
