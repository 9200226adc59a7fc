"""What the suite runs, and what each row is held to. Plain data: it needs no GPU and no PyTorch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from . import draws
from .kernelbench.table import PROGRAMS


@dataclass(frozen=True)
class Row:
    name: str
    #: The function that sets it up, as "module.function", and its arguments.
    recipe: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    #: If the arguments are drawn for each run: how, and which of the draw's rows this is.
    draw: tuple[draws.Draw, int] | None = None

    def for_seed(self, seed: int) -> "Row":
        return replace(self, arguments=draws.drawn(self.draw[0], seed, self.draw[1])) if self.draw else self

    def shape(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.arguments.items())


@dataclass(frozen=True)
class Target:
    """Ratios are our speed over the peer's."""

    group: str
    work: str
    rows: Sequence[Row]
    #: The least that any row, and that the rows' geometric mean, may reach. With neither, the rows only inform.
    floor: float | None = None
    geomean: float | None = None
    #: If given, only a run with this `--budget` counts.
    budget: float | None = None


def _product(group: str, recipe: str, m: int, n: int, k: int, tag: str = "", **more: object) -> Row:
    name = "/".join(part for part in (group, tag, f"{m}x{n}x{k}") if part)
    return Row(name, f"products.{recipe}", {"m": m, "n": n, "k": k, **more})


def _cube(group: str, recipe: str, tag: str = "", size: int = 4096, **more: object) -> Row:
    return _product(group, recipe, size, size, size, tag, **more)


def _shaped(name: str, recipe: str, shape: tuple[int, ...], **more: object) -> Row:
    return Row(f"{name}/{'x'.join(map(str, shape))}", recipe, {"shape": shape, **more})


def _drawn(like: Target, draw: draws.Draw) -> Target:
    """The same target, on other shapes."""
    rows = [Row(f"{like.group}/drawn/{n + 1}", like.rows[0].recipe, draw=(draw, n)) for n in range(draws.COUNT)]
    return replace(like, work=f"{like.work}, drawn shapes", rows=rows)


def _products() -> Iterator[Target]:
    shapes = [(size,) * 3 for size in (1024, 2048, 4096, 8192)]
    shapes += [(2048, 11008, 4096), (2048, 4096, 11008), (256, 4096, 4096), (128, 128, 65536)]
    yield (fixed := Target("gemm", "bf16 products", [_product("gemm", "plain", *shape) for shape in shapes], 1.0, 1.09))
    yield _drawn(fixed, draws.product)
    yield Target("gemm", "Few rows", [_product("gemm", "plain", m, 8192, 8192) for m in (1, 16)], 0.98)
    yield Target("gemm", "Odd sizes", [_product("gemm", "plain", 4095, 4097, 4099)], 3)
    yield Target("gemm", "The sm_80 path", [_cube("gemm", "plain", "sm_80", arch="sm_80")], 0.66)
    yield Target("gemm", "`mma.sync` fed by TMA", [_cube("gemm", "plain", "sm_100", arch="sm_100")], 0.72)

    yield Target("fused", "Bias and tanh GELU", [_cube("fused", "linear_gelu", "gelu")], 1.00)
    yield Target("fused", "SwiGLU", [_product("fused", "swiglu", 2048, 11008, 4096, "swiglu")], 1.05)

    yield Target("formats", "FP8", [_cube("formats", "fp8", "fp8", fast_accum=False)], 0.95)
    yield Target("formats", "FP8, fast-accum", [_cube("formats", "fp8", "fp8-fast", fast_accum=True)], 0.95)
    for kind, floor in (("tf32", 0.95), ("f64", 1.0), ("f32", 1.0)):
        yield Target("formats", kind.upper(), [_cube("formats", "wide", kind, kind=kind)], floor)
    yield Target("formats", "INT8", [_cube("formats", "int8", "int8")], 1.4)
    yield Target("formats", "FP8 with block scales", [_cube("formats", "fp8_blocks", "fp8-blocks")], 0.95)
    yield Target("formats", "INT4 weights", [_product("formats", "int4_weights", 16, 8192, 8192, "int4")], 2.2)

    for tag, work, floor in (("library", "2:4 sparse", 1.10), ("dense", "2:4 sparse over our dense", 1.35)):
        rows = [_cube("sparse", "sparse", tag, size, against_dense=tag == "dense") for size in (4096, 8192)]
        yield Target("sparse", work, rows, floor)


_HEADS = [(4, 32, 512, 128), (4, 16, 4096, 128), (1, 16, 16384, 128), (4, 32, 4096, 64)]


