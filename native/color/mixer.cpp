#include "color/mixer.h"

#include <algorithm>

namespace stoker::color {
namespace {

// As Pillow's blend, for a share from 0 to 1.
STOKER_INLINE uint8_t towards(float from, float to, float share) {
  return clamp_u8(static_cast<int>(from + share * (to - from)));
}

}  // namespace

// Calls change(sum, pixel) for each pixel of three planes.
template <class Change>
void Mixer::each_sum(const Planes& pixels, Change change) {
  vectorised([&] {
    const int width = pixels.width;
    const Change own = change;
    float* __restrict sum = sums_.data();
    for (int c = 0; c < 3; ++c) {
      for (int y = 0; y < pixels.height; ++y, sum += width) {
        const uint8_t* row = pixels.row(std::min(c, pixels.channels - 1), y);
        for (int x = 0; x < width; ++x) own(sum[x], row[x]);
      }
    }
  });
}

Planes Mixer::step(const Planes& in, const Adjustment& adjustment, Buffer& memory) {
  const auto share = static_cast<float>(std::clamp(adjustment.amount, 0.0, 1.0));
  const size_t area = static_cast<size_t>(in.width) * in.height;
  if (adjustment.tone == Tone::mix_begin) {
    original_ = Planes::allocate(original_memory_, in.width, in.height, channels_ = in.channels);
    for (int c = 0; c < in.channels; ++c) {
      for (int y = 0; y < in.height; ++y) std::copy_n(in.row(c, y), in.width, original_.row(c, y));
    }
    sums_.resize(3 * area);
    each_sum(in, [share](float& sum, float pixel) { sum = share * pixel; });
    return original_;
  }
  channels_ = std::max(channels_, in.channels);
  if (adjustment.tone == Tone::mix_add) {
    each_sum(in, [share](float& sum, float pixel) { sum += share * pixel; });
    return original_;
  }
  if (adjustment.tone == Tone::mix_blend) {
    each_sum(in, [share](float& sum, float pixel) { sum = towards(sum, pixel, share); });
    return original_;
  }
  const Planes out = Planes::allocate(memory, in.width, in.height, channels_);
  vectorised([&] {
    const int width = out.width;
    const float* sum = sums_.data();
    for (int c = 0; c < out.channels; ++c) {
      for (int y = 0; y < out.height; ++y, sum += width) {
        const uint8_t* from = original_.row(std::min(c, original_.channels - 1), y);
        uint8_t* __restrict to = out.row(c, y);
        for (int x = 0; x < width; ++x) to[x] = towards(from[x], clamp_u8(static_cast<int>(sum[x])), share);
      }
    }
  });
  return out;
}

}  // namespace stoker::color
