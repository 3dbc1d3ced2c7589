#include "core/key_table.h"

#include "bindings/python.h"

namespace stoker::bindings {

void bind_key_table(nb::module_& module) {
  nb::class_<KeyTable>(module, "KeyTable")
      .def(nb::init<>())
      .def("__len__", &KeyTable::size)
      .def("get", &KeyTable::get)
      .def("reserve", &KeyTable::reserve)
      .def("update", [](KeyTable& self, nb::handle pairs, uint64_t tag) {
        const Exported exported(pairs, PyBUF_SIMPLE);
        const Bytes bytes = exported.bytes();
        self.reserve(self.size() + bytes.size / 16);
        for (size_t at = 0; at + 16 <= bytes.size; at += 16) {
          self.set(load<uint64_t>(bytes.data + at), load<uint64_t>(bytes.data + at + 8) | tag);
        }
      });
}

}  // namespace stoker::bindings
