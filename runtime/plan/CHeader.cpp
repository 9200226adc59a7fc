#include "runtime/plan/CHeader.h"

#include "runtime/plan/CText.h"
#include "runtime/plan/Message.h"

namespace heddle::plan {
namespace {

std::string refusal(std::string_view message) {
  return concat("return heddle2_refuse(why, ", c::stringLiteral(message), ");");
}

std::string refuseIf(std::string_view condition, const auto &...message) {
  return concat("if (", condition, ") ", refusal(concat(message...)));
}

std::string print(const c::Block &block) {
  return block.print(refusal("a size or a stride is too large"));
}

/// Names get a prefix, since a user's may be a keyword or a macro, and a size may share a tensor's.
std::string fieldOf(const Parameter &parameter) {
  return (parameter.isOutput ? "out_" : "in_") + c::identifier(parameter.name);
}
std::string sizeField(std::string_view size) { return "size_" + c::identifier(size); }
std::string stridesField(const Parameter &tensor) {
  return "strides_" + c::identifier(tensor.name);
}

std::string_view cTypeOf(const Parameter &parameter) {
  if (!parameter.isScalar())
    return "CUdeviceptr";
  return isFloat(parameter.type) ? "double" : "int64_t";
}

/// Gives the value that the JIT would pass: rounded once, from the `double`, to the declared type.
std::string roundedValueOf(const Parameter &scalar) {
  std::string field = "a->" + fieldOf(scalar);
  if (scalar.type == DType::f64 || scalar.type == DType::f32)
    return (scalar.type == DType::f32 ? "(float)" : "") + field;
  FloatLimits limits = floatLimits(scalar.type);
  return concat("heddle2_round(", field, ", ", limits.fractionBits, ", ", limits.leastExponent,
                ", ", c::numberLiteral(limits.largest), ", ", storageBits(scalar.type) == 8, ")");
}

class HeaderWriter {
public:
  HeaderWriter(const std::vector<HeaderCode> &codes, std::string_view prefix)
      : codes(codes), fixed(codes.front().plan.fixed), signature(codes.front().plan.signature),
        prefix(c::identifier(prefix)), inputs(variablesOf(signature)) {
    inputs.push_back(workspaceAddress().str());
    for (const HeaderCode &code : codes) {
      archs += (archs.empty() ? "" : ", ") + code.plan.arch;
      for (const Variant &variant : code.plan.variants) {
        variants.push_back(&variant);
        launchCount += variant.launches.size();
      }
    }
  }

  std::string write(const std::map<std::string, std::string> &about) {
    std::string heading =
        concat("/* The kernel ", c::commentText(signature.name), ", compiled by Heddle for ",
               c::commentText(archs), ". Link with the CUDA driver.\n");
    for (const auto &[key, value] : about)
      heading += " * " + c::commentText(concat(key, ": ", value)) + "\n";
    out << c::supportCode() << "\n";
    if (auto found = about.find("configuration"); found != about.end())
      out << "#define " << prefix << "_configuration " << c::stringLiteral(found->second) << "\n\n";
    writeTypes();
    writeDefaults();
    writeTables();
    writeBinding();
    writeInterface();
    // Two builds of one kernel must clash in a file, or the second would silently be the first.
    std::string body = out.str();
    std::string guard = concat("HEDDLE_", prefix, "_", std::hex, std::hash<std::string>()(body));
    // The users' linters have no say in it. The marks are split, or they would apply to this file.
    return concat(heading, " */\n#ifndef ", guard, "\n#define ", guard, "\n/* NO",
                  "LINTBEGIN */\n\n", body, "/* NO", "LINTEND */\n#endif\n");
  }

private:
  /// Writes text in which `@` stands for the prefix. It must hold nothing that a user wrote.
  void writeFixed(std::string_view text) {
    for (char c : text)
      c == '@' ? out << prefix : out << c;
  }

  std::size_t slotOf(const Expr &variable) const {
    return std::ranges::find(inputs, variable.str()) - inputs.begin();
  }

