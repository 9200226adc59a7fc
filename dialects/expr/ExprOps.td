#ifndef HEDDLE_EXPR_OPS
#define HEDDLE_EXPR_OPS

include "dialects/expr/ExprTypes.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Expr_Op<string mnemonic, list<Trait> traits = []> : Op<Expr_Dialect, mnemonic, traits>;

def Expr_Scalar : AnyTypeOf<[AnyInteger, AnyFloat]>;
def Expr_Subscript : AnyTypeOf<[I32, I64]>;
def Expr_Extents : TypedArrayAttrBase<Expr_SizeAttr, "extents">;

def Expr_KernelOp : Expr_Op<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "A program: its tensors, then its equations or launches in order";
  let arguments = (ins StrAttr:$name);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name attr-dict-with-keyword $region";
}

def Expr_TensorOp : Expr_Op<"tensor", [HasParent<"KernelOp">,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Declares a tensor";
  let description = [{
    A temporary that is still stored after planning gets an `offset` in the workspace. One that is
    only an aligned copy names its `original`, which a schedule may read instead. `note` says why
    the planner stores it.

    ```mlir
    %X = expr.tensor input "X" : <["M", "K"], ["K", "1"], bf16>
    ```
  }];
  let arguments = (ins Expr_Role:$role, StrAttr:$name, OptionalAttr<Expr_SizeAttr>:$offset,
                       OptionalAttr<StrAttr>:$original, OptionalAttr<StrAttr>:$note);
  let results = (outs Expr_TensorType:$result);
  let assemblyFormat = "$role $name (`at` $offset^)? `:` type($result) attr-dict";
  let builders = [OpBuilder<(ins "TensorType":$type, "Role":$role, "::llvm::StringRef":$name), [{
    build($_builder, $_state, type, role, name, nullptr, nullptr, nullptr);
  }]>];
  let extraClassDeclaration = "TensorOp findOriginal();";
}

def Expr_ViewOp : Expr_Op<"view", [Pure]> {
  let summary = "The memory of a tensor, from a byte offset on, under another shape or type";
  let arguments = (ins Expr_TensorType:$source, Expr_SizeAttr:$offset);
  let results = (outs Expr_TensorType:$result);
  let assemblyFormat = "$source `at` $offset attr-dict `:` type($source) `to` type($result)";
}

def Expr_ConstantOp : Expr_Op<"constant", [ConstantLike, Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "A number";
  let arguments = (ins TypedAttrInterface:$value);
  let results = (outs Expr_Scalar:$result);
  let assemblyFormat = "attr-dict $value";
  let hasFolder = 1;
}

