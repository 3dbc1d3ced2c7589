// Turns the hue, by way of Pillow's 8-bit HSV.
#pragma once

#include "core/planes.h"

namespace stoker::color {

// `shift` is added to the hue, modulo 256. Both images have three planes.
void shift_hue(const Planes& in, int shift, const Planes& out);

}  // namespace stoker::color
