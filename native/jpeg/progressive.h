// Gathers the coefficients of a progressive JPEG from its passes.
#pragma once

#include "core/planes.h"
#include "jpeg/entropy.h"
#include "jpeg/header.h"

namespace stoker::jpeg {

class Progression {
 public:
  // Makes the coefficients under `mcus` whole. False if what it has to read is irregular. To libjpeg, damage
  // in what follows is no error and changes nothing above it, so that is not read.
  bool decode(const Header& header, const Rect& mcus);

  // A row of MCUs, from an even column on.
  Coefficients row(const Header& header, int column, int row) const;

 private:
  struct Grid {
    int16_t* values;
    uint64_t* nonzero;  // of each block's AC coefficients, by zigzag index
    int across, down;   // blocks in an MCU
    int width, height;  // the blocks that hold pixels, which are those of a pass over this component alone
    size_t stride;      // blocks in a row
    int16_t* block(int x, int y) const { return values + block_offset(y * stride + x); }
  };

  void allocate(const Header& header);
  bool decode_dc(const Header& header, const Pass& pass);
  bool decode_ac(const Pass& pass, const Rect& mcus);

  Stream stream_;
  Buffer value_memory_, nonzero_memory_;
  Grid grid_[3] = {};
};

}  // namespace stoker::jpeg