def Expr_SizeOp : Expr_Op<"size", [ConstantLike, Pure]> {
  let summary = "An integer that the host computes and passes as an argument";
  let arguments = (ins Expr_SizeAttr:$value);
  let results = (outs Expr_Subscript:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Expr_ScalarOp : Expr_Op<"scalar", [Pure]> {
  let summary = "A floating-point scalar parameter";
  let arguments = (ins StrAttr:$name);
  let results = (outs AnyTypeOf<[F32, F64]>:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Expr_StepOp : Expr_Op<"step", [Pure]> {
  let summary = "Which of `count` steps this is, in launches that are made once for each";
  let description = "Until launches are formed, `loop` tells one recurrence's steps from another's.";
  let arguments = (ins Expr_SizeAttr:$count, OptionalAttr<I32Attr>:$loop);
  let results = (outs I32:$result);
  let assemblyFormat = "`of` $count attr-dict";
}

def Expr_ApplyOp : Expr_Op<"apply", [Pure]> {
  let summary = "A scalar function, applied to scalars or to each element of tiles";
  let description = [{
    The functions are the language's, with its rules for NaN, division and shifts, and these:

    | Function | Gives |
    |---|---|
    | `below` | `0 <= a < b`, for `b >= 0` |
    | `quotient`, `remainder` | `//` and `%`, for `a >= 0` and `b > 0` |
    | `fma` | `a * b + c`, rounded once |
    | `ordinal` | an integer as wide as its real operand and ordered as that is, with NaN highest |
    | `scaledsub` | `(a - b) * c`, with an error of up to 2^-18 more; `b` and `c` should vary little |
    | `rescale` | `a * b`, where `b` is seldom other than 1 |

    `exact` promises that integer arithmetic does not wrap. `coarse` allows an error that is small
    only beside a rounding to 16 bits.

    ```mlir
    %c = expr.apply less %i, %j : (i32, i32) -> i1
    ```
  }];
  let arguments = (ins Expr_Function:$function, Variadic<AnyType>:$inputs, UnitAttr:$exact,
                       UnitAttr:$coarse);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $function $inputs (`exact` $exact^)? (`coarse` $coarse^)? attr-dict
    `:` functional-type($inputs, $result)
  }];
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Expr_CastOp : Expr_Op<"cast", [Pure]> {
  let summary = "Converts as a cast in the language does";
  let description = "`exact` promises that an integer fits, so that it need not be saturated.";
  let arguments = (ins AnyType:$input, UnitAttr:$exact);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$input (`exact` $exact^)? attr-dict `:` type($input) `to` type($result)";
  let hasFolder = 1;
}

class Expr_HasElementOf<string value> : TypesMatchWith<"value has the tensor's element type",
    "tensor", value, "::llvm::cast<TensorType>($_self).getElementType()">;

def Expr_ReadOp : Expr_Op<"read", [Pure, Expr_HasElementOf<"result">]> {
  let summary = "One element of a tensor";
  let description = [{
    A `guarded` read gives 0 outside the tensor. Any other is known to be inside it.

    ```mlir
    %x = expr.read %X[%m, %k : i32, i32] : <["M", "K"], ["K", "1"], bf16>
    ```
  }];
  let arguments = (ins Expr_TensorType:$tensor, Variadic<Expr_Subscript>:$subscripts,
                       UnitAttr:$guarded);
  let results = (outs Expr_Scalar:$result);
  let assemblyFormat = [{
    $tensor `[` ($subscripts^ `:` type($subscripts))? `]` (`guarded` $guarded^)? attr-dict
    `:` type($tensor)
  }];
  let hasVerifier = 1;
}

def Expr_WriteOp : Expr_Op<"write", [ParentOneOf<["EquationOp", "ReduceOp"]>,
                                     Expr_HasElementOf<"value">]> {
  let summary = "Defines one element of a tensor";
  let description = [{
    The value may depend on no index that the subscripts leave out. Until fusion is done, subscripts
    are indices. After it they may be computed, as long as no two points meet; a write outside the
    tensor is dropped. From `join-axes` on, a write may stand in a reduction whose points it shares.
  }];
  let arguments = (ins Expr_Scalar:$value, Expr_TensorType:$tensor,
                       Variadic<Expr_Subscript>:$subscripts);
  let assemblyFormat = [{
    $value `to` $tensor `[` ($subscripts^ `:` type($subscripts))? `]` attr-dict `:` type($tensor)
  }];
  let hasVerifier = 1;
}

// An operation whose region runs for every value of its indices, which are the block's arguments.
class Expr_LoopOp<string mnemonic, list<Trait> traits> : Expr_Op<mnemonic, traits # [SingleBlock,
    RecursiveMemoryEffects,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Block::BlockArgListType getIndices() { return getBody()->getArguments(); }
  }];
}

def Expr_EquationOp : Expr_LoopOp<"equation", [NoTerminator,
    ParentOneOf<["KernelOp", "LaunchOp", "RecurrenceOp", "ScatterOp", "SortOp"]>]> {
  let summary = "Defines tensors at every point of its indices";
  let description = [{
    It `covers` the equations of the source that have those names. If the planner made it, `note`
    says what for, and `copy` that it only brings data into the shape that another needs.

    ```mlir
    expr.equation (%i < "N") {
      %0 = expr.read %x[%i : i32] : <["N"], ["1"], f32>
      expr.write %0 to %y[%i : i32] : <["N"], ["1"], f32>
    }
    ```
  }];
  let arguments = (ins Expr_Extents:$extents, OptionalAttr<StrArrayAttr>:$covers,
                       OptionalAttr<StrAttr>:$note, UnitAttr:$copy);
}

def Expr_RecurrenceOp : Expr_Op<"recurrence", [ParentOneOf<["KernelOp", "LaunchOp"]>,
    NoTerminator, SingleBlock]> {
  let summary = "Equations that read each other";
  let description = [{
    The dimensions in `sweeps` are walked in order, the first outermost; the others are parallel.
    At one point the equations run in the order in which they stand.

    `plan-recurrences` may add equations of a lower rank, which reduce the others over the swept
    dimensions. It may also shorten a tensor along the first sweep, which makes it a ring. It does the
    former only for a `wavefront`, whose members stay in registers. One that is `unfolded` will
    become ordinary launches, made once for each step. A `scan` has a single equation, in which
    `expr.scan` has taken the place of the read of itself.

    ```mlir
    expr.recurrence sweeps [1] descending [false] {
      expr.equation (%b < "B", %i < "N") { ... }
    }
    ```
  }];
  let arguments = (ins DenseI32ArrayAttr:$sweeps, DenseBoolArrayAttr:$descending,
                       UnitAttr:$wavefront, UnitAttr:$unfolded, UnitAttr:$scan);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`sweeps` $sweeps `descending` $descending attr-dict-with-keyword $region";
}

