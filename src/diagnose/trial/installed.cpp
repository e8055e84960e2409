#include "diagnose/trial/installed.h"

#include <algorithm>
#include <filesystem>

#include "backends/blas/find_library.h"
#include "diagnose/trial/child.h"
#include "diagnose/trial/runtimes.h"
#include "runtime/environment.h"

namespace tg::diagnose {
namespace {

// Imports the modules that its arguments name, and lists the libraries that are then mapped. Its
// last line says if it has PyTorch, but has not imported it.
constexpr const char* kPythonScript = R"(
import importlib, importlib.util, os, sys
sys.path = [folder for folder in sys.path if folder]
for module in sys.argv[1:]:
    try:
        importlib.import_module(module)
    except Exception:
        pass
files = dict.fromkeys(line[line.find(b"/"):] for line in open("/proc/self/maps", "rb"))
unloaded = "torch" not in sys.modules and importlib.util.find_spec("torch")
os.write(3, b"mapped\n" + b"".join(file for file in files if b"/lib" in file))
os.write(3, b"has torch\n" if unloaded else b"")
)";

Result<std::vector<std::string>> files_of_python(const std::string& python, bool with_torch) {
  constexpr double kImportSeconds = 120;
  std::vector<std::string> command = {python, "-c", kPythonScript, "numpy", "scipy.linalg"};
  if (with_torch) command.emplace_back("torch");
  const Result<std::unique_ptr<Child>> child = Child::start(command, {}, "");
  TG_TRY(child);
  std::string listing;
  (*child)->read(listing, 4 * kMiB, kImportSeconds);
  if (listing.starts_with("mapped\n")) return split(listing, '\n');
  return invalid("{} did not answer as a Python does: {}", printable(python),
                 (*child)->ending_text());
}

// PyTorch's wheels for x86-64 have an MKL of their own in this file.
constexpr const char* kPyTorchFile = "libtorch_cpu.so";

bool is_blas_file(const std::string& path) {
  const std::string file = path.substr(path.rfind('/') + 1);
  return std::ranges::any_of(
      std::array{"libopenblas", "libscipy_openblas", "libblas.", "libblis", "libmkl_rt",
                 "libflexiblas.", "libcublas.", "libcusolver.", kPyTorchFile},
      [&](const char* start) { return file.starts_with(start); });
}

// Makes a path absolute, because a bug report's commands run in another folder. A bare file name is
// left for the dynamic linker to find.
std::string located(const std::string& library) {
  std::error_code ignored;
  if (library.find('/') == std::string::npos) return library;
  return std::filesystem::absolute(library, ignored);
}

class Finder {
 public:
  Finder(TrialRunner& runner, const LibraryOptions& options) : runner_(runner), options_(options) {}

  Result<Installed> find() {
    for (const std::string& library : options_.libraries) TG_TRY(add(library, true));
    for (const std::string& python : options_.pythons) TG_TRY(add_python(python, true));
    if (!options_.libraries.empty() || !options_.pythons.empty()) return installed_;

    for (const std::string& library : split(environment_settings().settings.libraries, ':')) {
      if (!library.empty()) record_if_absent(add(library, true));
    }
    record_if_absent(add_python("python3", false));
    using blas::Vendor;
    for (const Vendor vendor : {Vendor::openblas, Vendor::blis, Vendor::mkl, Vendor::other}) {
      for (const std::string& file : blas::usual_files(vendor)) std::ignore = add(file, false);
    }
    record_if_absent(add_gpus({.backend = "cublas"}));
    if (!usable_gpus().empty()) record_if_absent(add_gpus({.backend = kCusolver}));
    return installed_;
  }

 private:
  void record_if_absent(const Status& status) {
    if (!status.ok()) installed_.absent.push_back(status.message());
  }

  // One library can have several names. Debian's libblas.so.3, for example, is an alias.
  bool is_known(const LibraryFacts& facts) const {
    return std::ranges::any_of(installed_.subjects, [&](const Subject& known) {
      return known.facts["library"] == facts["library"] &&
             known.facts["configuration"] == facts["configuration"];
    });
  }

