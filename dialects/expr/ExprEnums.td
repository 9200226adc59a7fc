#ifndef HEDDLE_EXPR_ENUMS
#define HEDDLE_EXPR_ENUMS

include "dialects/Enum.td"

def Expr_Function : Heddle_Enum<"Function", "scalar function", "::heddle::expr", [
  // Those of the language, in the order of `frontend::Function`.
  "Add", "Sub", "Mul", "Div", "FloorDiv", "Mod", "Pow", "Neg", "Abs", "Min", "Max",
  "And", "Or", "Xor", "Not", "ShiftLeft", "ShiftRight", "Popcount",
  "Equal", "NotEqual", "Less", "LessEqual", "IsNan", "Select",
  "Exp", "Exp2", "Expm1", "Log", "Log2", "Log1p", "Sqrt", "Rsqrt", "Sin", "Cos", "Tanh", "Erf",
  "Floor", "Ceil", "Round", "Bits", "FromBits", "Random",
  // Those that the compiler introduces.
  "Below", "Quotient", "Remainder", "Fma", "Ordinal", "ScaledSub", "Rescale"]>;

def Expr_Combiner : Heddle_Enum<"Combiner", "how terms combine", "::heddle::expr",
                                ["Sum", "Prod", "Max", "Min"]>;

def Expr_Role : Heddle_Enum<"Role", "what a tensor is to the caller", "::heddle::expr",
                            ["Input", "Output", "Temporary"]>;

#endif
