// How coefficients lie in memory between the Huffman decoder and the inverse DCT.
//
// Two neighbouring blocks share eight vectors of 16 values, the left block in the low half of each. Rows and
// columns come in the order 0 4 2 6 1 3 5 7, and rows are interleaved two by two. Those are the pairs that a
// 16-bit multiply-add needs, so the transform starts with no shuffle; the Huffman decoder looks up each
// coefficient's place in any case.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace stoker::jpeg {

constexpr size_t kPairValues = 128;

constexpr size_t block_offset(size_t block) { return block / 2 * kPairValues + block % 2 * 8; }

// Where a row's pairs lie `step` apart, singly or two by two.
constexpr size_t pair_offset(size_t pair, size_t step, bool has_twins) {
  return (pair >> has_twins) * step + (pair & has_twins) * kPairValues;
}

constexpr int place(int row, int column) {
  constexpr int slot[8] = {0, 4, 2, 5, 1, 6, 3, 7};
  return (slot[row] / 2 * 2 + slot[column] / 4) * 16 + slot[column] % 4 * 2 + slot[row] % 2;
}

// The place of the k-th coefficient in zigzag order. Past 63 it is the DC's place, which is written last, so
// that the decoder can store without asking whether the block has ended.
constexpr std::array<uint8_t, 320> kZigzagPlace = [] {
  std::array<uint8_t, 320> places{};
  int k = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 ? step : diagonal - step, column = diagonal - row;
      if (row < 8 && column < 8) places[k++] = place(row, column);
    }
  }
  return places;
}();

// Quantisation steps, laid out as a pair of blocks.
struct alignas(32) Steps {
  int16_t value[kPairValues];
};

// Coefficients of real pictures stay below a quarter of these bounds, and within them nothing in libjpeg's
// 16-bit arithmetic overflows. Beyond them its pixels differ from one CPU to another, so Pillow must decode.
constexpr int kMaxStep = 8191;
constexpr int kCoefficientBound = 4096;
constexpr int kFirstPassBound = 16384;

}  // namespace stoker::jpeg
