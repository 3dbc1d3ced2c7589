// The Huffman decoding loop. It is plain C++, inlined once into each set of kernels: with BMI2's shifts it
// runs much faster.
#pragma once

#include <algorithm>
#include <climits>

#include "jpeg/blocks.h"
#include "jpeg/checkpoints.h"
#include "jpeg/huffman.h"
#include "jpeg/stream.h"

namespace stoker::jpeg {

struct Scan {
  const Stream* stream = nullptr;
  int restart_interval = 0;
  int blocks = 0;  // in an MCU
  struct Block {
    const DcTable* dc;
    const AcTable* ac;
    int component;
    int row;            // in `Coefficients`
    int stride, shift;  // it is block number mcu * stride + shift of that row
  } block[6] = {};
};

struct Cursor {
  int mcu = 0;
  Checkpoint state;
};

// Rows of zeroed blocks for a run of MCUs: luma's upper row, its lower row, Cb and Cr.
struct Coefficients {
  int16_t* row[4] = {};
  size_t step = kPairValues;  // from one pair of blocks in a row to the next
  bool has_twins = false;     // luma's pairs lie two by two, and `step` is from one two to the next
};

namespace entropy {

class BitReader {
 public:
  STOKER_INLINE BitReader(const uint8_t* data, uint32_t bit) : next_(data + bit / 8) {
    refill();
    consume(bit % 8);
  }

  // Afterwards 56 bits or more are at hand.
  STOKER_INLINE void refill() {
    window_ |= __builtin_bswap64(load<uint64_t>(next_)) >> count_;
    next_ += (count_ ^ 63) >> 3;
    count_ |= 56;
  }

  STOKER_INLINE uint64_t window() const { return window_; }

  STOKER_INLINE void consume(unsigned bits) {
    window_ <<= bits;
    count_ -= bits;
  }

  // A value of `size` bits, whose first bit is 0 if it is negative.
  STOKER_INLINE int take_value(int size) {
    const int raw = static_cast<int>(window_ >> 1 >> (63 - size));
    const int negative = static_cast<int>(static_cast<int64_t>(~window_) >> 63);
    consume(size);
    return raw - (negative & ((1 << size) - 1));
  }

  STOKER_INLINE uint32_t position(const uint8_t* data) const {
    return static_cast<uint32_t>((next_ - data) * 8 - static_cast<ptrdiff_t>(count_));
  }

 private:
  uint64_t window_ = 0;
  uint64_t count_ = 0;
  const uint8_t* next_;
};

// Decodes one block. Unless kKeep, it only finds the block's end and the DC.
template <bool kKeep>
STOKER_INLINE bool decode_block(BitReader& reader, const DcTable& dc, const AcTable& ac, int16_t& predictor,
                                int16_t* block) {
  reader.refill();
  const DcEntry& difference = dc.entry[reader.window() >> (64 - kDcBits)];
  if (__builtin_expect(difference.bits != 0, 1)) {
    predictor = static_cast<int16_t>(predictor + (reader.window() >> difference.shift) + difference.offset);
    reader.consume(difference.bits);
  } else {
    const auto [length, size] = dc.codes.match(reader.window() >> 48);
    if (length == 0 || size > 11) return false;
    reader.consume(length);
    predictor = static_cast<int16_t>(predictor + reader.take_value(size));
  }

  // An entry takes kAcBits + 9 bits at most, and a DC 27. So a refill serves two of them and the look-up
  // after those, and each look-up starts before the refill, which keeps the refill off the critical path.
  size_t k = 0, first = 0;
  const AcEntry* entry = nullptr;
  const auto ends_block = [&]() __attribute__((always_inline)) {
    first = k + entry->first_advance;
    k += entry->advance;
    if constexpr (kKeep) {
      const uint64_t window = reader.window();
      block[kZigzagPlace[first]] = static_cast<int16_t>((window >> entry->first_shift) + entry->first_offset);
      block[kZigzagPlace[k]] = static_cast<int16_t>((window >> (-entry->bits & 63)) + entry->last_offset);
    }
    if (__builtin_expect(k >= 63, 0)) return true;
    reader.consume(entry->bits);
    return false;
  };
  while (true) {
    do {
      entry = &ac.entry[reader.window() >> (64 - kAcBits)];
      reader.refill();
      if (ends_block()) break;
      entry = &ac.entry[reader.window() >> (64 - kAcBits)];
    } while (!ends_block());

    if (__builtin_expect(k < kLongCode, 1)) {
      // If the first symbol filled the block, what looked like a second belongs to the next block.
      const bool alone = first >= 63;
      const unsigned first_bits = 64 - entry->first_shift, both_bits = entry->bits;
      reader.consume(both_bits + (-static_cast<unsigned>(alone) & (first_bits - both_bits)));
      k += -static_cast<size_t>(alone) & (first - k);
      break;
    }
    k -= kLongCode;
    reader.refill();
    const auto [length, symbol] = ac.codes.match(reader.window() >> 48);
    const int run = symbol >> 4, size = symbol & 15;
    if (length == 0 || size > 10 || (size == 0 && run != 0 && run != 15)) return false;
    reader.consume(length);
    const int value = reader.take_value(size);
    k += symbol == 0 ? kEndOfBlock : run + 1;
    if constexpr (kKeep) block[kZigzagPlace[k]] = static_cast<int16_t>(value);
    if (k >= 63) break;
  }
  if constexpr (kKeep) block[0] = predictor;
  return k - 64 >= kEndOfBlock - 64;  // false if a run went past the last coefficient
}

template <bool kKeep>
STOKER_INLINE bool decode_mcus(const Scan& scan, Cursor& cursor, int end, const Coefficients* coefficients,
                               Checkpoint* notes) {
  const Stream& stream = *scan.stream;
  const uint8_t* const data = stream.data();
  const int first = cursor.mcu, interval = scan.restart_interval ? scan.restart_interval : INT_MAX;
  Checkpoint& state = cursor.state;
  while (cursor.mcu < end) {
    const int segment = cursor.mcu / interval, into = cursor.mcu % interval;
    if (into == 0) state = {segment ? stream.end_of(segment - 1) : 0, {}};
    const uint32_t limit = stream.end_of(segment);
    if (state.bit > limit) return false;
    BitReader reader(data, state.bit);
    const int stop = cursor.mcu + std::min(end - cursor.mcu, interval - into);
    for (int mcu = cursor.mcu; mcu < stop; ++mcu) {
      if (notes) notes[mcu] = state;
      for (const Scan::Block* b = scan.block; b < scan.block + scan.blocks; ++b) {
        int16_t* block = nullptr;
        if constexpr (kKeep)
          block = coefficients->row[b->row] + block_offset((mcu - first) * b->stride + b->shift);
        if (!decode_block<kKeep>(reader, *b->dc, *b->ac, state.dc[b->component], block)) return false;
      }
      state.bit = reader.position(data);
      if (state.bit > limit) return false;
    }
    cursor.mcu = stop;
  }
  return true;
}

}  // namespace entropy
}  // namespace stoker::jpeg
