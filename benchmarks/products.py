"""The groups gemm, fused, formats and sparse. All compute Y[M, N] from X[M, K] and W[N, K]."""

import dataclasses
from typing import Any

import torch
from torch.nn import functional

import heddle

from .contest import Peer, Problem, empty, normal
from .method import Tensors

#: Rounding to bf16 costs up to 2^-8.
BF16 = 0.006
#: Below this many rows, reading W is the work.
FEW_ROWS = 32


def _operands(m: int, n: int, k: int, dtype: Any = torch.bfloat16, out: Any = torch.bfloat16) -> dict[str, Any]:
    return {"X": normal(m, k, dtype=dtype), "W": normal(n, k, dtype=dtype), "Y": empty(m, n, dtype=out)}


def _exact(x: Any, w: Any) -> Any:
    return x.double() @ w.double().t()


def _cublas(weights: str = "W", name: str = "cuBLAS") -> Peer:
    return Peer(name, lambda t: torch.mm(t["X"], t[weights].t(), out=t["Y"]))


def _cublas_fp8(fast_accum: bool, is_checked: bool = True) -> Peer:
    one = torch.ones((), device="cuda")

    def step(t: Tensors) -> Any:
        return torch._scaled_mm(t["X"], t["W"].t(), one, one, out_dtype=torch.bfloat16, use_fast_accum=fast_accum)

    return Peer("cuBLAS FP8", step, is_checked)


def plain(m: int, n: int, k: int, arch: str = "") -> Problem:
    t = _operands(m, n, k)
    operations = 2 * m * n * k if m >= FEW_ROWS else 0
    return Problem("matmul", t, lambda: _exact(t["X"], t["W"]), BF16, [_cublas()], operations, {"arch": arch})


def linear_gelu(m: int, n: int, k: int) -> Problem:
    bias = normal(n)
    t = {**_operands(m, n, k), "W": normal(n, k, scale=k**-0.5), "bias": bias.float(), "bias16": bias}

    def expected() -> Any:
        return functional.gelu(_exact(t["X"], t["W"]) + t["bias"], approximate="tanh")

    peer = Peer("cuBLASLt", lambda t: torch._addmm_activation(t["bias16"], t["X"], t["W"].t(), use_gelu=True))
    return Problem("linear_gelu_tanh", t, expected, BF16, [peer], 2 * m * n * k)


def swiglu(m: int, n: int, k: int) -> Problem:
    t = {"X": normal(m, k), "G": normal(n, k, scale=k**-0.5), "U": normal(n, k, scale=k**-0.5), "Y": empty(m, n)}

    def gated(x: Any, g: Any, u: Any) -> Any:
        return functional.silu(x @ g.t()) * (x @ u.t())

    compiled = torch.compile(gated, dynamic=False)
    peer = Peer("torch.compile", lambda t: compiled(t["X"], t["G"], t["U"]))
    return Problem("swiglu", t, lambda: gated(*(t[name].double() for name in "XGU")), BF16, [peer], 4 * m * n * k)


def fp8(m: int, n: int, k: int, fast_accum: bool) -> Problem:
    t = _operands(m, n, k, torch.float8_e4m3fn)
    tolerance = 0.05 if fast_accum else 0.01
    peers, options = [_cublas_fp8(fast_accum)], {"fast_accum": fast_accum}
    return Problem("matmul_fp8", t, lambda: _exact(t["X"], t["W"]), tolerance, peers, 2 * m * n * k, options)


