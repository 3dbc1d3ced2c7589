// Reads the orientation from a JPEG's APP1 segments, where it is certain what Pillow would find.
#pragma once

#include "core/bytes.h"

namespace stoker::jpeg {

class OrientationFinder {
 public:
  void add(Bytes segment);

  // From 1 to 8, or 0 if Pillow must say: the metadata is damaged or unusual, or XMP may hold the
  // orientation.
  int result() const {
    return is_doubtful_ || (tag_ < 0 && has_xmp_tag_) ? 0 : tag_ >= 2 && tag_ <= 8 ? tag_ : 1;
  }

 private:
  bool read_tiff(Bytes tiff);

  int tag_ = -1;
  bool has_exif_ = false, has_xmp_tag_ = false, is_doubtful_ = false;
};

}  // namespace stoker::jpeg
