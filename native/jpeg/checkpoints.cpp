#include "jpeg/checkpoints.h"

#include <algorithm>
#include <climits>

namespace stoker::jpeg {
namespace {

constexpr uint64_t kVersion = 1;
constexpr int kFields = 4;
constexpr size_t kSealSize = 8, kHeadSize = kSealSize + 4 + size_t{kFields} * 5;
constexpr int kLeastSpacing = 2;

struct Layout {
  int spacing = 0;
  int32_t least[kFields] = {};
  uint8_t width[kFields] = {};

  size_t count(size_t mcus) const { return (mcus - 1) / spacing + 1; }

  size_t size(size_t mcus) const {
    const size_t bits = width[0] + width[1] + width[2] + width[3];
    return kHeadSize + ((count(mcus) - 1) * bits + 7) / 8;
  }
};

int32_t field(const std::vector<Checkpoint>& every_mcu, size_t mcu, int spacing, int index) {
  if (index > 0) return every_mcu[mcu].dc[index - 1];
  return static_cast<int32_t>(every_mcu[mcu].bit - every_mcu[mcu - spacing].bit);
}

Layout measure(const std::vector<Checkpoint>& every_mcu, int spacing) {
  Layout layout;
  layout.spacing = spacing;
  for (int f = 0; f < kFields; ++f) {
    int32_t least = INT_MAX, most = INT_MIN;
    for (size_t mcu = spacing; mcu < every_mcu.size(); mcu += spacing) {
      least = std::min(least, field(every_mcu, mcu, spacing, f));
      most = std::max(most, field(every_mcu, mcu, spacing, f));
    }
    layout.least[f] = least;
    layout.width[f] = most > least ? 32 - __builtin_clz(most - least) : 0;
  }
  return layout;
}

}  // namespace

size_t entry_budget(size_t file_size) {
  // 1.75% with the 16 bytes of its index record, which leaves room under 2% for listings and for the odd
  // entry that two processes both write.
  const size_t share = file_size * 7 / 400;
  return share < 2 * kHeadSize + 16 ? 0 : share - 16;
}

uint64_t seal(Bytes rest, Digest file) { return digest(rest, combine(file.key, kVersion) ^ file.check).key; }

std::string pack_entry(const std::vector<Checkpoint>& every_mcu, const Header& header, Digest file,
                       size_t budget) {
  const size_t mcus = header.mcus();
  if (header.is_progressive() || budget <= kHeadSize) return {};
  // A checkpoint takes three bytes or more, so no closer spacing fits.
  size_t spacing = std::max<size_t>(kLeastSpacing, mcus * 3 / (budget - kHeadSize));
  Layout layout;
  for (;; spacing += 1 + spacing / 16) {
    if (spacing >= mcus) return {};
    layout = measure(every_mcu, static_cast<int>(spacing));
    if (layout.size(mcus) <= budget) break;
  }

  std::string entry(layout.size(mcus) + 8, '\0');
  auto* bytes = reinterpret_cast<uint8_t*>(entry.data());
  put<int32_t>(bytes + kSealSize, layout.spacing);
  std::memcpy(bytes + kSealSize + 4, layout.least, sizeof layout.least);
  std::memcpy(bytes + kHeadSize - kFields, layout.width, kFields);
  size_t bit = kHeadSize * 8;
  for (size_t mcu = spacing; mcu < mcus; mcu += spacing) {
    for (int f = 0; f < kFields; ++f) {
      const uint64_t value = field(every_mcu, mcu, layout.spacing, f) - layout.least[f];
      put(bytes + bit / 8, load<uint64_t>(bytes + bit / 8) | value << bit % 8);
      bit += layout.width[f];
    }
  }
  put(bytes, seal({bytes + kSealSize, layout.size(mcus) - kSealSize}, file));
  entry.resize(layout.size(mcus));
  return entry;
}

bool unpack_entry(Bytes entry, const Header& header, Digest file, Checkpoints& checkpoints) {
  if (header.is_progressive() || entry.size < kHeadSize) return false;
  Layout layout;
  layout.spacing = load<int32_t>(entry.data + kSealSize);
  std::memcpy(layout.least, entry.data + kSealSize + 4, sizeof layout.least);
  std::memcpy(layout.width, entry.data + kHeadSize - kFields, kFields);
  if (layout.spacing < kLeastSpacing || *std::max_element(layout.width, layout.width + kFields) > 31) {
    return false;
  }
  const size_t size = layout.size(header.mcus());
  if (size > entry.size ||
      load<uint64_t>(entry.data) != seal({entry.data + kSealSize, size - kSealSize}, file)) {
    return false;
  }

  checkpoints.spacing = layout.spacing;
  checkpoints.points.assign(layout.count(header.mcus()), {});
  size_t bit = kHeadSize * 8;
  const auto next = [&](int f) {
    const size_t at = std::min(bit / 8, size - 8);  // the last load ends with the entry
    const uint64_t bits = load<uint64_t>(entry.data + at) >> (bit - at * 8) % 64;
    bit += layout.width[f];
    return static_cast<uint32_t>(bits & ((uint64_t{1} << layout.width[f]) - 1)) + layout.least[f];
  };
  for (size_t i = 1; i < checkpoints.points.size(); ++i) {
    Checkpoint& point = checkpoints.points[i];
    point.bit = checkpoints.points[i - 1].bit + next(0);
    for (int c = 0; c < 3; ++c) point.dc[c] = static_cast<int16_t>(next(c + 1));
  }
  return true;
}

}  // namespace stoker::jpeg
