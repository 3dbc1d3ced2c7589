// An affine warp, with the pixels of Pillow's Image.transform.
#pragma once

#include "core/planes.h"
#include "resample/taps.h"

namespace stoker::resample {

struct Warp {
  std::array<double, 6> matrix;  // from output to input: x' = m0 x + m1 y + m2, y' = m3 x + m4 y + m5
  int width, height;
  Filter filter;
  Fill fill;
};

Planes warp(const Planes& in, const Warp& warp, Buffer& memory, Buffer& scratch);

}  // namespace stoker::resample
