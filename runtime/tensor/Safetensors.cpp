/// The safetensors format: the length of a header, the header as JSON, and the tensors' bytes.

#include "runtime/plan/Json.h"
#include "runtime/tensor/FileFormats.h"

#include <bit>
#include <cstring>

#include <sys/stat.h>

namespace heddle::runtime {
namespace {

using Json = nlohmann::json;

constexpr std::uint64_t headerLimit = 16 << 20;
constexpr std::string_view metadataKey = "__metadata__";

struct Entry {
  std::string type;
  Shape shape;
  std::uint64_t begin = 0, end = 0;
};

struct Header {
  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> metadata;
};

std::string sparseKeyOf(const std::string &name) { return "heddle.sparse:" + name; }

Shape readSizes(const Json &list, const std::string &name) {
  Shape sizes;
  for (const Json &size : list.get_ref<const Json::array_t &>()) {
    if (!size.is_number_unsigned() || size.get<std::int64_t>() < 0)
      throw BadFile("'", excerpt(name), "' has ", excerpt(size.dump()), " for a size or an offset");
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

Header readHeader(InputFile &file, std::string_view start) {
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), start.size());
  if (length > headerLimit)
    throw BadFile("it is no safetensors file: it starts with '", excerpt(start),
                  "', which claims a header past the limit of ", headerLimit, " bytes");
  std::string text = file.read(length);
  if (text.size() < length)
    throw BadFile("it is cut short in its header");

  Header header;
  try {
    Json json = parseShallowJson<Json>(text);
    for (const auto &[name, fields] : json.get_ref<const Json::object_t &>()) {
      if (name == metadataKey) {
        if (!fields.is_null())
          fields.get_to(header.metadata);
        continue;
      }
      Shape offsets = readSizes(fields.at("data_offsets"), name);
      if (offsets.size() != 2 || offsets[0] > offsets[1])
        throw BadFile("'", excerpt(name), "' has offsets that are no range");
      header.entries[name] = {
          fields.at("dtype").get<std::string>(), readSizes(fields.at("shape"), name),
          static_cast<std::uint64_t>(offsets[0]), static_cast<std::uint64_t>(offsets[1])};
    }
  } catch (const Json::exception &fault) {
    throw BadFile("its header is damaged: ", excerpt(messageOf(fault)));
  } catch (const Error &fault) {
    throw BadFile("its header is damaged: ", fault.what());
  }

  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
  for (const auto &[name, entry] : header.entries)
    if (entry.begin < entry.end)
      ranges.emplace_back(entry.begin, entry.end);
  std::ranges::sort(ranges);
  for (std::size_t i = 1; i < ranges.size(); ++i)
    if (ranges[i].first < ranges[i - 1].second)
      throw BadFile("its header is damaged: two tensors overlap");
  if (auto remaining = file.remaining(); remaining && !ranges.empty())
    if (ranges.back().second > *remaining)
      throw BadFile("it is cut short: its tensors need ", ranges.back().second,
                    " bytes of data, and there are ", *remaining);
  return header;
}

std::string listNames(const Header &header) {
  constexpr std::size_t longest = 400;
  std::string names;
  for (const auto &[name, entry] : header.entries) {
    if (names.size() > longest)
      return concat(names, ", ... (", header.entries.size(), " in all)");
    names += (names.empty() ? "" : ", ") + excerpt(name);
  }
  return names;
}

/// What a file holds already, so that writing one tensor loses none of the others.
std::pair<Header, std::string> readExisting(const std::string &path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
    return {};
  try {
    InputFile file(path);
    Header header = readHeader(file, file.read(8));
    return {std::move(header), file.read(UINT64_MAX)};
  } catch (const BadFile &fault) {
    fail("cannot add a tensor to '", path, "': ", fault.what());
  }
}

} // namespace

StoredTensor readSafetensors(InputFile &file, std::string_view start,
                             const std::optional<std::string> &name) {
  Header header = readHeader(file, start);
  if (header.entries.empty())
    throw BadFile("it holds no tensor");
  if (!name && header.entries.size() > 1)
    throw BadFile("it holds several tensors, so add ':NAME' to its path, with one of: ",
                  listNames(header));
  auto found = name ? header.entries.find(*name) : header.entries.begin();
  if (found == header.entries.end())
    throw BadFile("it has no tensor '", *name, "', only: ", listNames(header));

  const auto &[key, entry] = *found;
  auto type = std::ranges::find(fileTypes(), entry.type, &FileType::safetensors);
  if (type == fileTypes().end())
    throw BadFile("'", excerpt(key), "' has the type '", excerpt(entry.type),
                  "', which is not supported");
  long double bytes = storageBits(type->type) / 8.0L;
  for (std::int64_t extent : entry.shape)
    bytes *= extent;
  if (bytes != entry.end - entry.begin)
    throw BadFile("'", excerpt(key), "' has ", entry.end - entry.begin,
                  " bytes, which is wrong for ", entry.type, excerpt(describe(entry.shape)));
  if (!file.skip(entry.begin))
    throw BadFile("it is cut short before '", excerpt(key), "'");
  return {readElements(file, *type, entry.shape), header.metadata[sparseKeyOf(key)]};
}

void writeSafetensors(const std::string &path, const std::string &name, const HostTensor &tensor,
                      std::string_view sparseTag) {
  if (name == metadataKey)
    fail("cannot write '", path, "': no tensor may be called ", metadataKey);
  auto [header, oldData] = readExisting(path);
  header.entries.erase(name);
  header.metadata.erase(sparseKeyOf(name));
  if (!sparseTag.empty())
    header.metadata[sparseKeyOf(name)] = sparseTag;

  struct Piece {
    std::string_view name, type;
    const Shape *shape;
    std::string_view bytes;
  };
  std::vector<Piece> pieces = {
      {name, std::ranges::find(fileTypes(), tensor.type(), &FileType::type)->safetensors,
       &tensor.shape(), asText(tensor.bytes())}};
  for (const auto &[key, entry] : header.entries)
    pieces.push_back({key, entry.type, &entry.shape,
                      std::string_view(oldData).substr(std::min(entry.begin, oldData.size()),
                                                       entry.end - entry.begin)});
  // The format allows no gaps, so this order is what keeps every tensor aligned.
  std::ranges::sort(pieces, std::greater(),
                    [](const Piece &piece) { return std::countr_zero(piece.bytes.size() | 8); });

  Json json = Json::object();
  if (!header.metadata.empty())
    json[metadataKey] = header.metadata;
  std::string data;
  for (const Piece &piece : pieces) {
    json[piece.name] = {{"dtype", piece.type},
                        {"shape", *piece.shape},
                        {"data_offsets", {data.size(), data.size() + piece.bytes.size()}}};
    data += piece.bytes;
  }
  std::string text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append((8 - text.size() % 8) % 8, ' ');
  std::uint64_t length = text.size();
  writeFile(path, {asText(std::as_bytes(std::span(&length, 1))), text, data});
}

} // namespace heddle::runtime
