#include "png/unfilter.h"

#include <vector>

namespace stoker::png {
namespace {

enum Filter : uint8_t { kNone, kSub, kUp, kAverage, kPaeth };

// A pixel's channels, side by side. The rest of the vector is idle, since each pixel needs the one before it.
using Pixel = int16_t __attribute__((vector_size(16)));
using Octets = uint8_t __attribute__((vector_size(16)));

#ifdef __clang__
#define STOKER_SHUFFLE __builtin_shufflevector
#else
#define STOKER_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Octets{__VA_ARGS__})
#endif

STOKER_INLINE Pixel magnitude(Pixel value) { return value < 0 ? -value : value; }

STOKER_INLINE Pixel widened(const uint8_t* bytes) {
  const Octets octets = load<Octets>(bytes), zeros = {};
  return Pixel(STOKER_SHUFFLE(octets, zeros, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
}

// Rows have room for a whole vector at their last pixel.
template <Filter kFilter>
void undo(uint8_t* row, const uint8_t* in, const uint8_t* above, size_t size, size_t step) {
  vectorised([=] {
    Pixel left = {}, corner = {};
    for (size_t x = 0; x < size; x += step) {
      const Pixel up = widened(above + x);
      Pixel guess = kFilter == kSub ? left : (left + up) >> 1;
      if constexpr (kFilter == kPaeth) {
        const Pixel to_left = magnitude(up - corner), to_up = magnitude(left - corner);
        const Pixel to_corner = magnitude(left + up - corner - corner);
        const Pixel other = to_up <= to_corner ? up : corner;
        guess = to_left <= (to_up < to_corner ? to_up : to_corner) ? left : other;
      }
      left = (guess + widened(in + x)) & 255;
      corner = up;
      put(row + x,
          STOKER_SHUFFLE(Octets(left), Octets(left), 0, 2, 4, 6, 0, 2, 4, 6, 0, 2, 4, 6, 0, 2, 4, 6));
    }
  });
}

}  // namespace

bool unfilter(const uint8_t* in, size_t row_size, size_t height, size_t step, uint8_t* out) {
  std::vector<uint8_t> memory(3 * (row_size + 16));
  uint8_t *above = memory.data(), *row = above + row_size + 16, *const filtered = row + row_size + 16;
  for (size_t y = 0; y < height; ++y, in += 1 + row_size, std::swap(above, row)) {
    if (*in > kPaeth) return false;
    std::memcpy(*in == kNone ? row : filtered, in + 1, row_size);
    if (*in == kSub) undo<kSub>(row, filtered, above, row_size, step);
    if (*in == kAverage) undo<kAverage>(row, filtered, above, row_size, step);
    if (*in == kPaeth) undo<kPaeth>(row, filtered, above, row_size, step);
    for (size_t x = 0; *in == kUp && x < row_size; x += 16)
      put(row + x, load<Octets>(filtered + x) + load<Octets>(above + x));
    std::memcpy(out + y * row_size, row, row_size);
  }
  return true;
}

}  // namespace stoker::png
