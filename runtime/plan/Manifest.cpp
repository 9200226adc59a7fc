#include "runtime/plan/Manifest.h"

#include "runtime/plan/Json.h"

#include <cmath>

namespace heddle::plan {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view formatName = "heddle-manifest";

// Each type lists its fields once, in `fields`, which serves both `Writer` and `Reader`.

void fields(auto &field, Parameter &parameter) {
  field("name", parameter.name);
  field("type", parameter.type);
  field("shape", parameter.shape);
  field("output", parameter.isOutput);
  field("sparse", parameter.isSparse);
  field("default", parameter.defaultValue);
}

void fields(auto &field, Requirement &requirement) {
  field("holds", requirement.holds);
  field("message", requirement.message);
}

void fields(auto &field, IntegerArgument &argument) {
  field("value", argument.value);
  field("bits", argument.bits);
}

void fields(auto &field, RealArgument &argument) { field("scalar", argument.scalar); }

void fields(auto &field, TensorMapArgument &map) {
  field("address", map.address);
  field("element_bytes", map.elementBytes);
  field("shape", map.shape);
  field("stride_bytes", map.strideBytes);
  field("box", map.box);
  field("element_strides", map.elementStrides);
  field("swizzle_bytes", map.swizzleBytes);
}

void fields(auto &, StepArgument &) {}

/// In the order of `Argument`'s alternatives.
constexpr std::array<std::string_view, 4> argumentKinds = {"integer", "real", "tensor_map", "step"};
static_assert(argumentKinds.size() == std::variant_size_v<Argument>);

void fields(auto &field, Launch &launch) {
  field("entry", launch.entry);
  field("clusters", launch.clusters);
  field("repeats", launch.repeats);
  field.optional("interleaved", launch.isInterleaved);
  field("persistent", launch.isPersistent);
  field("blocks_per_cluster", launch.blocksPerCluster);
  field("threads_per_block", launch.threadsPerBlock);
  field("shared_bytes", launch.sharedBytes);
  field("overlaps_previous", launch.overlapsPrevious);
  field("arguments", launch.arguments);
}

void fields(auto &field, InPlace &pair) {
  field("input", pair.input);
  field("output", pair.output);
}

void fields(auto &field, Variant &variant) {
  field("guards", variant.guards);
  field("preferences", variant.preferences);
  field("workspace_bytes", variant.workspaceBytes);
  field("launches", variant.launches);
  field.optional("in_place", variant.inPlace);
}

void fields(auto &field, Plan &plan) {
  field("kernel", plan.signature.name);
  field("arch", plan.arch);
  field("parameters", plan.signature.parameters);
  field("sizes", plan.signature.sizes);
  field("requirements", plan.signature.requirements);
  field("fixed", plan.fixed);
  field("variants", plan.variants);
}

template <typename Value>
concept Plain = std::integral<Value> || std::same_as<Value, std::string>;

struct Writer {
  void operator()(const char *name, auto &value) { object[name] = write(value); }
  /// A field that is left out where it is false or empty.
  template <typename Value>
  void optional(const char *name, Value &value) {
    if (value != Value())
      object[name] = write(value);
  }

  static Json write(Plain auto &value) { return value; }
  static Json write(Bindings &values) { return values; }
  static Json write(DType type) { return nameOf(type); }
  static Json write(Expr &expr) {
    return expr.constant() ? Json(*expr.constant()) : Json(expr.str());
  }

  static Json write(std::optional<Number> &number) {
    if (!number)
      return nullptr;
    // JSON has no number for these.
    if (const double *real = std::get_if<double>(&*number); real && !std::isfinite(*real))
      return std::isnan(*real) ? "nan" : *real > 0 ? "inf" : "-inf";
    return std::visit([](auto value) { return Json(value); }, *number);
  }

  static Json write(Argument &argument) {
    Writer writer{{{"kind", argumentKinds[argument.index()]}}};
    std::visit([&](auto &kind) { fields(writer, kind); }, argument);
    return writer.object;
  }

