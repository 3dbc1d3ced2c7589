#include "core/hash.h"

namespace stoker {
namespace {

constexpr int kLanes = 4;
constexpr size_t kStripe = kLanes * size_t{16};

STOKER_INLINE uint64_t absorb(uint64_t state, const uint8_t* bytes, uint64_t salt) {
  const uint64_t a = load<uint64_t>(bytes) ^ salt, b = load<uint64_t>(bytes + 8) ^ state;
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  // Adding the factors keeps a zero in one from wiping out the other.
  return (static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64)) + a + b;
}

STOKER_INLINE void absorb_stripe(uint64_t (&lanes)[kLanes], const uint8_t* bytes) {
  lanes[0] = absorb(lanes[0], bytes, mix(1));
  lanes[1] = absorb(lanes[1], bytes + 16, mix(2));
  lanes[2] = absorb(lanes[2], bytes + 32, mix(3));
  lanes[3] = absorb(lanes[3], bytes + 48, mix(4));
}

}  // namespace

Digest digest(Bytes bytes, uint64_t seed) {
  uint64_t lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = combine(seed, i);
  size_t at = 0;
  for (; at + kStripe <= bytes.size; at += kStripe) absorb_stripe(lanes, bytes.data + at);
  uint8_t tail[kStripe] = {};
  if (at < bytes.size) std::memcpy(tail, bytes.data + at, bytes.size - at);
  absorb_stripe(lanes, tail);

  Digest result{bytes.size, ~bytes.size};
  for (const uint64_t lane : lanes) {
    result.key = combine(result.key, lane);
    result.check = combine(lane, result.check);
  }
  return result;
}

}  // namespace stoker
