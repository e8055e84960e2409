// Calls a routine of cuBLAS or cuSOLVER on a copy of arrays that are on the host.
#pragma once

#include "diagnose/trial/routine_caller.h"
#include "diagnose/trial/trial.h"
#include "intercept/symbols.h"
#include "platform/device.h"

namespace tg::diagnose {

// Returns the function for a step on a GPU, or null if there is none in the step's type.
const Symbol* gpu_symbol_of(const Step& step);

// Returns a step for a function, or nothing if the function does not have that form.
std::optional<Step> gpu_step_for(const Symbol& symbol, const RoutineCall& form, const Sizes& sizes);

// `chosen` is a library that the user has named, or is empty. It is used if it has the function.
Result<Library> library_of(const Symbol& symbol, const std::string& chosen);

// syrkx and herkx may assume that their result is symmetric. This makes random inputs give one.
void make_result_symmetric(const RoutineCall& call);

class GpuRoutineCaller {
 public:
  // `arrays` must outlive it. A batched function gets a batch of one.
  static Result<std::unique_ptr<GpuRoutineCaller>> of(const Library& library, const Symbol& symbol,
                                                      void* function, RoutineCaller& arrays);

  GpuRoutineCaller(Library library, const Symbol& symbol, RoutineCaller& arrays)
      : library_(std::move(library)), symbol_(symbol), arrays_(arrays), call_(arrays.call()) {}
  ~GpuRoutineCaller();
  GpuRoutineCaller(const GpuRoutineCaller&) = delete;
  GpuRoutineCaller& operator=(const GpuRoutineCaller&) = delete;

  // Returns when the outputs are in the host's arrays.
  Status run();

 private:
  struct Handle {
    void* of_library = nullptr;
    Stream stream = nullptr;
  };

  // Creating a handle takes far longer than most calls, so they are kept for later callers.
  std::vector<Handle>& idle_handles() const;
  Status take_handle();
  Status copy(void* to, const void* from, size_t bytes) const;
  bool is_solver() const { return symbol_.family == Family::cusolver; }
  Status prepare(void* function);
  Status allocate_workspaces();
  Result<void*> allocate(size_t bytes);
  void* on_gpu(const void* on_host) const;
  Result<truegemm_frame> frame_for(std::string_view signature, void* function);
  Result<uint64_t> word_for(char letter);

  Library library_;
  const Symbol& symbol_;
  RoutineCaller& arrays_;
  const RoutineCall& call_;
  const Device* gpu_ = nullptr;
  std::vector<void*> buffers_;
  Handle handle_;
  void* mirror_ = nullptr;  // The GPU's copy of all the arrays.
  void* status_ = nullptr;
  void* workspace_ = nullptr;
  std::array<size_t, 2> workspace_sizes_{};  // On the GPU and on the host, as the library counts.
  std::vector<char> host_workspace_;
  truegemm_frame frame_{};
  // The arguments that the function reads or writes on the host.
  alignas(16) Number alpha_;
  alignas(16) Number beta_;
  alignas(16) Number result_;
  int32_t host_status_ = 0;
};

}  // namespace tg::diagnose
