// Hashes: one that mixes integers, for draws, and one that names a run of bytes, for the seek cache.
#pragma once

#include "core/bytes.h"

namespace stoker {

constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;

// SplitMix64's finaliser, a bijection. Every seeded order and draw rests on it, so it can never change.
constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Folds `value` into `key`. The order matters, and neighbouring values give unrelated keys.
constexpr uint64_t combine(uint64_t key, uint64_t value) { return mix(mix(key + kGolden) ^ value); }

struct Digest {
  uint64_t key = 0;    // finds a cache entry
  uint64_t check = 0;  // seals it
};

// 128 bits, against accidents; it is not cryptographic.
Digest digest(Bytes bytes, uint64_t seed = 0);

}  // namespace stoker
