#include "jpeg/lanes.h"

#include "jpeg/kernels.h"

namespace stoker::jpeg {
namespace {

using Entry = LaneTables::Entry;

constexpr uint8_t kToTheEnd = 255;  // an advance that the room cuts short
constexpr size_t kMostBytesOfBlock = 64 * 27 / 8;
constexpr int kMostBlocks = 6;

Entry entry_for(bool is_dc, unsigned code, int length, int symbol, bool is_negative) {
  const int size = symbol & 15;
  return {static_cast<uint8_t>(length + size),
          is_dc || symbol == 0 ? kToTheEnd : static_cast<uint8_t>((symbol >> 4) + 1),
          static_cast<uint16_t>(-(code << size) - (is_negative ? (1u << size) - 1 : 0))};
}

bool assign(LaneTables& tables, int slot, Bytes specification) {
  Codes& codes = tables.codes[slot];
  if (codes.made_from(specification)) return true;
  if (!codes.assign(specification)) {
    codes = {};
    return false;
  }
  const bool is_dc = slot % 2;
  const int index_bits = is_dc ? LaneTables::kDcLookupBits : LaneTables::kLookupBits;
  Entry* const first = tables.entries + (slot << LaneTables::kLookupBits);
  Entry* next = first;
  codes.each([&](unsigned code, int length, int symbol) {
    if (length > index_bits) return false;
    const int size = symbol & 15, span = 1 << (index_bits - length);
    if (length + size > LaneTables::kMostBits || (size > 0 && span == 1)) {
      next = std::fill_n(next, span, Entry{});
    } else {  // a value's first bit is its sign
      next = std::fill_n(next, span / 2, entry_for(is_dc, code, length, symbol, true));
      next = std::fill_n(next, span - span / 2, entry_for(is_dc, code, length, symbol, false));
    }
    return true;
  });
  std::fill(next, first + (1 << index_bits), Entry{});
  return true;
}

bool are_same(Bytes a, Bytes b) { return a.size == b.size && std::memcmp(a.data, b.data, a.size) == 0; }

}  // namespace

McuShape::McuShape(const Header& header)
    : lumas(header.luma_x * header.luma_y),
      blocks(lumas + header.components - 1),
      size(blocks == 1   ? 64
           : blocks <= 4 ? 256
                         : 512),
      table_sets(header.components) {
  const Component* component = header.component;
  if (table_sets == 3 && are_same(component[1].ac, component[2].ac) &&
      are_same(component[1].dc, component[2].dc))
    table_sets = 2;
  code = blocks * 4 + table_sets;
}

McuShape::Next McuShape::after(int count) const {
  const int within = count & (size - 1), block = within / 64, k = within % 64;
  if (block < blocks && k < 63) return {block, false, 63 - k};
  return block + 1 < blocks ? Next{block + 1, true, 1} : Next{0, true, size - within};
}

Entry LaneTables::long_code(size_t state, uint64_t window) const {
  const int slot = table[state] >> kLookupBits;
  const auto [length, symbol] = codes[slot].match(window >> 48);
  if (length == 0 || (symbol & 15) > 11)
    return {16, kToTheEnd, 0};  // only past a row's end, or from a forgery
  return entry_for(slot % 2, window >> (64 - length), length, symbol, !(window << length >> 63));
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
  const size_t lead = round_up(static_cast<size_t>(checkpoints.spacing) * mcu_size_, LaneTables::kStates);
  const size_t row = round_up(mcus.width, 2) * mcu_size_,
               size = lead + round_up(row, LaneTables::kStates) + LaneTables::kStates;
  out_ = memory_.reserve<int16_t>(kLanes * size);
  begun_ = 0;
  idle_ = -1;
  for (active_ = 0; active_ < std::min(kLanes, mcus.height); ++active_) {
    std::fill_n(out_ + active_ * size + lead, row, 0);
    if (!begin_row(active_, active_ * size + lead)) return false;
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
    kernels().run_lanes(*tables_, out_, lanes_, active_);
    for (int lane = 0; lane < active_; ++lane) {
      if (lanes_[lane].count < lanes_[lane].end) continue;
      const Row& row = rows_[lane];
      if (lanes_[lane].bit > row.limit) return -1;
      // What it overshot belongs to the first block of the next MCU.
      const size_t after = count_at(row, row.mcu);
      int16_t* block = out_ + after + tables_->place[after % LaneTables::kStates];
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
    if (!assign(*tables_, 2 * c, component.ac) || !assign(*tables_, 2 * c + 1, component.dc)) return false;
  }
  if (std::exchange(layout_, shape.code) != shape.code) lay_out(shape);
  return true;
}

// In memory a pair of MCUs is a few pairs of blocks, as blocks.h has them. Where an MCU has two luma blocks
// side by side, it starts with those, and the chroma pairs lie in what is left of the two.
void RowDecoder::lay_out(const McuShape& shape) {
  const int lumas = shape.lumas, pair = kPairValues;
  blocks_ = shape.blocks;
  mcu_size_ = shape.size;
  for (int b = 0; b < blocks_; ++b) {
    const int component = shape.component_of(b);
    const int start = component == 0 ? static_cast<int>(block_offset(b))
                      : lumas == 2   ? (2 * component - 1) * pair
                                     : (component + lumas / 4) * pair;
    block_[b] = {component, {start, start + (component == 0 && lumas > 1 ? mcu_size_ : 8)}};
  }
  for (int state = 0; state < LaneTables::kStates; ++state) {
    const auto [block, is_dc, room] = shape.after(state);
    const int within = state & (2 * mcu_size_ - 1),
              own = std::min((state & (mcu_size_ - 1)) / 64, blocks_ - 1);
    tables_->shift[state] = 64 - (is_dc ? LaneTables::kDcLookupBits : LaneTables::kLookupBits);
    tables_->room[state] = room;
    tables_->table[state] = (2 * shape.tables_of(block) + is_dc) << LaneTables::kLookupBits;
    tables_->place[state] = block_[own].place[within >= mcu_size_] + kZigzagPlace[state % 64] - within;
  }
}

bool RowDecoder::begin_row(int lane, size_t base) {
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
  lanes_[lane] = {origin + bit, count_at(row, first) - 1,
                  count_at(row, row.mcu - 1) + size_t{64} * blocks_ - 1};
  return bit <= stream_->end_of(segment);
}

// Lanes store each DC's difference from the one before.
void RowDecoder::finish_row(const Row& row, Coefficients& coefficients) {
  const int interval = header_->restart_interval ? header_->restart_interval : INT_MAX;
  Checkpoint state = checkpoints_->points[row.first / checkpoints_->spacing];
  int16_t* const base = out_ + row.base;
  for (int mcu = row.first - row.start, into = row.first % interval; mcu < mcus_.width; ++mcu, ++into) {
    if (into == 0 || into == interval) state = {}, into = 0;
    int16_t* pair = base + static_cast<ptrdiff_t>(mcu & ~1) * mcu_size_;
    for (int b = 0; b < blocks_; ++b) {
      int16_t &value = pair[block_[b].place[mcu & 1]], &sum = state.dc[block_[b].component];
      value = sum = static_cast<int16_t>(sum + value);
    }
  }
  const int lumas = blocks_ == 1 ? 1 : blocks_ - 2;
  const size_t luma_step = (lumas > 1 ? 1 : 2) * static_cast<size_t>(mcu_size_),
               chroma_step = 2 * static_cast<size_t>(mcu_size_);
  coefficients = {{base, base + kPairValues, base + block_[blocks_ == 1 ? 0 : lumas].place[0],
                   base + block_[blocks_ - 1].place[0]},
                  {luma_step, luma_step, chroma_step, chroma_step}};
}

}  // namespace stoker::jpeg
