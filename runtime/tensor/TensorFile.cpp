#include "runtime/tensor/TensorFile.h"

#include "runtime/tensor/FileFormats.h"
#include "runtime/tensor/Sparse.h"

namespace heddle::runtime {
namespace {

constexpr std::string_view safetensorsSuffix = ".safetensors", sparsePrefix = "heddle-sparse-";

struct Location {
  explicit Location(const std::string &text) : path(text) {
    if (std::size_t at = text.find(concat(safetensorsSuffix, ":")); at != std::string::npos) {
      path = text.substr(0, at + safetensorsSuffix.size());
      if (path.size() + 1 < text.size())
        name = text.substr(path.size() + 1);
    }
  }

  bool isSafetensors() const { return path.ends_with(safetensorsSuffix); }

  std::string path;
  std::optional<std::string> name;
};

HostTensor widenUnsigned(const HostTensor &raw) {
  bool fits = true;
  for (std::int64_t i = 0; i < raw.size(); ++i)
    fits &= raw.getBits(i) >> 63 == 0;
  HostTensor wide(raw.type() == DType::i16 ? DType::i32
                  : fits                   ? DType::i64
                                           : DType::f64,
                  raw.shape());
  for (std::int64_t i = 0; i < raw.size(); ++i)
    wide.set(i, fits ? Number(static_cast<std::int64_t>(raw.getBits(i)))
                     : Number(static_cast<double>(raw.getBits(i))));
  return wide;
}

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

StoredTensor readAnyFormat(const Location &location) {
  InputFile file(location.path);
  std::string start = file.read(8);
  if (start.empty())
    throw BadFile("the file is empty");
  if (start.starts_with(npyMagic))
    return readNpy(file, start);
  if (start.starts_with("PK\x03\x04"))
    throw BadFile("it is a zip archive, such as .npz or a PyTorch checkpoint; save the tensor "
                  "with numpy.save or safetensors");
  // The length of a safetensors header has zeros for its high bytes.
  if (start.size() == 8 && (start.ends_with(std::string(4, '\0')) || location.isSafetensors()))
    return readSafetensors(file, start, location.name);
  throw BadFile("it is neither a .npy nor a .safetensors file: it starts with '", excerpt(start),
                "'");
}

DType nearestFileType(DType type, bool isSafetensors) {
  for (const FileType &known : fileTypes())
    if (known.type == type && (isSafetensors || !known.npy.empty()))
      return type;
  if (isFloat(type))
    return DType::f32;
  return type == DType::i4 ? DType::i8 : type == DType::u4 ? DType::u8 : DType::boolean;
}

void write(const Location &location, const HostTensor &tensor, std::string_view name,
           std::string_view sparseTag) {
  if (DType type = nearestFileType(tensor.type(), location.isSafetensors()); type != tensor.type())
    write(location, tensor.convertedTo(type, name), name, sparseTag);
  else if (location.isSafetensors())
    writeSafetensors(location.path, location.name.value_or(std::string(name)), tensor, sparseTag);
  else
    writeNpy(location.path, tensor, sparseTag);
}

} // namespace

std::span<const FileType> fileTypes() {
  static constexpr FileType types[] = {
      {"f8", "F64", DType::f64},       {"f4", "F32", DType::f32},
      {"f2", "F16", DType::f16},       {"", "BF16", DType::bf16},
      {"", "F8_E4M3", DType::e4m3},    {"", "F8_E5M2", DType::e5m2},
      {"i8", "I64", DType::i64},       {"i4", "I32", DType::i32},
      {"i2", "I16", DType::i16},       {"i1", "I8", DType::i8},
      {"u1", "U8", DType::u8},         {"b1", "BOOL", DType::boolean},
      {"u8", "U64", DType::i64, true}, {"u4", "U32", DType::i32, true},
      {"u2", "U16", DType::i16, true},
  };
  return types;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::string shown(text.substr(0, longest));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > longest ? shown + "..." : shown;
}

HostTensor readElements(InputFile &file, const FileType &type, const Shape &shape,
                        bool isBigEndian) {
  if (shape.size() > Dims::maxRank)
    throw BadFile("its tensor has ", shape.size(), " dimensions, and the limit is ", Dims::maxRank);
  std::uint64_t needed = 0;
  try {
    Storage(type.type).denseStrides(shape);
    needed = Storage(type.type).denseBytes(shape);
  } catch (const Error &fault) {
    throw BadFile(fault.what());
  }
  std::optional<std::uint64_t> remaining = file.remaining();
  std::string piped = remaining ? "" : file.read(needed);
  if (std::uint64_t present = remaining.value_or(piped.size()); present < needed)
    throw BadFile("it is cut short: the shape ", describe(shape), " needs ", needed,
                  " bytes of data, and there are ", present);

  HostTensor tensor(type.type, shape);
  std::span<std::byte> bytes = tensor.bytes();
  if (!remaining)
    std::ranges::copy(std::as_bytes(std::span(piped)), bytes.begin());
  else if (!file.readInto(bytes))
    throw BadFile("it was cut short while it was being read");
  if (isBigEndian)
    for (std::size_t at = 0, width = storageBits(type.type) / 8; at < bytes.size(); at += width)
      std::ranges::reverse(bytes.subspan(at, width));
  if (type.type == DType::boolean)
    for (std::byte &byte : bytes)
      byte = std::byte{byte != std::byte{}};
  if (type.isWideUnsigned)
    return widenUnsigned(tensor);
  return tensor;
}

HostTensor readTensor(const std::string &location) {
  Location parsed(location);
  try {
    StoredTensor stored = readAnyFormat(parsed);
    return stored.sparseTag.empty() ? std::move(stored.tensor) : expand(stored);
  } catch (const BadFile &fault) {
    fail("cannot read '", parsed.path, "': ", fault.what());
  }
}

void writeTensor(const std::string &location, const HostTensor &tensor, std::string_view name) {
  write(Location(location), tensor, name, "");
}

void writeSparseTensor(const std::string &location, const HostTensor &dense,
                       std::string_view name) {
  HostTensor compressed = compressSparse(dense, name);
  write(Location(location), compressed, name,
        concat(sparsePrefix, sparseLayoutVersion, " ", nameOf(dense.type()), " ",
               dense.shape().back()));
}

} // namespace heddle::runtime
