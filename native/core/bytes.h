// Raw memory: spans, unaligned loads, and a buffer that is reused without being cleared.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <utility>

#include "core/cpu.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stoker supports little-endian machines only");

namespace stoker {

struct Bytes {
  const uint8_t* data = nullptr;
  size_t size = 0;
};

template <class T>
STOKER_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
STOKER_INLINE void put(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

STOKER_INLINE uint8_t clamp_u8(int value) { return value < 0 ? 0 : value > 255 ? 255 : value; }

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

// Vector kernels finish a row with a whole vector, so they may touch this many bytes past its end.
constexpr size_t kSlack = 64;

// Aligned, uninitialised memory with kSlack bytes to spare.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Buffer() { release(); }

  // Room for `count` values. What the buffer held before may be lost.
  template <class T = uint8_t>
  T* reserve(size_t count) {
    const size_t size = count * sizeof(T);
    if (needs_new(size)) {
      release();
      const size_t capacity = kExact ? size : size + size / 4;
      data_ = ::operator new(capacity + kSlack, kAlignment);
      capacity_ = capacity;
    }
    return static_cast<T*>(data_);
  }

  uint8_t* data() const { return static_cast<uint8_t*>(data_); }
  size_t capacity() const { return capacity_; }

 private:
  // The sanitizer build allocates exactly, so that room left by a larger image cannot hide an overrun.
#ifdef STOKER_EXACT_BUFFERS
  static constexpr bool kExact = true;
#else
  static constexpr bool kExact = false;
#endif
  static constexpr std::align_val_t kAlignment{64};
  static constexpr size_t kAlwaysKept = size_t{16} << 20;

  bool needs_new(size_t size) const {
    if (!data_ || size > capacity_) return true;
    // One huge image must not pin its memory for the rest of the run.
    return kExact ? size != capacity_ : capacity_ > kAlwaysKept && size < capacity_ / 16;
  }

  void release() {
    ::operator delete(data_, kAlignment);
    data_ = nullptr;
    capacity_ = 0;
  }

  void* data_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace stoker
