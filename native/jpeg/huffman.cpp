#include "jpeg/huffman.h"

#include <algorithm>

namespace stoker::jpeg {
namespace {

// One symbol with one sign: the bits that select it, and what it does.
struct Prefix {
  unsigned bits;
  int length;  // of `bits`
  int total;   // with the rest of the value
  unsigned advance;
  unsigned offset;
};

// Appends a symbol's prefixes: one if it has no value, else one for each sign.
Prefix* add_prefixes(Prefix* out, unsigned code, int length, int size, unsigned advance) {
  const unsigned cancel = -(code << size);
  if (size == 0) {
    *out++ = {code, length, length, advance, cancel};
  } else {
    *out++ = {code << 1, length + 1, length + size, advance, cancel - ((1u << size) - 1)};
    *out++ = {code << 1 | 1, length + 1, length + size, advance, cancel};
  }
  return out;
}

template <class Entry>
void fill(Entry* table, int index_bits, unsigned bits, int length, Entry entry) {
  std::fill_n(table + (bits << (index_bits - length)), 1 << (index_bits - length), entry);
}

}  // namespace

bool Codes::assign(Bytes specification) {
  size_ = specification.size;
  std::memcpy(specification_, specification.data, size_);
  int code = 0, index = 16;
  for (int length = 1; length <= 16; ++length, code <<= 1) {
    index_[length] = index - code;
    code += specification_[length - 1];
    index += specification_[length - 1];
    if (code >= 1 << length) return false;  // the code of all ones is reserved
    end_[length] = code << (16 - length);
  }
  return true;
}

bool Codes::made_from(Bytes specification) const {
  return size_ == specification.size && std::memcmp(specification_, specification.data, size_) == 0;
}

bool DcTable::assign(Bytes specification) {
  if (!codes.assign(specification)) return false;
  std::fill_n(entry, 1 << kDcBits, DcEntry{});
  bool sound = true;
  codes.each([&](unsigned code, int length, int size) {
    sound = size <= 15;
    if (size <= 11 && length < kDcBits) {
      Prefix prefixes[2];
      const Prefix* end = add_prefixes(prefixes, code, length, size, 0);
      for (const Prefix* p = prefixes; p < end; ++p) {
        const auto total = static_cast<uint8_t>(p->total), shift = static_cast<uint8_t>(64 - p->total);
        fill(entry, kDcBits, p->bits, p->length, DcEntry{total, shift, static_cast<uint16_t>(p->offset)});
      }
    }
    return sound;
  });
  return sound;
}

bool AcTable::assign(Bytes specification) {
  if (!codes.assign(specification)) return false;
  Prefix prefixes[512];
  Prefix* end = prefixes;
  codes.each([&](unsigned code, int length, int symbol) {
    const int run = symbol >> 4, size = symbol & 15;
    const bool regular = size > 0 ? size <= 10 : run == 0 || run == 15;
    if (regular && length + (size > 0) <= kAcBits) {
      end = add_prefixes(end, code, length, size, symbol == 0 ? kEndOfBlock : run + 1);
    }
    return length <= kAcBits;
  });

  const auto make = [](const Prefix& first, int bits, unsigned advance, unsigned last_offset) {
    return AcEntry{static_cast<uint8_t>(bits),
                   static_cast<uint8_t>(advance),
                   static_cast<uint8_t>(64 - first.total),
                   static_cast<uint8_t>(first.advance),
                   static_cast<uint16_t>(first.offset),
                   static_cast<uint16_t>(last_offset)};
  };
  std::fill_n(entry, 1 << kAcBits, AcEntry{0, kLongCode, 0, kLongCode, 0, 0});
  for (const Prefix* first = prefixes; first < end; ++first) {
    fill(entry, kAcBits, first->bits, first->length,
         make(*first, first->total, first->advance, first->offset));
    if (first->advance == kEndOfBlock) continue;
    const int room = kAcBits - first->total, free_bits = first->total - first->length;
    // Prefixes are in order of their codes' lengths, and a sign adds one bit at most.
    for (const Prefix* second = prefixes; second < end && second->length <= room + 1; ++second) {
      if (second->length > room) continue;
      for (unsigned rest = 0; rest < 1u << free_bits; ++rest) {
        const unsigned whole = first->bits << free_bits | rest;
        fill(entry, kAcBits, whole << second->length | second->bits, first->total + second->length,
             make(*first, first->total + second->total, first->advance + second->advance,
                  second->offset - (whole << second->total)));
      }
    }
  }
  return true;
}

}  // namespace stoker::jpeg
