#include "diagnose/trial/gpu_routine_caller.h"

#include <cstring>

#include "backends/cublas/common.h"
#include "core/formula.h"

namespace tg::diagnose {
namespace {

uint64_t word_of(const void* address) { return reinterpret_cast<uintptr_t>(address); }

Status status_of(truegemm_frame frame, const char* name) {
  forward_frame(frame);
  const auto status = static_cast<int32_t>(frame.result[0]);
  if (status == 0) return {};
  return {Code::device_error, text("{} returned status {}", name, status)};
}

}  // namespace

const Symbol* gpu_symbol_of(const Step& step) {
  const Symbol& like = kSymbols[step.gpu_symbol];
  if (like.types.sum == Type::none) return &like;
  const auto found = std::ranges::find_if(kSymbols, [&](const Symbol& each) {
    return each.family == like.family && each.routine == like.routine &&
           each.batching == like.batching && *each.suffix == *like.suffix &&
           each.is_herkx() == like.is_herkx() && each.types.sum == step.spec.problem.d.type;
  });
  return found != kSymbols.end() ? &*found : nullptr;
}

std::optional<Step> gpu_step_for(const Symbol& symbol, const RoutineCall& form,
                                 const Sizes& sizes) {
  if (form.routine == Routine::gemmt) {
    const char adjoint = symbol.is_herkx() ? 'C' : 'T';
    const bool turns_one =
        form.op == 'N' ? form.op_b == adjoint : form.op == adjoint && form.op_b == 'N';
    if (!turns_one) return std::nullopt;
  }
  const bool batched = symbol.batching != Batching::single;
  Sizes own = sizes;
  if (batched && form.routine == Routine::getrf) own[1] = own[0];
  if (batched && form.routine == Routine::potrs) own[2] = 1;
  Step step = step_for(form, own);
  step.spec.problem.memory = Memory::device;
  step.gpu_symbol = static_cast<int>(&symbol - kSymbols.data());
  return step;
}

Result<Library> library_of(const Symbol& symbol, const std::string& chosen) {
  if (!chosen.empty()) {
    Result<Library> library = Library::open(chosen);
    if (!library.ok() || library->address_of(symbol.name) != nullptr ||
        symbol.family != Family::cusolver)
      return library;
    // NVIDIA's packages keep cuSOLVER beside cuBLAS.
    library = Library::open(chosen.substr(0, chosen.rfind('/') + 1) + "libcusolver.so.12");
    if (library.ok()) return library;
  }
  if (symbol.family != Family::cusolver) return cublas::open_library("libcublas");
  Result<Library> newest = Library::open("libcusolver.so.12");
  Result<Library> older = newest.ok() ? newest : Library::open("libcusolver.so.11");
  return older.ok() ? older : newest;
}

void make_result_symmetric(const RoutineCall& call) {
  const TensorView a = call.input(&RoutineCall::a);
  const TensorView b = call.input(&RoutineCall::b);
  for (int64_t col = 0; col < b.cols; ++col) {
    for (int64_t row = 0; row < b.rows; ++row)
      store_number(call.type, call.b.data, b.layout.index(0, row, col),
                   number_at(a.layout, a.data, {0, row, col}));
  }
  for (int64_t i = 0; i < call.n; ++i)
    store_number(call.type, call.c.data, i + i * call.c.stride, {1});
}

Result<std::unique_ptr<GpuRoutineCaller>> GpuRoutineCaller::of(const Library& library,
                                                               const Symbol& symbol, void* function,
                                                               RoutineCaller& arrays) {
  if (function == nullptr) return unsupported("{}", kLacksRoutine);
  auto caller = std::make_unique<GpuRoutineCaller>(library, symbol, arrays);
  TG_TRY(caller->prepare(function));
  return caller;
}

GpuRoutineCaller::~GpuRoutineCaller() {
  for (void* buffer : buffers_) gpu_->free(buffer);
  if (handle_.of_library != nullptr) idle_handles().push_back(handle_);
}

std::vector<GpuRoutineCaller::Handle>& GpuRoutineCaller::idle_handles() const {
  static thread_local std::map<std::pair<std::string, bool>, std::vector<Handle>> idle;
  return idle[{library_.path(), is_solver()}];
}

Status GpuRoutineCaller::take_handle() {
  if (std::vector<Handle>& idle = idle_handles(); !idle.empty()) {
    handle_ = idle.back();
    idle.pop_back();
    return {};
  }
  const Result<Stream> stream = gpu_->create_stream(Device::Priority::normal, "creating a stream");
  TG_TRY(stream);
  auto* const create =
      library_.find<int(void**)>(is_solver() ? "cusolverDnCreate" : "cublasCreate_v2");
  auto* const set_stream =
      library_.find<int(void*, Stream)>(is_solver() ? "cusolverDnSetStream" : "cublasSetStream_v2");
  void* handle = nullptr;
  if (create == nullptr || set_stream == nullptr || create(&handle) != 0 ||
      set_stream(handle, *stream) != 0)
    return unsupported("{} gives no handle", library_.path());
  handle_ = {handle, *stream};
  return {};
}

Status GpuRoutineCaller::copy(void* to, const void* from, size_t bytes) const {
  TG_TRY(gpu_->copy_async(to, from, bytes, handle_.stream));
  return gpu_->synchronize(handle_.stream, "running a routine");
}

Status GpuRoutineCaller::run() {
  const ContextScope context(gpu_);
  const std::span<char> memory = arrays_.memory();
  TG_TRY(copy(mirror_, memory.data(), memory.size()));
  TG_TRY(status_of(frame_, symbol_.label));
  TG_TRY(copy(memory.data(), mirror_, memory.size()));
  if (is_dot(call_.routine)) std::memcpy(call_.c.data, &result_, size_of(call_.type));
  if (status_ != nullptr) TG_TRY(copy(&host_status_, status_, sizeof host_status_));
  if (is_lapack(call_.routine)) call_.set_integer(call_.status, 0, host_status_);
  return {};
}

Status GpuRoutineCaller::prepare(void* function) {
  const Result<const Device*> gpu = Device::current();
  TG_TRY(gpu);
  gpu_ = *gpu;
  TG_TRY(take_handle());
  const Result<void*> mirror = allocate(arrays_.memory().size());
  TG_TRY(mirror);
  mirror_ = *mirror;
  store_number(call_.type, &alpha_, 0, call_.alpha);
  store_number(call_.type, &beta_, 0, call_.beta);
  TG_TRY(allocate_workspaces());
  const Result<truegemm_frame> frame = frame_for(symbol_.gpu_signature(), function);
  TG_TRY(frame);
  frame_ = *frame;
  return {};
}

// The query takes the arguments that precede the workspace, apart from the pivots.
Status GpuRoutineCaller::allocate_workspaces() {
  std::string signature(symbol_.gpu_signature());
  if (signature.find('W') == std::string::npos) return {};
  signature.erase(signature.find('W'));
  std::erase(signature, 'P');
  const std::string name = text("{}_bufferSize", symbol_.name);
  Result<truegemm_frame> query = frame_for(signature, library_.address_of(name));
  TG_TRY(query);
  if (query->function == nullptr) return unsupported("{} has no {}", library_.path(), name);
  for (int i = 0; i < 2; ++i) query->words[words_in(signature) + i] = word_of(&workspace_sizes_[i]);
  TG_TRY(status_of(*query, name.c_str()));
  host_workspace_.resize(workspace_sizes_[1]);
  const Result<void*> workspace =
      allocate(workspace_sizes_[0] * (symbol_.types.sum != Type::none ? size_of(call_.type) : 1));
  TG_TRY(workspace);
  workspace_ = *workspace;
  return {};
}

Result<void*> GpuRoutineCaller::allocate(size_t bytes) {
  const Result<void*> buffer = gpu_->allocate(std::max<size_t>(bytes, 1), "allocating GPU memory");
  if (buffer.ok()) buffers_.push_back(*buffer);
  return buffer;
}

void* GpuRoutineCaller::on_gpu(const void* on_host) const {
  return static_cast<char*>(mirror_) +
         (static_cast<const char*>(on_host) - arrays_.memory().data());
}

Result<truegemm_frame> GpuRoutineCaller::frame_for(std::string_view signature, void* function) {
  truegemm_frame frame{.function = function, .words = {word_of(handle_.of_library)}};
  uint64_t* next = frame.words + 1;
  for (char letter : signature) {
    // trmm works in place, as it does in BLAS.
    if (letter == 'C' && call_.routine == Routine::trmm) letter = 'B';
    const Result<uint64_t> word = word_for(letter);
    TG_TRY(word);
    *next++ = *word;
    if (is_array_letter(letter)) *next++ = (call_.*array_for(letter)).stride;
  }
  return frame;
}

Result<uint64_t> GpuRoutineCaller::word_for(char letter) {
  if (const auto [place, letters] = option_for(letter); place != nullptr)
    return letters.find(call_.*place);
  if (integer_for(letter) != nullptr) return call_.*integer_for(letter);
  if (letter == 'I' || letter == 'i') {
    const Result<void*> status = allocate(sizeof host_status_);
    TG_TRY(status);
    TG_TRY(copy(*status, &host_status_, sizeof host_status_));
    return word_of(status_ = *status);
  }
  if (is_array_letter(letter) || letter == 'P') {
    void* const data = on_gpu((call_.*array_for(letter)).data);
    if (letter == 'P' || symbol_.batching == Batching::single) return word_of(data);
    const Result<void*> pointers = allocate(sizeof data);
    TG_TRY(pointers);
    TG_TRY(copy(*pointers, static_cast<const void*>(&data), sizeof data));
    return word_of(*pointers);
  }
  const std::map<char, uint64_t> others = {{'a', word_of(&alpha_)},
                                           {'b', word_of(&beta_)},
                                           {'R', word_of(&result_)},
                                           {'j', word_of(&host_status_)},
                                           {'T', cublas::data_type_of(call_.type)},
                                           {'p', 0},
                                           {'W', word_of(workspace_)},
                                           {'w', workspace_sizes_[0]},
                                           {'H', word_of(host_workspace_.data())},
                                           {'h', workspace_sizes_[1]}};
  return others.at(letter);
}

}  // namespace tg::diagnose
