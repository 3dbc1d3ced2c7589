// Turns the hue, by way of Pillow's 8-bit HSV.
#pragma once

#include "core/planes.h"

namespace stoker::color {

// `shift` is added to the hue, modulo 256. Both images have three planes.
void shift_hue(const Planes& in, int shift, const Planes& out);

// Adds `steps` to hue (0 to 180), lightness and saturation as OpenCV holds them in 8 bits. None wraps round.
void shift_hls(const Planes& in, const std::array<int, 3>& steps, const Planes& out);

}  // namespace stoker::color
