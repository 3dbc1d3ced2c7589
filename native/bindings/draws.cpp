#include "core/draws.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/python.h"

namespace stoker::bindings {

void bind_draws(nb::module_& module) {
  module.def("combine", &combine);

  nb::class_<Draws>(module, "Draws")
      .def("__init__",
           [](Draws* self, uint64_t key, uint64_t value) { new (self) Draws(combine(key, value)); })
      .def("bits", &Draws::bits)
      .def("random", &Draws::uniform)
      .def("uniform",
           [](Draws& self, double low, double high) { return low + (high - low) * self.uniform(); })
      .def("below", &Draws::below);

  using Choice = std::tuple<uint64_t, uint64_t, double>;
  module.def("outcomes", [](std::vector<uint64_t> keys, const std::vector<Choice>& choices) {
    for (uint64_t& key : keys) {
      Draws draws(0);
      uint64_t outcome = 0;
      for (size_t i = 0; i < choices.size(); ++i) {
        const auto [op, count, chance] = choices[i];
        if (i == 0 || op != std::get<0>(choices[i - 1])) draws = Draws(combine(key, op));
        outcome = count ? outcome * count + draws.below(count) : outcome * 2 + (draws.uniform() < chance);
      }
      key = outcome;
    }
    return keys;
  });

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
