// Huffman-decodes several rows of MCUs at once, each from a checkpoint.
//
// A single stream waits for each look-up before it can start the next, and mispredicts the end of every
// block. Here a lane is a state machine with no such branch, and the steps of several lanes overlap.
// Checkpoints exist only for a scan that has been found regular, so a lane looks for no damage: whatever the
// bits are, it only has to stay inside its buffers.
#pragma once

#include "core/planes.h"
#include "jpeg/entropy.h"

namespace stoker::jpeg {

constexpr int kLanes = 4;

// A lane counts coefficients in zigzag order, 64 to a block. An MCU's blocks are padded to a power of two, so
// the count's low bits tell the block and the place in it.
struct McuShape {
  explicit McuShape(const Header& header);

  struct Next {
    int block;
    bool is_dc;
    int room;  // the furthest advance: to the block's end, or from there to the next DC
  };

  // What follows the coefficient with this count. A run starts from the count just before its first MCU.
  Next after(int count) const;
  int component_of(int block) const { return std::max(block - lumas + 1, 0); }
  int tables_of(int block) const { return std::min(component_of(block), table_sets - 1); }

  int lumas, blocks, size;  // `size` is with the padding, in coefficients
  int table_sets;           // Cb and Cr share one as a rule
  int code;                 // tells one shape from another
};

// The states are those of a pair of MCUs.
struct LaneTables {
  static constexpr int kStates = 1024, kLookupBits = 11, kDcLookupBits = 9, kSlots = 6;
  static constexpr int kMostBits = 19, kSteps = 3;  // an entry's bits, and how many such fit into one load

  // As in huffman.h, the value is (stream >> -bits) + offset. With 0 bits, decode by `Codes`.
  struct Entry {
    uint8_t bits, advance;
    uint16_t offset;
  };

  // Each is by the count of the coefficient written last.
  uint8_t shift[kStates];  // of the stream, for the next look-up
  uint8_t room[kStates];
  uint16_t table[kStates];  // where the next look-up's entries start
  int16_t place[kStates];   // from the count to that coefficient's place in memory

  Entry entries[kSlots << kLookupBits];  // for each component, its AC table and then its DC table
  Codes codes[kSlots];

  Entry long_code(size_t state, uint64_t window) const;
};

struct Lane {
  uint64_t bit;  // the stream's address times 8, plus the position
  size_t count, end;
};

namespace entropy {

STOKER_INLINE uint64_t window_at(uint64_t bit) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it saves a register in the hottest loop
  return __builtin_bswap64(load<uint64_t>(reinterpret_cast<const void*>(bit >> 3))) << (bit & 7);
}

STOKER_INLINE void take_steps(const LaneTables& tables, int16_t* out, uint64_t& bit, size_t& count) {
  uint64_t window = window_at(bit);
  size_t state = count % LaneTables::kStates;
  const auto step = [&](const LaneTables::Entry& entry) __attribute__((always_inline)) {
    const size_t bits = entry.bits;
    count += std::min<size_t>(entry.advance, tables.room[state]);
    state = count % LaneTables::kStates;
    const auto value = static_cast<int16_t>((window >> (-bits & 63)) + entry.offset);
    window <<= bits;
    bit += bits;
    out[count + tables.place[state]] = value;
  };
#pragma GCC unroll 3
  for (int i = 0; i < LaneTables::kSteps; ++i) {
    const LaneTables::Entry& entry = tables.entries[tables.table[state] + (window >> tables.shift[state])];
    if (__builtin_expect_with_probability(entry.bits == 0, 1, 0.0001)) {
      window = window_at(bit);
      step(tables.long_code(state, window));
      return;
    }
    step(entry);
  }
}

// Until one lane reaches its end, which it may pass by kSteps - 1 coefficients of the next block.
template <size_t... kEach>
STOKER_INLINE void run_lanes(const LaneTables& tables, int16_t* out, Lane* lanes,
                             std::index_sequence<kEach...>) {
  uint64_t bit[] = {lanes[kEach].bit...};
  size_t count[] = {lanes[kEach].count...};
  while (((count[kEach] < lanes[kEach].end) && ...)) (take_steps(tables, out, bit[kEach], count[kEach]), ...);
  ((lanes[kEach].bit = bit[kEach], lanes[kEach].count = count[kEach]), ...);
}

template <int kMost = kLanes>
STOKER_INLINE void run_lanes(const LaneTables& tables, int16_t* out, Lane* lanes, int count) {
  if (count == kMost) return run_lanes(tables, out, lanes, std::make_index_sequence<kMost>());
  if constexpr (kMost > 1) run_lanes<kMost - 1>(tables, out, lanes, count);
}

}  // namespace entropy

// Gives the rows of a region's MCUs, in the order in which they come out. It keeps its memory between images.
class RowDecoder {
 public:
  // Whether the checkpoints are close enough for a row to gain from starting at one.
  static bool suits(const Checkpoints& checkpoints, int columns, int rows) {
    return rows > 1 && checkpoints.spacing <= 2 * columns;
  }

  // False for a bad table. The arguments must outlive the rows.
  bool start(const Header& header, const Stream& stream, const Checkpoints& checkpoints, const Rect& mcus);

  // The next row's number within the region, or -1 if the checkpoints do not fit the stream. The caller must
  // leave the coefficients zeroed.
  int next(Coefficients& coefficients);

  // How far past the stream's end a lane could read, from a forged checkpoint.
  static size_t overrun(const Header& header);

 private:
  struct Row {
    int number;
    int first, mcu,
        start;    // in the image: where the lane began, where its run ends, and the region's first MCU
    size_t base;  // the count at which `start` begins
    uint64_t limit;
  };

  bool prepare_tables();
  void lay_out(const McuShape& shape);
  bool begin_row(int lane, size_t base);
  bool begin_run(int lane, uint32_t bit);
  void finish_row(const Row& row, Coefficients& coefficients);
  size_t count_at(const Row& row, int mcu) const {
    return row.base + static_cast<ptrdiff_t>(mcu - row.start) * mcu_size_;
  }

  std::unique_ptr<LaneTables> tables_ = std::make_unique<LaneTables>();
  int layout_ = -1, mcu_size_ = 0, blocks_ = 0;
  struct {
    int component, place[2];  // of its DC, in a pair's first and second MCU
  } block_[6] = {};

  const Header* header_ = nullptr;
  const Stream* stream_ = nullptr;
  const Checkpoints* checkpoints_ = nullptr;
  Rect mcus_;
  Lane lanes_[kLanes] = {};
  Row rows_[kLanes] = {};
  int active_ = 0, begun_ = 0, idle_ = -1;  // `idle_` is the lane whose row the caller has
  Buffer memory_;
  int16_t* out_ = nullptr;
};

}  // namespace stoker::jpeg
