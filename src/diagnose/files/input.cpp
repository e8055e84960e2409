#include "diagnose/files/input.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "diagnose/files/npz.h"
#include "diagnose/files/safetensors.h"
#include "platform/process.h"

namespace tg::diagnose {
namespace {

// Returns the tensor that the user means, of those that a file has.
Result<std::string> chosen(const std::vector<std::string>& names, const std::string& tensor,
                           const std::string& default_tensor) {
  if (std::ranges::count(names, tensor) > 0) return tensor;
  if (!tensor.empty())
    return invalid("it has no tensor {}; it has {}", printable(tensor), to_text(names));
  if (names.size() == 1) return names[0];
  for (const std::string& name : {default_tensor, lower_case(default_tensor)}) {
    if (std::ranges::count(names, name) > 0) return name;
  }
  return invalid("name one of its tensors, as FILE:NAME; it has {}", to_text(names));
}

Status from_pytorch() {
  return unsupported(
      "it is a pickle, as torch.save writes. In Python, convert a tensor with\n"
      "  safetensors.torch.save_file({{\"x\": torch.load(\"x.pt\").contiguous()}}, "
      "\"x.safetensors\")\n"
      "or pass a dictionary of tensors to save_file as it is");
}

template <typename File>
Result<Array> array_in(const Result<File>& file, const std::string& tensor,
                       const std::string& default_tensor, Type raw) {
  TG_TRY(file);
  const Result<std::string> name = chosen(file->names(), tensor, default_tensor);
  TG_TRY(name);
  return file->array(*name, raw);
}

Result<Array> parse_array(const std::string& path, std::string_view bytes,
                          const std::string& tensor, const std::string& default_tensor, Type raw) {
  if (bytes.starts_with("\x93NUMPY"))
    return tensor.empty() ? parse_npy(bytes, raw) : invalid("a .npy file has no named tensors");
  if (bytes.starts_with("PK\3\4")) {
    const Result<Npz> file = Npz::open(path);
    if (file.ok() && file->is_from_pytorch()) return from_pytorch();
    return array_in(file, tensor, default_tensor, raw);
  }
  if (bytes.size() <= 8 || bytes[8] == '{')
    return array_in(Safetensors::parse(bytes), tensor, default_tensor, raw);
  // Before version 1.6, PyTorch wrote a bare pickle, which starts with its own magic number.
  if (bytes.starts_with("\x80\x02\x8a\x0a")) return from_pytorch();
  return invalid("it is neither a .npy nor a safetensors file, nor a .npz archive");
}

}  // namespace

Status failure_in(const std::string& path, const Status& failure) {
  return invalid("cannot read {}: {}", printable(path), failure.message());
}

Result<MappedFile> MappedFile::open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return failure_in(path, invalid("{}", errno_text()));
  struct stat status {};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const size_t size = regular ? status.st_size : 0;
  void* memory = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const std::string error = memory == MAP_FAILED ? errno_text() : "";
  close(descriptor);
  if (!regular) return failure_in(path, invalid("it is not a regular file"));
  if (size == 0) return failure_in(path, invalid("it is empty"));
  if (!error.empty()) return failure_in(path, invalid("{}", error));
  MappedFile file;
  file.memory_.reset(static_cast<char*>(memory), [size](char* start) { munmap(start, size); });
  file.size_ = size;
  return file;
}

Result<Array> read_array(const std::string& where, const std::string& default_tensor, Type raw) {
  const size_t colon = access(where.c_str(), F_OK) == 0 ? std::string::npos : where.rfind(':');
  const std::string path = where.substr(0, colon);
  const Result<MappedFile> file = MappedFile::open(path);
  TG_TRY(file);
  Result<Array> array =
      parse_array(path, file->bytes(), colon == std::string::npos ? "" : where.substr(colon + 1),
                  default_tensor, raw);
  if (!array.ok()) return failure_in(path, array.status());
  return array;
}

}  // namespace tg::diagnose
