// Overwrites a box of an image, with a colour or with noise.
#pragma once

#include <vector>

#include "color/store.h"

namespace stoker::color {

struct Erasure {
  Rect box;
  int channels = 0;
  std::vector<float> values;  // one for each channel in RGB order; none for noise
  uint64_t seed = 0;          // of the noise
  size_t account = 0;

  bool fits(int width, int height, int planes) const {
    return box.x >= 0 && box.y >= 0 && box.width >= 0 && box.height >= 0 && box.width <= width - box.x &&
           box.height <= height - box.y && (planes == channels || (planes == 1 && channels == 3));
  }
};

// The noise is what NumPy's RandomState gives for the seed's two halves, a stream that NumPy never changes.
class Eraser {
 public:
  // Noise is uniform over the bytes. The result lies in `memory`.
  Planes erase(const Erasure& erasure, const Planes& in, Buffer& memory);

  // In place, in a target of floats. Noise is standard normal.
  void erase(const Erasure& erasure, const Target& target, int image);

  // The box's standard normal noise, as HWC. It lasts until the next call.
  const std::vector<float>& noise(const Erasure& erasure);

 private:
  std::vector<float> noise_, row_;
  uint64_t seed_ = 0;  // of noise_, which all frames of a clip share
};

}  // namespace stoker::color
