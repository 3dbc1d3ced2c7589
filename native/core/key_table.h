// A map from hashes to integers at 16 bytes a slot, a sixth of what a Python dict needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/hash.h"

namespace stoker {

// Zero is not a value: it stands for "absent".
class KeyTable {
 public:
  uint64_t get(uint64_t key) const { return slots_.empty() ? 0 : slots_[find(key)].value; }

  void set(uint64_t key, uint64_t value) {
    if (value == 0) return;
    reserve(size_ + 1);
    Slot& slot = slots_[find(key)];
    size_ += slot.value == 0;
    slot = {key, value};
  }

  void reserve(size_t count) {
    if (count * 5 <= slots_.size() * 4) return;
    size_t capacity = 64;
    while (count * 5 > capacity * 4) capacity *= 2;
    std::vector<Slot> old(capacity);
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.value != 0) slots_[find(slot.key)] = slot;
    }
  }

  size_t size() const { return size_; }

 private:
  struct Slot {
    uint64_t key = 0, value = 0;
  };

  size_t find(uint64_t key) const {
    const size_t mask = slots_.size() - 1;
    size_t at = mix(key) & mask;  // mixed again, since keys from a damaged file may all be alike
    while (slots_[at].value != 0 && slots_[at].key != key) at = (at + 1) & mask;
    return at;
  }

  std::vector<Slot> slots_;
  size_t size_ = 0;
};

}  // namespace stoker
