#include "diagnose/trial/trial.h"

#include <cstring>

#include "backends/backend.h"
#include "intercept/symbols.h"

namespace tg::diagnose {
namespace {

template <typename T>
concept Plain = std::is_trivially_copyable_v<T>;

struct Writer {
  template <typename T>
  void operator()(const T& value) {
    if constexpr (Plain<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      (*this)(value.size());
      for (const auto& each : value) (*this)(each);
    }
  }

  std::string bytes;
};

struct Reader {
  template <typename T>
  void operator()(T& value) {
    if constexpr (Plain<T>) {
      whole = whole && bytes.size() >= sizeof value;
      if (!whole) return;
      std::memcpy(&value, bytes.data(), sizeof value);
      bytes.remove_prefix(sizeof value);
    } else {
      size_t size = 0;
      (*this)(size);
      while (whole && value.size() < size) {
        value.push_back({});
        (*this)(value.back());
      }
    }
  }

  std::string_view bytes;
  bool whole = true;
};

// Passes each field of a Request to a Writer or a Reader. The setup's variables are left out,
// because the child gets them in its environment.
template <typename Archive, typename Fields>
void visit(Archive& archive, Fields& request) {
  auto& setup = request.setup;
  archive(setup.library);
  archive(setup.backend);
  archive(setup.gpu);
  archive(setup.runtimes);
  archive(setup.threads);
  archive(setup.cores);
  archive(setup.capture);
  archive(request.steps);
  archive(request.known_right);
  archive(request.seconds);
}

}  // namespace

Variables Setup::all_variables() const {
  Variables all = variables;
  for (const char* name : kThreadVariables) {
    if (threads > 0) all[name] = text("{}", threads);
  }
  return all;
}

RoutineCall Step::routine_call() const {
  const Problem& p = spec.problem;
  RoutineCall call = form;
  call.type = p.d.type;
  // cuSOLVER's generic functions have pivots of 64 bits.
  call.uses_int64 = gpu_symbol >= 0 && kSymbols[gpu_symbol].types.sum == Type::none;
  call.n = p.n;
  call.m = info(routine).has(&RoutineCall::m) ? p.m : p.n;
  call.k = info(routine).has(&RoutineCall::k) ? p.k : 0;
  if (routine == Routine::orgqr) call.n = call.least();
  if (routine == Routine::orgqr) call.k = std::min(call.k, call.n);
  if (routine == Routine::ormqr) call.k = std::min(call.k, call.order());
  call.last_index = clamped<int64_t>(call.last_index, 1, call.n);
  call.first_index = clamped<int64_t>(call.first_index, 1, call.last_index);
  for_each_parameter(form, [&](const Parameter& parameter) {
    if (parameter.kind == Parameter::Kind::matrix)
      (call.*parameter.array).stride += std::max<int64_t>(least_stride(call, parameter), 1);
  });
  return call;
}

Step step_for(const RoutineCall& form, const Sizes& sizes) {
  const auto [m, n, k] = sizes;
  // A square matrix takes the first size.
  const int64_t cols = info(form.routine).has(&RoutineCall::m) ? n : m;
  Step step{.spec = {plain_problem(form.type, m, cols, k, Memory::host)},
            .routine = form.routine,
            .form = form};
  RoutineCall& own = step.form;
  for_each_parameter(form, [&](const Parameter& parameter) {
    if (parameter.kind == Parameter::Kind::matrix) (own.*parameter.array).stride = 0;
    if (parameter.scalar == &RoutineCall::alpha) own.alpha = {1.5};
    if (parameter.scalar == &RoutineCall::beta) own.beta = {-0.5};
  });
  own.cblas = form.routine == Routine::dotu || form.routine == Routine::dotc;
  own.first_index = 2;
  own.last_index = m / 2 + 1;
  own.lower_limit = {-1};
  own.upper_limit = {1e3};
  return step;
}

int burst_for(const Step& step) {
  constexpr double kFlopsOfBurst = 1e8;
  constexpr double kMostCalls = 1000;
  return static_cast<int>(std::clamp(kFlopsOfBurst / std::max(step.flops(), 1.0), 1.0, kMostCalls));
}

std::string_view control_for(std::string_view subject, const Problem& problem) {
  const std::string_view own = problem.memory == Memory::host ? "cpu" : "general";
  if (subject != own) return own;
  return problem.flops() <= 0x1p26 ? "reference" : "";
}

int backend_index(std::string_view name) {
  const Result<const Backend*> backend = find_backend(name);
  return backend.ok() ? static_cast<int>(*backend - backends().data()) : -1;
}

std::string encode(const Request& request) {
  Writer writer;
  visit(writer, request);
  return writer.bytes;
}

Result<Request> decode_request(std::string_view bytes) {
  Reader reader{bytes};
  Request request;
  visit(reader, request);
  if (reader.whole && reader.bytes.empty()) return request;
  return invalid("`{}` is for diagnose and doctor to run", kTrialCommand);
}

}  // namespace tg::diagnose