def _attention() -> Iterator[Target]:
    rows = [
        _shaped(f"attention/{mask}", "attention.standard", shape, is_causal=mask == "causal")
        for mask in ("full", "causal")
        for shape in _HEADS
    ]
    yield (fixed := Target("attention", "Full and causal", rows, 1.08, 1.18))
    yield _drawn(fixed, draws.attention)
    rows = [_shaped(f"attention/{kind}", f"attention.{kind}", _HEADS[1]) for kind in ("window", "alibi", "softcap")]
    yield Target("attention", "Window, ALiBi, soft cap", rows, 1.2)
    yield Target("attention", "The sm_80 path", [_shaped("attention/sm_80", "attention.on_sm80", _HEADS[1])], 1.0)
    yield Target("attention", "Decode", [_shaped("attention/decode", "attention.decode", (8, 8, 4, 8192, 128))], 0.80)


def _rows() -> Iterator[Target]:
    rows = [
        _shaped(f"rows/{kind}", f"rows.{kind}", shape)
        for kind in ("softmax", "rmsnorm")
        for shape in ((32768, 4096), (1024, 131072))
    ]
    rows += [_shaped("rows/transpose", "rows.transpose", (8192, 8192)), _shaped("rows/sum", "rows.total", (2**27,))]
    yield Target("rows", "Rows, transpose and sum", rows, 0.90)


def _layers() -> Iterator[Target]:
    rows = [_shaped("conv/3x3", "layers.convolution", shape) for shape in ((64, 56, 56, 128), (128, 14, 14, 512))]
    yield (fixed := Target("conv", "3x3, channels last", rows, 1.0, 1.10))
    yield _drawn(fixed, draws.convolution)
    rows = [_shaped("conv/resnext", "layers.convolution", (128, 56, 56, 128), groups=32)]
    yield Target("conv", "ResNeXt, 32 groups", rows, 1.3)
    for kind, floor in (("bf16", 1.15), ("fp8", 1.4)):
        rows = [
            _shaped(f"layer/{kind}", "layers.llama", (4, 512, hidden), inner=inner, is_fp8=kind == "fp8")
            for hidden, inner in ((4096, 11008), (5120, 13824), (8192, 22016))
        ]
        yield Target("layer", f"Llama-style layer in {kind}", rows, floor)
    for kind in ("own", "delayed"):
        rows = [
            Row(f"fp8-gain/{kind}/{size}", "layers.fp8_gain", {"size": size, "is_delayed": kind == "delayed"})
            for size in (1024, 2048, 3072, 4096, 8192)
        ]
        yield Target("fp8-gain", f"FP8 linear layer over bf16, {kind} scale", rows)


def _conv_gradients() -> Iterator[Target]:
    """ResNet-50's layers, as (taps, stride, the input's side, its channels, the output's channels)."""
    layers = [(3, 1, 56, 64, 64), (3, 1, 14, 256, 256), (3, 2, 56, 128, 128), (3, 2, 14, 512, 512)]
    layers += [(1, 1, 56, 64, 256), (1, 1, 14, 1024, 256), (1, 2, 56, 256, 512), (7, 2, 224, 3, 64)]
    rows = []
    for taps, stride, *shape in layers:
        # Nothing needs the gradient of the image.
        for of in ("filter",) if taps == 7 else ("input", "filter"):
            name = f"conv-grad/{of}/{taps}x{taps}" + "-strided" * (stride > 1)
            rows.append(_shaped(name, "conv_gradients.gradient", (64, *shape), of=of, taps=taps, stride=stride))
    yield Target("conv-grad", "ResNet-50's gradients", rows, geomean=0.95)


def _scans() -> Iterator[Target]:
    rows = [_shaped("scan/cumsum", "scans.cumsum", shape) for shape in ((1, 2**26), (32768, 32768))]
    yield Target("scan", "Running sums", rows, 1.0)
    yield Target(
        "scan", "Selective scan", [_shaped("scan/selective", "scans.selective_scan", (4, 2048, 4096, 16))], 1.3
    )
    yield Target("scan", "LSTM layer", [_shaped("scan/lstm", "scans.lstm", (256, 128, 1024))], 0.9)
    yield Target("scan", "Bisection over logits", [_shaped("scan/bisection", "scans.bisection", (32, 128256))])


def _kernelbench() -> Iterator[Target]:
    rows = [Row(f"kernelbench/{key}", "kernelbench.recipe.problem", {"key": key}) for key in PROGRAMS]
    yield Target("kernelbench", "Untuned", rows, 0.6, 1.15, budget=0)
    yield Target("kernelbench", "A 3 s search", rows, 0.8, 1.30, budget=3)


