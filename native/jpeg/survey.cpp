#include "jpeg/survey.h"

#include "jpeg/kernels.h"

namespace stoker::jpeg {
namespace {

using Tables = SurveyTables;

constexpr int kEntries = 1 << Tables::kLookupBits;
constexpr uint32_t kOverlap = 2048;  // bits that a lane runs into the next, at a time; most join within 1,200

// 0 for a symbol that no regular scan has.
unsigned entry_for(bool is_dc, int length, int symbol) {
  const int run = symbol >> 4, size = symbol & 15;
  if (is_dc ? symbol > 11 : size > 10 || (size == 0 && run != 0 && run != 15)) return 0;
  return (is_dc ? 255 : symbol == 0 ? Tables::kEnds : run + 1) << 8 | (length + size);
}

// Fills a table of `bits` bits. `shorter` has those of fewer, the one of n bits from 2^n on, and with it an
// entry takes in what follows its first symbol.
void fill(const Codes& codes, bool is_dc, int bits, const uint16_t* shorter, uint16_t* out) {
  uint16_t* const end = out + (1 << bits);
  codes.each([&](unsigned, int length, int symbol) {
    if (length > bits) return false;
    const auto entry = static_cast<uint16_t>(entry_for(is_dc, length, symbol));
    const int span = 1 << (bits - length), rest = bits - (entry & 255);
    if (!shorter || !entry || symbol == 0 || rest < 1) {
      std::fill_n(out, span, (entry & 255) > Tables::kMostBits ? 0 : entry);
    } else {
      for (int i = 0; i < 1 << rest; ++i) {
        const auto both = static_cast<uint16_t>(entry + shorter[(1 << rest) + i]);
        out[i] = (both & 255) <= Tables::kMostBits && (both >> 8 & 127) <= Tables::kMostJoined ? both : entry;
      }
      for (int done = 1 << rest; done < span; done *= 2) std::copy_n(out, done, out + done);
    }
    out += span;
    return true;
  });
  std::fill(out, end, 0);
}

}  // namespace

unsigned SurveyTables::long_code(size_t state, uint64_t window) const {
  const int number = table[state] >> kLookupBits;
  const bool is_dc = number % kKinds == kDc;
  const auto [length, symbol] = codes[number / kKinds][is_dc].match(window >> 48);
  return length ? entry_for(is_dc, length, symbol) : 0;
}

bool Survey::run(const Header& header, const Stream& stream, std::vector<Checkpoint>& notes) {
  header_ = &header;
  stream_ = &stream;
  if (!prepare_tables()) return false;
  notes.resize(header.mcus());
  notes_ = notes.data();
  origin_ = uint64_t{reinterpret_cast<uintptr_t>(stream.data())} * 8;
  // Any one lane may come to hold all the MCUs. It has a whole period before them, and one to overshoot into.
  const size_t size =
      round_up(static_cast<size_t>(header.mcus()) * mcu_size_, Tables::kStates) + size_t{2} * Tables::kStates;
  ends_ = memory_.reserve<uint32_t>(kLanes * size / 64);
  for (int i = 0; i < kLanes; ++i) parts_[i].base = i * size + Tables::kStates;
  return header.restart_interval ? run_intervals() : run_blind();
}

bool Survey::prepare_tables() {
  const McuShape shape(*header_);
  for (int c = 0; c < shape.table_sets; ++c) {
    const Component& component = header_->component[c];
    Codes &ac = tables_->codes[c][0], &dc = tables_->codes[c][1];
    uint16_t* entries = tables_->entries + static_cast<ptrdiff_t>(c) * Tables::kKinds * kEntries;
    if (!ac.made_from(component.ac)) {
      if (!ac.assign(component.ac)) return ac = {}, false;
      uint16_t shorter[kEntries];
      for (int bits = 1; bits < Tables::kLookupBits; ++bits)
        fill(ac, false, bits, shorter, shorter + (1 << bits));
      fill(ac, false, Tables::kLookupBits, shorter, entries + kEntries * Tables::kSeveral);
      fill(ac, false, Tables::kLookupBits, nullptr, entries + kEntries * Tables::kOne);
    }
    if (!dc.made_from(component.dc)) {
      const bool is_sound = std::all_of(component.dc.data + 16, component.dc.data + component.dc.size,
                                        [](uint8_t size) { return size <= 15; });
      if (!is_sound || !dc.assign(component.dc)) return dc = {}, false;
      fill(dc, true, Tables::kLookupBits, nullptr, entries + kEntries * Tables::kDc);
      std::fill_n(differences_[c], 256, Difference{});
      dc.each([&](unsigned code, int length, int size) {
        if (length > 8) return false;
        std::fill_n(differences_[c] + (code << (8 - length)), 1 << (8 - length),
                    Difference{static_cast<uint8_t>(length), static_cast<uint8_t>(size)});
        return true;
      });
    }
  }
  if (std::exchange(layout_, shape.code) == shape.code) return true;
  blocks_ = shape.blocks;
  mcu_size_ = shape.size;
  for (int b = 0; b < blocks_; ++b) slot_of_[b] = shape.tables_of(b);
  for (int state = 0; state < Tables::kStates; ++state) {
    const auto [block, is_dc, room] = shape.after(state);
    const int kind = is_dc ? Tables::kDc : room > Tables::kMostJoined ? Tables::kSeveral : Tables::kOne;
    tables_->room[state] = room;
    tables_->table[state] = (shape.tables_of(block) * Tables::kKinds + kind) * kEntries;
  }
  return true;
}

bool Survey::run_blind() {
  const uint32_t bits = stream_->bits(), share = bits / kLanes;
  const int mcus = header_->mcus();
  for (int i = 0; i < kLanes; ++i)
    begin(parts_[i], i * share, i + 1 < kLanes ? (i + 1) * share + kOverlap : bits, mcus);
  const auto stops = [](Part&) { return 0; };
  run_parts(0, kLanes, stops);

  // `at` is the part that is in step, from its MCU `from` on, which is the image's MCU `first`.
  state_ = {};
  int at = 0, from = 0, first = 0, mcu = 0;
  for (int next = 1, theirs = 0; next < kLanes && first + mcu - from < mcus;) {
    Part& part = parts_[at];
    if (theirs > finished(parts_[next])) {  // they never met
      ++next, theirs = 0;
    } else if (mcu > finished(part)) {
      if (part.lane.stop >= origin_ + bits || part.lane.count >= part.lane.end) return false;
      part.lane.stop = std::min(part.lane.stop + kOverlap, origin_ + bits);
      run_parts(at, 1, stops);
    } else if (const uint32_t own = start_of(part, mcu), other = start_of(parts_[next], theirs);
               own != other) {
      ++(own < other ? mcu : theirs);
    } else {
      if (!take(part, from, mcu, first)) return false;
      first += mcu - from;
      at = next++, from = mcu = theirs, theirs = 0;
    }
  }
  Part& part = parts_[at];
  part.lane.stop = origin_ + bits;
  run_parts(at, 1, stops);
  const int to = from + mcus - first;
  return to <= finished(part) && start_of(part, to) <= bits && take(part, from, to, first);
}

bool Survey::run_intervals() {
  const int interval = header_->restart_interval, mcus = header_->mcus(), count = (mcus - 1) / interval + 1;
  const auto length = [&](const Part& part) { return std::min(interval, mcus - part.segment * interval); };
  const auto begin_interval = [&](Part& part) {
    begin(part, part.segment ? stream_->end_of(part.segment - 1) : 0, stream_->end_of(part.segment),
          length(part));
  };
  const int lanes = std::min(kLanes, count);
  for (int i = 0; i < lanes; ++i) {
    parts_[i].segment = static_cast<int>(int64_t{count} * i / lanes);
    parts_[i].last = static_cast<int>(int64_t{count} * (i + 1) / lanes);
    begin_interval(parts_[i]);
  }
  return run_parts(0, lanes, [&](Part& part) {
    const int own = length(part);
    state_ = {};
    if (finished(part) < own || start_of(part, own) > stream_->end_of(part.segment) ||
        !take(part, 0, own, part.segment * interval))
      return -1;
    if (++part.segment == part.last) return 0;
    begin_interval(part);
    return 1;
  });
}

// `ended` gets each part whose lane has ended, and returns 1 if it has begun again, 0 if not, and -1 to give
// up.
template <class Ended>
bool Survey::run_parts(int first, int count, Ended ended) {
  SurveyLane lanes[kLanes];
  Part* parts[kLanes];
  for (int i = 0; i < count; ++i) lanes[i] = (parts[i] = &parts_[first + i])->lane;
  while (count > 0) {
    kernels().survey_lanes(*tables_, ends_, lanes, count);
    for (int i = count - 1; i >= 0; --i) {
      if (lanes[i].count < lanes[i].end && lanes[i].bit <= lanes[i].stop) continue;
      parts[i]->lane = lanes[i];
      const int verdict = ended(*parts[i]);
      if (verdict < 0) return false;
      lanes[i] = verdict ? parts[i]->lane : lanes[--count];
      if (!verdict) parts[i] = parts[count];
    }
  }
  return true;
}

void Survey::begin(Part& part, uint32_t start, uint32_t stop, int mcus) {
  const size_t end = part.base + static_cast<size_t>(mcus - 1) * mcu_size_ + size_t{64} * blocks_ - 1;
  part.start = start;
  part.faults.clear();
  part.lane = {
      {origin_ + start, part.base - 1, end}, origin_ + std::min(stop, stream_->bits()), &part.faults};
}

int Survey::finished(const Part& part) const {
  return static_cast<int>((part.lane.count + 1 - part.base + (mcu_size_ - 64 * blocks_)) / mcu_size_);
}

// `mcu` counts from the part's first, and is at most the number finished.
uint32_t Survey::start_of(const Part& part, int mcu) const {
  if (mcu == 0) return part.start;
  return ends_[(part.base + static_cast<size_t>(mcu - 1) * mcu_size_) / 64 + blocks_ - 1] -
         static_cast<uint32_t>(origin_);
}

// Notes a part's MCUs, which are the image's from `first_mcu` on. False if they had a fault.
bool Survey::take(const Part& part, int from, int to, int first_mcu) {
  const auto last_count_before = [&](int mcu) {
    return part.base + static_cast<size_t>(mcu) * mcu_size_ - (mcu_size_ - 64 * blocks_) - 1;
  };
  for (const size_t count : part.faults) {
    if (count >= last_count_before(from) && count < last_count_before(to)) return false;
  }
  const int lumas = blocks_ == 1 ? 1 : blocks_ - 2;
  for (int mcu = from; mcu < to; ++mcu) {
    state_.bit = start_of(part, mcu);
    notes_[first_mcu + mcu - from] = state_;
    const uint32_t* ends = ends_ + (part.base + static_cast<size_t>(mcu) * mcu_size_) / 64;
    for (int b = 0; b < blocks_; ++b) {
      const uint64_t window =
          entropy::window_at(origin_ + (b ? ends[b - 1] - static_cast<uint32_t>(origin_) : state_.bit));
      Codes::Match code{differences_[slot_of_[b]][window >> 56].length,
                        differences_[slot_of_[b]][window >> 56].size};
      if (code.length == 0) code = tables_->codes[slot_of_[b]][1].match(window >> 48);
      const uint64_t rest = window << code.length;
      const int value =
          static_cast<int>(rest >> 1 >> (63 - code.symbol)) - (rest >> 63 ? 0 : (1 << code.symbol) - 1);
      int16_t& sum = state_.dc[std::max(b - lumas + 1, 0)];
      sum = static_cast<int16_t>(sum + value);
    }
  }
  return true;
}

}  // namespace stoker::jpeg
