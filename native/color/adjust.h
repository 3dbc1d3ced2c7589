// Changes of colour and tone, most with the result of Pillow's ImageEnhance or ImageOps.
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
  equalize,
  flat_contrast,  // about the mean of all channels, as Detectron2's
  hls,            // adds to OpenCV's 8-bit hue, lightness and saturation
  offset          // adds to each channel, and truncates
};

struct Adjustment {
  Tone tone;
  // A factor; for hue a share of the circle; for posterize the bits; for solarize the threshold.
  double amount;
  double second = 0, third = 0;  // for hls and offset
};

// `in` has one plane or three, and so has the result, which lies in `memory`.
Planes adjust(const Planes& in, const Adjustment& adjustment, Buffer& memory, Buffer& scratch);

}  // namespace stoker::color
