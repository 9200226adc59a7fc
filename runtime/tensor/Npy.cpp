/// NumPy's format: a magic string, a version, the length of a header, the header as a Python
/// dictionary, and the elements.

#include "runtime/tensor/FileFormats.h"

#include <charconv>
#include <cstring>

namespace heddle::runtime {
namespace {

constexpr std::uint32_t headerLimit = 1 << 20;

struct Header {
  std::string descr;
  /// The name of the only field, if the elements are records.
  std::string field;
  bool isColumnMajor = false;
  Shape shape;
};

class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : rest(text) {}

  Header parse() {
    Header header;
    std::set<std::string> missing = {"descr", "fortran_order", "shape"};
    expect("{");
    list("}", [&] {
      std::string key = string();
      if (missing.erase(key) == 0)
        throw BadFile("its header has an unknown or repeated key '", excerpt(key), "'");
      expect(":");
      if (key == "descr")
        descr(header);
      else if (key == "fortran_order")
        header.isColumnMajor = boolean();
      else
        header.shape = shape();
    });
    if (!missing.empty())
      throw BadFile("its header lacks '", *missing.begin(), "'");
    return header;
  }

private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    throw BadFile("its header is damaged: expected ", wanted, " at '", excerpt(rest), "'");
  }

  bool accept(std::string_view token) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
    if (!rest.starts_with(token))
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token))
      refuse(concat("'", token, "'"));
  }

  template <typename Item>
  void list(std::string_view close, Item item) {
    while (!accept(close)) {
      item();
      if (!accept(","))
        return expect(close);
    }
  }

  std::string string() {
    accept("u"); // Python 2 wrote this, and the `L` of a long integer.
    std::size_t length = accept("'")    ? rest.find('\'')
                         : accept("\"") ? rest.find('"')
                                        : std::string::npos;
    if (length == std::string::npos)
      refuse("a string");
    std::string text(rest.substr(0, length));
    rest.remove_prefix(length + 1);
    return text;
  }

  bool boolean() {
    if (accept("True"))
      return true;
    expect("False");
    return false;
  }

  Shape shape() {
    Shape extents;
    expect("(");
    list(")", [&] {
      std::int64_t extent = 0;
      auto [end, fault] = std::from_chars(rest.data(), rest.data() + rest.size(), extent);
      if (fault != std::errc() || extent < 0)
        refuse("a size");
      rest.remove_prefix(end - rest.data());
      accept("L");
      extents.push_back(extent);
    });
    return extents;
  }

  void descr(Header &header) {
    if (!accept("[")) {
      header.descr = string();
      return;
    }
    expect("(");
    header.field = string();
    expect(",");
    header.descr = string();
    if (header.field.empty() || !accept(")") || !accept("]"))
      throw BadFile("it holds records, not plain numbers; save one field of the array");
  }

  std::string_view rest;
};

/// NumPy saves most types of ml_dtypes as raw bytes, of which it records only the width.
DType settleRawType(std::string_view descr, std::optional<DType> declared) {
  bool isWide = descr.ends_with('2');
  // ml_dtypes marks a byte order, as NumPy's own raw type does not, and calls float8_e5m2 "f1".
  // So "<V1" is one of its other types.
  bool fits = isWide ? declared == DType::bf16
                     : declared == DType::e4m3 || declared == DType::i4 || declared == DType::u4 ||
                           (declared == DType::e5m2 && descr == "|V1");
  if (fits)
    return *declared;
  throw BadFile("its elements, of type '", descr, "', are raw bytes, as NumPy saves ",
                isWide ? "bfloat16" : "float8_e4m3fn, int4 and uint4",
                ", and are read only where the type is declared as ",
                isWide ? "bf16" : "e4m3, i4 or u4",
                declared ? concat(", not ", nameOf(*declared)) : "",
                "; save the array as float32 or another plain type");
}

