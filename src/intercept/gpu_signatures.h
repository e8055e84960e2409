// The arguments of the cuBLAS and cuSOLVER functions that are not products, after their handle.
// Reading a call and making one both work from these strings, which have a letter for each
// argument:
//
//   s u t d   side, uplo, trans and diag      m n k   the sizes; k is also nrhs
//   a b       pointers to alpha and beta      A B C   a matrix and its ld, or a vector and its inc
//   R         where a dot product goes        P       the pivots
//   I         an info for each matrix         N       the number of matrices in the batch
//   i         one info, on the GPU            j       one info, on the host
//   T         the type of the data            p       cuSOLVER's params, which may be null
//   W w       a workspace and its size        H h     a workspace on the host, and its size
#pragma once

#include <algorithm>
#include <string_view>

#include "core/routine_call.h"

namespace tg {

constexpr std::string_view cublas_signature(Routine routine, bool batched) {
  using enum Routine;
  if (routine == symm || routine == hemm) return "sumnaABbC";
  if (routine == trmm) return "sutdmnaABC";
  if (routine == trsm) return batched ? "sutdmnaABN" : "sutdmnaAB";
  if (routine == syr2k || routine == her2k || routine == gemmt) return "utnkaABbC";
  if (routine == symv || routine == hemv) return "unaABbC";
  if (routine == trmv || routine == trsv) return "utdnAB";
  if (is_dot(routine)) return "nABR";
  return routine == getrf ? "nAPIN" : "tnkAPBjN";
}

constexpr std::string_view cusolver_signature(Routine routine, bool batched) {
  if (routine == Routine::getrf) return "mnAWPI";
  if (routine == Routine::getrs) return "tnkAPBi";
  if (routine == Routine::potrf) return batched ? "unAIN" : "unAWwI";
  return batched ? "unkABiN" : "unkABi";
}

// For the functions such as cusolverDnXgetrf, whose integers have 64 bits.
constexpr std::string_view generic_cusolver_signature(Routine routine) {
  if (routine == Routine::getrf) return "pmnTAPTWwHhI";
  if (routine == Routine::getrs) return "ptnkTAPTBi";
  return routine == Routine::potrf ? "punTATWwHhI" : "punkTATBi";
}

constexpr bool is_array_letter(char letter) { return letter >= 'A' && letter <= 'C'; }

// It counts the handle too.
constexpr int words_in(std::string_view signature) {
  return static_cast<int>(1 + std::ssize(signature) +
                          std::ranges::count_if(signature, is_array_letter));
}

// These return where a RoutineCall keeps the argument that a letter stands for, or null.
constexpr ArrayArgument RoutineCall::*array_for(char letter) {
  if (letter == 'A') return &RoutineCall::a;
  if (letter == 'B') return &RoutineCall::b;
  if (letter == 'C' || letter == 'R') return &RoutineCall::c;
  if (letter == 'I') return &RoutineCall::status;
  return letter == 'P' ? &RoutineCall::pivots : nullptr;
}

constexpr int64_t RoutineCall::*integer_for(char letter) {
  if (letter == 'm') return &RoutineCall::m;
  if (letter == 'n') return &RoutineCall::n;
  if (letter == 'k') return &RoutineCall::k;
  return letter == 'N' ? &RoutineCall::batch : nullptr;
}

// cuBLAS passes an option as its index in `letters`.
struct GpuOption {
  char RoutineCall::*place = nullptr;
  std::string_view letters;
};

constexpr GpuOption option_for(char letter) {
  if (letter == 's') return {&RoutineCall::side, "LR"};
  if (letter == 'u') return {&RoutineCall::triangle, "LU"};
  if (letter == 't') return {&RoutineCall::op, "NTC"};
  return letter == 'd' ? GpuOption{&RoutineCall::diagonal, "NU"} : GpuOption();
}

}  // namespace tg
