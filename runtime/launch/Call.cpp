#include "runtime/launch/Call.h"

#include "runtime/plan/Message.h"
#include "runtime/plan/Plan.h"
#include "runtime/tensor/HostTensor.h"

#include <bit>

namespace heddle::runtime {
namespace {

using plan::Expr;
using plan::Parameter;

void checkRank(const Parameter &parameter, ShapeRef shape) {
  if (parameter.isScalar())
    fail("'", parameter.name, "' is a scalar passed by value, not a tensor");
  if (shape.size() != parameter.shape.size())
    fail("'", parameter.name, "' has rank ", shape.size(), ", with shape ", describe(shape),
         ", but is declared as ", declarationOf(parameter), ", of rank ", parameter.shape.size());
}

void checkLimits(const Parameter &parameter, std::size_t dimension, plan::Wide extent) {
  if (extent < 0 || extent >= dimensionLimit)
    fail("dimension ", dimension, " of '", parameter.name, "', ", parameter.shape[dimension],
         ", would be ", plan::toString(extent),
         extent < 0 ? ", and cannot be negative" : ", and must be below the limit of 2^31");
}

/// Finds only certain overlaps, since interleaved dimensions can be legal.
bool repeatsElements(ShapeRef shape, ShapeRef strides) {
  for (std::size_t inner = 0; inner < shape.size(); ++inner) {
    if (shape[inner] == 1)
      continue;
    std::int64_t step = std::abs(strides[inner]);
    if (step == 0)
      return true;
    for (std::size_t outer = 0; outer < shape.size(); ++outer)
      if (outer != inner && shape[outer] > 1 && std::abs(strides[outer]) >= step &&
          std::abs(strides[outer]) <= step * (shape[inner] - 1) && strides[outer] % step == 0)
        return true;
  }
  return false;
}

} // namespace

CallLayout::CallLayout(plan::Signature signature, const plan::Bindings &fixed)
    : declared(std::move(signature)) {
  shapes = checks = plan::Tape(plan::variablesOf(declared));
  Parameter next{declared.sizes.size(), 0};
  for (const plan::Parameter &parameter : declared.parameters) {
    std::size_t rank = parameter.shape.size();
    if (rank > Dims::maxRank)
      fail("'", parameter.name, "' has more than ", Dims::maxRank, " dimensions");
    parameters.push_back(next);
    next = {next.slot + 1 + rank, next.firstDimension + rank};
  }

  for (const plan::Parameter &parameter : declared.parameters)
    for (const Expr &extent : parameter.shape) {
      Dimension &dimension = dimensions.emplace_back(Dimension{shapes.add(extent)});
      for (const std::string &name : extent.variables())
        if (std::size_t slot = *shapes.findInput(name); slot < declared.sizes.size())
          if (auto offset = (extent - Expr::variable(name)).constant())
            dimension = {dimension.extent, slot, *offset};
    }
  for (const plan::Requirement &requirement : declared.requirements)
    requirements.push_back(checks.add(requirement.holds));

  Call checked(*this);
  for (const auto &[name, value] : fixed)
    checked.setValue(name, value);
  for (const auto &[name, value] : fixed) {
    std::size_t slot = *shapes.findInput(name);
    fixedSlots.emplace_back(slot, checked.slots()[slot]);
  }
}

plan::Tape CallLayout::makeTape() const {
  std::vector<std::string> inputs = slotNames();
  inputs.push_back(plan::workspaceAddress().str());
  return plan::Tape(std::move(inputs));
}

Call::Call(const CallLayout &layout)
    : arranged(&layout), values(layout.slotNames().size()), origins(values.size()),
      extents(layout.dimensions.size()), given(layout.parameters.size()) {
  std::ranges::fill(values, 0);
  std::ranges::fill(origins, Unknown);
  std::ranges::fill(extents, 0);
  std::ranges::fill(given, Given::Nothing);
  for (auto [slot, value] : layout.fixedSlots) {
    values[slot] = value;
    origins[slot] = Fixed;
  }
}

const Parameter &Call::parameterAt(std::size_t parameter) const {
  if (parameter >= given.size())
    fail("'", arranged->declared.name, "' has only ", given.size(), " parameters");
  return arranged->declared.parameters[parameter];
}

void Call::setShape(std::size_t parameter, ShapeRef shape) {
  const Parameter &declared = parameterAt(parameter);
  checkRank(declared, shape);
  for (std::size_t d = 0; d < shape.size(); ++d) {
    checkLimits(declared, d, shape[d]);
    extents[arranged->parameters[parameter].firstDimension + d] = shape[d];
  }
  given[parameter] = Given::Shape;
}

void Call::setTensor(std::size_t parameter, const TensorView &tensor) {
  const Parameter &declared = parameterAt(parameter);
  setShape(parameter, tensor.shape);
  bool isBytes = false;
  if (tensor.type != declared.type) {
    isBytes = tensor.type == DType::u8 && Storage(declared).hasByteStrides();
    if (!isBytes && (tensor.type != DType::f32 || declared.type != DType::tf32))
      fail("'", declared.name, "' has the type ",
           tensor.type <= DType::b1 ? nameOf(tensor.type) : "of no known name",
           ", but is declared as ", declarationOf(declared));
  }
  setAddress(parameter, reinterpret_cast<std::uint64_t>(tensor.data));
  if (tensor.strides.empty()) {
    given[parameter] = isBytes ? Given::Bytes : Given::Shape;
    return;
  }
  if (tensor.strides.size() != tensor.shape.size())
    fail("'", declared.name, "' has ", tensor.shape.size(), " dimensions but ",
         tensor.strides.size(), " strides");
  std::ranges::copy(tensor.strides, &values[arranged->slotOf(parameter) + 1]);
  given[parameter] = isBytes ? Given::StridedBytes : Given::Strides;
}

void Call::setAddress(std::size_t parameter, std::uint64_t address) {
  const Parameter &declared = parameterAt(parameter);
  if (declared.isScalar())
    checkRank(declared, {});
  if (unsigned width = storageBits(declared.type) / 8; width > 1 && (address & (width - 1)) != 0)
    fail("the address of '", declared.name, "' is no multiple of its elements' ", width, " bytes");
  values[arranged->slotOf(parameter)] = static_cast<std::int64_t>(address);
  origins[arranged->slotOf(parameter)] = Caller;
}

void Call::setInteger(std::size_t slot, std::int64_t value) {
  if (origins[slot] != Fixed)
    origins[slot] = Caller;
  else if (values[slot] != value)
    fail("'", arranged->slotNames()[slot],
         "' was fixed when the kernel was made, and this call "
         "gives it another value");
  values[slot] = value;
}

void Call::setScalar(std::size_t parameter, Number value) {
  const Parameter &declared = parameterAt(parameter);
  if (!declared.isScalar())
    fail("'", declared.name, "' is a tensor, ", declarationOf(declared), ", not a number");
  std::optional<Number> converted = convertExactly(value, declared.type);
  if (!converted)
    fail("'", declared.name, "' is ", describeMisfit(value, declared.type));
  setInteger(arranged->slotOf(parameter),
             std::visit([](auto bits) { return std::bit_cast<std::int64_t>(bits); }, *converted));
}

void Call::setValue(std::string_view name, Number value) {
  const plan::Signature &signature = arranged->declared;
  if (auto size = std::ranges::find(signature.sizes, name); size != signature.sizes.end()) {
    std::optional<Number> whole = convertExactly(value, DType::i64);
    if (!whole)
      fail("the size ", name, " is ", describeMisfit(value, DType::i64));
    if (std::get<std::int64_t>(*whole) < 0)
      fail("the size ", name, " is ", std::get<std::int64_t>(*whole), ", and cannot be negative");
    return setInteger(size - signature.sizes.begin(), std::get<std::int64_t>(*whole));
  }
  if (const Parameter *parameter = signature.find(name))
    return setScalar(parameter - signature.parameters.data(), value);

  std::string known;
  for (const std::string &size : signature.sizes)
    known += ", " + size;
  for (const Parameter &parameter : signature.parameters)
    known += parameter.isScalar() ? ", " + parameter.name : "";
  fail("'", signature.name, "' has no size or scalar called '", name, "'",
       known.empty() ? "" : "; it has " + known.substr(2));
}

void Call::inferSizes() {
  for (std::size_t parameter = 0; parameter < given.size(); ++parameter) {
    if (given[parameter] == Given::Nothing)
      continue;
    const Parameter &declared = arranged->declared.parameters[parameter];
    std::size_t first = arranged->parameters[parameter].firstDimension;
    for (std::size_t d = 0; d + hasBytesOnly(parameter) < declared.shape.size(); ++d) {
      const CallLayout::Dimension &dimension = arranged->dimensions[first + d];
      if (!dimension.size || origins[*dimension.size] != Unknown)
        continue;
      std::int64_t size = plan::narrow(plan::Wide(extents[first + d]) - dimension.offset);
      if (size < 0)
        fail("dimension ", d, " of '", declared.name, "' is ", extents[first + d],
             ", but is declared as ", declared.shape[d], ", so ",
             arranged->declared.sizes[*dimension.size], " would be negative");
      values[*dimension.size] = size;
      origins[*dimension.size] = static_cast<std::int32_t>(parameter);
    }
  }
}

std::string Call::explainSizes(const Expr &expr) const {
  std::string text;
  for (const std::string &name : expr.variables()) {
    std::size_t slot = *arranged->shapes.findInput(name);
    if (origins[slot] == Unknown)
      continue;
    text += concat(text.empty() ? "" : ", ", name, " is ", values[slot],
                   origins[slot] == Fixed    ? " as fixed"
                   : origins[slot] == Caller ? " as given"
                                             : " from '" + parameterAt(origins[slot]).name + "'");
  }
  return text.empty() ? text : " (" + text + ")";
}

void Call::settleExtent(std::size_t parameter, std::size_t dimension, plan::Wide extent) {
  const Parameter &declared = arranged->declared.parameters[parameter];
  std::int64_t &held = extents[arranged->parameters[parameter].firstDimension + dimension];
  bool isRowOfBytes = hasBytesOnly(parameter) && dimension + 1 == declared.shape.size();
  if (given[parameter] != Given::Nothing && !isRowOfBytes && held != extent)
    fail("dimension ", dimension, " of '", declared.name, "' is ", held, ", but ",
         declarationOf(declared), " makes it ", plan::toString(extent),
         explainSizes(declared.shape[dimension]));
  checkLimits(declared, dimension, extent);
  auto settled = static_cast<std::int64_t>(extent);
  if (isRowOfBytes && held != Storage(declared).rowBytes(settled))
    fail("'", declared.name, "' has ", held, " bytes in a row, but ", declarationOf(declared),
         " needs ", Storage(declared).rowBytes(settled), explainSizes(declared.shape[dimension]));
  held = settled;
}

void Call::settleStrides(std::size_t parameter) {
  const Parameter &declared = arranged->declared.parameters[parameter];
  Storage storage(declared);
  ShapeRef shape = extentsOf(parameter);
  std::size_t slot = arranged->slotOf(parameter);
  std::span<std::int64_t> strides(values.begin() + slot + 1, shape.size());
  std::fill_n(origins.begin() + slot + 1, shape.size(), Caller);

  bool isEmpty = std::ranges::find(shape, 0) != shape.end();
  if (isEmpty)
    values[slot] = 0;
  bool hasStrides = given[parameter] == Given::Strides || given[parameter] == Given::StridedBytes;
  given[parameter] = Given::Strides;
  if (isEmpty || !hasStrides) {
    std::ranges::copy(storage.denseStrides(shape), strides.begin());
    return;
  }

  storage.byteRange(shape, strides);
  std::size_t outer = shape.size();
  std::int64_t span = 1;
  if (storage.hasByteStrides()) {
    span = storage.rowBytes(shape[--outer]);
    if (strides[outer] != 1 && span > 1)
      fail("the last stride of '", declared.name, "' is ", strides[outer], ", but must be 1 for ",
           declarationOf(declared));
    strides[outer] = 1;
  }
  for (std::size_t d = outer; d-- > 0;) {
    if (shape[d] == 1)
      strides[d] = span;
    span = std::max(span, std::abs(strides[d]) * shape[d]);
  }
  if (declared.isOutput && repeatsElements(shape, strides))
    fail("the output '", declared.name, "' overlaps itself: its shape is ", describe(shape),
         " and its strides are ", describe(strides));
}

void Call::finish() {
  const plan::Signature &signature = arranged->declared;
  inferSizes();
  for (std::size_t size = 0; size < signature.sizes.size(); ++size)
    if (origins[size] == Unknown)
      fail("no tensor settles the size ", signature.sizes[size], ": give it by name, as in -D ",
           signature.sizes[size], "=256");
  for (std::size_t parameter = 0; parameter < given.size(); ++parameter) {
    const Parameter &declared = signature.parameters[parameter];
    if (!declared.isScalar() || origins[arranged->slotOf(parameter)] != Unknown)
      continue;
    if (!declared.defaultValue)
      fail("the scalar '", declared.name, "' has no value: give it one, as in -D ", declared.name,
           "=1");
    setScalar(parameter, *declared.defaultValue);
  }

  plan::Tape::Values results(std::max(arranged->shapes.slotCount(), arranged->checks.slotCount()));
  std::ranges::copy(values, results.begin());
  arranged->shapes.run(results);
  for (std::size_t parameter = 0; parameter < given.size(); ++parameter) {
    const Parameter &declared = signature.parameters[parameter];
    std::size_t first = arranged->parameters[parameter].firstDimension;
    for (std::size_t d = 0; d < declared.shape.size(); ++d)
      settleExtent(parameter, d, results[arranged->dimensions[first + d].extent]);
    if (!declared.shape.empty())
      settleStrides(parameter);
  }

  arranged->checks.run(results);
  for (std::size_t i = 0; i < signature.requirements.size(); ++i)
    if (results[arranged->requirements[i]] == 0)
      failRequirement(signature.requirements[i]);
}

void Call::failRequirement(const plan::Requirement &requirement) const {
  std::string sizes = explainSizes(requirement.holds);
  fail(requirement.message, sizes.empty() || requirement.message.ends_with('\n') ? "" : "\n",
       sizes.empty() ? "" : "note: in this call " + sizes.substr(2, sizes.size() - 3));
}

plan::Bindings Call::finishPartly() {
  inferSizes();
  plan::Bindings known = bindings();
  for (std::size_t parameter = 0; parameter < given.size(); ++parameter) {
    const std::vector<Expr> &shape = parameterAt(parameter).shape;
    bool isSettled = !shape.empty() && given[parameter] != Given::Nothing;
    for (std::size_t d = 0; d < shape.size(); ++d) {
      Expr extent = shape[d].substitute(known);
      if (extent.variables().empty())
        settleExtent(parameter, d, extent.evaluate({}));
      else
        isSettled = false;
    }
    if (isSettled)
      settleStrides(parameter);
  }
  for (const plan::Requirement &requirement : arranged->declared.requirements)
    if (requirement.holds.substitute(known) == 0)
      failRequirement(requirement);
  return bindings();
}

ShapeRef Call::extentsOf(std::size_t parameter) const {
  std::size_t rank = parameterAt(parameter).shape.size();
  return {extents.begin() + arranged->parameters[parameter].firstDimension, rank};
}

Dims Call::shapeOf(std::size_t parameter) const { return extentsOf(parameter); }

Dims Call::stridesOf(std::size_t parameter) const {
  std::size_t rank = parameterAt(parameter).shape.size();
  return slots().subspan(arranged->slotOf(parameter) + 1, rank);
}

std::uint64_t Call::addressOf(std::size_t parameter) const {
  return values[arranged->slotOf(parameter)];
}

std::int64_t Call::bytesOf(std::size_t parameter) const {
  return Storage(parameterAt(parameter)).denseBytes(extentsOf(parameter));
}

Number Call::scalarOf(std::size_t parameter) const {
  bool isReal = isFloat(parameterAt(parameter).type);
  std::int64_t bits = values[arranged->slotOf(parameter)];
  return isReal ? Number(std::bit_cast<double>(bits)) : Number(bits);
}

plan::Bindings Call::bindings() const {
  plan::Bindings result;
  for (std::size_t slot = 0; slot < values.size(); ++slot)
    if (origins[slot] != Unknown)
      result[arranged->slotNames()[slot]] = values[slot];
  for (const auto &[name, value] : reals())
    result.erase(name);
  return result;
}

std::map<std::string, double> Call::reals() const {
  std::map<std::string, double> result;
  for (std::size_t parameter = 0; parameter < given.size(); ++parameter)
    if (const Parameter &declared = parameterAt(parameter);
        declared.isScalar() && isFloat(declared.type) &&
        origins[arranged->slotOf(parameter)] != Unknown)
      result[declared.name] = std::get<double>(scalarOf(parameter));
  return result;
}

} // namespace heddle::runtime
