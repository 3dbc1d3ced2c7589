#include "jpeg/stream.h"

#include "jpeg/kernels.h"

namespace stoker::jpeg {
namespace {

constexpr size_t kPadding = 6 * 64 * 4 + 32;  // six blocks of coefficients under 32 bits, and a refill

}  // namespace

bool Stream::assign(Bytes scan, size_t restarts, uint8_t last, size_t overrun) {
  ends_.clear();
  uint8_t* const start = buffer_.reserve(scan.size + kPadding + overrun);
  uint8_t* out = start;
  const uint8_t *in = scan.data, *const end = scan.data + scan.size;
  const auto unstuff = kernels().unstuff;
  while (true) {
    unstuff(in, end, out);
    if (end - in < 2) return false;
    const uint8_t marker = in[1];
    in += 2;
    ends_.push_back(static_cast<uint32_t>(out - start) * 8);
    if (ends_.size() > restarts) {
      std::memset(out, 0, kPadding);
      return marker == last;
    }
    if (marker != kFirstRestart + (ends_.size() - 1) % 8) return false;
  }
}

}  // namespace stoker::jpeg
