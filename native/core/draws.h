// Counter-based randomness: streams of draws and permutations, each a pure function of its key.
// What a key gives is part of the public contract, and tests/contract pins it.
#pragma once

#include <cmath>
#include <utility>

#include "core/hash.h"

namespace stoker {

class Draws {
 public:
  explicit Draws(uint64_t key) : state_(key) {}

  uint64_t bits() { return mix(state_ += kGolden); }

  // In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  // In [0, count), with a bias below count / 2^64.
  uint64_t below(uint64_t count) { return (static_cast<__uint128_t>(bits()) * count) >> 64; }

  double uniform(double low, double high) { return low + (high - low) * uniform(); }

  // Two whole sides whose product is uniform in area * scale, and whose quotient is log-uniform in ratio.
  std::pair<double, double> sides(double area, std::pair<double, double> scale,
                                  std::pair<double, double> ratio) {
    const double product = area * uniform(scale.first, scale.second);
    const double quotient = ratio.first * std::pow(ratio.second / ratio.first, uniform());
    return {std::nearbyint(std::sqrt(product * quotient)), std::nearbyint(std::sqrt(product / quotient))};
  }

 private:
  uint64_t state_;
};

// A shuffle of [0, size) with no table: a Feistel network over the next power of two, applied again until
// the result falls inside the range.
class Permutation {
 public:
  Permutation(uint64_t key, uint64_t size) : size_(size) {
    // A network over very few bits reaches only some of the orders.
    int bits = 8;
    while (bits < 63 && (uint64_t{1} << bits) < size) ++bits;
    low_bits_ = bits / 2;
    low_mask_ = (uint64_t{1} << low_bits_) - 1;
    high_mask_ = (uint64_t{1} << (bits - low_bits_)) - 1;
    for (int i = 0; i < kRounds; ++i) keys_[i] = combine(key, i);
  }

  uint64_t size() const { return size_; }

  // `position` must be below size().
  uint64_t operator()(uint64_t position) const {
    do {
      uint64_t low = position & low_mask_, high = position >> low_bits_;
      for (int i = 0; i < kRounds; i += 2) {
        high = (high + mix(low + keys_[i])) & high_mask_;
        low = (low + mix(high + keys_[i + 1])) & low_mask_;
      }
      position = high << low_bits_ | low;
    } while (position >= size_);
    return position;
  }

 private:
  static constexpr int kRounds = 12;
  uint64_t size_, low_mask_, high_mask_, keys_[kRounds];
  int low_bits_;
};

}  // namespace stoker