def _requests() -> Iterator[Target]:
    rows = [_shaped("serving/decode-layer", "requests.decode_layer", (batch, 4096)) for batch in (1, 32)]
    yield Target("serving", "A decode layer with its append", rows, 1.10)
    mixed = [200 + 3896 * (request * 13 % 32) // 31 for request in range(32)]

    def paged(tag: str, lengths: Sequence[int] = mixed, page: int = 16, **more: object) -> Row:
        return Row(f"serving/paged/{tag}", "requests.paged", {"lengths": lengths, "page": page, **more})

    yield Target("serving", "Paged decode", [paged("mixed")], 0.90)
    rows = [paged("one-long", [32768, *[256] * 31]), paged("pages-of-1", page=1), paged("fp8", is_fp8=True)]
    yield Target("serving", "Paged decode: uneven, pages of 1, FP8", rows, 0.80)
    yield Target("serving", "Packed causal prefill", [Row("serving/packed", "requests.packed")], 1.20)
    for heads, floor in ((128, 0.75), (16, 0.85)):
        row = _shaped("serving/latent", "requests.latent", (32, heads, 4096))
        yield Target("serving", f"Latent decode, {heads} heads", [row], floor)


def _weights() -> Iterator[Target]:
    for recipe, work, floor in (("grouped", "Grouped product", 1.20), ("gradient", "Its weight gradient", 1.0)):
        yield Target("serving", work, [Row(f"serving/experts/{recipe}", f"experts.{recipe}", {"tokens": 4096})], floor)
    rows = [Row(f"serving/experts/layer/{tokens}", "experts.layer", {"tokens": tokens}) for tokens in (1, 32, 4096)]
    yield Target("serving", "An expert layer", rows, 1.25)
    for m, floor in ((1, 1.15), (16, 2.2), (256, 0.95)):
        row = _product("serving", "int4_zero_points", m, 14336, 4096, "int4")
        yield Target("serving", f"4-bit weights with zero points, M = {m}", [row], floor)
    yield Target("serving", "GPTQ's layout", [_product("serving", "gptq", m, 14336, 4096, "gptq") for m in (1, 256)])
    yield Target("serving", "AdamW in place", [_shaped("serving/adamw", "updates.adamw", (2**26,))], 1.10)
    rows = [
        _shaped(
            f"serving/embedding/{tag}", "updates.embedding_gradient", (8192, 128256, 4096), accumulates=tag != "fresh"
        )
        for tag in ("fresh", "accumulated")
    ]
    yield Target("serving", "An embedding's gradient", rows, 1.0)


def _selections() -> Iterator[Target]:
    rows = [_shaped("select/top-k", "selection.top_k", shape) for shape in ((32, 128256, 50), (4096, 64, 8))]
    yield Target("select", "Top-k", rows, 1.5)
    yield Target("select", "Sampling", [_shaped("select/sampling", "selection.sampling", (32, 128256, 50))], 4)
    rows = [_shaped("select/sort", "selection.sort", shape) for shape in ((1, 2**24), (4096, 4096))]
    yield Target("select", "Sorting, with places", rows, 0.9)
    yield Target("select", "Dropout", [_shaped("select/dropout", "selection.dropout", (2**26,))], 1.2)


def _gradients() -> Iterator[Target]:
    rows = [
        _shaped(f"grad/attention/{mask}", "gradients.attention", shape, is_causal=mask == "causal")
        for mask in ("full", "causal")
        for shape in _HEADS
    ]
    rows.append(_shaped("grad/attention/grouped", "gradients.attention", (4, 32, 4096, 128), is_causal=True, group=4))
    yield Target("grad", "Attention, full and causal", rows, 0.9, 1.0)
    rows = [
        _shaped(f"grad/{kind}", "gradients.variant", _HEADS[1], kind=kind) for kind in ("window", "alibi", "softcap")
    ]
    yield Target("grad", "Window, ALiBi, soft cap", rows, 1.3)
    rows = [_shaped(f"grad/{kind}", f"gradients.{kind}", (32768, 4096)) for kind in ("rmsnorm", "layernorm")]
    yield Target("grad", "RMS norm, layer norm", rows, 1.25)
    yield Target("grad", "SwiGLU", [_shaped("grad/swiglu", "gradients.swiglu", (8192, 14336, 4096))], 1.05)
    row = _shaped("grad/cross-entropy", "gradients.cross_entropy", (4096, 128256, 4096))
    yield Target("grad", "Linear with cross-entropy", [row], 1.05)
    shapes = {"llama": (4, 512, 4096, 11008), "resnext": (64, 56, 56, 256), "swin": (64, 56, 56, 128)}
    rows = [_shaped(f"grad/{kind}", f"gradients.{kind}", shape) for kind, shape in shapes.items()]
    yield Target("grad", "Whole layers, both passes", rows, 1.05)


def _networks() -> Iterator[Target]:
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("resnet50", "resnext50_32x4d"), (128, 3, 224, 224))
    shapes |= dict.fromkeys(("swin_t", "vit_b_16"), (64, 3, 224, 224))
    shapes |= {"bert": (16, 512), "gpt2": (8, 1024), "llama": (2, 2048)}
    for work, geomean in (("inference", 1.10), ("training", 1.05)):
        rows = [
            _shaped(f"networks/{work}/{model}", "networks.network", shape, model=model, trains=work == "training")
            for model, shape in shapes.items()
        ]
        yield Target("networks", f"Whole models, {work}", rows, 0.9, geomean, budget=0)


