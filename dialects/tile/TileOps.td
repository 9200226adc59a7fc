#ifndef HEDDLE_TILE_OPS
#define HEDDLE_TILE_OPS

include "dialects/tile/TileTypes.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

// A scalar is a tile with no axes.
def Tile_Value : AnyTypeOf<[Tile_RegistersType, AnyInteger, AnyFloat]>;
def Tile_Accumulator : AnyTypeOf<[Tile_RegistersType, Tile_PendingType]>;

def Tile_LaunchOp : Tile_Op<"launch", [NoTerminator, SingleBlock]> {
  let summary = "One kernel launch";
  let description = [{
    `warps` warps hold each register tile. A block has `consumers` such groups, which work on different
    tiles, and after `form-channels` also the producer's warps. A `persistent` launch may get fewer
    than `clusters` clusters, and loops over the rest. A `dependent` one may start before the launch
    in front of it has ended. `overlap` and `alternate` ask `overlap-products` to run a product
    beside the work that follows it, and to have warpgroups take turns. `layouts` maps each axis to
    its `#tile.layout`. Reads of the tensor named `hinted` carry the cache hint `eviction`.
  }];
  let arguments = (ins StrAttr:$name, Expr_SizeAttr:$clusters, I32Attr:$warps,
                       DefaultValuedAttr<I32Attr, "1">:$consumers,
                       DefaultValuedAttr<I32Attr, "1">:$blocks,
                       UnitAttr:$persistent, UnitAttr:$dependent, UnitAttr:$overlap,
                       UnitAttr:$alternate,
                       OptionalAttr<DictionaryAttr>:$layouts,
                       DefaultValuedAttr<I32Attr, "0">:$sharedBytes,
                       OptionalAttr<StrAttr>:$hinted, OptionalAttr<Tile_Eviction>:$eviction);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name `clusters` $clusters attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = "LayoutAttr getLayout(::mlir::StringAttr axis);";
}

def Tile_FollowOp : Tile_Op<"follow", [HasParent<"LaunchOp">]> {
  let summary = "Where a dependent launch waits for the one in front of it, if not at its start";
  let assemblyFormat = "attr-dict";
}