def fp8_blocks(m: int, n: int, k: int) -> Problem:
    t = _operands(m, n, k, torch.float8_e4m3fn)
    t["sx"] = torch.rand(m, k // 128, device="cuda") + 0.5
    t["sw"] = torch.rand(n // 128, k // 128, device="cuda") + 0.5

    def expected() -> Any:
        x = t["X"].double() * t["sx"].repeat_interleave(128, 1)
        return _exact(x, t["W"].double() * t["sw"].repeat_interleave(128, 0).repeat_interleave(128, 1))

    return Problem("matmul_fp8_blocks", t, expected, 0.01, [_cublas_fp8(False, is_checked=False)], 2 * m * n * k)


def wide(m: int, n: int, k: int, kind: str) -> Problem:
    dtype = torch.float64 if kind == "f64" else torch.float32
    t = _operands(m, n, k, dtype, dtype)

    def step(t: Tensors) -> Any:
        torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
        try:
            return torch.mm(t["X"], t["W"].t(), out=t["Y"])
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    tolerance = {"tf32": 5e-3, "f32": 5e-5, "f64": 1e-12}[kind]
    peers = [Peer("cuBLAS", step)]
    return Problem(f"matmul_{kind}", t, lambda: _exact(t["X"], t["W"]), tolerance, peers, 2 * m * n * k)


def int8(m: int, n: int, k: int) -> Problem:
    x, w = (torch.randint(-128, 128, (rows, k), dtype=torch.int8, device="cuda") for rows in (m, n))
    t = {"X": x, "W": w, "Y": empty(m, n, dtype=torch.int32)}
    peer = Peer("torch._int_mm", lambda t: torch._int_mm(t["X"], t["W"].t()))
    return Problem("matmul_int8", t, lambda: _exact(x, w), 0, [peer], 2 * m * n * k)


def int4_weights(m: int, n: int, k: int) -> Problem:
    codes = torch.randint(0, 16, (n, k), dtype=torch.uint8, device="cuda")
    scale = (torch.rand(n, k // 128, device="cuda") + 0.5).bfloat16()
    weights = ((codes.float() - 8) * scale.float().repeat_interleave(128, 1)).bfloat16()
    packed = (codes[:, 0::2] + codes[:, 1::2] * 16).contiguous()
    t = {"X": normal(m, k), "W": packed, "scale": scale, "Y": empty(m, n), "weights": weights}
    return Problem("matmul_int4_weights", t, lambda: _exact(t["X"], weights), BF16, [_cublas("weights", "cuBLAS bf16")])


def int4_zero_points(m: int, n: int, k: int) -> Problem:
    """One row meets PyTorch's 4-bit product, and more rows cuBLAS in bf16."""
    codes = torch.randint(0, 16, (n, k), dtype=torch.uint8, device="cuda")
    zero = torch.randint(6, 10, (n, k // 128), dtype=torch.uint8, device="cuda")
    scale = (torch.rand(n, k // 128, device="cuda") + 0.5).bfloat16()
    weights = ((codes.view(n, -1, 128).float() - zero[..., None]) * scale[..., None]).flatten(1).bfloat16()
    t = {"X": normal(m, k), "W": codes[:, 0::2] + codes[:, 1::2] * 16, "scale": scale, "zero": zero, "Y": empty(m, n)}
    if m > 1:
        t["weights"] = weights
        peer = _cublas("weights", "cuBLAS bf16")
    else:
        t["tiles"] = torch._convert_weight_to_int4pack(codes[:, 0::2] * 16 + codes[:, 1::2], 8)
        t["groups"] = torch.stack([scale.t(), (scale * (8.0 - zero)).t().bfloat16()], -1)
        peer = Peer(
            "torch._weight_int4pack_mm", lambda t: torch._weight_int4pack_mm(t["X"], t["tiles"], 128, t["groups"])
        )
    return Problem("matmul_int4_zero_points", t, lambda: _exact(t["X"], weights), BF16, [peer])


def gptq(m: int, n: int, k: int) -> Problem:
    words, zeros = (
        torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device="cuda")
        for shape in ((k // 8, n), (k // 128, n // 8))
    )
    scale = ((torch.rand(k // 128, n, device="cuda") + 0.5) / 64).half()
    shifts = torch.arange(0, 32, 4, device="cuda")
    codes = (
        (words[:, None] >> shifts[:, None] & 15).view(-1, 128, n) - (zeros[..., None] >> shifts & 15).view(-1, 1, n) - 1
    )
    weights = (codes * scale[:, None].float()).flatten(0, 1).half().t().contiguous()
    t = {"X": normal(m, k, dtype=torch.float16), "W": words, "scale": scale, "zeros": zeros, "weights": weights}
    t["Y"] = empty(m, n, dtype=torch.float16)
    return Problem("matmul_gptq", t, lambda: _exact(t["X"], weights), 0.002, [_cublas("weights", "cuBLAS f16")])


def sparse(m: int, n: int, k: int, against_dense: bool) -> Problem:
    t = _operands(m, n, k)
    is_kept = torch.rand(n, k // 4, 4, device="cuda").argsort(-1) < 2
    weights = t["weights"] = torch.where(is_kept.reshape(n, k), t["W"], 0)
    t["W"] = torch.frombuffer(heddle.sparsify(weights.cpu()), dtype=torch.uint8).cuda()
    problem = Problem("matmul_sparse", t, lambda: _exact(t["X"], weights), BF16, [], 2 * m * n * k)
    if against_dense:
        peer = Peer(
            "Heddle, dense", dataclasses.replace(problem, sample="matmul", adapters={"W": lambda t: t["weights"]})
        )
    else:
        t["compressed"] = torch._cslt_compress(weights)
        # It leaves the result transposed, which is its fastest way.
        peer = Peer("cuSPARSELt", lambda t: torch._cslt_sparse_mm(t["compressed"], t["X"].t()).t())
    return dataclasses.replace(problem, peers=[peer], adapters={"W": lambda t: heddle.view(t["W"], "bf16", (n, k))})
