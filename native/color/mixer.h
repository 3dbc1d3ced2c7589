// Mixes several changed versions of one image, as AugMix does.
#pragma once

#include <vector>

#include "color/adjust.h"

namespace stoker::color {

// It keeps the image from mix_begin to mix_end, and starts each version from it.
class Mixer {
 public:
  // The result lies in `memory`, or in the mixer until the next mix_begin.
  Planes step(const Planes& in, const Adjustment& adjustment, Buffer& memory);

 private:
  template <class Change>
  void each_sum(const Planes& pixels, Change change);

  Planes original_{};
  Buffer original_memory_;
  std::vector<float> sums_;  // always three planes, since a coloured fill may tint a grey image
  int channels_ = 0;
};

}  // namespace stoker::color
