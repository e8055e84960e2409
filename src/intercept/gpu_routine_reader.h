// Reads a call of a cuBLAS or cuSOLVER routine that is not a product, by its gpu_signature().
#pragma once

#include "intercept/translate.h"

namespace tg {

struct ReadGpuCall {
  void* handle;
  // `device_alpha` and `device_beta` hold the scalars' addresses, in whichever memory they are.
  RoutineCall call;
  bool mixes_types = false;
};

ReadGpuCall read_gpu_call(Arguments in, const Symbol& symbol);

// Returns the routine that findings call by this name, or null.
const Symbol* gpu_routine_named(std::string_view label);

MadeTranslator gpu_routine_translator(const Symbol& symbol, const Library& library);

}  // namespace tg
