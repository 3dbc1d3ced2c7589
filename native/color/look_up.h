// Maps 8-bit pixels through a table for each channel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace stoker::color {

// Channels of pixels. The steps count values.
template <class T>
struct Channels {
  T* data;
  ptrdiff_t channel_step, pixel_step;
};

// `tables` holds 256 values for each channel. It goes by blocks, so that interleaved channels stay in the
// cache.
template <class T>
void look_up(Channels<const uint8_t> in, const T* tables, Channels<T> out, ptrdiff_t channels,
             ptrdiff_t pixels) {
  constexpr ptrdiff_t kBlock = 2048;
  for (ptrdiff_t start = 0; start < pixels; start += kBlock) {
    const ptrdiff_t count = std::min(kBlock, pixels - start);
    for (ptrdiff_t c = 0; c < channels; ++c) {
      const T* __restrict table = tables + 256 * c;
      const uint8_t* __restrict from = in.data + c * in.channel_step + start * in.pixel_step;
      T* __restrict to = out.data + c * out.channel_step + start * out.pixel_step;
      if (in.pixel_step == 1 && out.pixel_step == 1) {
#pragma GCC unroll 8
        for (ptrdiff_t i = 0; i < count; ++i) to[i] = table[from[i]];
      } else {
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < count; ++i) to[i * out.pixel_step] = table[from[i * in.pixel_step]];
      }
    }
  }
}

}  // namespace stoker::color
