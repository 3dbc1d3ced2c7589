#include "jpeg/reduce.h"

#include <algorithm>

namespace stoker::jpeg {
namespace {

constexpr int kRun = 512;  // pixels at a time, for the compiler to vectorise

template <int kAcross>
void reduce_row(const uint8_t* in, size_t stride, int width, int down, uint8_t* out) {
  vectorised([=] {
    const int shift = __builtin_ctz(kAcross * down), half = 1 << shift >> 1;
    for (int at = 0; at < width; at += kRun) {
      const size_t count = std::min(kRun, width - at);
      uint16_t sums[kRun] = {};
      for (int y = 0; y < down; ++y) {
        const uint8_t* row = in + y * stride + at;
        for (size_t x = 0; x < count; ++x) sums[x] += row[x];
      }
      uint8_t* to = out + at / kAcross;
      for (size_t x = 0; x < count / kAcross; ++x) {
        uint16_t sum = half;
        for (size_t i = 0; i < kAcross; ++i) sum += sums[x * kAcross + i];
        to[x] = sum >> shift;
      }
    }
  });
}

}  // namespace

void reduce(const uint8_t* in, size_t in_stride, int width, int across, int down, uint8_t* out,
            size_t out_stride) {
  constexpr decltype(&reduce_row<1>) kRows[] = {reduce_row<1>, reduce_row<2>, reduce_row<4>, reduce_row<8>};
  for (int y = 0; y < 8; y += down, out += out_stride) {
    kRows[__builtin_ctz(across)](in + y * in_stride, in_stride, width, down, out);
  }
}

}  // namespace stoker::jpeg
