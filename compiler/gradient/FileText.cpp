#include "compiler/gradient/FileText.h"

#include "compiler/gradient/EquationText.h"
#include "runtime/plan/Message.h"

#include <charconv>

namespace heddle::gradient {
namespace {

/// Breaks a line at the spaces that are least deep in brackets, and late among those.
std::string wrapped(std::string_view text, std::size_t indent) {
  constexpr std::size_t width = 110, shortest = 40, hanging = 4;
  std::string lines;
  for (std::size_t margin = indent;; margin = indent + hanging) {
    std::size_t cut = text.size();
    int depth = 0, best = INT32_MAX;
    for (std::size_t i = 1; margin + text.size() > width && i < text.size(); ++i) {
      depth += contains(std::string_view("(["), text[i - 1]) -
               contains(std::string_view(")]"), text[i - 1]);
      bool followsOperator = contains(std::string_view("+-,"), text[i - 1]);
      int cost = 4 * depth + (followsOperator ? 0 : text[i - 1] == '*' ? 1 : 6);
      if (margin + i > width && cut < text.size())
        break;
      if (text[i] == ' ' && i >= shortest && cost <= best)
        cut = i, best = cost;
    }
    lines += concat(std::string(margin, ' '), text.substr(0, cut), "\n");
    if (cut == text.size())
      return lines;
    text.remove_prefix(cut + 1);
  }
}

std::string defaultText(const plan::Parameter &scalar) {
  std::array<char, 32> digits{};
  auto print = [&](auto number) { return std::to_chars(digits.begin(), digits.end(), number).ptr; };
  const Number &value = *scalar.defaultValue;
  return {digits.begin(), scalar.type == DType::f32 ? print(float(std::get<double>(value)))
                                                    : std::visit(print, value)};
}

std::string parameterList(const Algebra &algebra, const std::vector<TensorId> &tensors,
                          bool areInputs, Surroundings &surroundings) {
  std::string list;
  for (TensorId id : tensors) {
    const frontend::Tensor &tensor = algebra.tensors[id];
    plan::Parameter parameter{tensor.name, tensor.type, tensor.shape, true};
    if (tensor.parameter)
      parameter = algebra.signature.parameters[*tensor.parameter];
    if (areInputs && parameter.isOutput && parameter.shape.empty()) {
      surroundings.boxed.insert(id);
      parameter.shape = {1};
    }
    for (const plan::Expr &extent : parameter.shape)
      surroundings.declaredSizes.merge(extent.variables());
    surroundings.shaped.insert(id);
    list += concat(list.empty() ? "" : ", ", parameter.name, ": ", declarationOf(parameter),
                   parameter.defaultValue ? " = " + defaultText(parameter) : "");
  }
  return list;
}

} // namespace

std::string textOf(const Algebra &algebra, const Slopes &slopes, std::span<const Kernel> kernels) {
  const std::vector<std::string> &sizes = algebra.signature.sizes;
  std::map<std::string_view, std::string> defs;
  std::string file;
  for (const Kernel &kernel : kernels) {
    Surroundings surroundings{.outputs = {kernel.outputs.begin(), kernel.outputs.end()},
                              .bareNames = {sizes.begin(), sizes.end()}};
    for (const frontend::Tensor &tensor : algebra.tensors)
      if (tensor.shape.empty())
        surroundings.bareNames.insert(tensor.name);
    std::string head = concat("kernel ", kernel.name, "(",
                              parameterList(algebra, kernel.inputs, true, surroundings), ")");
    std::string tail =
        concat("-> (", parameterList(algebra, kernel.outputs, false, surroundings), ") {");
    std::string whole = wrapped(head + " " + tail, 0);
    file +=
        concat("\n# ", kernel.comment, "\n",
               whole.find('\n') + 1 == whole.size() ? whole : wrapped(head, 0) + wrapped(tail, 4));
    for (const Stage &stage : kernel.stages)
      for (const Equation &equation : stage.equations)
        file += wrapped(textOf(algebra, slopes, equation, surroundings), 2);

    // An equation that nothing needs is still checked.
    std::set<std::string> taken = surroundings.bareNames;
    for (const frontend::Tensor &tensor : algebra.tensors)
      taken.insert(tensor.name);
    auto unused = [&](std::string name) {
      while (!taken.insert(name).second)
        name += "_";
      return name;
    };
    std::string index = unused("i");
    for (const plan::Expr &size : kernel.positive) {
      file += concat("  ", unused("divisor"), "[", index, " < ", size - 1,
                     "] = 0  # Refuses a call in which ", size, " is 0.\n");
      surroundings.declaredSizes.merge(size.variables());
    }
    for (const std::string &size : sizes)
      if (!surroundings.declaredSizes.contains(size))
        file += concat("  ", unused("size_" + size), "[", index, " < ", size, "] = 0  # Makes ",
                       size, " a size.\n");
    file += "}\n";
    defs.merge(surroundings.defs);
  }
  std::string top;
  for (const auto &[name, def] : defs)
    top += wrapped(def, 0);
  return top.empty() ? file.substr(1) : top + file;
}

} // namespace heddle::gradient