def _generation() -> Iterator[Target]:
    for model, work, floor in (("8b", "Llama-3-8B", 0.90), ("1b", "Llama-3.2-1B", 0.80)):
        row = Row(f"generation/step/{model}", "generation.step", {"model": model})
        yield Target("generation", f"A step of {work}", [row], floor)
    yield Target(
        "generation", "8B with FP8 weights", [Row("generation/fp8/8b", "generation.fp8", {"model": "8b"})], 1.6
    )
    for tag, work, floor in (("sample", "Llama-2-7B, batch 8", 1.6), ("backend", "`generate` with our back end", 1.1)):
        arguments = {"model": "7b", "uses_backend": tag == "backend"}
        yield Target(
            "generation", work, [Row(f"generation/{tag}/7b", "generation.against_transformers", arguments)], floor
        )


def _min_plus() -> Iterator[Target]:
    for kind, floor in (("i32", 0.85), ("u8", 0.75)):
        row = _shaped(f"dynamic/min-plus-{kind}", "dynamic.min_plus", (4096,) * 3, is_narrow=kind == "u8")
        yield Target("dynamic", f"Min-plus product, {kind}", [row], floor)


def _alignments() -> Iterator[Target]:
    for tag, work, longest, floor in (("equal", "", 512, 1.0), ("mixed", ", mixed lengths", 2048, 0.9)):
        row = _shaped(f"dynamic/align-{tag}", "dynamic.smith_waterman", (1024, 2**18, longest), is_mixed=bool(work))
        yield Target("dynamic", f"Smith-Waterman{work}", [row], floor)


def _scatters() -> Iterator[Target]:
    for bins, floor in ((256, 1.3), (2048, 6), (65536, 8), (262144, 6)):
        row = _shaped("scatter/uniform", "scatter.histogram", (2**27, bins))
        yield Target("scatter", f"Histogram, {bins} bins", [row], floor)
    rows = [
        _shaped(f"scatter/{tag}", "scatter.histogram", (2**27, bins), skew=skew)
        for tag, skew in (("half-equal", 0.5), ("all-equal", 1))
        for bins in (2048, 262144)
    ]
    yield Target("scatter", "Skewed keys", rows, 1)


def _all() -> Iterator[Target]:
    kernels = [*_products(), *_attention(), *_rows(), *_layers()]
    yield from kernels
    yield from _conv_gradients()
    yield from _scans()
    yield from _kernelbench()
    yield from _requests()
    yield from _weights()
    yield from _selections()
    yield from _gradients()
    yield from _networks()
    yield from _generation()
    yield from _min_plus()
    yield from _alignments()
    yield from _scatters()
    yield Target("costs", "Cold compile", [Row("costs/compile", "costs.cold_compile")], 0.8)
    yield Target("costs", "Host time of a call", [Row("costs/host", "costs.host_time")], 0.7)
    yield Target("costs", "Host time of a Python call", [Row("costs/python", "costs.python_time")], 2.0)
    tuned = [row for target in kernels if target.group in ("gemm", "attention", "rows") for row in target.rows]
    tuned = [row for row in tuned if not row.draw]
    for kind, work, floor, geomean in (("default", "Untuned", 0.90, 0.97), ("search", "A 3 s search", None, 0.99)):
        rows = [
            Row(f"tuner/{kind}/{row.name}", "tuning.against_exhaustive", {"row": row, "kind": kind}) for row in tuned
        ]
        yield Target("tuner", work, rows, floor, geomean)


TARGETS = list(_all())
ROWS = {row.name: row for target in TARGETS for row in target.rows}


def select(patterns: Sequence[str]) -> list[str]:
    """The rows that are named, lie under a prefix such as `gemm`, or match a shell pattern."""
    names: list[str] = []
    for pattern in patterns:
        found = [name for name in ROWS if fnmatchcase(name, pattern) or name.startswith(pattern.rstrip("/") + "/")]
        if not found:
            raise ValueError(f"no row matches '{pattern}'; see --list")
        names += [name for name in found if name not in names]
    return names
