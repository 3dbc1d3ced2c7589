// Finds where every MCU starts in a scan that has no checkpoints yet, in several lanes at once.
//
// Restart markers give the lanes their starts. Without them, lanes start blind at even distances: a decoder
// that starts at any bit soon falls into step with the true MCUs, and each lane is joined to the one before
// where they first agree. A lane only measures symbols, so one look-up can pass several.
#pragma once

#include "jpeg/lanes.h"

namespace stoker::jpeg {

// Lanes count as in lanes.h.
struct SurveyTables {
  static constexpr int kStates = 512, kLookupBits = 11, kMostBits = 19, kSteps = 3;
  static constexpr int kMostJoined = 12;  // the advance of an entry for several symbols
  static constexpr unsigned kEnds = 128;  // in an advance: to the block's end, or from there to the next DC
  enum Kind { kOne, kSeveral, kDc, kKinds };

  uint8_t room[kStates];
  uint16_t table[kStates];
  uint16_t entries[3 * kKinds << kLookupBits];  // bits, and above them the advance; 0 to decode by `Codes`
  Codes codes[3][2];                            // AC and DC

  // The same form, or 0 for a code that is not regular.
  unsigned long_code(size_t state, uint64_t window) const;
};

struct SurveyLane : Lane {
  uint64_t stop;                // it also ends past this bit
  std::vector<size_t>* faults;  // the counts after which something was not regular
};

namespace entropy {

__attribute__((cold, noinline)) inline void note_fault(const SurveyLane& lane, size_t count) {
  lane.faults->push_back(count);
}

// ends[n] gets the low half of the bit at which block n ends.
STOKER_INLINE void measure_steps(const SurveyTables& tables, uint32_t* ends, const SurveyLane& lane,
                                 uint64_t& bit, size_t& count) {
  uint64_t window = window_at(bit);
  const auto step = [&](size_t state, unsigned entry) __attribute__((always_inline)) {
    const size_t room = tables.room[state], advance = entry >> 8;
    if (__builtin_expect_with_probability(static_cast<int8_t>(advance) > static_cast<int>(room), 1, 0.0001))
      note_fault(lane, count);
    count += std::min(advance, room);
    window <<= entry & 63;
    bit += entry & 255;
    ends[count / 64] = static_cast<uint32_t>(bit);
  };
#pragma GCC unroll 3
  for (int i = 0; i < SurveyTables::kSteps; ++i) {
    const size_t state = count % SurveyTables::kStates;
    const unsigned entry = tables.entries[tables.table[state] + (window >> (64 - SurveyTables::kLookupBits))];
    if (__builtin_expect_with_probability(entry == 0, 1, 0.0001)) {
      const unsigned found = tables.long_code(state, window_at(bit));
      if (!found) note_fault(lane, count);
      return step(state, found ? found : 255 << 8 | 1);
    }
    step(state, entry);
  }
}

template <size_t... kEach>
STOKER_INLINE void survey_lanes(const SurveyTables& tables, uint32_t* ends, SurveyLane* lanes,
                                std::index_sequence<kEach...>) {
  uint64_t bit[] = {lanes[kEach].bit...};
  size_t count[] = {lanes[kEach].count...};
  while (((count[kEach] < lanes[kEach].end && bit[kEach] <= lanes[kEach].stop) && ...))
    (measure_steps(tables, ends, lanes[kEach], bit[kEach], count[kEach]), ...);
  ((lanes[kEach].bit = bit[kEach], lanes[kEach].count = count[kEach]), ...);
}

// Until one lane reaches its end or its stop.
template <int kMost = kLanes>
STOKER_INLINE void survey_lanes(const SurveyTables& tables, uint32_t* ends, SurveyLane* lanes, int count) {
  if (count == kMost) return survey_lanes(tables, ends, lanes, std::make_index_sequence<kMost>());
  if constexpr (kMost > 1) survey_lanes<kMost - 1>(tables, ends, lanes, count);
}

}  // namespace entropy

// It keeps its memory between images.
class Survey {
 public:
  // Whether the scan is long enough to pay for the tables.
  static bool suits(const Header& header, const Stream& stream) {
    return stream.bits() >= 16384 && (header.restart_interval == 0 || header.restart_interval >= 3);
  }

  // Gives the state before each MCU. False if the scan is not regular, or the lanes cannot tell.
  bool run(const Header& header, const Stream& stream, std::vector<Checkpoint>& notes);

 private:
  struct Part {
    SurveyLane lane;
    size_t base;        // the count at which its first MCU begins
    uint32_t start;     // the bit at which it does
    int segment, last;  // with restart markers: the interval that it is in, and the one after its last
    std::vector<size_t> faults;
  };

  bool prepare_tables();
  bool run_blind();
  bool run_intervals();
  template <class Ended>
  bool run_parts(int first, int count, Ended ended);
  void begin(Part& part, uint32_t start, uint32_t stop, int mcus);
  int finished(const Part& part) const;
  uint32_t start_of(const Part& part, int mcu) const;
  bool take(const Part& part, int from, int to, int first_mcu);

  std::unique_ptr<SurveyTables> tables_ = std::make_unique<SurveyTables>();
  struct Difference {
    uint8_t length, size;
  } differences_[3][256] = {};  // of a DC, by its first bits; a length of 0 for a long code
  int layout_ = -1, mcu_size_ = 0, blocks_ = 0, slot_of_[6] = {};
  Part parts_[kLanes] = {};
  Checkpoint state_;

  const Header* header_ = nullptr;
  const Stream* stream_ = nullptr;
  Checkpoint* notes_ = nullptr;
  uint64_t origin_ = 0;
  Buffer memory_;
  uint32_t* ends_ = nullptr;
};

}  // namespace stoker::jpeg
