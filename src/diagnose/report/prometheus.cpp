#include "diagnose/report/prometheus.h"

#include <array>

#include "platform/file.h"
#include "platform/library.h"

namespace tg::diagnose {
namespace {

std::string quoted(std::string_view value) {
  std::string escaped = "\"";
  for (const char c : printable(value)) {
    if (c == '"' || c == '\\') escaped += '\\';
    // One byte that is not UTF-8 would make node_exporter refuse the whole file.
    escaped += static_cast<unsigned char>(c) < 0x80 ? c : '?';
  }
  return escaped + '"';
}

// dcgm-exporter has NVML's index, which unlike CUDA's ordinal does not depend on which GPUs a job
// may see. Without NVML, the address stands in for it.
Metrics::Labels labels_from_nvml(const std::string& address) {
  Metrics::Labels labels = {{"gpu", address}, {"UUID", ""}};
  const Result<Library> nvml = Library::open("libnvidia-ml.so.1");
  if (!nvml.ok()) return labels;
  auto* const start = nvml->find<int()>("nvmlInit_v2");
  auto* const stop = nvml->find<int()>("nvmlShutdown");
  auto* const find = nvml->find<int(const char*, void**)>("nvmlDeviceGetHandleByPciBusId_v2");
  auto* const get_index = nvml->find<int(void*, unsigned*)>("nvmlDeviceGetIndex");
  auto* const get_uuid = nvml->find<int(void*, char*, unsigned)>("nvmlDeviceGetUUID");
  if (start == nullptr || stop == nullptr || find == nullptr || get_index == nullptr ||
      get_uuid == nullptr || start() != 0)
    return labels;
  void* gpu = nullptr;
  unsigned index = 0;
  std::array<char, 96> uuid{};
  if (find(address.c_str(), &gpu) == 0 && get_index(gpu, &index) == 0 &&
      get_uuid(gpu, uuid.data(), uuid.size()) == 0)
    labels = {{"gpu", text("{}", index)}, {"UUID", uuid.data()}};
  stop();
  return labels;
}

}  // namespace

void Metrics::add(const MetricFamily& family, const Labels& labels, double amount) {
  Family& own = families_[family.name];
  own.help = family.help;
  own.samples[labels] += amount;
}

Status Metrics::write(const std::string& path) const {
  std::string lines;
  for (const auto& [name, family] : families_) {
    lines += text("# HELP truegemm_{0} {1}\n# TYPE truegemm_{0} {2}\n", name, family.help,
                  name.ends_with("_total") ? "counter" : "gauge");
    for (const auto& [labels, value] : family.samples) {
      std::string list;
      for (const auto& [label, word] : labels)
        list += text("{}{}={}", list.empty() ? "{" : ",", label, quoted(word));
      lines += text("truegemm_{}{}{} {}\n", name, list, list.empty() ? "" : "}", value);
    }
  }
  return replace_file(path, lines);
}

Metrics::Labels gpu_labels(const std::string& address) {
  static std::map<std::string, Metrics::Labels> known = {{"", {{"gpu", ""}, {"UUID", ""}}}};
  if (!known.contains(address)) known[address] = labels_from_nvml(address);
  return known[address];
}

}  // namespace tg::diagnose
