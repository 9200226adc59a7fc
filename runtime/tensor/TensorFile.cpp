#include "runtime/tensor/TensorFile.h"

#include "runtime/tensor/FileFormats.h"
#include "runtime/tensor/Sparse.h"

#include <nlohmann/json.hpp>

namespace heddle::runtime {
namespace {

constexpr std::string_view sparsePrefix = "heddle-sparse-";

HostTensor expand(const StoredTensor &stored) {
  std::istringstream tag(stored.sparseTag);
  int version = 0;
  std::string typeName;
  Shape shape = stored.tensor.shape();
  if (stored.sparseTag.starts_with(sparsePrefix))
    tag.ignore(sparsePrefix.size()) >> version;
  else
    throw BadFile("it holds records with the field '", excerpt(stored.sparseTag),
                  "', not plain numbers");
  if (version > sparseLayoutVersion)
    throw BadFile("its sparse layout has version ", version, ", and this release reads up to ",
                  sparseLayoutVersion, "; use a newer Heddle");
  if (version < 1 || shape.empty() || stored.tensor.type() != DType::u8 ||
      !(tag >> typeName >> shape.back()) || !parseDType(typeName))
    throw BadFile("the tag of its sparse tensor, '", excerpt(stored.sparseTag), "', is damaged");
  try {
    return expandSparse(stored.tensor.bytes(), *parseDType(typeName), shape);
  } catch (const Error &fault) {
    throw BadFile(fault.what());
  }
}

StoredTensor readAnyFormat(const TensorLocation &location, std::optional<DType> declared) {
  InputFile file(location.path);
  std::string start = file.read(8);
  if (start.empty())
    throw BadFile("the file is empty");
  if (start.starts_with(npyMagic)) {
    if (location.name)
      throw BadFile("it is a .npy file, whose one array has no name; leave out ':", *location.name,
                    "'");
    return readNpy(file, start, declared);
  }
  if (start.starts_with(zipMagic) || start.starts_with(emptyZipMagic))
    return readNpz(file, start, location.name, declared);
  // The length of a safetensors header has zeros for its high bytes.
  if (start.size() == 8 &&
      (start.ends_with(std::string(4, '\0')) || location.kind == FileKind::Safetensors))
    return readSafetensors(file, start, location.name);
  throw BadFile("it is neither a .npy, a .npz nor a .safetensors file: it starts with '",
                excerpt(start), "'");
}

DType nearestFileType(DType type, bool isSafetensors) {
  for (const FileType &known : fileTypes())
    if (known.type == type && (isSafetensors || !known.npy.empty()))
      return type;
  if (isFloat(type))
    return DType::f32;
  return type == DType::i4 ? DType::i8 : type == DType::u4 ? DType::u8 : DType::boolean;
}

void checkName(const TensorLocation &location) {
  if (location.kind == FileKind::Safetensors && location.name == safetensorsMetadataKey)
    fail("cannot write '", location.path, "': no tensor may be called ", *location.name);
  try {
    std::ignore = nlohmann::json(*location.name).dump();
  } catch (const nlohmann::json::exception &) {
    fail("cannot write '", location.path, "': the name '", excerpt(*location.name),
         "' is not UTF-8");
  }
}

/// Calls `use` with the archive that is there to be added to, or with null.
void withOldArchive(const Destination &destination, const std::function<void(InputFile *)> &use) {
  std::optional<InputFile> old;
  if (!destination.isStream && kindOfFile(destination.path) != FileKind::Empty)
    old.emplace(destination.path);
  try {
    use(old ? &*old : nullptr);
  } catch (const BadFile &fault) {
    fail("cannot add a tensor to '", destination.path, "': ", fault.what());
  }
}

void write(NewFile &file, FileKind kind, const StoredTensors &tensors) {
  if (kind == FileKind::Npy) {
    const StoredTensor &only = tensors.begin()->second;
    file.write(npyHeader(only));
    return file.write(asText(only.tensor.bytes()));
  }
  withOldArchive(file.destination, [&](InputFile *old) {
    (kind == FileKind::Zip ? writeNpz : writeSafetensors)(file, old, tensors);
  });
}

} // namespace

TensorLocation::TensorLocation(const std::string &text) : path(text) {
  std::string lower = text + ":";
  for (char &c : lower)
    c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  for (auto [ending, archive] : {std::pair(std::string_view(".npz:"), FileKind::Zip),
                                 {".safetensors:", FileKind::Safetensors}})
    if (std::size_t at = lower.find(ending); at < path.size()) {
      path.resize(at + ending.size() - 1);
      kind = archive;
    }
  if (path.size() + 1 < text.size())
    name = text.substr(path.size() + 1);
}

HostTensor readTensor(const std::string &location, std::optional<DType> declared) {
  TensorLocation parsed(location);
  try {
    StoredTensor stored = readAnyFormat(parsed, declared);
    return stored.sparseTag.empty() ? std::move(stored.tensor) : expand(stored);
  } catch (const BadFile &fault) {
    fail("cannot read '", parsed.path, "': ", fault.what());
  }
}

void TensorOutputs::claim(const std::string &name, const std::string &location) {
  Output output{TensorLocation(location), name, HostTensor()};
  TensorLocation &where = output.location;
  where.name = where.name.value_or(name);
  bool isArchive = where.kind != FileKind::Npy;
  if (isArchive) {
    checkName(where);
    for (const auto &[otherName, other] : outputs) {
      if (other.location.kind != where.kind || placeOf(other.location.path) != placeOf(where.path))
        continue;
      if (other.location.name == where.name)
        fail("'", otherName, "' and '", name, "' would both be written to '", where.path, ":",
             *where.name, "'");
      output.leader = other.leader;
    }
  }
  if (output.leader == name) {
    files.claim(where.path, where.kind, concat("'", name, "'"));
    if (isArchive)
      withOldArchive(Destination(where.path), [&](InputFile *old) {
        if (old)
          (where.kind == FileKind::Zip ? checkNpz : checkSafetensors)(*old);
      });
  }
  outputs.emplace(name, std::move(output));
}

void TensorOutputs::put(const std::string &name, HostTensor tensor) {
  Output &output = outputs.at(name);
  DType type = nearestFileType(tensor.type(), output.location.kind == FileKind::Safetensors);
  output.tensor = type == tensor.type() ? std::move(tensor) : tensor.convertedTo(type, name);
}

void TensorOutputs::putSparse(const std::string &name, const HostTensor &dense) {
  put(name, compressSparse(dense, name));
  outputs.at(name).sparseTag = concat(sparsePrefix, sparseLayoutVersion, " ", nameOf(dense.type()),
                                      " ", dense.shape().back());
}

void TensorOutputs::commit() {
  std::map<std::string, StoredTensors> byLeader;
  for (auto &[name, output] : outputs)
    byLeader[output.leader].emplace(*output.location.name,
                                    StoredTensor{std::move(output.tensor), output.sparseTag});
  for (const auto &[leader, tensors] : byLeader) {
    const TensorLocation &location = outputs.at(leader).location;
    files.put(location.path, [&](NewFile &file) { write(file, location.kind, tensors); });
  }
  files.commit();
}

} // namespace heddle::runtime
