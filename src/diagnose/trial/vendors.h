// What is known of particular libraries: the variables that steer them, and their kernels' names.
#pragma once

#include "diagnose/trial/experiment.h"
#include "platform/cpu.h"

namespace tg::diagnose {

// Of a capture's variables, those that can only choose among a library's threads and kernels.
// Another CPU's choice of kernel might not run here.
Variables safe_variables(const Variables& recorded, bool same_cpu);

// Those that hold this library to so many threads.
Variables thread_variables(const Facts& facts, int threads);

// Each makes it use another threading layer.
std::vector<Variables> other_threading(const Facts& facts);

// Each makes it use an older kernel, the fastest first.
std::vector<Variables> other_kernels(const Facts& facts, Isa isa);

// A kernel meant for another CPU, a slow fallback, or two OpenMP runtimes.
std::vector<std::string> notes_on(const Facts& facts, std::string_view cpu, Isa isa);

}  // namespace tg::diagnose
