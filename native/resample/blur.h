// A Gaussian blur as torchvision does it: in floats, with the image reflected at its edges.
#pragma once

#include "core/planes.h"

namespace stoker::resample {

struct Blur {
  int radius_x, radius_y;  // each below the image's size
  double sigma;
};

Planes blur(const Planes& in, const Blur& blur, Buffer& memory, Buffer& scratch);

}  // namespace stoker::resample
