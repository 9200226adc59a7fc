/// The safetensors format: the length of a header, the header as JSON, and the tensors' bytes.

#include "runtime/plan/Json.h"
#include "runtime/tensor/FileFormats.h"

#include <bit>
#include <cstring>

namespace heddle::runtime {
namespace {

using Json = nlohmann::json;

constexpr std::uint64_t headerLimit = 16 << 20;

struct Entry {
  std::string type;
  Shape shape;
  std::uint64_t begin = 0, end = 0;

  std::uint64_t bytes() const { return end - begin; }
};

struct Header {
  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> metadata;
  /// Where in the file the offsets count from.
  std::uint64_t dataStart = 0;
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

  Header header{.dataStart = sizeof length + length};
  try {
    Json json = parseShallowJson<Json>(text);
    for (const auto &[name, fields] : json.get_ref<const Json::object_t &>()) {
      if (name == safetensorsMetadataKey) {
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

void copyBytes(InputFile &from, NewFile &to, std::uint64_t count) {
  while (count > 0) {
    std::string block = from.read(std::min<std::uint64_t>(count, 1 << 20));
    if (block.empty())
      throw BadFile("it was cut short while it was being read");
    to.write(block);
    count -= block.size();
  }
}

} // namespace

StoredTensor readSafetensors(InputFile &file, std::string_view start,
                             const std::optional<std::string> &name) {
  Header header = readHeader(file, start);
  std::string key = chooseTensor(namesOf(header.entries), name);
  const Entry &entry = header.entries[key];
  auto type = std::ranges::find(fileTypes(), entry.type, &FileType::safetensors);
  if (type == fileTypes().end())
    throw BadFile("'", excerpt(key), "' has the type '", excerpt(entry.type),
                  "', which is not supported");
  long double bytes = storageBits(type->type) / 8.0L;
  for (std::int64_t extent : entry.shape)
    bytes *= extent;
  if (bytes != entry.bytes())
    throw BadFile("'", excerpt(key), "' has ", entry.bytes(), " bytes, which is wrong for ",
                  entry.type, excerpt(describe(entry.shape)));
  if (!file.skip(entry.begin))
    throw BadFile("it is cut short before '", excerpt(key), "'");
  return {readElements(file, *type, entry.shape), header.metadata[sparseKeyOf(key)]};
}

void checkSafetensors(InputFile &file) { readHeader(file, file.read(8)); }

void writeSafetensors(NewFile &file, InputFile *old, const StoredTensors &tensors) {
  Header header = old ? readHeader(*old, old->read(8)) : Header();
  for (const auto &[name, stored] : tensors) {
    const auto &[tensor, sparseTag] = stored;
    auto type = std::ranges::find(fileTypes(), tensor.type(), &FileType::type);
    header.entries[name] = {std::string(type->safetensors), tensor.shape(), 0,
                            tensor.bytes().size()};
    header.metadata.erase(sparseKeyOf(name));
    if (!sparseTag.empty())
      header.metadata[sparseKeyOf(name)] = sparseTag;
  }
  // The format allows no gaps, so this order is what keeps every tensor aligned.
  std::vector<std::string> names = namesOf(header.entries);
  std::ranges::sort(names, std::greater(), [&](const std::string &name) {
    return std::countr_zero(header.entries[name].bytes() | 8);
  });

  Json json = Json::object();
  if (!header.metadata.empty())
    json[safetensorsMetadataKey] = header.metadata;
  std::uint64_t offset = 0;
  for (const std::string &name : names) {
    const Entry &entry = header.entries[name];
    json[name] = {{"dtype", entry.type},
                  {"shape", entry.shape},
                  {"data_offsets", {offset, offset + entry.bytes()}}};
    offset += entry.bytes();
  }
  std::string text = json.dump();
  text.append((8 - text.size() % 8) % 8, ' ');
  std::uint64_t length = text.size();
  if (length > headerLimit)
    throw BadFile("its header would pass the limit of ", headerLimit, " bytes");
  file.write(asText(std::as_bytes(std::span(&length, 1))));
  file.write(text);

  for (const std::string &name : names)
    if (auto fresh = tensors.find(name); fresh != tensors.end()) {
      file.write(asText(fresh->second.tensor.bytes()));
    } else if (const Entry &entry = header.entries[name]; entry.bytes() > 0) {
      old->seek(header.dataStart + entry.begin);
      copyBytes(*old, file, entry.bytes());
    }
}

} // namespace heddle::runtime
