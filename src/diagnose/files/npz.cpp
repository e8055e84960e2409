#include "diagnose/files/npz.h"

#include <minizip/unzip.h>

namespace tg::diagnose {

Result<Npz> Npz::open(const std::string& path) {
  unzFile opened = unzOpen64(path.c_str());
  if (opened == nullptr) return invalid("it is a zip archive that is cut short or damaged");
  Npz file;
  file.archive_.reset(opened, unzClose);
  for (int next = unzGoToFirstFile(opened); next == UNZ_OK; next = unzGoToNextFile(opened)) {
    std::array<char, 256> buffer{};
    unzGetCurrentFileInfo64(opened, nullptr, buffer.data(), buffer.size() - 1, nullptr, 0, nullptr,
                            0);
    const std::string_view name = buffer.data();
    if (name.ends_with(".npy")) file.names_.emplace_back(name.substr(0, name.size() - 4));
    file.is_from_pytorch_ |= name.ends_with("data.pkl");
  }
  return file;
}

Result<Array> Npz::array(const std::string& name, Type raw) const {
  // The limit is that of the largest array, so that a small archive cannot fill the memory.
  constexpr size_t kMostBytes = Array::kMostElements * 16 + kMiB;
  unzFile archive = archive_.get();
  unz_file_info64 entry{};
  if (unzLocateFile(archive, (name + ".npy").c_str(), 1) != UNZ_OK ||
      unzGetCurrentFileInfo64(archive, &entry, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK ||
      entry.uncompressed_size > kMostBytes || unzOpenCurrentFile(archive) != UNZ_OK)
    return invalid("its array {} is damaged, or too large", printable(name));
  std::string bytes;
  std::string block(kMiB, '\0');
  int count = 0;
  while ((count = unzReadCurrentFile(archive, block.data(), block.size())) > 0)
    bytes.append(block, 0, count);
  // Closing compares the checksum.
  if (unzCloseCurrentFile(archive) != UNZ_OK || bytes.size() != entry.uncompressed_size)
    return invalid("its array {} is damaged", printable(name));
  return parse_npy(bytes, raw);
}

}  // namespace tg::diagnose