  template <typename Element>
  static Json write(std::vector<Element> &elements) {
    Json list = Json::array();
    for (Element &element : elements)
      list.push_back(write(element));
    return list;
  }

  static Json write(auto &record) {
    Writer writer;
    fields(writer, record);
    return writer.object;
  }

  Json object = Json::object();
};

struct Reader {
  void operator()(const char *name, auto &value) const { read(object.at(name), value); }
  void optional(const char *name, auto &value) const {
    if (object.contains(name))
      read(object.at(name), value);
  }

  static void read(const Json &json, std::string &text) { json.get_to(text); }
  static void read(const Json &json, bool &flag) { json.get_to(flag); }

  template <std::signed_integral Integer>
  static void read(const Json &json, Integer &value) {
    json.get_to(value);
    if (!json.is_number_integer() || std::to_string(value) != json.dump())
      fail(json.dump(), " is no integer in range");
  }

  static void read(const Json &json, Bindings &values) {
    for (const auto &[name, value] : json.get_ref<const Json::object_t &>())
      read(value, values[name]);
  }

  static void read(const Json &json, DType &type) {
    std::optional<DType> parsed = parseDType(json.get<std::string>());
    if (!parsed)
      fail(json.dump(), " is no type");
    type = *parsed;
  }

  static void read(const Json &json, Expr &expr) {
    expr = Expr::parse(json.is_string() ? json.get<std::string>() : json.dump());
  }

  static void read(const Json &json, std::optional<Number> &number) {
    if (json.is_number_integer())
      read(json, std::get<std::int64_t>(number.emplace()));
    else if (json == "nan" || json == "inf" || json == "-inf")
      number = std::stod(json.get<std::string>());
    else if (!json.is_null())
      number = json.get<double>();
  }

  static void read(const Json &json, Argument &argument) {
    const std::array<Argument, 4> blanks = {IntegerArgument{}, RealArgument{}, TensorMapArgument{},
                                            StepArgument{}};
    auto kind = std::ranges::find(argumentKinds, json.at("kind").get<std::string>());
    if (kind == argumentKinds.end())
      fail(json.at("kind").dump(), " is no kind of argument");
    argument = blanks[kind - argumentKinds.begin()];
    std::visit([&](auto &record) { read(json, record); }, argument);
  }

  template <typename Element>
  static void read(const Json &json, std::vector<Element> &elements) {
    for (const Json &element : json.get_ref<const Json::array_t &>())
      read(element, elements.emplace_back());
  }

  static void read(const Json &json, auto &record) {
    Reader reader{json};
    fields(reader, record);
  }

  const Json &object;
};

} // namespace

std::string writeManifest(const Plan &plan, const std::map<std::string, std::string> &about) {
  // A host that knows only version 1 can launch any plan that needs no more.
  bool interleaves = std::ranges::any_of(plan.variants, [](const Variant &variant) {
    return std::ranges::any_of(variant.launches, &Launch::isInterleaved);
  });
  Writer writer{{{"format", formatName}, {"version", interleaves ? 2 : 1}, {"about", about}}};
  Plan copy = plan;
  fields(writer, copy);
  return writer.object.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Plan readManifest(std::string_view json) {
  int version = 0;
  try {
    Json parsed = parseShallowJson<Json>(json);
    if (parsed.at("format").get<std::string>() != formatName)
      fail("its format is not ", formatName);
    Reader::read(parsed.at("version"), version);
    if (version <= manifestVersion) {
      Plan plan;
      Reader::read(parsed, plan);
      checkWellFormed(plan);
      return plan;
    }
  } catch (const Json::exception &fault) {
    fail("the manifest is damaged: ", messageOf(fault));
  } catch (const Error &fault) {
    fail("the manifest is damaged: ", fault.what());
  }
  fail("the manifest has version ", version, ", and this release reads up to ", manifestVersion,
       "; use a newer Heddle");
}

} // namespace heddle::plan
