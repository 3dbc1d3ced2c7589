// What every binding needs of the interpreter: buffers, columns, and running without the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <cmath>
#include <exception>
#include <optional>

#include "core/bytes.h"

namespace stoker::bindings {

namespace nb = nanobind;

// An object's memory, held until this is destroyed, which needs the GIL.
class Exported {
 public:
  Exported(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  Exported(const Exported&) = delete;
  Exported& operator=(const Exported&) = delete;
  ~Exported() { PyBuffer_Release(&view_); }

  const Py_buffer* operator->() const { return &view_; }
  Bytes bytes() const { return {static_cast<const uint8_t*>(view_.buf), static_cast<size_t>(view_.len)}; }

 private:
  Py_buffer view_{};
};

// One number for all rows, or a NumPy array of int64, uint64, float64 or bool with one for each.
class Column {
 public:
  Column(nb::handle object, size_t count) {
    if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr())) {
      scalar_ = nb::cast<double>(object);
      return;
    }
    const Exported& array = array_.emplace(object, PyBUF_STRIDES | PyBUF_FORMAT);
    kind_ = array->format[0];
    if (!std::strchr("lqLQd?", kind_) || array->ndim > 1 ||
        (array->ndim == 1 && static_cast<size_t>(array->shape[0]) != count)) {
      throw nb::type_error("expected a number, or an array of 64-bit numbers with one for each row");
    }
    data_ = array.bytes().data;
    stride_ = array->ndim ? array->strides[0] : 0;
  }

  double real(size_t row) const {
    if (!data_) return scalar_;
    if (kind_ == '?') return *at(row);
    return kind_ == 'd' ? load<double>(at(row)) : static_cast<double>(load<int64_t>(at(row)));
  }

  // Held within 2^29, which is out of range for every size, so that sums of three cannot overflow.
  int integer(size_t row) const { return static_cast<int>(std::fmin(std::fmax(real(row), -0x1p29), 0x1p29)); }

  uint64_t bits(size_t row) const {
    return data_ && kind_ != 'd' && kind_ != '?'
               ? load<uint64_t>(at(row))
               : static_cast<uint64_t>(std::fmin(std::fmax(real(row), 0), 0x1p63));
  }

  template <class Enum>
  Enum choice(size_t row, Enum last) const {
    const int value = integer(row);
    if (value < 0 || value > static_cast<int>(last)) throw nb::value_error("a code is out of range");
    return static_cast<Enum>(value);
  }

 private:
  const uint8_t* at(size_t row) const { return data_ + static_cast<ptrdiff_t>(row) * stride_; }

  std::optional<Exported> array_;
  const uint8_t* data_ = nullptr;
  ptrdiff_t stride_ = 0;
  double scalar_ = 0;
  char kind_ = 0;
};

// A contiguous array to write into.
template <class T>
class Values {
 public:
  explicit Values(nb::handle array) : array_(array, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE) {
    if (array_->itemsize != sizeof(T)) throw nb::type_error("an array has values of another size");
  }
  Values(nb::handle array, size_t count) : Values(array) {
    if (size() != count) throw nb::value_error("an array has another length");
  }

  size_t size() const { return array_->len / sizeof(T); }
  T& operator[](size_t at) const { return static_cast<T*>(array_->buf)[at]; }

 private:
  Exported array_;
};

// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack. That
// would abort the process at the first noexcept frame, so the thread stops here until the process has gone.
struct ParkIfUnwound {
  bool armed = true;
  ~ParkIfUnwound() {
    while (armed) pause();
  }
};

template <class Work>
void without_gil(Work work) {
  std::exception_ptr failure;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  ParkIfUnwound guard;
  PyEval_RestoreThread(state);
  guard.armed = false;
  if (failure) std::rethrow_exception(failure);
}

void bind_draws(nb::module_& module);
void bind_key_table(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_read(nb::module_& module);
void bind_render(nb::module_& module);
void bind_table(nb::module_& module);

}  // namespace stoker::bindings
