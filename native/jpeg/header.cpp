#include "jpeg/header.h"

#include <algorithm>
#include <string_view>

#include "core/planes.h"
#include "jpeg/exif.h"
#include "jpeg/markers.h"

namespace stoker::jpeg {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMaxJpegSize = size_t{1} << 27;  // bit positions must fit in 31 bits
constexpr size_t kMostPasses = 100;
constexpr int kMaxSide = 65500;  // libjpeg's limit

int big_endian16(const uint8_t* bytes) { return bytes[0] << 8 | bytes[1]; }

bool starts_with(Bytes bytes, std::string_view prefix) {
  return bytes.size >= prefix.size() && std::memcmp(bytes.data, prefix.data(), prefix.size()) == 0;
}

// Pillow refuses a file whose Photoshop resources end right after a resource's id.
bool photoshop_resources_are_sound(Bytes body) {
  size_t at = 14;
  while (at < body.size && starts_with({body.data + at, body.size - at}, "8BIM")) {
    at += 6;
    if (at >= body.size) return at > body.size;
    at = round_up(at + 1 + body.data[at], 2);
    if (at + 4 > body.size) break;
    at = round_up(at + 4 + __builtin_bswap32(load<uint32_t>(body.data + at)), 2);
  }
  return true;
}

// Where entropy-coded data ends: at a marker that is no restart, or past the file.
size_t next_marker(Bytes file, size_t at) {
  while (const void* found =
             at + 1 < file.size ? std::memchr(file.data + at, 0xFF, file.size - at - 1) : nullptr) {
    at = static_cast<const uint8_t*>(found) - file.data;
    if (file.data[at + 1] != 0 && (file.data[at + 1] & ~7) != kFirstRestart) return at;
    at += 2;
  }
  return file.size;
}

class Parser {
 public:
  std::optional<Header> parse(Bytes file) {
    if (file.size > kMaxJpegSize || !starts_with(file, "\xFF\xD8")) return {};
    for (size_t at = 2; at + 2 <= file.size && file.data[at] == 0xFF;) {
      const uint8_t marker = file.data[at + 1];
      if (marker == 0xFF) {  // a fill byte
        ++at;
        continue;
      }
      if (marker == kEndOfImage && is_complete()) return header_;
      if (at + 4 > file.size) return {};
      const size_t length = big_endian16(file.data + at + 2);
      if (length < 2 || at + 2 + length > file.size) return {};
      const Bytes body{file.data + at + 4, length - 2};
      at += 2 + length;
      if (marker == kStartOfScan && progressive_) {
        const size_t end = next_marker(file, at);
        if (end + 2 > file.size || !read_pass(body, {file.data + at, end + 2 - at})) return {};
        at = end;
        continue;
      }
      if (marker == kStartOfScan) {
        header_.scan = {file.data + at, file.size - at};
        if (!read_scan(body) || !is_grey_or_ycc()) return {};
        return header_;
      }
      if (!read_segment(marker, body)) return {};
    }
    return {};
  }

 private:
  bool read_segment(uint8_t marker, Bytes body) {
    if (!header_.passes.empty() && marker != kHuffmanTables && marker != kRestartInterval) return false;
    switch (marker) {
      case kBaselineFrame:
      case kExtendedFrame:
      case kProgressiveFrame:
        progressive_ = marker == kProgressiveFrame;
        return read_frame(body);
      case kHuffmanTables:
        return read_huffman_tables(body);
      case kQuantisationTables:
        return read_quantisation_tables(body);
      case kRestartInterval:
        if (body.size != 2) return false;
        header_.restart_interval = big_endian16(body.data);
        return true;
      case kComment:
        return true;
      default:
        return marker >= kApp0 && marker <= kApp15 && read_application(marker, body);
    }
  }

  bool read_application(uint8_t marker, Bytes body) {
    if (marker == kApp0 && starts_with(body, "JFIF")) {
      jfif_ = true;
      return body.size >= 14 && body.data[4] == 0;
    }
    if (marker == kApp14 && starts_with(body, "Adobe")) {
      if (body.size < 12) return false;
      adobe_transform_ = body.data[11];
    }
    if (marker == kApp1) {
      orientation_.add(body);
      header_.orientation = orientation_.result();
    }
    if (marker == kApp2 && starts_with(body, "ICC_PROFILE\0"sv)) return body.size >= 14;
    if (marker == kApp13 && starts_with(body, "Photoshop 3.0\0"sv))
      return photoshop_resources_are_sound(body);
    return true;
  }

  bool read_frame(Bytes body) {
    if (header_.components != 0 || body.size < 6 || body.data[0] != 8) return false;
    const int height = big_endian16(body.data + 1), width = big_endian16(body.data + 3), count = body.data[5];
    if (width < 1 || height < 1 || width > kMaxSide || height > kMaxSide) return false;
    if (int64_t{width} * height > kMaxPixels) return false;
    if ((count != 1 && count != 3) || body.size != size_t{6} + size_t{3} * count) return false;
    for (int c = 0; c < count; ++c) {
      const uint8_t* entry = body.data + 6 + size_t{3} * c;
      const int across = entry[1] >> 4, down = entry[1] & 15;
      ids_[c] = entry[0];
      quantisation_ids_[c] = entry[2];
      if (across < 1 || across > 4 || down < 1 || down > 4 || entry[2] > 3) return false;
      if (c > 0 && entry[1] != 0x11) return false;
      if (c == 0 && count == 3) {  // a lone component is never interleaved, whatever sampling it declares
        if (across > 2 || down > across) return false;
        // libjpeg upsamples chroma of under three columns by another rule.
        if (across == 2 && width <= 4) return false;
        header_.luma_x = across;
        header_.luma_y = down;
      }
    }
    header_.width = width;
    header_.height = height;
    header_.components = count;
    return true;
  }

