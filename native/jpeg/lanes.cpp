#include "jpeg/lanes.h"

#include "jpeg/kernels.h"

namespace stoker::jpeg {
namespace {

using Entry = LaneTables::Entry;

constexpr int kBits = LaneTables::kBits, kEntries = LaneTables::kEntries, kPerBlock = LaneTables::kPerBlock;
constexpr uint32_t kState = sizeof(LaneTables::State);
constexpr size_t kMostBytesOfBlock = 64 * 27 / 8;
constexpr int kMostBlocks = 6;

Entry entry_for(bool is_dc, unsigned code, int length, int symbol, bool is_negative) {
  const int size = symbol & 15;
  const uint32_t advance = is_dc ? 0 : symbol == 0 ? LaneTables::kEnds : (symbol >> 4) + 1;
  const auto offset = static_cast<uint16_t>(-(code << size) - (is_negative ? (1u << size) - 1 : 0));
  return {static_cast<uint8_t>(length + size), static_cast<uint8_t>(64 - length - size), offset,
          advance * kState};
}

bool assign(LaneTables& tables, int set, bool is_dc, Bytes specification) {
  Codes& codes = tables.codes[set][is_dc];
  if (codes.made_from(specification)) return true;
  if (!codes.assign(specification)) return codes = {}, false;
  Entry* out = tables.entries + static_cast<ptrdiff_t>(2 * set + is_dc) * kEntries;
  Entry* const end = out + kEntries;
  codes.each([&](unsigned code, int length, int symbol) {
    if (length > kBits) return false;
    const int size = symbol & 15, span = 1 << (kBits - length);
    if (size && (span == 1 || length + size > LaneTables::kMostBits)) {
      out = std::fill_n(out, span, Entry{});
    } else {  // a value's first bit is its sign
      out = std::fill_n(out, span / 2, entry_for(is_dc, code, length, symbol, true));
      out = std::fill_n(out, span - span / 2, entry_for(is_dc, code, length, symbol, false));
    }
    return true;
  });
  std::fill(out, end, Entry{});
  return true;
}

bool are_same(Bytes a, Bytes b) { return a.size == b.size && std::memcmp(a.data, b.data, a.size) == 0; }

}  // namespace

McuShape::McuShape(const Header& header)
    : lumas(header.luma_x * header.luma_y),
      blocks(lumas + header.components - 1),
      table_sets(header.components) {
  const Component* component = header.component;
  if (table_sets == 3 && are_same(component[1].ac, component[2].ac) &&
      are_same(component[1].dc, component[2].dc))
    table_sets = 2;
  code = blocks * 4 + table_sets;
}

Entry LaneTables::long_code(size_t table, uint64_t window) const {
  const bool is_dc = table / kEntries % 2;
  const auto [length, symbol] = codes[table / kEntries / 2][is_dc].match(window >> 48);
  if (length == 0 || (symbol & 15) > 11)
    return entry_for(is_dc, 0, 16, 0, false);  // past a row's end, or a forgery
  return entry_for(is_dc, window >> (64 - length), length, symbol, !(window << length >> 63));
}

size_t RowDecoder::overrun(const Header& header) {
  return (3 * static_cast<size_t>(header.mcus_x()) + 1) * kMostBlocks * kMostBytesOfBlock;
}

bool RowDecoder::start(const Header& header, const Stream& stream, const Checkpoints& checkpoints,
                       const Rect& mcus) {
  header_ = &header;
  stream_ = &stream;
  checkpoints_ = &checkpoints;
  mcus_ = mcus;
  if (!prepare_tables()) return false;
  // Each lane has room for the MCUs from its checkpoint on, for the row, and for what it overshoots.
  const size_t pair = tables_->pair_values, lead = (checkpoints.spacing / 2 + 1) * pair,
               row = (mcus.width + 1) / 2 * pair;
  int16_t* base = memory_.reserve<int16_t>(kLanes * (lead + row + pair)) + lead;
  begun_ = 0;
  idle_ = -1;
  for (active_ = 0; active_ < std::min(kLanes, mcus.height); ++active_, base += lead + row + pair) {
    std::fill_n(base, row, 0);
    if (!begin_row(active_, base)) return false;
  }
  return true;
}

int RowDecoder::next(Coefficients& coefficients) {
  if (idle_ >= 0 && begun_ < mcus_.height) {
    if (!begin_row(idle_, rows_[idle_].base)) return -1;
  } else if (idle_ >= 0) {
    lanes_[idle_] = lanes_[--active_];
    rows_[idle_] = rows_[active_];
  }
  while (true) {
    kernels().run_lanes(*tables_, lanes_, active_);
    for (int lane = 0; lane < active_; ++lane) {
      if (!lanes_[lane].has_ended()) continue;
      const Row& row = rows_[lane];
      if (lanes_[lane].bit > row.limit) return -1;
      // What it overshot belongs to the first block of the next MCU.
      const int after = row.mcu - row.start;
      int16_t* block = pair_of(row, after) + block_[0].place[after & 1];
      for (size_t at = 0; at < kPairValues; at += 16) std::fill_n(block + at, 8, 0);
      if (row.mcu == row.start + mcus_.width) {
        finish_row(row, coefficients);
        idle_ = lane;
        return row.number;
      }
      if (!begin_run(lane, 0)) return -1;
    }
  }
}

bool RowDecoder::prepare_tables() {
  const McuShape shape(*header_);
  for (int c = 0; c < shape.table_sets; ++c) {
    const Component& component = header_->component[c];
    if (!assign(*tables_, c, false, component.ac) || !assign(*tables_, c, true, component.dc)) return false;
  }
  if (std::exchange(layout_, shape.code) != shape.code) lay_out(shape);
  return true;
}

// In memory a pair of MCUs is pairs of blocks, as blocks.h has them: luma's upper row, its lower row, Cb and
// Cr.
void RowDecoder::lay_out(const McuShape& shape) {
  const int lumas = shape.lumas, pair = kPairValues;
  blocks_ = shape.blocks;
  tables_->pair_values = static_cast<size_t>(blocks_) * pair;
  tables_->pair_states = static_cast<size_t>(2 * blocks_) * kPerBlock * kState;
  for (int b = 0; b < blocks_; ++b) {
    const bool is_wide = b < lumas && lumas > 1;
    const int start = is_wide ? b / 2 * 2 * pair + b % 2 * 8 : b * pair;
    block_[b] = {shape.component_of(b), {start, start + (is_wide ? pair : 8)}};
  }
  // NOLINTBEGIN(*.ArrayBound): an MCU has from one to six blocks
  const auto start_of = [&](int n) {
    return n / (2 * blocks_) * blocks_ * pair + block_[n % blocks_].place[n / blocks_ % 2];
  };
  // NOLINTEND(*.ArrayBound)
  for (int n = -1; n < 2 * blocks_ + 2; ++n) {
    LaneTables::State* states = tables_->states + static_cast<ptrdiff_t>(n + 1) * kPerBlock;
    const int ac = shape.tables_of((n + blocks_) % blocks_) * 2 * kEntries, start = start_of(std::max(n, 0));
    const int dc = shape.tables_of((n + 1) % blocks_) * 2 * kEntries + kEntries, next = start_of(n + 1);
    for (int k = 0; k < kPerBlock; ++k) {
      // What the end of a block stores goes where the next DC is about to.
      states[k] = {((n + 1) * kPerBlock + (k >= 63 ? kPerBlock : k)) * kState,
                   static_cast<uint16_t>(k >= 63 ? dc : ac),
                   static_cast<int16_t>(k < 64 ? start + kZigzagPlace[k] : next)};
    }
  }
}

bool RowDecoder::begin_row(int lane, int16_t* base) {
  const int start = (mcus_.y + begun_) * header_->mcus_x() + mcus_.x, interval = header_->restart_interval;
  const int nearest = start / checkpoints_->spacing;
  const int first = std::max(nearest * checkpoints_->spacing, interval ? start / interval * interval : 0);
  rows_[lane] = {begun_++, first, first, start, base, 0};
  return begin_run(lane, checkpoints_->points[nearest].bit);
}

// A run ends with the row, or at a restart marker. `bit` is where it starts, unless that is at one.
bool RowDecoder::begin_run(int lane, uint32_t bit) {
  Row& row = rows_[lane];
  const int interval = header_->restart_interval ? header_->restart_interval : INT_MAX;
  const int first = row.mcu, segment = first / interval, into = first % interval;
  if (into == 0) bit = segment ? stream_->end_of(segment - 1) : 0;
  row.mcu += std::min(row.start + mcus_.width - first, interval - into);
  const uint64_t origin = uint64_t{reinterpret_cast<uintptr_t>(stream_->data())} * 8;
  row.limit = origin + stream_->end_of(segment) + 27 * uint64_t{LaneTables::kSteps - 1};
  const int mcu = first - row.start;
  const size_t before = size_t{63} * kState;
  const ptrdiff_t of_mcu = ptrdiff_t{blocks_} * kPerBlock * kState,
                  left = (row.mcu - first + (mcu & 1) - 2) * of_mcu;
  lanes_[lane] = {origin + bit, before + (mcu & 1) * of_mcu,
                  before + 2 * of_mcu + std::min<ptrdiff_t>(left, 0), left, pair_of(row, mcu)};
  return bit <= stream_->end_of(segment);
}

// Lanes store each DC's difference from the one before.
void RowDecoder::finish_row(const Row& row, Coefficients& coefficients) {
  const int interval = header_->restart_interval ? header_->restart_interval : INT_MAX;
  Checkpoint state = checkpoints_->points[row.first / checkpoints_->spacing];
  for (int mcu = row.first - row.start, into = row.first % interval; mcu < mcus_.width; ++mcu, ++into) {
    if (into == 0 || into == interval) state = {}, into = 0;
    int16_t* pair = pair_of(row, mcu);
    for (int b = 0; b < blocks_; ++b) {
      int16_t &value = pair[block_[b].place[mcu & 1]], &sum = state.dc[block_[b].component];
      value = sum = static_cast<int16_t>(sum + value);
    }
  }
  int16_t* const last = row.base + tables_->pair_values - kPairValues;
  coefficients = {{row.base, row.base + 2 * kPairValues, blocks_ == 1 ? last : last - kPairValues, last},
                  tables_->pair_values,
                  blocks_ > 3};
}

}  // namespace stoker::jpeg