  void writeTypes() {
    writeFixed("/* Start from @_defaults(). Null strides mean row-major. */\ntypedef struct {\n");
    for (const std::string &size : signature.sizes)
      out << "  int64_t " << sizeField(size) << ";\n";
    for (const Parameter &parameter : signature.parameters) {
      out << "  " << cTypeOf(parameter) << " " << fieldOf(parameter) << "; /* "
          << c::commentText(declarationOf(parameter)) << " */\n";
      if (!parameter.shape.empty())
        out << "  const int64_t *" << stridesField(parameter) << ";\n";
    }
    writeFixed(concat("} @_arguments;\n\ntypedef struct {\n  heddle2_code *code;\n  int target;\n",
                      "  heddle2_function functions[", launchCount + 1, "];\n} @_kernel;\n\n"));
  }

  void writeDefaults() {
    writeFixed("/* With what was compiled in, and the scalars' defaults; all else is zero. */\n"
               "static inline @_arguments @_defaults(void) {\n"
               "  @_arguments a;\n  memset(&a, 0, sizeof a);\n");
    for (const Parameter &parameter : signature.parameters)
      if (parameter.defaultValue && !fixed.contains(parameter.name))
        out << "  a." << fieldOf(parameter) << " = " << c::numberLiteral(*parameter.defaultValue)
            << ";\n";
    for (const auto &[name, value] : fixed) {
      bool isSize = std::ranges::count(signature.sizes, name) > 0;
      out << "  a." << (isSize ? sizeField(name) : fieldOf({name})) << " = "
          << c::numberLiteral(value) << ";\n";
    }
    out << "  return a;\n}\n\n";
  }

  void writeTables() {
    std::string cubins, texts;
    std::size_t launch = 0;
    std::ostringstream launches;
    for (std::size_t target = 0; target < codes.size(); ++target) {
      std::size_t first = launch;
      for (const Variant &variant : codes[target].plan.variants)
        for (const Launch &each : variant.launches) {
          ++launch;
          launches << "  {" << c::stringLiteral(each.entry) << ", " << each.blocksPerCluster << ", "
                   << each.threadsPerBlock << ", " << each.sharedBytes << ", " << each.isPersistent
                   << ", " << each.overlapsPrevious << "},\n";
        }
      auto add = [&](std::string &rows, std::string_view kind, std::string_view image) {
        std::string name = concat(prefix, kind, target);
        out << "static const uint64_t " << name << "[] = " << c::wordList(image) << ";\n\n";
        rows += concat("  {", name, ", ", target, ", ", first, ", ", launch - first, "},\n");
      };
      if (!codes[target].cubin.empty())
        add(cubins, "_cubin", codes[target].cubin);
      add(texts, "_ptx", codes[target].ptx);
    }
    out << "static const heddle2_image " << prefix << "_images[] = {\n"
        << cubins << texts << "  {NULL, 0, 0, 0},\n};\n\n"
        << "static const heddle2_launch " << prefix << "_launches[] = {\n"
        << launches.str() << "  {NULL, 0, 0, 0, 0, 0},\n};\n\n";
  }

  std::size_t numberOf(const Variant &variant) const {
    return std::ranges::find(variants, &variant) - variants.begin();
  }

  c::Block readNumbers() const {
    c::Block block(inputs);
    for (const std::string &size : signature.sizes) {
      std::string slot = block.valueOf(Expr::variable(size));
      block.add(slot + " = a->" + sizeField(size) + ";");
      block.add(refuseIf(slot + " < 0", "the size ", size, " is negative"));
    }
    for (const Parameter &parameter : signature.parameters) {
      if (!parameter.isScalar() || isFloat(parameter.type))
        continue;
      std::string slot = block.valueOf(Expr::variable(parameter.name));
      auto [lowest, highest] = integerRange(parameter.type);
      block.add(slot + " = a->" + fieldOf(parameter) + ";");
      block.add(refuseIf(
          concat(slot, " < ", block.valueOf(lowest), " || ", slot, " > ", block.valueOf(highest)),
          "'", parameter.name, "' does not fit ", nameOf(parameter.type)));
    }
    for (const auto &[name, value] : fixed)
      block.add(refuseIf(block.valueOf(Expr::variable(name)) + " != " + block.valueOf(value), name,
                         " was compiled in as ", value));
    return block;
  }

