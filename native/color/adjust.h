// Changes of colour and tone, each with the result of Pillow's ImageEnhance or ImageOps.
#pragma once

#include "core/planes.h"

namespace stoker::color {

enum class Tone {
  gray,
  brightness,
  contrast,
  saturation,
  sharpness,
  hue,
  posterize,
  solarize,
  autocontrast,
  equalize
};

struct Adjustment {
  Tone tone;
  double
      amount;  // a factor; for hue a share of the circle; for posterize the bits; for solarize the threshold
};

// `in` has one plane or three, and so has the result, which lies in `memory`.
Planes adjust(const Planes& in, const Adjustment& adjustment, Buffer& memory, Buffer& scratch);

}  // namespace stoker::color
