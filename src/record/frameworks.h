// What to tell the user about a NaN, in the terms of the framework or the language of the program.
#pragma once

#include <array>
#include <string_view>

namespace tg {

struct Framework {
  std::string_view name;     // Findings store it.
  std::string_view library;  // A part of the path of a library that only it loads, or empty.
  std::string_view usual_sources;
  std::string_view how_to_stop;  // How to make the program stop at the operation that is at fault.
  std::string_view if_growing;
  std::string_view operands;  // What A and B are, if they are not simply the left and the right.
};

inline constexpr std::string_view kSourcesInTraining =
    "the input data, a log, a root, a division, a softmax of a wholly masked row, and the "
    "optimiser";
inline constexpr std::string_view kSourcesInGeneral =
    "the input data, a log of 0, a log or a root of a negative number, a division by 0, and an exp";
inline constexpr std::string_view kSourcesInCompiledCode =
    "an array that was never set, a division by 0, and a log or a root of a negative number";
inline constexpr std::string_view kTrainingDiverges =
    "The training is diverging: lower the learning rate, or clip the gradients.";
inline constexpr std::string_view kIterationDiverges =
    "The computation is diverging: look at its step size, and at how its values are scaled.";

// Those that may load another come before it.
inline constexpr std::array<Framework, 8> kFrameworks = {{
    {"pytorch", "/libtorch", kSourcesInTraining, "", kTrainingDiverges,
     "In PyTorch, B is the left operand, such as a layer's input, and A the right, such as its "
     "weight."},
    {"jax", "/jaxlib/", kSourcesInTraining, "there, set JAX_DEBUG_NANS=True", kTrainingDiverges},
    {"tensorflow", "/libtensorflow", kSourcesInTraining,
     "there, call tf.debugging.enable_check_numerics()", kTrainingDiverges},
    {"numpy", "/numpy/", kSourcesInGeneral,
     "there, call numpy.seterr(all='raise', under='ignore'), and remove any numpy.errstate",
     "The computation is diverging: lower its learning rate or step size, or rescale its values."},
    {"r", "/libR.so", kSourcesInGeneral, "at \"NaNs produced\", call options(warn = 2)",
     kIterationDiverges},
    {"octave", "/liboctave", kSourcesInGeneral, "", kIterationDiverges},
    {"fortran", "", kSourcesInCompiledCode,
     "there, give gfortran -g -ffpe-trap=invalid,zero,overflow -finit-real=snan",
     kIterationDiverges},
    {"c", "", kSourcesInCompiledCode,
     "there, call feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW)", kIterationDiverges},
}};

inline constexpr Framework kUnknownFramework = {"", "", kSourcesInGeneral, "", kIterationDiverges};

constexpr const Framework& framework_named(std::string_view name) {
  for (const Framework& framework : kFrameworks) {
    if (framework.name == name) return framework;
  }
  return kUnknownFramework;
}

}  // namespace tg
