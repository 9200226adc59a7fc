#include "compiler/frontend/Builtins.h"

#include <algorithm>
#include <span>

namespace heddle::frontend {
namespace {

template <typename Meaning>
using Entry = std::pair<std::string_view, Meaning>;

template <typename Meaning>
std::optional<Meaning> lookUp(std::span<const Entry<Meaning>> table, std::string_view name) {
  for (const auto &[spelling, meaning] : table)
    if (spelling == name)
      return meaning;
  return std::nullopt;
}

template <typename Meaning>
std::string_view spell(std::span<const Entry<Meaning>> table, Meaning meaning) {
  auto found = std::ranges::find(table, meaning, &Entry<Meaning>::second);
  return found == table.end() ? "" : found->first;
}

constexpr Entry<Reducer> reducers[] = {
    {"sum", Reducer::Sum},       {"prod", Reducer::Prod},
    {"mean", Reducer::Mean},     {"max", Reducer::Max},
    {"min", Reducer::Min},       {"argmax", Reducer::ArgMax},
    {"argmin", Reducer::ArgMin}, {"logsumexp", Reducer::LogSumExp},
};

constexpr Entry<Function> functions[] = {
    {"abs", Function::Abs},           {"min", Function::Min},
    {"max", Function::Max},           {"exp", Function::Exp},
    {"exp2", Function::Exp2},         {"log", Function::Log},
    {"log2", Function::Log2},         {"log1p", Function::Log1p},
    {"sqrt", Function::Sqrt},         {"rsqrt", Function::Rsqrt},
    {"sin", Function::Sin},           {"cos", Function::Cos},
    {"tanh", Function::Tanh},         {"erf", Function::Erf},
    {"floor", Function::Floor},       {"ceil", Function::Ceil},
    {"round", Function::Round},       {"isnan", Function::IsNan},
    {"popcount", Function::Popcount}, {"expm1", Function::Expm1},
    {"bits", Function::Bits},         {"from_bits", Function::FromBits},
    {"random", Function::Random},
};

/// Built-ins that yield to a `def` of their name, as the standard `def`s do.
constexpr std::string_view replaceable[] = {"expm1",  "bits", "from_bits",
                                            "random", "rank", "logsumexp"};

constexpr std::string_view standardSource = R"(
def relu(x) = max(x, 0)
def sigmoid(x) = 1 / (1 + exp(-x))
def silu(x) = x / (1 + exp(-x))
def gelu(x) = 0.5 * x * (1 + erf(x * 0.7071067811865476))
def gelu_tanh(x) = 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))
def softplus(x) = max(x, 0) + log1p(exp(min(-x, x)))
)";

/// What NumPy, PyTorch and C call things, and how they are written here.
constexpr Entry<std::string_view> counterparts[] = {
    {"float64", "f64"},       {"double", "f64"},
    {"fp64", "f64"},          {"float32", "f32"},
    {"float", "f32"},         {"fp32", "f32"},
    {"float16", "f16"},       {"half", "f16"},
    {"fp16", "f16"},          {"bfloat16", "bf16"},
    {"fp8", "e4m3"},          {"f8", "e4m3"},
    {"int64", "i64"},         {"long", "i64"},
    {"int32", "i32"},         {"int", "i32"},
    {"int16", "i16"},         {"int8", "i8"},
    {"uint8", "u8"},          {"int4", "i4"},
    {"uint4", "u4"},          {"boolean", "bool"},
    {"pow", "x ** y"},        {"square", "x ** 2"},
    {"maximum", "max(a, b)"}, {"minimum", "min(a, b)"},
    {"clip", "clamp"},        {"ln", "log"},
    {"mod", "a % b"},         {"select", "if c then a else b"},
};

std::vector<std::string_view> typeNames() {
  std::vector<std::string_view> names;
  for (int type = 0; type <= int(DType::b1); ++type)
    names.push_back(nameOf(DType(type)));
  return names;
}

std::string listOf(std::string text, const std::vector<std::string_view> &names) {
  for (std::string_view name : names)
    text.append(" ").append(name);
  return text;
}

} // namespace

std::optional<Reducer> findReducer(std::string_view name) {
  return lookUp<Reducer>(reducers, name);
}

bool isReducer(std::string_view name) { return keepsIndex(name) || findReducer(name); }

bool keepsIndex(std::string_view reducer) { return reducer == "softmax" || reducer == "rank"; }

bool isReserved(std::string_view name) {
  return (isCallable(name) || isReducer(name)) && std::ranges::count(replaceable, name) == 0;
}

std::optional<Function> findFunction(std::string_view name) {
  return lookUp<Function>(functions, name);
}

std::string_view nameOf(Function function) { return spell<Function>(functions, function); }
std::string_view nameOf(Reducer reducer) { return spell<Reducer>(reducers, reducer); }

bool isCallable(std::string_view name) {
  return name == "clamp" || findFunction(name) || parseDType(name);
}

std::vector<std::string_view> callableNames() {
  std::vector<std::string_view> names = {"clamp"};
  for (const auto &entry : functions)
    names.push_back(entry.first);
  for (std::string_view name : typeNames())
    names.push_back(name);
  return names;
}

const std::vector<syntax::Def> &standardDefs() {
  static constexpr Source source{"<standard>", standardSource};
  static const std::vector<syntax::Def> defs = syntax::parse(source).defs;
  return defs;
}

DType unpacked(DType type) {
  return type == DType::i4   ? DType::i8
         : type == DType::u4 ? DType::u8
         : type == DType::b1 ? DType::boolean
                             : type;
}

DType arithmeticType(DType a, DType b) {
  if (a == DType::f64 || b == DType::f64)
    return DType::f64;
  if (isFloat(a) || isFloat(b))
    return DType::f32;
  return a == DType::i64 || b == DType::i64 ? DType::i64 : DType::i32;
}

std::string suggestCounterpart(std::string_view name) {
  auto counterpart = lookUp<std::string_view>(counterparts, name);
  return counterpart ? "write " + quote(*counterpart) : "";
}

std::string suggestType(std::string_view name) {
  std::string hint = suggestCounterpart(name);
  return hint.empty() ? listOf("the types are", typeNames()) : hint;
}

std::string suggestReducer(std::string_view name) {
  std::vector<std::string_view> names;
  for (const auto &entry : reducers)
    names.push_back(entry.first);
  names.insert(names.end(), {"softmax", "rank"});
  std::string hint = suggest(name, names);
  return hint.empty() ? listOf("the reducers are", names) : hint;
}

} // namespace heddle::frontend
