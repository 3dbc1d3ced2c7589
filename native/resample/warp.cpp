#include "resample/warp.h"

#include <cmath>

namespace stoker::resample {
namespace {

constexpr int64_t kOutside = -1;

bool contains(const Planes& in, double x, double y) {
  return x >= 0 && x < in.width && y >= 0 && y < in.height;
}

// Pillow walks in 16.16 fixed point where that can hold every corner, unless the warp only scales and shifts.
bool walks_in_fixed_point(const Warp& warp) {
  const auto& m = warp.matrix;
  for (const int x : {0, warp.width}) {
    for (const int y : {0, warp.height}) {
      if (!(std::abs(x * m[0] + y * m[1] + m[2]) < 32768 && std::abs(x * m[3] + y * m[4] + m[5]) < 32768))
        return false;
    }
  }
  return m[1] != 0 || m[3] != 0;
}

int64_t fixed(double value) { return static_cast<int64_t>(std::floor(value * 65536.0 + 0.5)); }

void warp_nearest(const Planes& in, const Warp& warp, const Planes& out, Buffer& scratch) {
  const auto& m = warp.matrix;
  const int width = warp.width;
  const auto stride = static_cast<int64_t>(in.stride);
  const bool in_fixed_point = walks_in_fixed_point(warp);
  auto* __restrict offsets = scratch.reserve<int64_t>(width);
  const double start_x = m[2] + m[0] * 0.5 + m[1] * 0.5, start_y = m[5] + m[3] * 0.5 + m[4] * 0.5;
  double row_x = start_x, row_y = start_y;
  for (int y = 0; y < warp.height; ++y, row_x += m[1], row_y += m[4]) {
    if (in_fixed_point) {
      const int64_t step_x = fixed(m[0]), step_y = fixed(m[3]);
      const uint64_t columns = in.width, rows = in.height;
      int64_t u = fixed(start_x) + y * fixed(m[1]), v = fixed(start_y) + y * fixed(m[4]);
      for (int x = 0; x < width; ++x, u += step_x, v += step_y) {
        const bool inside = static_cast<uint64_t>(u >> 16) < columns && static_cast<uint64_t>(v >> 16) < rows;
        offsets[x] = inside ? (v >> 16) * stride + (u >> 16) : kOutside;
      }
    } else {
      double u = row_x, v = row_y;
      for (int x = 0; x < width; ++x, u += m[0], v += m[3]) {
        offsets[x] =
            contains(in, u, v) ? static_cast<int64_t>(v) * stride + static_cast<int64_t>(u) : kOutside;
      }
    }
    for (int c = 0; c < in.channels; ++c) {
      const uint8_t *plane = in.plane[c], fill = warp.fill[c];
      uint8_t* __restrict to = out.row(c, y);
      for (int x = 0; x < width; ++x) to[x] = offsets[x] == kOutside ? fill : plane[offsets[x]];
    }
  }
}

STOKER_INLINE double interpolate(const double (&v)[2], double t) { return v[0] + (v[1] - v[0]) * t; }

// Keys' cubic with a = -1.
STOKER_INLINE double interpolate(const double (&v)[4], double t) {
  const double square = 2 * (v[0] - v[1]) + v[2] - v[3], cube = -v[0] + v[1] - v[2] + v[3];
  return v[1] + t * (-v[0] + v[2] + t * (square + t * cube));
}

template <int kTaps>
void warp_smooth(const Planes in, const Warp warp, const Planes out) {
  const auto& m = warp.matrix;
  for (int y = 0; y < warp.height; ++y) {
    for (int x = 0; x < warp.width; ++x) {
      const double u = m[0] * (x + 0.5) + m[1] * (y + 0.5) + m[2],
                   v = m[3] * (x + 0.5) + m[4] * (y + 0.5) + m[5];
      if (!contains(in, u, v)) {
        for (int c = 0; c < in.channels; ++c) out.row(c, y)[x] = warp.fill[c];
        continue;
      }
      const double left = std::floor(u - 0.5), top = std::floor(v - 0.5);
      size_t columns[kTaps], rows[kTaps];
      for (int i = 0; i < kTaps; ++i) {
        columns[i] = std::clamp(static_cast<int>(left) + i + 1 - kTaps / 2, 0, in.width - 1);
        rows[i] = std::clamp(static_cast<int>(top) + i + 1 - kTaps / 2, 0, in.height - 1) * in.stride;
      }
      for (int c = 0; c < in.channels; ++c) {
        double across[kTaps], down[kTaps];
        for (int j = 0; j < kTaps; ++j) {
          for (int i = 0; i < kTaps; ++i) across[i] = in.plane[c][rows[j] + columns[i]];
          down[j] = interpolate(across, u - 0.5 - left);
        }
        out.row(c, y)[x] = clamp_u8(static_cast<int>(interpolate(down, v - 0.5 - top)));
      }
    }
  }
}

}  // namespace

Planes warp(const Planes& in, const Warp& warp, Buffer& memory, Buffer& scratch) {
  const Planes out = Planes::allocate(memory, warp.width, warp.height, in.channels);
  vectorised([&] {
    if (warp.filter == Filter::nearest) warp_nearest(in, warp, out, scratch);
    if (warp.filter == Filter::bilinear) warp_smooth<2>(in, warp, out);
    if (warp.filter == Filter::bicubic) warp_smooth<4>(in, warp, out);
  });
  return out;
}

}  // namespace stoker::resample