  c::Block readTensor(std::size_t position) const {
    const Parameter &tensor = signature.parameters[position];
    c::Block block(inputs);
    std::string shape;
    for (const Expr &extent : tensor.shape) {
      std::string value = block.valueOf(extent);
      shape += value + ", ";
      if (!extent.constant() || *extent.constant() < 0 || *extent.constant() >= dimensionLimit)
        block.add(refuseIf(concat(value, " < 0 || ", value, " >= ", dimensionLimit),
                           "the dimension ", extent, " of '", tensor.name,
                           "' must be at least 0 and below 2^31"));
    }
    bool countsBytes = tensor.isSparse || isPacked(tensor.type);
    int width = std::max(1, storageBits(tensor.type) / 8);
    std::size_t slot = slotOf(addressOf(tensor.name));
    block.add("const heddle2_wide shape[] = {" + shape + "0};");
    block.add(concat("in[", slot, "] = a->", fieldOf(tensor), ";"));
    if (width > 1)
      block.add(refuseIf(concat("in[", slot, "] % ", width, " != 0"), "the address of '",
                         tensor.name, "' is no multiple of its elements' size"));
    block.add(refuseIf(concat("!heddle2_settle(in + ", slot, ", ", tensor.shape.size(), ", shape, ",
                              tensor.shape.empty() ? "NULL" : "a->" + stridesField(tensor), ", ",
                              countsBytes ? 1 : width, ", ",
                              countsBytes ? block.valueOf(rowBytesOf(tensor)) : "-1", ", ",
                              tensor.isOutput, ", ranges + ", position, ")"),
                       "'", tensor.name, "' is too large, or has strides that ",
                       tensor.isOutput ? "repeat an element" : "its type does not allow"));
    return block;
  }

  c::Block chooseVariant(const Plan &plan) const {
    c::Block block(inputs);
    for (const Requirement &requirement : signature.requirements)
      block.add(refuseIf(block.valueOf(requirement.holds) + " == 0", requirement.message));
    for (const Variant &variant : plan.variants) {
      std::string condition = "1";
      for (const Expr &guard : variant.guards) {
        std::string value = block.valueOf(guard);
        if (&variant == &plan.variants.back())
          block.add(
              refuseIf(value + " == 0", "this call needs other code, since it fails ", guard));
        else
          condition += " && " + value + " != 0";
      }
      std::string bytes = block.valueOf(variant.workspaceBytes);
      block.add(concat("if (", condition, ") {"));
      block.add("  " + refuseIf(bytes + " > INT64_MAX", "the workspace would be too large"));
      block.add(concat("  *variant = ", numberOf(variant), ";"));
      block.add(concat("  *bytes = (size_t)", bytes, ";"));
      block.add("  return CUDA_SUCCESS;");
      block.add("}");
    }
    return block;
  }

  void writeBinding() {
    writeFixed("static inline CUresult @_bind(const @_arguments *a, int target, heddle2_wide *in, "
               "heddle2_range *ranges,\n    int *variant, size_t *bytes, const char **why) {\n");
    out << print(readNumbers());
    for (std::size_t i = 0; i < signature.parameters.size(); ++i)
      if (!signature.parameters[i].isScalar())
        out << print(readTensor(i));
    for (std::size_t target = 0; target < codes.size(); ++target)
      out << "  if (target == " << target << ")\n" << print(chooseVariant(codes[target].plan));
    out << "  " << refusal("no code serves this call") << "\n}\n\n";
  }

