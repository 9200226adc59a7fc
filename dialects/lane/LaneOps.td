#ifndef HEDDLE_LANE_OPS
#define HEDDLE_LANE_OPS

include "dialects/expr/ExprTypes.td"
include "dialects/lane/LaneEnums.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Lane_Dialect : Dialect {
  let name = "lane";
  let cppNamespace = "::heddle::lane";
  let summary = "What threads do when they are not alike";
  let description = [{
    In a recurrence, a scatter or a sort, the data or a thread's place decides what it does, and a launch
    reads what it has written. Such a `tile.launch` holds the program of one thread: every value is
    a scalar, and `scf.for` and `scf.if` may differ between threads. Arithmetic is still `expr`'s,
    and `tile.load` still reads what the launch does not write.
  }];
  let dependentDialects = ["::heddle::expr::ExprDialect"];
}

class Lane_Op<string mnemonic, list<Trait> traits = []> : Op<Lane_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

def Lane_Scalar : AnyTypeOf<[AnyInteger, AnyFloat]>;
def Lane_Subscript : AnyTypeOf<[I32, I64]>;

def Lane_ThreadIdOp : Lane_Op<"thread_id", [Pure]> {
  let summary = "This thread's number in its block";
  let hasVerifier = 0;
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Lane_LaunchIdOp : Lane_Op<"launch_id", [Pure]> {
  let summary = "Has the launch made `count` times, and tells which time this is";
  let arguments = (ins Expr_SizeAttr:$count);
  let results = (outs I64:$result);
  let assemblyFormat = "`of` $count attr-dict";
}

def Lane_OutlineOp : Lane_Op<"outline", [NoTerminator, NoRegionArguments, SingleBlock]> {
  let summary = "Runs its body, which is compiled as a function of its own";
  let description = [{
    LLVM and ptxas take time that grows with the square of a function's length, so very long code
    is cut up. The body may use values from outside, and gives results only through memory.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
  let hasVerifier = 0;
}

def Lane_LoadOp : Lane_Op<"load"> {
  let summary = "Reads device memory in program order; gives 0 unless the condition holds";
  let description = [{
    Several results are neighbours along the last dimension, and are read as one aligned vector.

    ```mlir
    %x:4 = lane.load %x[%i : i32] if %inside : <["N"], ["1"], f32> -> f32, f32, f32, f32
    ```
  }];
  let arguments = (ins Expr_TensorType:$tensor, Variadic<Lane_Subscript>:$subscripts, I1:$condition);
  let results = (outs Variadic<Lane_Scalar>:$results);
  let assemblyFormat = [{
    $tensor `[` ($subscripts^ `:` type($subscripts))? `]` `if` $condition attr-dict
    `:` type($tensor) `->` type($results)
  }];
}

def Lane_StoreOp : Lane_Op<"store"> {
  let summary = "Writes device memory, or with a combiner updates it atomically";
  let arguments = (ins Lane_Scalar:$value, Expr_TensorType:$tensor,
                       Variadic<Lane_Subscript>:$subscripts, I1:$condition,
                       OptionalAttr<Expr_Combiner>:$combiner);
  let assemblyFormat = [{
    ($combiner^)? $value `to` $tensor `[` ($subscripts^ `:` type($subscripts))? `]`
    `if` $condition attr-dict `:` type($value) `,` type($tensor)
  }];
}

def Lane_LoadSharedOp : Lane_Op<"load_shared"> {
  let summary = "Reads neighbours at a byte offset in shared memory, as one aligned vector";
  let arguments = (ins I32:$offset);
  let results = (outs Variadic<Lane_Scalar>:$results);
  let assemblyFormat = "$offset attr-dict `:` type($results)";
}

def Lane_StoreSharedOp : Lane_Op<"store_shared"> {
  let summary = "Writes shared memory, or with a combiner updates it atomically";
  let description = "With a `rank`, the memory is that of this block of the cluster.";
  let arguments = (ins Lane_Scalar:$value, I32:$offset, I1:$condition, Optional<I32>:$rank,
                       OptionalAttr<Expr_Combiner>:$combiner);
  let assemblyFormat = [{
    ($combiner^)? $value `at` $offset (`in` $rank^)? `if` $condition attr-dict `:` type($value)
  }];
}

def Lane_BarrierOp : Lane_Op<"barrier"> {
  let summary = "Waits for the other threads of a scope, whose writes are then visible";
  let arguments = (ins Lane_Scope:$scope);
  let assemblyFormat = "$scope attr-dict";
}

def Lane_ShuffleOp : Lane_Op<"shuffle", [AllTypesMatch<["value", "result"]>]> {
  let summary = "The value in another lane; the whole warp must take part";
  let description = "The other lane's number is this one's less `distance` for `up`, or xor it.";
  let arguments = (ins Lane_ShuffleMode:$mode, Lane_Scalar:$value, I32Attr:$distance);
  let results = (outs Lane_Scalar:$result);
  let assemblyFormat = "$mode $value `by` $distance attr-dict `:` type($result)";
}

def Lane_BallotOp : Lane_Op<"ballot"> {
  let summary = "A bit for each lane in which the condition holds; the whole warp must take part";
  let hasVerifier = 0;
  let arguments = (ins I1:$condition);
  let results = (outs I32:$result);
  let assemblyFormat = "$condition attr-dict";
}

def Lane_PackedOp : Lane_Op<"packed", [Pure]> {
  let summary = "The sum, maximum or minimum of each unsigned 16-bit half of two words";
  let arguments = (ins Expr_Combiner:$combiner, I32:$a, I32:$b);
  let results = (outs I32:$result);
  let assemblyFormat = "$combiner $a `,` $b attr-dict";
}

def Lane_JoinOp : Lane_Op<"join", [Pure]> {
  let summary = "Makes a word of the low halves of two words, or of their high halves";
  let description = [{
    If it `multiplies`, low halves take two instructions for one, which run beside minima and
    maxima. For high halves that was measured not to pay.
  }];
  let arguments = (ins I32:$a, I32:$b, UnitAttr:$high, UnitAttr:$multiplies);
  let results = (outs I32:$result);
  let assemblyFormat = "$a `,` $b attr-dict";
  let hasVerifier = 0;
}

#endif
