#include "color/yuv.h"

#include "core/cpu.h"

namespace stoker::color {
namespace {

int16_t high(int16_t value, int16_t factor) { return static_cast<int16_t>(value * factor >> 16); }

uint8_t clamped(int16_t value) { return std::min<int16_t>(std::max<int16_t>(value, 0), 255); }

// What a row of chroma adds to each channel, for every pixel.
void spread(const uint8_t* u_row, const uint8_t* v_row, size_t count, YuvMatrix matrix, int16_t* terms) {
  vectorised([=] {
    const YuvMatrix m = matrix;
    const uint8_t *const u_in = u_row, *const v_in = v_row;
    int16_t *const red = terms, *const green = red + 2 * count, *const blue = green + 2 * count;
#pragma GCC ivdep
    for (size_t x = 0, end = count; x < end; ++x) {
      const auto u = static_cast<int16_t>(u_in[x] * 8 - 1024), v = static_cast<int16_t>(v_in[x] * 8 - 1024);
      red[2 * x] = red[2 * x + 1] = high(v, m.red_v);
      green[2 * x] = green[2 * x + 1] = static_cast<int16_t>(high(u, m.green_u) + high(v, m.green_v));
      blue[2 * x] = blue[2 * x + 1] = high(u, m.blue_u);
    }
  });
}

void add_luma(const uint8_t* luma, const int16_t* terms, size_t term_stride, YuvMatrix matrix,
              const Planes& planes, int y) {
  vectorised([&] {
    const YuvMatrix m = matrix;
    const uint8_t* const in = luma;
    const int16_t *const r = terms, *const g = r + term_stride, *const b = g + term_stride;
    uint8_t *const red = planes.row(0, y), *const green = planes.row(1, y), *const blue = planes.row(2, y);
#pragma GCC ivdep
    for (size_t x = 0, end = planes.width; x < end; ++x) {
      const int16_t light = high(static_cast<int16_t>(in[x] * 8 - m.black), m.y);
      red[x] = clamped(static_cast<int16_t>(light + r[x]));
      green[x] = clamped(static_cast<int16_t>(light + g[x]));
      blue[x] = clamped(static_cast<int16_t>(light + b[x]));
    }
  });
}

}  // namespace

Planes to_rgb(const Yuv& frame, const Rect& region, Buffer& memory, Buffer& scratch) {
  const Planes planes = Planes::allocate(memory, region.width, region.height, 3);
  const size_t first = region.x / 2, count = (region.right() + 1) / 2 - first;
  auto* terms = reinterpret_cast<int16_t*>(scratch.reserve(6 * count * sizeof(int16_t)));
  for (int y = region.y; y < region.bottom(); ++y) {
    const int row = y >> frame.chroma_shift;
    if (y == region.y || row << frame.chroma_shift == y) {
      spread(frame.plane[1] + row * frame.stride[1] + first, frame.plane[2] + row * frame.stride[2] + first,
             count, frame.matrix, terms);
    }
    add_luma(frame.plane[0] + y * frame.stride[0] + region.x, terms + region.x % 2, 2 * count, frame.matrix,
             planes, y - region.y);
  }
  return planes;
}

}  // namespace stoker::color