  /// Declares a variable, and returns its address.
  std::string declare(c::Block &block, const Argument &argument, const std::string &name,
                      const std::string &clusters) const {
    if (std::holds_alternative<StepArgument>(argument))
      return "&step";
    if (const auto *integer = std::get_if<IntegerArgument>(&argument)) {
      std::string type = concat("uint", integer->bits, "_t");
      block.add(concat(type, " ", name, " = (", type, ")", block.valueOf(integer->value), ";"));
    } else if (const auto *real = std::get_if<RealArgument>(&argument)) {
      const Parameter &scalar = *signature.find(real->scalar);
      block.add(concat(scalar.type == DType::f64 ? "double " : "float ", name, " = ",
                       roundedValueOf(scalar), ";"));
    } else {
      const auto &map = std::get<TensorMapArgument>(argument);
      std::string rows;
      for (std::size_t d = 0; d < map.shape.size(); ++d) {
        rows += "{" + block.valueOf(map.shape[d]);
        rows += concat(", ", map.box[d], ", ",
                       map.elementStrides.empty() ? 1 : map.elementStrides[d], ", ",
                       d < map.strideBytes.size() ? block.valueOf(map.strideBytes[d]) : "0", "}, ");
      }
      block.add(concat("heddle2_map ", name, ";"));
      block.add(concat("const heddle2_wide ", name, "_sizes[][4] = {", rows, "};"));
      block.add(concat("if (", clusters, " > 0) HEDDLE2_TRY(heddle2_report(why, heddle2_encode(&",
                       name, ", ", block.valueOf(map.address), ", ", map.shape.size(), ", ", name,
                       "_sizes, CU_TENSOR_MAP_DATA_TYPE_", map.elementBytes == 4 ? "FLOAT" : "UINT",
                       8 * map.elementBytes, ", CU_TENSOR_MAP_SWIZZLE_",
                       map.swizzleBytes == 0 ? "NONE" : concat(map.swizzleBytes, "B"), ")));"));
    }
    return "&" + name;
  }

  /// Everything is computed and checked before the first launch.
  c::Block launchVariant(const Variant &variant, std::size_t firstLaunch) const {
    c::Block block(inputs);
    std::vector<std::string> launches;
    block.add("uint64_t step = 0; (void)step;");
    for (const Launch &launch : variant.launches) {
      std::size_t number = firstLaunch + launches.size();
      std::string clusters = block.valueOf(launch.clusters), pointers;
      if (!launch.isPersistent)
        block.add(refuseIf(concat(clusters, " > ", INT32_MAX / launch.blocksPerCluster),
                           "the grid would have 2^31 blocks or more"));
      for (std::size_t i = 0; i < launch.arguments.size(); ++i)
        pointers +=
            declare(block, launch.arguments[i], concat("p", number, "_", i), clusters) + ", ";
      block.add(concat("void *p", number, "[] = {", pointers, "NULL};"));
      std::string loop = launch.repeats == 1 || launch.isInterleaved
                             ? ""
                             : concat("for (step = 0; (heddle2_wide)step < ",
                                      block.valueOf(launch.repeats), "; ++step) { ");
      bool endsLoop =
          launch.repeats != 1 && variant.endOfLoop(launches.size()) == launches.size() + 1;
      launches.push_back(concat(loop, "HEDDLE2_TRY(heddle2_report(why, heddle2_enqueue(", prefix,
                                "_launches + ", number, ", kernel->functions + ", number, ", ",
                                clusters, ", p", number, ", stream)));",
                                endsLoop ? " } step = 0;" : ""));
    }
    for (std::string &launch : launches)
      block.add(std::move(launch));
    return block;
  }