  bool read_huffman_tables(Bytes body) {
    while (body.size > 0) {
      if (body.size < 17) return false;
      const int kind = body.data[0] >> 4, id = body.data[0] & 15;
      size_t size = 16;
      for (int length = 1; length <= 16; ++length) size += body.data[length];
      if (kind > 1 || id > 3 || size > 16 + 256 || 1 + size > body.size) return false;
      huffman_[kind][id] = {body.data + 1, size};
      body = {body.data + 1 + size, body.size - 1 - size};
    }
    return true;
  }

  bool read_quantisation_tables(Bytes body) {
    while (body.size > 0) {
      const int wide = body.data[0] >> 4, id = body.data[0] & 15;
      const size_t size = wide ? 128 : 64;
      if (wide > 1 || id > 3 || 1 + size > body.size) return false;
      quantisation_[id] = {body.data + 1, size};
      body = {body.data + 1 + size, body.size - 1 - size};
    }
    return true;
  }

  bool read_scan(Bytes body) {
    const int count = header_.components;
    if (count == 0 || body.size != size_t{4} + size_t{2} * count || body.data[0] != count) return false;
    for (int c = 0; c < count; ++c) {
      const uint8_t* entry = body.data + 1 + size_t{2} * c;
      const int dc = entry[1] >> 4, ac = entry[1] & 15;
      if (entry[0] != ids_[c] || dc > 3 || ac > 3) return false;
      Component& component = header_.component[c];
      component = {quantisation_[quantisation_ids_[c]], huffman_[0][dc], huffman_[1][ac]};
      if (!component.quantisation.data || !component.dc.data || !component.ac.data) return false;
    }
    const uint8_t* spectrum = body.data + body.size - 3;
    return spectrum[0] == 0 && spectrum[1] == 63 && spectrum[2] == 0;
  }

  bool read_pass(Bytes body, Bytes data) {
    Pass pass;
    pass.count = body.size ? body.data[0] : 0;
    if (pass.count < 1 || pass.count > header_.components || body.size != size_t{4} + size_t{2} * pass.count)
      return false;
    const uint8_t* spectrum = body.data + body.size - 3;
    const int earlier_shift = spectrum[2] >> 4;
    pass.first = spectrum[0], pass.last = spectrum[1], pass.shift = spectrum[2] & 15;
    pass.refines = earlier_shift != 0, pass.restart_interval = header_.restart_interval, pass.data = data;
    const bool is_dc = pass.first == 0;
    if (is_dc ? pass.last != 0 : pass.count > 1 || pass.last < pass.first || pass.last > 63) return false;
    if (pass.shift > 12 || (pass.refines && earlier_shift != pass.shift + 1)) return false;
    for (int i = 0, c = 0; i < pass.count; ++i, ++c) {
      const uint8_t* entry = body.data + 1 + size_t{2} * i;
      while (c < 3 && ids_[c] != entry[0]) ++c;
      if (c >= std::min(header_.components, 3) || entry[1] >> 4 > 3 || (entry[1] & 15) > 3) return false;
      pass.component[i] = c;
      pass.table[i] = is_dc ? huffman_[0][entry[1] >> 4] : huffman_[1][entry[1] & 15];
      header_.component[c].quantisation = quantisation_[quantisation_ids_[c]];
      if (!header_.component[c].quantisation.data || (!pass.table[i].data && !(is_dc && pass.refines)))
        return false;
      if (!is_dc && !reached_[c][0]) return false;
      for (int k = pass.first; k <= pass.last; ++k) {
        if (reached_[c][k] != (pass.refines ? earlier_shift + 1 : 0)) return false;
        reached_[c][k] = pass.shift + 1;
      }
    }
    header_.passes.push_back(pass);
    return header_.passes.size() <= kMostPasses;
  }

  // Where bits are missing, libjpeg guesses at them.
  bool is_complete() const {
    for (int c = 0; c < header_.components; ++c) {
      if (std::count(reached_[c], reached_[c] + 64, 1) != 64) return false;
    }
    return !header_.passes.empty() && is_grey_or_ycc();
  }

  // libjpeg's rule for what three components mean.
  bool is_grey_or_ycc() const {
    if (header_.components == 1) return true;
    if (ids_[0] == ids_[1] || ids_[0] == ids_[2] || ids_[1] == ids_[2]) return false;
    if (adobe_transform_ >= 0) return adobe_transform_ == 1;
    return jfif_ || !(ids_[0] == 'R' && ids_[1] == 'G' && ids_[2] == 'B');
  }

  Header header_;
  OrientationFinder orientation_;
  Bytes quantisation_[4], huffman_[2][4];
  uint8_t ids_[3] = {}, quantisation_ids_[3] = {};
  uint8_t reached_[3][64] = {};  // one more than the lowest bit of a coefficient that passes have given, or 0
  bool jfif_ = false, progressive_ = false;
  int adobe_transform_ = -1;
};

}  // namespace

std::optional<Header> parse_header(Bytes file) { return Parser().parse(file); }

}  // namespace stoker::jpeg