FileType typeOf(std::string_view descr, std::optional<DType> declared) {
  std::string_view code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  auto found = std::ranges::find(fileTypes(), code == "?" ? "b1" : code, &FileType::npy);
  if (!code.empty() && found != fileTypes().end())
    return *found;
  if (code == "f1")
    return {.type = DType::e5m2};
  if (code == "V1" || code == "V2")
    return {.type = settleRawType(excerpt(descr), declared)};
  std::string_view kind = code.starts_with('O')   ? "pickled Python objects"
                          : code.starts_with('c') ? "complex numbers"
                          : code.starts_with('V') ? "raw bytes"
                          : code.starts_with('U') || code.starts_with('S') ? "text"
                                                                           : "not supported";
  throw BadFile("its elements, of type '", excerpt(descr), "', are ", kind,
                "; save the array as float32 or another plain type");
}

/// ml_dtypes gives each 4-bit integer a byte, whose high half is zeros or a copy of the sign.
HostTensor packNibbles(const HostTensor &bytes, DType type) {
  HostTensor packed(type, bytes.shape());
  for (std::int64_t i = 0; i < bytes.size(); ++i) {
    std::uint64_t byte = bytes.getBits(i);
    if (byte > 0xf && (type == DType::u4 || byte < 0xf8))
      throw BadFile("its elements are raw bytes, and number ", i, " is no ", nameOf(type));
    packed.setBits(i, byte);
  }
  return packed;
}

HostTensor reverseDimensions(const HostTensor &tensor) {
  Dims dense = Storage(tensor.type()).denseStrides(tensor.shape());
  TensorView view = tensor.view();
  view.shape = Shape(tensor.shape().rbegin(), tensor.shape().rend());
  view.strides = Shape(std::reverse_iterator(dense.end()), std::reverse_iterator(dense.begin()));
  return HostTensor::copyOf(view);
}

} // namespace

StoredTensor readNpy(ByteSource &file, std::string_view start, std::optional<DType> declared) {
  auto readHeaderBytes = [&](std::size_t count) {
    std::string bytes = file.read(count);
    if (start.size() < 8 || bytes.size() < count)
      throw BadFile("it is cut short in its header");
    return bytes;
  };
  std::string lengthBytes = readHeaderBytes(2);
  int version = static_cast<unsigned char>(start[npyMagic.size()]);
  if (version < 1 || version > 3)
    throw BadFile("it has version ", version, " of the .npy format, and 1 to 3 are known");
  lengthBytes += readHeaderBytes(version == 1 ? 0 : 2);
  std::uint32_t length = 0;
  std::memcpy(&length, lengthBytes.data(), lengthBytes.size());
  if (length > headerLimit)
    throw BadFile("its header claims ", length, " bytes, and the limit is ", headerLimit);

  Header header = HeaderParser(readHeaderBytes(length)).parse();
  if (header.isColumnMajor)
    std::ranges::reverse(header.shape);
  FileType type = typeOf(header.descr, declared);
  HostTensor tensor = readElements(file, isPacked(type.type) ? FileType{.type = DType::u8} : type,
                                   header.shape, header.descr.starts_with('>'));
  // NumPy lets further arrays follow, and reads the first.
  if (std::string next = file.read(npyMagic.size()); !next.empty() && next != npyMagic)
    throw BadFile("it has more data than its header's shape and type account for");
  if (header.isColumnMajor)
    tensor = reverseDimensions(tensor);
  return {isPacked(type.type) ? packNibbles(tensor, type.type) : std::move(tensor), header.field};
}

std::string npyHeader(const StoredTensor &stored) {
  const auto &[tensor, sparseTag] = stored;
  std::string_view code = std::ranges::find(fileTypes(), tensor.type(), &FileType::type)->npy;
  std::string descr = concat(storageBits(tensor.type()) == 8 ? "'|" : "'<", code, "'");
  if (!sparseTag.empty())
    descr = concat("[('", sparseTag, "', ", descr, ")]");
  std::string shape = describe(tensor.shape());
  std::string header =
      concat("{'descr': ", descr, ", 'fortran_order': False, 'shape': (",
             shape.substr(1, shape.size() - 2), tensor.shape().size() == 1 ? "," : "", "), }");

  // The data starts on a multiple of 64 bytes.
  constexpr std::size_t preambleBytes = 10;
  header.append(63 - (preambleBytes + header.size()) % 64, ' ').push_back('\n');
  std::string versionAndLength = {1, 0, static_cast<char>(header.size()),
                                  static_cast<char>(header.size() >> 8)};
  return concat(npyMagic, versionAndLength, header);
}

} // namespace heddle::runtime