  void writeAddressChecks() {
    const std::vector<Parameter> &parameters = signature.parameters;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].isScalar())
        continue;
      out << "  "
          << refuseIf(concat("a->", fieldOf(parameters[i]), " == 0 && ranges[", i,
                             "].first < ranges[", i, "].end"),
                      "'", parameters[i].name, "' is a null pointer")
          << "\n";
      for (std::size_t j = 0; j < i && parameters[i].isOutput; ++j)
        if (!parameters[j].isScalar())
          out << "  "
              << refuseIf(concat("heddle2_overlap(ranges[", i, "], ranges[", j, "])",
                                 unlessInPlace(parameters[j], parameters[i])),
                          "the output '", parameters[i].name, "' overlaps '", parameters[j].name,
                          "'")
              << "\n";
    }
  }

  /// What excuses an overlap: that the two are one view, and the chosen variant allows it.
  std::string unlessInPlace(const Parameter &input, const Parameter &output) const {
    std::string allows;
    for (const Variant *variant : variants)
      if (std::ranges::count(variant->inPlace, InPlace{input.name, output.name}))
        allows += concat(allows.empty() ? "" : " || ", "variant == ", numberOf(*variant));
    if (allows.empty())
      return "";
    // A tensor's strides follow its address, and a variant lists only pairs of one shape.
    return concat(" && !((", allows, ") && !memcmp(in + ", slotOf(addressOf(input.name)), ", in + ",
                  slotOf(addressOf(output.name)), ", ", 1 + output.shape.size(), " * sizeof *in))");
  }

  void writeInterface() {
    std::string locals =
        concat("  heddle2_wide in[", inputs.size(), "] = {0};\n", "  heddle2_range ranges[",
               signature.parameters.size(), "];\n", "  int variant = 0;\n");
    writeFixed(concat(
        R"(/* Loads the code in the current context. CUDA_ERROR_NO_BINARY_FOR_GPU says that none fits. */
static inline CUresult @_load(@_kernel *kernel) {
  return heddle2_choose(&kernel->code, &kernel->target, @_images, @_launches, kernel->functions);
}

/* A graph that has captured a launch keeps the code loaded, and may still be replayed. */
static inline void @_unload(@_kernel *kernel) {
  heddle2_unload(kernel->code);
  kernel->code = NULL;
}

/* Needs no driver. Addresses that are still 0 are taken to be well aligned. If this or a launch
 * fails and `why` is not null, `*why` is set to a message that is never freed. */
static inline CUresult @_workspace_bytes(const @_arguments *a, size_t *bytes, const char **why) {
)",
        locals, R"(  int target;
  size_t needed = 0;
  for (*bytes = 0, target = 0; target < )",
        codes.size(), R"(; ++target) {
    HEDDLE2_TRY(@_bind(a, target, in, ranges, &variant, &needed, why));
    if (needed > *bytes) *bytes = needed;
  }
  return CUDA_SUCCESS;
}

/* Checks the call, then enqueues it. Any thread may do so, with the kernel's context current. */
static inline CUresult @_launch(const @_kernel *kernel, const @_arguments *a,
    CUdeviceptr workspace, size_t workspace_bytes, CUstream stream, const char **why) {
)",
        locals, R"(  size_t bytes = 0;
  if (!kernel->code) )",
        refusal("the kernel is not loaded; it was compiled for " + archs), R"(
  HEDDLE2_TRY(@_bind(a, kernel->target, in, ranges, &variant, &bytes, why));
  if (bytes > 0 && (workspace == 0 || workspace_bytes < bytes))
    return heddle2_refuse(why, "the workspace is smaller than @_workspace_bytes gives");
)"));
    out << "  "
        << refuseIf(concat("bytes > 0 && workspace % ", workspaceAlignment, " != 0"),
                    "the workspace is not aligned to ", workspaceAlignment, " bytes")
        << "\n  in[" << slotOf(workspaceAddress()) << "] = bytes > 0 ? workspace : 0;\n";
    writeAddressChecks();
    out << "  HEDDLE2_TRY(heddle2_report(why, heddle2_use(kernel->code, stream)));\n";
    std::size_t firstLaunch = 0;
    for (const Variant *variant : variants) {
      out << "  if (variant == " << numberOf(*variant) << ")\n"
          << print(launchVariant(*variant, firstLaunch));
      firstLaunch += variant->launches.size();
    }
    out << "  return CUDA_SUCCESS;\n}\n\n";
  }

  const std::vector<HeaderCode> &codes;
  const decltype(Plan::fixed) &fixed;
  const Signature &signature;
  std::string prefix, archs;
  /// Those of all targets.
  std::vector<const Variant *> variants;
  std::vector<std::string> inputs;
  std::size_t launchCount = 0;
  std::ostringstream out;
};

} // namespace

std::string writeCHeader(const std::vector<HeaderCode> &codes,
                         const std::map<std::string, std::string> &about, std::string_view prefix) {
  for (const HeaderCode &code : codes)
    checkWellFormed(code.plan);
  if (prefix.empty())
    prefix = codes.front().plan.signature.name;
  if (prefix.empty() || (prefix[0] >= '0' && prefix[0] <= '9'))
    fail("'", prefix, "' cannot start the names of a C header");
  return HeaderWriter(codes, prefix).write(about);
}

} // namespace heddle::plan