  // The OpenBLAS of NumPy 1's wheels does not say where the libraries beside it are. Returns
  // `failed` if that is not the trouble.
  LibraryFacts inspect_with_its_folder(Setup& setup, const LibraryFacts& failed) {
    const std::string folder = std::filesystem::path(setup.library).parent_path();
    if (folder.empty()) return failed;
    const char* const others = std::getenv("LD_LIBRARY_PATH");
    setup.variables["LD_LIBRARY_PATH"] =
        others != nullptr && *others != '\0' ? text("{}:{}", folder, others) : folder;
    const LibraryFacts facts = runner_.inspect(setup);
    return facts.failure.empty() ? facts : failed;
  }

  Status add(const std::string& library, bool even_if_known) {
    Setup setup{.library = located(library)};
    for (const std::string& other : options_.beside) setup.runtimes.push_back(located(other));
    LibraryFacts facts = runner_.inspect(setup);
    if (!facts.failure.empty()) facts = inspect_with_its_folder(setup, facts);
    if (!facts.failure.empty())
      return invalid("{} {}: {}", kCannotUse, printable(library), facts.failure);
    if (!facts["missing"].empty()) return invalid("cannot load {}", printable(facts["missing"]));
    if (facts["memory"] == "device")
      return add_gpus({.library = setup.library, .backend = facts["backend"]});
    if (even_if_known || !is_known(facts)) installed_.subjects.push_back({setup, std::move(facts)});
    return {};
  }

  Status add_gpus(Setup setup) {
    const std::vector<DeviceProperties> gpus = usable_gpus();
    if (gpus.empty())
      return unsupported("no GPU can be used: {}", Device::count().status().message());
    setup.gpu = gpus[0].ordinal;
    LibraryFacts facts = runner_.inspect(setup);
    if (!facts.failure.empty())
      return unsupported("{} cannot be used: {}",
                         setup.backend == kCusolver ? "cuSOLVER" : "cuBLAS", facts.failure);
    for (const DeviceProperties& gpu : gpus) {
      setup.gpu = gpu.ordinal;
      facts.named["device"] = gpu.name;
      facts.named["address"] = gpu.address;
      installed_.subjects.push_back({setup, facts});
    }
    return {};
  }

  // Importing PyTorch takes seconds, so it is done only for an interpreter that the user chose.
  Status add_python(const std::string& python, bool chosen) {
    const Result<std::vector<std::string>> files = files_of_python(python, chosen);
    TG_TRY(files);
    if (std::ranges::count(*files, "has torch") > 0) {
      installed_.absent.push_back(
          chosen ? text("PyTorch's own MKL: {} cannot import torch", printable(python))
                 : text("PyTorch's own MKL; `--python {}` tries it too", printable(python)));
    }
    if (std::ranges::none_of(*files, is_blas_file))
      return invalid("{} has no NumPy, or one with no shared BLAS", printable(python));
    const size_t before = installed_.subjects.size();
    for (const std::string& file : *files) {
      if (!is_blas_file(file)) continue;
      const size_t first = installed_.subjects.size();
      // The user may be comparing two builds that describe themselves alike, so a chosen
      // interpreter's first library is never dropped as a duplicate.
      record_if_absent(add(file, chosen && first == before && !file.ends_with(kPyTorchFile)));
      for (size_t i = first; i < installed_.subjects.size(); ++i) {
        LibraryFacts& facts = installed_.subjects[i].facts;
        facts.named["python"] = python;
        facts.runtimes = runtimes_among(*files);
      }
    }
    return {};
  }

  TrialRunner& runner_;
  const LibraryOptions& options_;
  Installed installed_;
};

}  // namespace

Result<Installed> find_installed(TrialRunner& runner, const LibraryOptions& options) {
  return Finder(runner, options).find();
}

std::vector<DeviceProperties> usable_gpus() {
  const Result<int> count = Device::count();
  std::vector<DeviceProperties> gpus;
  for (int ordinal = 0; count.ok() && ordinal < *count; ++ordinal) {
    if (const Result<DeviceProperties> gpu = Device::properties_of(ordinal); gpu.ok())
      gpus.push_back(*gpu);
  }
  return gpus;
}

}  // namespace tg::diagnose