def Expr_ScatterOp : Expr_Op<"scatter", [ParentOneOf<["KernelOp", "LaunchOp"]>,
    NoTerminator, SingleBlock]> {
  let summary = "One equation, whose write combines its value with what the tensor holds";
  let description = [{
    A subscript of the write that is no index is a key. A key outside the tensor drops the value.

    ```mlir
    expr.scatter sum {
      expr.equation (%i < "N") {
        %key = expr.read %x[%i : i32] : <["N"], ["1"], i32>
        expr.write %one to %count[%key : i32] : <["BINS"], ["1"], i32>
      }
    }
    ```
  }];
  let arguments = (ins Expr_Combiner:$combiner);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$combiner attr-dict-with-keyword $region";
}

def Expr_SortOp : Expr_Op<"sort", [ParentOneOf<["KernelOp", "LaunchOp"]>,
    NoTerminator, SingleBlock]> {
  let summary = "One equation with an `expr.order`, whose rows a block can hold";
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def Expr_RankOp : Expr_Op<"rank", [Pure, HasParent<"EquationOp">]> {
  let summary = "The language's `rank`, which is all that its equation writes";
  let description = "`plan-ranks` replaces it by counting, selecting or sorting.";
  let arguments = (ins Expr_Scalar:$term, I32:$along, Optional<I1>:$where);
  let results = (outs I32:$result);
  let assemblyFormat = "$term `along` $along (`where` $where^)? attr-dict `:` type($term)";
}

def Expr_OrderOp : Expr_Op<"order", [Pure, HasParent<"EquationOp">]> {
  let summary = "What comes to this point when the keys along the equation's last index are sorted";
  let description = [{
    The sort is stable and ascending, by `bits` bits of the keys from `shift` on, read as unsigned.
    `sorted` is the whole key, and `from` where it was. If there are at most 8 bits, `among` counts
    the keys before it that have the same ones.

    ```mlir
    %sorted, %from, %among = expr.order %key along %j bits 8 from 16
    ```
  }];
  let arguments = (ins I32:$key, I32:$along, I32Attr:$bits, I32Attr:$shift);
  let results = (outs I32:$sorted, I32:$from, I32:$among);
  let assemblyFormat = "$key `along` $along `bits` $bits `from` $shift attr-dict";
  let hasVerifier = 1;
}

def Expr_LaunchOp : Expr_Op<"launch", [HasParent<"KernelOp">, NoTerminator, SingleBlock]> {
  let summary = "One kernel launch: an equation, a recurrence, a scatter or a sort";
  let description = [{
    The planner makes it. The mapper then gives it the name of its `entry`, a `form`, and a value
    for each field of that form's `schedule`; the generators need nothing else. A launch of a
    recurrence's step `repeats`, and is `interleaved` with the one before it if the step has several.
    One that is `preceded` always has another of the same call in front of it, so whatever wrote the
    program's inputs has ended before it can start.

    ```mlir
    expr.launch attributes {entry = "f", form = "rows", schedule = {tile = "1x4096", ...}} {
      expr.equation (%r < "R") { ... }
    }
    ```
  }];
  let arguments = (ins OptionalAttr<StrAttr>:$entry, OptionalAttr<StrAttr>:$form,
                       OptionalAttr<DictionaryAttr>:$schedule,
                       OptionalAttr<Expr_SizeAttr>:$repeats, UnitAttr:$interleaved,
                       UnitAttr:$preceded);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
  let hasVerifier = 1;
  let extraClassDeclaration = "::mlir::Operation *getWork() { return &getBody()->back(); }";
}

def Expr_ReduceOp : Expr_LoopOp<"reduce", [AlwaysSpeculatableImplTrait,
                                             AttrSizedOperandSegments]> {
  let summary = "One pass over indices, which carries any number of accumulators";
  let description = [{
    The results are the last values of the accumulators that the body yields. With a `part`, only
    the values from `part * chunk` to just before `(part + 1) * chunk` of the last index are visited.
    With `parts` too, that many parts share evenly the steps that the conditions leave, and `chunk`
    is only typical; with no `part` it is how many values those typically leave. With `limits`, one for each index, the indices end there if that is before their extents.

    ```mlir
    %total = expr.reduce (%k < "K") -> (f32) {
      %x = expr.read %X[%m, %k : i32, i32] : <["M", "K"], ["K", "1"], f32>
      %term = expr.mask %x else %zero over %k : f32
      %now, %before = expr.accumulate sum %term : f32 over %k -> f32
      expr.yield %now : f32
    }
    ```
  }];
  let arguments = (ins Expr_Extents:$extents, Optional<I32>:$part, Optional<I32>:$parts,
                       Variadic<I32>:$limits,
                       OptionalAttr<Expr_SizeAttr>:$chunk);
  let results = (outs Variadic<Expr_Scalar>:$results);
}

def Expr_ScanOp : Expr_Op<"scan", [Pure, AttrSizedOperandSegments,
    AllTypesMatch<["term", "start", "now", "before"]>]> {
  let summary = "A running sum, product, maximum or minimum along an index of the equation";
  let description = [{
    `before` is `now` at the point before, or `start` at the first. `now` is `before * decay`
    combined with the term, or the term alone where it would `restart`. Two such steps in a row are
    again one, which is why they can be regrouped.

    ```mlir
    %now, %before = expr.scan sum %x along %t from %zero decay %a : f32 : f32
    ```
  }];
  let arguments = (ins Expr_Combiner:$combiner, Expr_Scalar:$term, I32:$along, Expr_Scalar:$start,
                       Optional<Expr_Scalar>:$decay, Optional<I1>:$restart, UnitAttr:$descending);
  let results = (outs Expr_Scalar:$now, Expr_Scalar:$before);
  let assemblyFormat = [{
    $combiner $term `along` $along (`descending` $descending^)? `from` $start
    (`decay` $decay^ `:` type($decay))? (`restart` $restart^)? attr-dict `:` type($now)
  }];
  let hasVerifier = 1;
}

def Expr_AcrossOp : Expr_Op<"across", [Pure, HasParent<"ReduceOp">]> {
  let summary = "A product that is summed along an index of the equation, and so across blocks";
  let description = [{
    Its one use is a write, which adds each block's share to a tensor of zeros. The blocks take
    turns, so that the order is fixed; `turns` holds their counters, which start at 0 too.

    ```mlir
    %dq = expr.across %ds, %k : bf16, bf16 along %j by %turns : <["65"], ["1"], i32>
    ```
  }];
  let arguments = (ins Expr_Scalar:$a, Expr_Scalar:$b, I32:$along, Expr_TensorType:$turns);
  let results = (outs F32:$result);
  let assemblyFormat = [{
    $a `,` $b `:` type($a) `,` type($b) `along` $along `by` $turns attr-dict `:` type($turns)
  }];
}

def Expr_YieldOp : Expr_Op<"yield", [HasParent<"ReduceOp">, Pure, Terminator]> {
  let summary = "Names the accumulators that are a reduction's results";
  let arguments = (ins Variadic<Expr_Scalar>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Expr_MaskOp : Expr_Op<"mask", [Pure, HasParent<"ReduceOp">,
                                   AllTypesMatch<["value", "neutral", "result"]>]> {
  let summary = "Replaces a value that takes no part in a reduction";
  let description = [{
    Gives `neutral` where the condition fails, and also past the end of the reduction's indices,
    which a tile may overhang. `over` is the reduction's first index: it ties the mask to its loop.
  }];
  let arguments = (ins Expr_Scalar:$value, Expr_Scalar:$neutral, I32:$over, Optional<I1>:$where);
  let results = (outs Expr_Scalar:$result);
  let assemblyFormat = [{
    $value `else` $neutral `over` $over (`where` $where^)? attr-dict `:` type($result)
  }];
}

def Expr_AccumulateOp : Expr_Op<"accumulate", [Pure, HasParent<"ReduceOp">,
    AttrSizedOperandSegments, AllTypesMatch<["now", "before"]>]> {
  let summary = "A running sum, product, maximum or minimum";
  let description = [{
    `now` is `before * rescale` combined with the term. The results may be used by later terms, if
    those are rescaled to match: that is how dependent reductions share one pass.

    Two terms make a matrix product. They are widened to the result's type and then multiplied, or
    added under `min` and `max`. With `packed`, each holds several values that many bits wide. A sum
    then takes their dot product; `min` and `max` keep a result for each half of the word, whose
    sums must be from 0 to 32767.

    `where` promises that the term is neutral if it fails, so that those steps may be skipped;
    masking the terms is left to `expr.mask`. A product `leaks` if only one of its factors is 0
    there: should the other not be finite, the term must still be left out. A sum begins at `start`,
    if there is one.
  }];
  let arguments = (ins Expr_Combiner:$combiner, Variadic<Expr_Scalar>:$terms, I32:$over,
                       Optional<I1>:$where, Optional<F32>:$rescale, Optional<Expr_Scalar>:$start,
                       OptionalAttr<I32Attr>:$packed, UnitAttr:$leaks);
  let results = (outs Expr_Scalar:$now, Expr_Scalar:$before);
  let assemblyFormat = [{
    $combiner $terms `:` type($terms) `over` $over (`where` $where^)? (`leaks` $leaks^)?
    (`rescale` $rescale^)? (`from` $start^ `:` type($start))? attr-dict `->` type($now)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = "bool isProduct() { return getTerms().size() == 2; }";
}

#endif
