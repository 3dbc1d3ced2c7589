// Places inside a scan from which decoding can start, and their form in the seek cache.
//
// An entry is: 8 bytes of seal; the spacing in MCUs (4 bytes); for each of a checkpoint's fields, its least
// value (4 bytes) and its width in bits (1 byte); then the fields of every checkpoint but the first, packed.
// The fields are the distance in bits from the checkpoint before, and a DC predictor for each component.
// The seal is a hash of the rest, keyed by the digest of the whole JPEG.
#pragma once

#include <string>
#include <vector>

#include "core/hash.h"
#include "jpeg/header.h"

namespace stoker::jpeg {

// The decoder's whole state between two MCUs.
struct Checkpoint {
  uint32_t bit = 0;
  int16_t dc[3] = {};
};

struct Checkpoints {
  int spacing = 0;  // points[i] lies before MCU i * spacing
  std::vector<Checkpoint> points;
};

// The most that a file's entry may weigh; 0 if the file is too small to gain from one.
size_t entry_budget(size_t file_size);

// From a checkpoint before every MCU, as many as the budget allows. The entry may be empty.
std::string pack_entry(const std::vector<Checkpoint>& every_mcu, const Header& header, Digest file,
                       size_t budget);

// False unless `entry` was packed for this very file. It may go on past its end.
bool unpack_entry(Bytes entry, const Header& header, Digest file, Checkpoints& checkpoints);

// What an entry's first eight bytes must be, given the rest.
uint64_t seal(Bytes rest, Digest file);

}  // namespace stoker::jpeg