def Tile_IdOp : Tile_Op<"id", [Pure]> {
  let summary = "This cluster's number, the count of clusters, or this block, consumer or warpgroup";
  let arguments = (ins Tile_Identity:$which);
  let results = (outs I32:$result);
  let assemblyFormat = "$which attr-dict";
}

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "`origin`, `origin + 1`, ... along one axis";
  let arguments = (ins I32:$origin);
  let results = (outs Tile_RegistersType:$result);
  let assemblyFormat = "$origin attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure]> {
  let summary = "Repeats a value along more axes, to give a loop's or a branch's result its type";
  let arguments = (ins Tile_Value:$input);
  let results = (outs Tile_RegistersType:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_UndefinedOp : Tile_Op<"undefined", [Pure]> {
  let summary = "What a branch gives for a result that will not be read; it takes no instruction";
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Tile_SliceOp : Tile_Op<"slice", [Pure]> {
  let summary = "Part of one axis, as a new axis; no data moves between threads";
  let arguments = (ins Tile_RegistersType:$input, StrAttr:$axis, StrAttr:$part, I32Attr:$offset);
  let results = (outs Tile_RegistersType:$result);
  let assemblyFormat = [{
    $input $axis `from` $offset `as` $part attr-dict `:` type($input) `to` type($result)
  }];
}

def Tile_RenameOp : Tile_Op<"rename", [Pure]> {
  let summary = "Gives axes new names, and so new layouts, by way of shared memory";
  let description = [{
    `names` has the new name of each axis of the input. If no element leaves its warp, warps do not
    wait for each other.
  }];
  let arguments = (ins Tile_RegistersType:$input, StrArrayAttr:$names,
                       OptionalAttr<I32Attr>:$scratch);
  let results = (outs Tile_RegistersType:$result);
  let assemblyFormat = "$input $names attr-dict `:` type($input) `to` type($result)";
}

// Subscript `d` of an access is `bases[d]`, plus `steps[d]` times the position along the axis
// `along[d]` unless that is "". `inside[d]` promises that it is within the tensor.
defvar Tile_Access = (ins Expr_TensorType:$tensor, Variadic<Tile_Value>:$bases, StrArrayAttr:$along,
                          DenseI32ArrayAttr:$steps, DenseBoolArrayAttr:$inside);
defvar Tile_AccessFormat = [{
  $tensor `` custom<Subscripts>($bases, type($bases), $along, $steps, $inside)
}];

def Tile_LoadOp : Tile_Op<"load", [Pure]> {
  let summary = "Reads device memory into registers; elements outside the tensor are 0";
  let description = [{
    Each subscript is a base plus, perhaps, a multiple of the position along an axis. Bases that are
    tiles make a gather. `inside` promises that a subscript needs no check.

    ```mlir
    %x = tile.load %X[%row : i32 + r inside, %zero : i32 + c] : <...> -> !tile.regs<c:512, r:4, f32>
    ```

    Memory is read in aligned groups of `width` neighbours; `assign-layouts` finds it. Loads whose
    bases differ by a constant share the groups that they have in common. If the tensor may end
    within a group, the access is `ragged`.
  }];
  let arguments = !con(Tile_Access, (ins DefaultValuedAttr<I32Attr, "1">:$width, UnitAttr:$ragged));
  let results = (outs Tile_Value:$result);
  let assemblyFormat = !strconcat(Tile_AccessFormat,
                                  "attr-dict `:` type($tensor) `->` type($result)");
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store"> {
  let summary = "Writes registers to device memory; elements outside the tensor are dropped";
  let description = [{
    With `buffers`, each warp passes its rows through that many buffers in shared memory in turn,
    and TMA writes them, or `adds` them to what is there. `shape` is then what a warp's buffer holds.
  }];
  let arguments = !con((ins Tile_Value:$value), Tile_Access,
                       (ins DefaultValuedAttr<I32Attr, "1">:$width, UnitAttr:$ragged,
                            OptionalAttr<I32Attr>:$buffers,
                            OptionalAttr<TypeAttrOf<Tile_SharedType>>:$shape,
                            OptionalAttr<I32Attr>:$scratch, UnitAttr:$adds));
  let assemblyFormat = !strconcat("$value `to`", Tile_AccessFormat,
                                  "attr-dict `:` type($value) `,` type($tensor)");
  let hasVerifier = 1;
}

def Tile_PrefetchOp : Tile_Op<"prefetch"> {
  let summary = "Starts to bring into the L2 what a load of that `shape` will read";
  let arguments = !con(Tile_Access, (ins TypeAttrOf<Tile_RegistersType>:$shape));
  let assemblyFormat = !strconcat(Tile_AccessFormat, "attr-dict `:` type($tensor)");
}

def Tile_OrderOp : Tile_Op<"order"> {
  let summary = "A warp waits for its turn to add at `position`, or without one says that it is done";
  let description = [{
    The blocks that add to the same places have the numbers from `own` to `last`, and go from the
    last down. Each adds at rising positions, and may pass over any. In a launch with this
    operation, blocks draw their places in the grid from `turns[0]` as they start. So a block waits
    only for those that are sure to be running.
  }];
  let arguments = (ins Expr_TensorType:$turns, I32:$own, I32:$last, Optional<I32>:$position,
                       OptionalAttr<I32Attr>:$scratch);
  let assemblyFormat = "$turns `[` $own `to` $last `]` (`at` $position^)? attr-dict `:` type($turns)";
}

def Tile_StageOp : Tile_Op<"stage", [Pure]> {
  let summary = "Reads a box of device memory into shared memory; elements outside are 0";
  let description = [{
    `peers` has a bit for each block of the cluster that wants the same box as block 0. Such blocks
    each copy a share, for all of them. `form-channels` replaces this operation by a channel of
    `depth` slots.

    The `async` engine can also gather rows: subscripts are then tiles of one axis of their own, laid
    out as the copying threads take the rows.
  }];
  let arguments = !con(Tile_Access, (ins Tile_Engine:$engine, I32Attr:$depth,
                                         DefaultValuedAttr<I32Attr, "1">:$peers));
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = !strconcat("$engine", Tile_AccessFormat,
                                  "attr-dict `:` type($tensor) `->` type($result)");
  let hasVerifier = 1;
}

def Tile_FetchOp : Tile_Op<"fetch", [Pure]> {
  let summary = "Reads a shared tile into registers";
  let description = "If the result has more rows, by a power of two, each row is repeated in place.";
  let arguments = (ins Tile_SharedType:$input);
  let results = (outs Tile_RegistersType:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_PutOp : Tile_Op<"put", [Pure]> {
  let summary = "Writes registers to a shared tile of their own, for a product to read";
  let description = [{
    All warps wait for each other, before and after. If it is `loose`, a warp goes on at once, and
    waits for the others' parts only at the product, by the `barriers`.
  }];
  let arguments = (ins Tile_RegistersType:$input, UnitAttr:$loose, OptionalAttr<I32Attr>:$scratch,
                       OptionalAttr<I32Attr>:$barriers);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_ViewOp : Tile_Op<"view", [Pure]> {
  let summary = "A shared tile, or the first panels of one, under other axes";
  let arguments = (ins Tile_SharedType:$input);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_Op<"dot", [Pure, AttrSizedOperandSegments]> {
  let summary = "A matrix product over the one axis that the result lacks";
  let description = [{
    `rows` are the axes that only `a` has, outermost first. A `pending` result makes the product
    asynchronous. With `metadata`, `a` holds the kept half of a 2:4 sparse matrix, and its positions
    start `skipped` bytes into each row. The combiner and `packed` are as in `expr.accumulate`.
    With a `scale`, the product is summed by itself, part by part, and each part is multiplied by the
    scale and added in full precision. That cannot be asynchronous.

    `keptA` and `keptB` have an axis of their own that stands for the summed one. Where they are
    false, the warps first write zeros over that operand's shared tile; with `isEdge`, only if that
    is true.

    ```mlir
    %c = tile.dot wgmma sum %a, %b into %acc : !tile.regs<m:128, n:256, f32> {rows = ["m"]}
           : !tile.shared<m:128, k:64, bf16>, !tile.shared<n:256, k:64, bf16>
           -> !tile.regs<m:128, n:256, f32>
    ```
  }];
  let arguments = (ins Tile_Unit:$unit, Expr_Combiner:$combiner,
                       AnyTypeOf<[Tile_SharedType, Tile_RegistersType]>:$a, Tile_SharedType:$b,
                       Optional<Tile_Accumulator>:$addend, Optional<Tile_SharedType>:$metadata,
                       Optional<I32>:$skipped, Optional<Tile_Value>:$scale,
                       Optional<Tile_RegistersType>:$keptA, Optional<Tile_RegistersType>:$keptB,
                       Optional<I1>:$isEdge, StrArrayAttr:$rows, OptionalAttr<I32Attr>:$packed);
  let results = (outs Tile_Accumulator:$result);
  let assemblyFormat = [{
    $unit $combiner $a `,` $b (`into` $addend^ `:` type($addend))?
    (`metadata` $metadata^ `:` type($metadata))? (`from` $skipped^)?
    (`times` $scale^ `:` type($scale))? (`kept_a` $keptA^ `:` type($keptA))?
    (`kept_b` $keptB^ `:` type($keptB))? (`at_edge` $isEdge^)? attr-dict
    `:` type($a) `,` type($b) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    RegistersType getTileType();
    ::llvm::SmallVector<Axis> getRowAxes();
    Axis getColumnAxis();
    Axis getDepthAxis();
    bool clears() { return getKeptA() || getKeptB(); }
    /// Whether it clears a tile that it has already read in an earlier step.
    bool clearsAgain();
    /// The columns of a part of a scaled product.
    static int partColumns(int columns) { return columns > 208 && columns % 16 == 0 ? columns / 2 : columns; }
  }];
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure]> {
  let summary = "Combines the elements along one axis";
  let description = [{
    If the result keeps the axis with the size `?`, each thread combines only its own elements.
    `cluster` also combines the results of all blocks of the cluster.
  }];
  let arguments = (ins Expr_Combiner:$combiner, Tile_RegistersType:$input, StrAttr:$axis,
                       UnitAttr:$cluster, OptionalAttr<I32Attr>:$scratch);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $combiner $input `over` $axis (`cluster` $cluster^)? attr-dict
    `:` type($input) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ScanOp : Tile_Op<"scan", [Pure, AttrSizedOperandSegments,
    AllTypesMatch<["term", "now", "before"]>, AllTypesMatch<["start", "last"]>]> {
  let summary = "Does along one axis what `expr.scan` does; `last` is the next tile's `start`";
  let description = "The warps along the axis must be the highest digit of its layout.";
  let arguments = (ins Expr_Combiner:$combiner, Tile_RegistersType:$term, Tile_Value:$start,
                       Optional<Tile_Value>:$decay, Optional<Tile_Value>:$restart, StrAttr:$axis,
                       UnitAttr:$descending, OptionalAttr<I32Attr>:$scratch);
  let results = (outs Tile_RegistersType:$now, Tile_RegistersType:$before, Tile_Value:$last);
  let assemblyFormat = [{
    $combiner $term `along` $axis (`descending` $descending^)? `from` $start
    (`decay` $decay^ `:` type($decay))? (`restart` $restart^ `:` type($restart))? attr-dict
    `:` type($term) `,` type($start)
  }];
  let hasVerifier = 1;
}

def Tile_AllOp : Tile_Op<"all", [Pure]> {
  let summary = "Whether a condition holds for all that this warp has of a tile";
  let description = "A branch on it may hold nothing that needs other warps.";
  let arguments = (ins Tile_Value:$input);
  let results = (outs I1:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Tile_AllFiniteOp : Tile_Op<"all_finite", [Pure]> {
  let summary = "False if this warp holds a NaN or an infinity of the tile, and perhaps if a huge value";
  let description = "A branch on it may hold nothing that needs other warps.";
  let arguments = (ins Tile_Value:$input);
  let results = (outs I1:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

//===- Channels and roles ---------------------------------------------------------------------===//

def Tile_RolesOp : Tile_Op<"roles", [NoTerminator, SingleBlock, HasParent<"LaunchOp">]> {
  let summary = "Splits a block's warps into a producer and consumers, which meet only in channels";
  let arguments = (ins Tile_Engine:$engine);
  let regions = (region SizedRegion<1>:$producer, SizedRegion<1>:$consumer);
  let assemblyFormat = "$engine attr-dict `producer` $producer `consumer` $consumer";
}

def Tile_ChannelOp : Tile_Op<"channel", [HasParent<"LaunchOp">]> {
  let summary = "Declares a ring of `depth` slots, which are filled and used in order";
  let description = "In a `multicast` channel, a slot is free once every block has released it.";
  let arguments = (ins I32Attr:$depth, UnitAttr:$multicast, OptionalAttr<I32Attr>:$scratch,
                       OptionalAttr<I32Attr>:$barriers);
  let results = (outs Tile_ChannelType:$result);
  let assemblyFormat = "`depth` $depth (`multicast` $multicast^)? attr-dict `:` type($result)";
}

class Tile_SlotOp<string mnemonic> : Tile_Op<mnemonic> {
  let arguments = (ins Tile_ChannelType:$channel);
  let results = (outs Variadic<Tile_SharedType>:$tiles);
  let assemblyFormat = "$channel attr-dict `:` type($channel) `->` type($tiles)";
  let hasVerifier = 1;
}

class Tile_SignalOp<string mnemonic> : Tile_Op<mnemonic> {
  let arguments = (ins Tile_ChannelType:$channel);
  let assemblyFormat = "$channel attr-dict `:` type($channel)";
}

def Tile_AcquireOp : Tile_SlotOp<"acquire"> {
  let summary = "The producer waits until the next slot is free";
}

def Tile_CopyOp : Tile_Op<"copy"> {
  let summary = "Starts to copy a box into a tile of the acquired slot, as `tile.stage` describes";
  let arguments = !con(Tile_Access, (ins Tile_SharedType:$target,
                                         DefaultValuedAttr<I32Attr, "1">:$peers));
  let assemblyFormat = !strconcat(Tile_AccessFormat,
                                  "`to` $target attr-dict `:` type($tensor) `->` type($target)");
  let hasVerifier = 1;
}

def Tile_CommitOp : Tile_SignalOp<"commit"> {
  let summary = "The acquired slot is full as soon as its copies land";
}

def Tile_WaitOp : Tile_SlotOp<"wait"> {
  let summary = "A consumer waits until the next slot is full";
}

def Tile_ReleaseOp : Tile_SignalOp<"release"> {
  let summary = "A consumer frees the oldest slot that it holds";
}

def Tile_SkipOp : Tile_Op<"skip"> {
  let summary = "A consumer passes over the slots that are meant for another";
  let arguments = (ins Tile_ChannelType:$channel, I32:$slots);
  let assemblyFormat = "$channel `by` $slots attr-dict `:` type($channel)";
}

def Tile_TakeTurnOp : Tile_Op<"take_turn"> {
  let summary = "A warpgroup waits until the one before it has passed the tensor cores on";
  let assemblyFormat = "attr-dict";
}

def Tile_PassTurnOp : Tile_Op<"pass_turn"> {
  let summary = "Lets the next warpgroup take its turn";
  let assemblyFormat = "attr-dict";
}

//===- Asynchronous products ------------------------------------------------------------------===//

def Tile_LendOp : Tile_Op<"lend"> {
  let summary = "Hands an accumulator to the tensor cores, for a loop that keeps it in flight";
  let arguments = (ins Tile_RegistersType:$input);
  let results = (outs Tile_PendingType:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
}

def Tile_AwaitOp : Tile_Op<"await"> {
  let summary = "Waits for all but the latest `allow` products, and takes accumulators back";
  let arguments = (ins Variadic<Tile_PendingType>:$inputs, I32Attr:$allow);
  let results = (outs Variadic<Tile_RegistersType>:$results);
  let assemblyFormat = [{
    `allow` $allow (`for` $inputs^)? attr-dict `:` functional-type($inputs, $results)
  }];
  let hasVerifier = 1;
}

#endif
