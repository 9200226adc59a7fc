/// NumPy's archives: a zip file with a member NAME.npy for each array.

#include "runtime/tensor/FileFormats.h"
#include "runtime/tensor/Zip.h"

namespace heddle::runtime {
namespace {

constexpr std::string_view memberSuffix = ".npy";

struct Directory {
  /// Each array's position among the members. Of two with one name, NumPy reads the later.
  std::map<std::string, std::size_t> arrays;
  bool isCompressed = false;
};

Directory readDirectory(ZipReader &zip) {
  Directory directory;
  std::size_t members = 0;
  for (; zip.next(); ++members) {
    const std::string &name = zip.name();
    // The Finder adds a twin of each file that it packs.
    if (!name.ends_with(memberSuffix) || name.starts_with("__MACOSX/"))
      continue;
    directory.arrays[name.substr(0, name.size() - memberSuffix.size())] = members;
    directory.isCompressed |= zip.isDeflated();
  }
  if (members > 0 && directory.arrays.empty())
    throw BadFile("it is a zip archive of something other than NumPy arrays, such as a PyTorch "
                  "checkpoint; use numpy.savez or safetensors");
  zip.rewind();
  return directory;
}

} // namespace

StoredTensor readNpz(InputFile &file, std::string_view start, std::optional<std::string> name,
                     std::optional<DType> declared) {
  ZipReader zip(file, start);
  Directory directory = readDirectory(zip);
  if (name && name->ends_with(memberSuffix) && !directory.arrays.contains(*name))
    name->resize(name->size() - memberSuffix.size());
  std::string chosen = chooseTensor(namesOf(directory.arrays), name);
  for (std::size_t position = 0; position <= directory.arrays[chosen]; ++position)
    zip.next();
  try {
    std::string magic = zip.read(8);
    if (!magic.starts_with(npyMagic))
      throw BadFile("it is no .npy array");
    return readNpy(zip, magic, declared);
  } catch (const BadFile &fault) {
    throw BadFile("in '", excerpt(chosen), "': ", fault.what());
  }
}

void checkNpz(InputFile &file) {
  ZipReader zip(file, file.read(8));
  readDirectory(zip);
}

void writeNpz(NewFile &file, InputFile *old, const StoredTensors &tensors) {
  ZipWriter writer(file);
  std::set<std::string> written;
  bool deflates = false;
  auto add = [&](const std::string &name, const StoredTensor &stored) {
    if (written.insert(name).second)
      writer.add(concat(name, memberSuffix), {npyHeader(stored), asText(stored.tensor.bytes())},
                 deflates);
  };
  if (old) {
    ZipReader zip(*old, old->read(8));
    deflates = readDirectory(zip).isCompressed;
    // An array keeps its place, for those who unpack `load(path).values()`.
    while (zip.next()) {
      auto replacement = std::ranges::find_if(tensors, [&](const auto &named) {
        return zip.name() == concat(named.first, memberSuffix);
      });
      if (replacement == tensors.end())
        writer.copy(zip);
      else
        add(replacement->first, replacement->second);
    }
  }
  for (const auto &[name, stored] : tensors)
    add(name, stored);
  writer.finish();
}

} // namespace heddle::runtime
