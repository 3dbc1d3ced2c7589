#include "color/erase.h"

#include <cmath>
#include <random>

namespace stoker::color {
namespace {

// Fills a Mersenne Twister's state from a key of two words, by its authors' method for arrays.
struct TwoWords {
  using result_type = uint32_t;
  uint32_t key[2];

  template <class Iterator>
  void generate(Iterator out, Iterator) const {
    constexpr uint32_t kSize = 624;
    uint32_t state[kSize] = {19650218}, at = 1;
    const auto before = [&](uint32_t i) { return state[i - 1] ^ state[i - 1] >> 30; };
    const auto set = [&](uint32_t value) {
      state[at] = value;
      if (++at == kSize) state[0] = value, at = 1;
    };
    for (uint32_t i = 1; i < kSize; ++i) state[i] = 1812433253 * before(i) + i;
    for (uint32_t i = 0; i < kSize; ++i) set((state[at] ^ before(at) * 1664525) + key[i % 2] + i % 2);
    for (uint32_t i = 1; i < kSize; ++i) set((state[at] ^ before(at) * 1566083941) - at);
    state[0] = 0x80000000;
    std::copy_n(state, kSize, out);
  }
};

std::mt19937 twister(uint64_t seed) {
  TwoWords words{{static_cast<uint32_t>(seed >> 32), static_cast<uint32_t>(seed)}};
  return std::mt19937(words);
}

size_t count_of(const Erasure& erasure) {
  return static_cast<size_t>(erasure.box.width) * erasure.box.height * erasure.channels;
}

}  // namespace

Planes Eraser::erase(const Erasure& erasure, const Planes& in, Buffer& memory) {
  const Planes out = Planes::allocate(memory, in.width, in.height, erasure.channels);
  PlanesSink sink(out);
  drain(in.channels < out.channels ? in.tripled() : in, sink);
  const Planes box = out.cropped(erasure.box);
  if (!erasure.values.empty()) {
    for (int c = 0; c < box.channels; ++c) {
      const auto level = static_cast<uint8_t>(std::clamp(erasure.values[c], 0.0f, 255.0f));
      for (int y = 0; y < box.height; ++y) std::memset(box.row(c, y), level, box.width);
    }
    return out;
  }
  std::mt19937 words = twister(erasure.seed);
  uint32_t word = 0, used = 0;
  for (int y = 0; y < box.height; ++y) {
    for (int x = 0; x < box.width; ++x) {
      for (int c = 0; c < box.channels; ++c) box.row(c, y)[x] = word = used++ % 4 ? word >> 8 : words();
    }
  }
  return out;
}

void Eraser::erase(const Erasure& erasure, const Target& target, int image) {
  const Rect& box = erasure.box;
  const size_t channels = target.channels, size = size_of(target.dtype),
               step = target.interleaved ? channels : 1;
  const float* values = erasure.values.empty() ? noise(erasure).data() : nullptr;
  for (size_t c = 0; c < channels && !box.empty(); ++c) {
    const size_t stored = target.reversed ? channels - 1 - c : c;
    uint8_t* plane = target.image(image) + stored * (target.interleaved ? size : target.channel_stride());
    row_.assign(box.width, values ? 0 : erasure.values[c]);
    for (size_t y = 0; y < static_cast<size_t>(box.height); ++y) {
      for (size_t x = 0; values && x < row_.size(); ++x) row_[x] = values[(y * box.width + x) * channels + c];
      put_floats(row_.data(), row_.size(), target.dtype, step,
                 plane + ((box.y + y) * target.width + box.x) * step * size);
    }
  }
}

// Marsaglia's polar method, on doubles of 53 bits.
const std::vector<float>& Eraser::noise(const Erasure& erasure) {
  const size_t count = count_of(erasure);
  if (erasure.seed == seed_ && count == noise_.size()) return noise_;
  std::mt19937 words = twister(seed_ = erasure.seed);
  const auto signed_unit = [&] {
    const double high = static_cast<double>(words() >> 5), low = static_cast<double>(words() >> 6);
    return 2 * ((high * 0x1p26 + low) * 0x1p-53) - 1;
  };
  noise_.resize(count + 1);
  for (size_t at = 0; at < count;) {
    const double x = signed_unit(), y = signed_unit(), square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double factor = std::sqrt(-2 * std::log(square) / square);
    noise_[at++] = static_cast<float>(factor * y);
    noise_[at++] = static_cast<float>(factor * x);
  }
  noise_.resize(count);
  return noise_;
}

}  // namespace stoker::color
