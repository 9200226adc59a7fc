#include "runtime/tensor/FileFormats.h"

namespace heddle::runtime {
namespace {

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

std::string listNames(const std::vector<std::string> &names) {
  constexpr std::size_t longest = 400;
  std::string list;
  for (const std::string &name : names) {
    if (list.size() > longest)
      return concat(list, ", ... (", names.size(), " in all)");
    list += (list.empty() ? "" : ", ") + excerpt(name);
  }
  return list;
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

HostTensor readElements(ByteSource &file, const FileType &type, const Shape &shape,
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
    throw BadFile("it is cut short in its data");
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

std::string chooseTensor(const std::vector<std::string> &names,
                         const std::optional<std::string> &wanted) {
  if (names.empty())
    throw BadFile("it holds no tensor");
  if (!wanted && names.size() > 1)
    throw BadFile("it holds several tensors, so add ':NAME' to its path, with one of: ",
                  listNames(names));
  if (wanted && std::ranges::count(names, *wanted) == 0)
    throw BadFile("it has no tensor '", *wanted, "', only: ", listNames(names));
  return wanted.value_or(names.front());
}

} // namespace heddle::runtime
