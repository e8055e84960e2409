// The interface of a checksum that is taken in two steps. F32Checksum has more, since other kernels
// run between its own.
//
// A checksum is Freivalds' check: it multiplies both sides of an equation by a random vector, which
// takes O(n^2) operations where computing the output took O(n^3). Its threshold is statistical, so
// a row or a column that fails is only a suspect until it has been recomputed in higher precision.
// docs/checks.md has the method.
//
//   HostChecksum    checks products on the host, in f64.
//   F64Checksum     checks the products on a GPU that F32Checksum cannot, inside the scan kernel.
//   SolveChecksum   checks triangular solves on the host.
//
// This is a concept and not a base class, because F64Checksum is device code, and because on a GPU
// the suspects stay in device memory and cannot be returned.
#pragma once

namespace tg {

template <typename T>
concept Checksum = requires(T checksum) {
  // Runs before the call. Summing the inputs afterwards would blame the library for an input that
  // another thread had changed in the meantime.
  checksum.sum_inputs();
  // Runs after the call. It sums the output, compares, and yields the suspects.
  checksum.compare_output();
};

}  // namespace tg
