#include "color/hue.h"

namespace stoker::color {
namespace {

// Pillow mixes single and double precision here, and the casts follow it, since they decide the truncation.
STOKER_INLINE int hue_of(int red, int green, int blue, int most, float chroma) {
  const int leading = red == most ? blue : green == most ? red : green;
  const int trailing = red == most ? green : green == most ? blue : red;
  const int start = red == most ? 0 : green == most ? 2 : 4;
  const float ahead = static_cast<float>(most - leading) / chroma,
              behind = static_cast<float>(most - trailing) / chroma;
  const auto sixths = static_cast<float>(static_cast<double>(start) + ahead - behind);
  const double turns = sixths / 6.0 + 1.0;
  return static_cast<int>(static_cast<float>(turns - static_cast<int>(turns)) * 255.0);
}

STOKER_INLINE int faded(int value, double share) { return static_cast<int>(value * (1.0 - share) + 0.5); }

}  // namespace

void shift_hue(const Planes& in, int shift, const Planes& out) {
  vectorised([&] {
    const int width = in.width, turn = shift;
    for (int y = 0; y < in.height; ++y) {
      const uint8_t *reds = in.row(0, y), *greens = in.row(1, y), *blues = in.row(2, y);
      uint8_t *new_reds = out.row(0, y), *new_greens = out.row(1, y), *new_blues = out.row(2, y);
#pragma GCC ivdep
      for (int x = 0; x < width; ++x) {
        const int red = reds[x], green = greens[x], blue = blues[x];
        const int most = std::max(red, std::max(green, blue)), least = std::min(red, std::min(green, blue));
        const int hue =
            (hue_of(red, green, blue, most, static_cast<float>(std::max(most - least, 1))) + turn) & 255;
        const float purity = static_cast<float>(most - least) / static_cast<float>(std::max(most, 1));
        const float saturation = static_cast<float>(static_cast<int>(purity * 255.0)) / 255.0f;

        const int sector = hue * 6 / 255;  // 6 is 0 again
        const float fraction = static_cast<float>(hue * 6 - sector * 255) / 255.0f;
        const int low = faded(most, saturation);
        const int middle = faded(most, saturation * (sector & 1 ? fraction : 1.0 - fraction));
        new_reds[x] = (sector == 2) | (sector == 3) ? low : (sector == 1) | (sector == 4) ? middle : most;
        new_greens[x] = (sector == 1) | (sector == 2) ? most : (sector == 4) | (sector == 5) ? low : middle;
        new_blues[x] = (sector == 3) | (sector == 4) ? most : (sector == 2) | (sector == 5) ? middle : low;
      }
    }
  });
}

}  // namespace stoker::color
