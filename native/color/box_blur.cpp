#include "color/box_blur.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace stoker::color {
namespace {

constexpr int kPasses = 3;

struct Box {
  int radius;
  uint32_t inner,
      outer;  // weights out of 2^24: of each pixel within the radius, and of the two next to those

  uint8_t mean(uint32_t within, uint32_t ends) const {
    return (within * inner + ends * outer + (1 << 23)) >> 24;
  }
};

// Gwosdek et al., "Theoretical foundations of Gaussian convolution by extended box filtering", in Pillow's
// precision.
Box box_for(float sigma) {
  const float variance = sigma * sigma / kPasses;
  const auto length = static_cast<float>(std::sqrt(12.0 * variance + 1.0));
  const auto whole = static_cast<float>(std::floor((length - 1.0) / 2.0));
  const float reach = whole + (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) /
                                  (6 * (variance - (whole + 1) * (whole + 1)));
  const auto radius = static_cast<int>(reach);
  const auto inner = static_cast<uint32_t>((1 << 24) / (reach * 2 + 1));
  return {radius, inner, ((1 << 24) - (radius * 2 + 1) * inner) / 2};
}

// One row of a pass. tap(offset) is the row of pixels that lie that far along the axis.
template <class Tap>
void blur_row(const Box box, Tap tap, std::vector<uint32_t>& sums, uint8_t* to) {
  vectorised([&] {
    const size_t width = sums.size();
    uint32_t* __restrict sum = sums.data();
    std::fill_n(sum, width, 0);
    for (int offset = -box.radius; offset <= box.radius; ++offset) {
      const uint8_t* from = tap(offset);
      for (size_t x = 0; x < width; ++x) sum[x] += from[x];
    }
    const uint8_t *before = tap(-box.radius - 1), *after = tap(box.radius + 1);
    uint8_t* __restrict row = to;
    for (size_t x = 0; x < width; ++x) row[x] = box.mean(sum[x], before[x] + after[x]);
  });
}

}  // namespace

void box_blur(const Planes& in, float sigma, const Planes& out, Buffer& scratch) {
  const Box box = box_for(std::clamp(sigma, 0.0f, 1000.0f));
  const int width = in.width, margin = box.radius + 1;
  const Planes spare = Planes::allocate(scratch, width, in.height, in.channels);
  std::vector<uint32_t> sums(width);
  std::vector<uint8_t> line(width + 2 * margin);
  Planes from = in;
  for (int pass = 0; pass < 2 * kPasses; ++pass) {
    const Planes& to = pass % 2 ? out : spare;
    for (int c = 0; c < in.channels; ++c) {
      for (int y = 0; y < in.height; ++y) {
        if (pass < kPasses) {
          const uint8_t* row = from.row(c, y);
          uint8_t* end = std::copy_n(row, width, std::fill_n(line.data(), margin, row[0]));
          std::fill_n(end, margin, row[width - 1]);
          blur_row(box, [&](int offset) { return line.data() + margin + offset; }, sums, to.row(c, y));
        } else {
          const auto tap = [&](int offset) { return from.row(c, std::clamp(y + offset, 0, in.height - 1)); };
          blur_row(box, tap, sums, to.row(c, y));
        }
      }
    }
    from = to;
  }
}

}  // namespace stoker::color
