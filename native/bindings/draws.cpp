#include "core/draws.h"

#include <nanobind/stl/pair.h>

#include <array>

#include "bindings/python.h"

namespace stoker::bindings {
namespace {

using Range = std::pair<double, double>;

// Rows outside `where` get 0, and their streams stay where they are.
template <class T, class Draw>
void draw_each(const Values<Draws>& streams, nb::handle where, nb::handle array, Draw draw) {
  const Values<T> out(array, streams.size());
  const Column draws(where, streams.size());
  for (size_t i = 0; i < streams.size(); ++i) out[i] = draws.integer(i) ? draw(i) : 0;
}

size_t draw_boxes(nb::handle states, nb::handle where, nb::handle array, nb::handle widths,
                  nb::handle heights, Range scale, Range ratio, bool within) {
  constexpr int kTries = 10;
  const Values<Draws> streams(states);
  const size_t count = streams.size();
  const Values<int64_t> out(array, 4 * count);
  const Column draws(where, count), full_widths(widths, count), full_heights(heights, count);
  size_t missing = count;
  for (size_t i = 0; i < count; ++i) {
    const double full_width = full_widths.real(i), full_height = full_heights.real(i);
    std::array<double, 4> box{0, 0, -1, -1};
    for (int tries = draws.integer(i) ? kTries : 0; tries > 0; --tries) {
      auto [width, height] = streams[i].sides(full_width * full_height, scale, ratio);
      if (within) std::swap(width, height);
      if (within ? width < full_width && height < full_height
                 : width > 0 && width <= full_width && height > 0 && height <= full_height) {
        const auto place = [&](double room) {
          return static_cast<double>(streams[i].below(static_cast<uint64_t>(room) + 1));
        };
        box = {place(full_width - width), place(full_height - height), width, height};
        --missing;
        break;
      }
    }
    for (size_t side = 0; side < 4; ++side) out[side * count + i] = static_cast<int64_t>(box[side]);
  }
  return missing;
}

}  // namespace

void bind_draws(nb::module_& module) {
  module.def("combine", &combine);

  nb::class_<Draws>(module, "Stream")
      .def("__init__",
           [](Draws* self, uint64_t key, uint64_t value) { new (self) Draws(combine(key, value)); })
      .def("bits", &Draws::bits)
      .def("random", [](Draws& self) { return self.uniform(); })
      .def("uniform", [](Draws& self, double low, double high) { return self.uniform(low, high); })
      .def("below", &Draws::below);

  module.def("combine_keys", [](nb::handle keys, uint64_t value, nb::handle array) {
    const Values<uint64_t> out(array);
    const Column column(keys, out.size());
    for (size_t i = 0; i < out.size(); ++i) out[i] = combine(column.bits(i), value);
  });
  module.def("combine_range", [](uint64_t key, uint64_t first, nb::handle array) {
    const Values<uint64_t> out(array);
    for (size_t i = 0; i < out.size(); ++i) out[i] = combine(key, first + i);
  });
  module.def("draw_bits", [](nb::handle states, nb::handle where, nb::handle array) {
    const Values<Draws> streams(states);
    draw_each<uint64_t>(streams, where, array, [&](size_t i) { return streams[i].bits(); });
  });
  module.def("draw_uniform",
             [](nb::handle states, nb::handle where, nb::handle array, nb::handle lows, nb::handle highs) {
               const Values<Draws> streams(states);
               const Column low(lows, streams.size()), high(highs, streams.size());
               draw_each<double>(streams, where, array,
                                 [&](size_t i) { return streams[i].uniform(low.real(i), high.real(i)); });
             });
  module.def("draw_below", [](nb::handle states, nb::handle where, nb::handle array, nb::handle counts) {
    const Values<Draws> streams(states);
    const Column count(counts, streams.size());
    draw_each<uint64_t>(streams, where, array, [&](size_t i) { return streams[i].below(count.bits(i)); });
  });
  module.def("draw_boxes", &draw_boxes);

  module.def("permute", [](uint64_t key, uint64_t size, nb::handle array) {
    const Exported positions(array, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE);
    if (positions->itemsize != 8 || size >> 63) throw nb::value_error("positions must be 64-bit integers");
    auto* values = static_cast<uint64_t*>(positions->buf);
    const size_t count = positions->len / 8;
    const Permutation permutation(key, size);
    for (size_t i = 0; i < count; ++i) {
      if (values[i] >= size) throw nb::index_error("a position lies outside the permutation");
      values[i] = permutation(values[i]);
    }
  });
}

}  // namespace stoker::bindings
