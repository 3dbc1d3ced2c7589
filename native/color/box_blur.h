// Pillow's GaussianBlur, which is three passes of a box with soft ends along each axis.
#pragma once

#include "core/planes.h"

namespace stoker::color {

void box_blur(const Planes& in, float sigma, const Planes& out, Buffer& scratch);

}  // namespace stoker::color
