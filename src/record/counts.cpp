#include "record/counts.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "platform/log.h"
#include "platform/process.h"

namespace tg {
namespace {

// The first entry identifies the file, with these as its name and value.
constexpr std::string_view kMagic = "truegemm counts";
constexpr uint64_t kFormat = 1;
constexpr std::string_view kRepeatsPrefix = "repeats_of_call_";

}  // namespace

uint64_t packed_gpu_address(std::string_view address) {
  std::string digits = text("1{}", address);
  std::erase_if(digits, [](char c) { return c == ':' || c == '.'; });
  return std::strtoull(digits.c_str(), nullptr, 16);
}

std::string unpacked_gpu_address(uint64_t packed) {
  std::string address = text("{:X}", packed).substr(1);
  if (address.size() < 9) return "";
  address.insert(address.size() - 1, ".");
  address.insert(address.size() - 4, ":");
  return address.insert(address.size() - 7, ":");
}

Counts::Counts() {
  Entry* entry = in_memory_.data();
  const auto append = [&](std::string_view name) {
    name.copy((entry++)->name.data(), name.size());
  };
  entry->value = kFormat;
  append(kMagic);
  for (const std::string_view name : kCounterNames) append(name);
  for (const std::string_view name : kKindNames) append(name);
  for (const CoverageInfo& coverage : kCoverage) append(coverage.name);
  for (const BlindSpot& spot : kBlindSpots) append(spot.name);
  for (const SavingBasisInfo& basis : kSavingBases) append(basis.counter);
}

Status Counts::keep_in(const std::string& path) {
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  // The file is written before it is mapped, so that a full disk is an error now and not a SIGBUS
  // later.
  const bool written =
      file >= 0 && write_all(file, {reinterpret_cast<const char*>(&in_memory_), sizeof(Image)});
  void* mapped = written ? mmap(nullptr, sizeof(Image), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                         : MAP_FAILED;
  Status status =
      mapped == MAP_FAILED ? invalid("cannot write {}: {}", path, errno_text()) : Status();
  if (file >= 0) close(file);
  if (status.ok()) image_ = static_cast<Image*>(mapped);
  return status;
}

void Counts::add_repeats(uint64_t call, uint64_t repeats) {
  const std::string name = text("{}{}", kRepeatsPrefix, call);
  for (size_t index = kFirstRepeat; index < kFirstRepeat + kRepeatEntries; ++index) {
    auto& own = (*image_)[1 + index].name;
    if (own[0] == '\0') name.copy(own.data(), name.size());
    if (own.data() != name) continue;
    at(index) += repeats;
    return;
  }
}

std::map<uint64_t, uint64_t> Counts::take_repeats(Totals& totals) {
  std::map<uint64_t, uint64_t> repeats;
  std::erase_if(totals, [&](const auto& entry) {
    if (!entry.first.starts_with(kRepeatsPrefix)) return false;
    if (const auto call = parse_integer(entry.first.substr(kRepeatsPrefix.size())))
      repeats[*call] = entry.second;
    return true;
  });
  return repeats;
}

Totals Counts::totals() const {
  Totals totals;
  for (size_t i = 1; i <= kFirstRepeat; ++i) {
    Entry& entry = (*image_)[i];
    totals[entry.name.data()] = std::atomic_ref(entry.value).load(std::memory_order_relaxed);
  }
  return totals;
}

Result<Totals> Counts::parse(std::string_view bytes) {
  Totals totals;
  for (size_t at = 0; at + sizeof(Entry) <= bytes.size(); at += sizeof(Entry)) {
    Entry entry{};
    std::memcpy(&entry, bytes.data() + at, sizeof entry);
    const std::string name(entry.name.data(), strnlen(entry.name.data(), entry.name.size()));
    if (at > 0) {
      if (!name.empty()) totals[name] = entry.value;
    } else if (name != kMagic) {
      return invalid("it is not a truegemm counts file");
    } else if (entry.value != kFormat) {
      return invalid("it has format {}, and this truegemm reads format {}", entry.value, kFormat);
    }
  }
  if (bytes.size() < 2 * sizeof(Entry) || bytes.size() % sizeof(Entry) != 0) {
    return invalid("it is cut short");
  }
  return totals;
}

}  // namespace tg
