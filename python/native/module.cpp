// truegemm._native: the C API, for the package's own use. _native.pyi has the signatures.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <cstring>
#include <truegemm/truegemm.hpp>

#include "layout.h"

namespace nb = nanobind;

namespace tg::python {
namespace {

using truegemm::check;

// Even D is imported as read-only, because JAX exports nothing writable. The Python code has
// already checked that D may be written.
using Tensor = nb::ndarray<nb::ro>;
using Typed = std::pair<Tensor, truegemm_type>;

struct Product {
  Typed a, b, d;
  std::optional<Typed> bias;
  truegemm_memory memory;
  truegemm_activation activation;
  truegemm_precision precision;

  static Array array_of(const Typed& typed) {
    const auto& [tensor, type] = typed;
    Array array{static_cast<char*>(const_cast<void*>(tensor.data())), type,
                static_cast<int64_t>(tensor.itemsize())};
    for (size_t i = 0; i < tensor.ndim(); ++i)
      array.axes.push_back({static_cast<int64_t>(tensor.shape(i)), tensor.stride(i)});
    return array;
  }

  Arrays arrays() const {
    return {array_of(a), array_of(b), array_of(d),
            bias ? std::optional(array_of(*bias)) : std::nullopt};
  }

  truegemm_problem problem(const Batches& batches) const {
    truegemm_problem problem = batches.problem();
    problem.memory = memory;
    problem.activation = activation;
    problem.precision = precision;
    return problem;
  }
};

// Invalid UTF-8 is replaced, because a message that was cut short may end inside a character.
nb::object decoded(const char* text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace"));
}

void multiply(const Product& product, uintptr_t stream, const std::optional<Tensor>& workspace) {
  const nb::gil_scoped_release released;
  const Arrays arrays = product.arrays();
  require_separate_output(arrays);
  const Batches batches(arrays, true);
  const truegemm_problem problem = product.problem(batches);
  truegemm_options options = truegemm_default_options();
  if (workspace) options.workspace_limit = workspace->nbytes();
  for (int64_t i = 0; i < batches.count(); ++i) {
    truegemm_arguments arguments = batches.arguments(i);
    arguments.stream = reinterpret_cast<void*>(stream);  // NOLINT(performance-no-int-to-ptr)
    arguments.workspace = workspace ? const_cast<void*>(workspace->data()) : nullptr;
    arguments.workspace_bytes = workspace ? workspace->nbytes() : 0;
    check(truegemm_matmul(&problem, &options, &arguments));
  }
}

std::optional<truegemm_finding> first_fault(const Product& product) {
  const nb::gil_scoped_release released;
  const Batches batches(product.arrays(), false);
  truegemm_problem problem = product.problem(batches);
  // PyTorch allows reduced-precision reductions by default. They affect only a GPU's 16-bit
  // results.
  problem.reduced_reduction = 1;
  for (int64_t i = 0; i < batches.count(); ++i) {
    const truegemm_arguments arguments = batches.arguments(i);
    truegemm_finding finding = truegemm_default_finding();
    int found = 0;
    check(truegemm_verify(&problem, &arguments, &finding, &found));
    finding.batch_index += i * problem.batch;
    if (found != 0) return finding;
  }
  return std::nullopt;
}

std::optional<nb::tuple> verify(const Product& product) {
  const std::optional<truegemm_finding> fault = first_fault(product);
  if (!fault) return std::nullopt;
  return nb::make_tuple(fault->batch_index, decoded(fault->message));
}

PyObject* exception_for(truegemm_status status) {
  if (status == TRUEGEMM_INVALID_ARGUMENT) return PyExc_ValueError;
  if (status == TRUEGEMM_UNSUPPORTED) return PyExc_NotImplementedError;
  if (status == TRUEGEMM_OUT_OF_MEMORY) return PyExc_MemoryError;
  return status == TRUEGEMM_TIMED_OUT ? PyExc_TimeoutError : PyExc_RuntimeError;
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const truegemm::Error& error) {
    PyErr_SetObject(exception_for(error.status()), decoded(error.what()).ptr());
  }
}

void bind_products(nb::module_& module) {
  nb::class_<Product>(module, "Product")
      .def(nb::init<Typed, Typed, Typed, std::optional<Typed>, truegemm_memory, truegemm_activation,
                    truegemm_precision>(),
           nb::arg("a"), nb::arg("b"), nb::arg("d"), nb::arg("bias").none(), nb::arg("memory"),
           nb::arg("activation"), nb::arg("precision"))
      .def("multiply", multiply, nb::arg("stream"), nb::arg("workspace").none())
      .def("verify", verify);
}

void bind_controls(nb::module_& module) {
  module.def("push_backend", [](const char* name) { check(truegemm_push_backend(name)); });
  module.def("pop_backend", [] { check(truegemm_pop_backend()); });
  module.def("set_deterministic", [](bool on) { check(truegemm_set_deterministic(on ? 1 : 0)); });
  module.def("get_deterministic", [] {
    int on = 0;
    check(truegemm_get_deterministic(&on));
    return on != 0;
  });
  module.def("set_tuning", [](int32_t mode, const nb::bytes& file, int32_t ms, int32_t calls) {
    const truegemm_tuning tuning{sizeof tuning, file.size() > 0 ? file.c_str() : nullptr, mode, ms,
                                 calls};
    check(truegemm_set_tuning(&tuning));
  });
  module.def("get_tuning", [] {
    truegemm_tuning tuning = truegemm_default_tuning();
    check(truegemm_get_tuning(&tuning));
    return nb::make_tuple(tuning.mode, nb::bytes(tuning.file), tuning.milliseconds, tuning.calls);
  });
}

void bind_findings(nb::module_& module) {
  module.def("watch", [] { check(truegemm_watch()); });
  module.def("set_label", [](const std::string& label) {
    check(truegemm_set_label(label.empty() ? nullptr : label.c_str()));
  });
  module.def("drain", [](double seconds) {
    const nb::gil_scoped_release released;
    check(truegemm_drain(seconds));
  });
  module.def("poll_finding", []() -> std::optional<std::string> {
    const char* json = nullptr;
    check(truegemm_poll_finding_json(&json));
    return json != nullptr ? std::optional(json) : std::nullopt;
  });
  module.def("unwatch", [] { check(truegemm_unwatch()); });
  module.def("set_printing", [](bool on) { check(truegemm_set_printing(on ? 1 : 0)); });
  module.def("allow_non_finite", [](bool on) { check(truegemm_allow_non_finite(on ? 1 : 0)); });
  module.def("forget_incidents", [] { check(truegemm_forget_incidents()); });
  module.def("end_episode", [] { check(truegemm_end_episode()); });
  module.def("add_cell", [](const nb::bytes& file, const char* name, const nb::bytes& source) {
    check(truegemm_add_cell(file.c_str(), name, source.c_str()));
  });
  module.def("get_count", [](const char* name) {
    uint64_t count = 0;
    check(truegemm_get_count(name, &count));
    return count;
  });
}

}  // namespace
}  // namespace tg::python

NB_MODULE(_native, module) {
  // A daemon thread may still be inside a product at exit, which nanobind would report as a leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(tg::python::translate);
  module.def("version", truegemm_version);
  tg::python::bind_products(module);
  tg::python::bind_controls(module);
  tg::python::bind_findings(module);
}
