"""Small models of each kind, forward and backward, against eager; and what the back end promises beside values."""

import copy
import logging
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import heddle

torch = pytest.importorskip("torch")
nn, functional, aten = torch.nn, torch.nn.functional, torch.ops.aten


def compiled(function: Any, **options: Any) -> Any:
    dynamic = options.pop("dynamic", False)
    return torch.compile(
        function, backend="heddle", fullgraph=True, dynamic=dynamic, options={"fallback": False, **options}
    )


def assert_near(got: Any, want: Any, share: float) -> None:
    assert got.shape == want.shape and got.dtype == want.dtype
    assert (got.float().cpu() - want.float().cpu()).norm() <= share * want.float().cpu().norm() + 1e-4


class Decoder(nn.Module):  # type: ignore[misc, name-defined]
    """Grouped heads, a rotation, a gated MLP and tied embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.table, self.norm = nn.Embedding(50, 32), nn.RMSNorm(32)
        self.qkv, self.out, self.up, self.down = (nn.Linear(*each) for each in [(32, 64), (32, 32), (32, 48), (24, 32)])

    def forward(self, tokens: Any) -> Any:
        x = self.table(tokens) / 4
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (4, 16)).transpose(1, 2).split([2, 1, 1], 1)
        angles = torch.arange(x.shape[1], device=x.device)[:, None] / 9
        q, k = (t * angles.cos().to(t) + torch.cat([-t[..., 8:], t[..., :8]], -1) * angles.sin().to(t) for t in (q, k))
        o = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(o.transpose(1, 2).flatten(2))
        gate, up = self.up(x).chunk(2, -1)
        return functional.linear(x + self.down(functional.silu(gate) * up), self.table.weight).log_softmax(-1)


class Windows(nn.Module):  # type: ignore[misc, name-defined]
    """Attention that is written out, within shifted windows, with a table of biases."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.biases = nn.Linear(16, 48), nn.Parameter(torch.randn(7))

    def forward(self, x: Any) -> Any:
        q, k, v = self.qkv(x.roll(2, 1).unflatten(1, (-1, 4))).chunk(3, -1)
        places = torch.arange(4, device=x.device)
        return ((q @ k.mT / 4 + self.biases[places - places[:, None]]).softmax(-1) @ v).flatten(1, 2).roll(-2, 1)


def convolutions() -> Any:
    layers = [nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    layers += [nn.Conv2d(8, 16, 3, padding=2, dilation=2, groups=4), nn.GroupNorm(2, 16), nn.Hardswish()]
    layers += [nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.AvgPool2d(3, 2, 1, count_include_pad=False)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 5))


MODELS: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    "convolutions": (convolutions, lambda: torch.randn(2, 3, 16, 16)),
    "channels_last": (
        lambda: convolutions().to(memory_format=torch.channels_last),
        lambda: torch.randn(2, 16, 16, 3).permute(0, 3, 1, 2),
    ),
    "encoder": (
        lambda: nn.TransformerEncoderLayer(32, 2, 48, 0, "gelu", batch_first=True),
        lambda: torch.randn(2, 9, 32),
    ),
    "decoder": (Decoder, lambda: torch.randint(50, (2, 11))),
    "windows": (Windows, lambda: torch.randn(2, 12, 16)),
}


def check_step(ours: Any, model: Any, twin: Any, x: Any, share: float) -> None:
    """Eager runs on the CPU. On CUDA, PyTorch 2.11 has a wrong gradient for a padded average with channels last."""
    got, want = ours(x), twin.cpu()(x.cpu())
    assert_near(got, want, share)
    seed = torch.randn_like(want)
    gradients = (
        torch.autograd.grad(y, list(each.parameters()), seed.to(y)) for y, each in ((got, model), (want, twin))
    )
    for own, theirs in zip(*gradients, strict=True):
        assert_near(own, theirs, share)
    for own, theirs in zip(model.buffers(), twin.buffers(), strict=True):
        assert_near(own, theirs, share)


@pytest.mark.parametrize("name", MODELS)
def test_training(device: str, name: str) -> None:
    model, x = (make().to(device) for make in MODELS[name])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check_step(compiled(model), model, copy.deepcopy(model), x, 1e-3)


@pytest.mark.parametrize("name", ["convolutions", "decoder"])
def test_inference_under_autocast(device: str, name: str) -> None:
    model, x = (make().to(device) for make in MODELS[name])
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        assert_near(compiled(model.eval())(x), model(x), 0.03)


def test_one_graph_serves_every_size(device: str, folder: Path) -> None:
    model = Decoder().to(device)
    ours, twin = compiled(model, dynamic=True, dump=folder), copy.deepcopy(model)
    for shape in ((3, 11), (5, 7)):
        check_step(ours, model, twin, torch.randint(50, shape, device=device), 1e-3)
    assert sorted(heddle.Kernel.from_file(each).name for each in folder.glob("*.hd")) == ["backward", "forward"]


def test_a_float_that_changes_is_an_argument(device: str, folder: Path) -> None:
    def scale(x: Any, temperature: float) -> Any:
        return (x / temperature).softmax(-1) * (1 / len(x))

    # A replay, which starts with the third call of a size, must not keep an earlier value.
    ours = compiled(scale, dynamic=True, mode="reduce-overhead", dump=folder)
    for rows, temperature in ((3, 0.7), (5, 1.9), (5, 0.4), (5, 1.3)):
        x = torch.randn(rows, 8, device=device)
        assert_near(ours(x, temperature), scale(x, temperature), 1e-5)
    assert len([*folder.glob("*.hd")]) == 1


@pytest.mark.parametrize("activations", ["SiLU Hardswish", "SiLU ReLU6", "SiLU LeakyReLU", "ELU"])
def test_a_bend_leaves_the_divisions_before_it_cheap(root: Path, folder: Path, activations: str) -> None:
    bends = (getattr(nn, name)() for name in activations.split())
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), *bends).bfloat16().eval()
    x = 8 * torch.randn(128, 64).bfloat16()
    with torch.no_grad():
        assert_near(compiled(model, dump=folder)(x), model(x), 0.02)
    (file,) = folder.glob("*.hd")
    ptx = subprocess.check_output([root / "bin/heddle", "compile", file, "--emit", "ptx", "-o", "-"], text=True)
    assert "rsqrt.approx" in ptx and not re.search(r"(sqrt|div|rcp)\.rn", ptx)


def test_the_gradient_of_a_tail_of_any_length(device: str) -> None:
    tail, x = compiled(lambda x, count: 2 * x[-count:], dynamic=True), torch.ones(9, device=device, requires_grad=True)
    for count in (3, 5):
        assert torch.autograd.grad(tail(x, count).sum(), x)[0].tolist() == [0] * (9 - count) + [2] * count


def test_a_batch_norm_trains_at_every_size(device: str) -> None:
    model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8)).to(device)
    ours, twin = compiled(model, dynamic=True), copy.deepcopy(model)
    for rows in (5, 9):
        check_step(ours, model, twin, torch.randn(rows, 4, device=device), 1e-3)


def test_a_number_on_the_host_is_passed_to_the_gpu_by_value(folder: Path) -> None:
    """It only translates, and so needs no GPU."""
    from torch.fx.experimental.proxy_tensor import make_fx

    from heddle.backend import Settings, translate

    with torch._subclasses.FakeTensorMode():
        inputs = torch.empty(4, 8, device="cuda"), torch.empty((), dtype=torch.float64)
        graph = make_fx(lambda x, eps: (x.exp() + eps.float()).rsqrt())(*inputs)
    translate(graph, "inference", Settings(dump=folder, fallback=False))
    (file,) = folder.glob("*.hd")
    assert sorted(each.shape for each in heddle.Kernel.from_file(file).parameters) == [(), ("4", "8"), ("4", "8")]


@pytest.mark.parametrize("length", [1, 3])
def test_a_cache_is_updated_in_place(device: str, folder: Path, length: int) -> None:
    def step(cache: Any, places: Any, x: Any) -> Any:
        return functional.scaled_dot_product_attention(x, cache.index_copy_(2, places, 2 * x), cache)

    cache, x = torch.randn(2, 2, 64, 16, device=device), torch.randn(2, 2, length, 16, device=device)
    places, twin = torch.tensor([9, 63, 2][:length], device=device), cache.clone()
    with torch.no_grad():
        assert_near(compiled(step, dump=folder)(cache, places, x), step(twin, places, x), 1e-3)
    assert torch.equal(cache, twin)
    (file,) = folder.glob("*.hd")
    assert sum(each.is_output and "64" in each.shape for each in heddle.Kernel.from_file(file).parameters) == 1


def test_an_input_is_read_before_it_is_overwritten(device: str) -> None:
    def swap(a: Any, b: Any) -> Any:
        kept = a.flip(0) + 0
        a.copy_(b)
        b.copy_(kept).add_(1)
        return kept, a[1:]

    ours, theirs = (torch.arange(12.0, device=device).view(2, 6).clone() for _ in range(2))
    a, b, c, d = (each.clone() for each in (*ours, *theirs))
    torch.testing.assert_close((compiled(swap)(a, b), a, b), (swap(c, d), c, d))


def test_dropout_follows_the_seed(device: str) -> None:
    drop, x = compiled(lambda x: functional.dropout(x, 0.75)), torch.ones(4000, device=device, requires_grad=True)
    first, second = (drop(x) for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(drop(x), first) and not torch.equal(first, second)
    assert first.unique().tolist() == [0, 4] and first.mean().item() == pytest.approx(1, abs=0.1)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_a_number_assigned_to_a_slice(device: str) -> None:
    def regions(x: Any) -> Any:
        image = x.new_zeros(6, 6)
        image[:2, 3:], image[4:] = 1, 2
        return x + image

    x = torch.randn(6, 6, device=device)
    assert torch.equal(compiled(regions)(x), regions(x))


def test_a_large_identity(device: str) -> None:
    x = torch.randn(300, 257, device=device)
    assert torch.equal(compiled(lambda x: x + torch.eye(*x.shape, device=device))(x), x + torch.eye(300, 257).to(x))


def check_gradients(function: Any, reference: Any, inputs: list[Any], share: float) -> None:
    got, want = compiled(function)(*inputs), reference(*inputs)
    seed = torch.randn_like(want)
    for own, theirs in zip(*((y, *torch.autograd.grad(y, inputs, seed)) for y in (got, want)), strict=True):
        assert_near(own, theirs, share)


@pytest.mark.parametrize("grouped", ["rows", "columns", "terms"])
def test_grouped_products(device: str, grouped: str) -> None:
    """One group is empty."""
    ends = torch.tensor([8, 8, 32, 40], dtype=torch.int32, device=device)
    members = functional.one_hot(torch.bucketize(torch.arange(40, device=device), ends, right=True)).bfloat16()
    shapes, formula = {
        "rows": ([(40, 16), (4, 16, 24)], "mk,gkn,mg->mn"),
        "columns": ([(4, 24, 16), (16, 40)], "gmk,kn,ng->mn"),
        "terms": ([(16, 40), (40, 24)], "mk,kn,kg->gmn"),
    }[grouped]
    inputs = [torch.randn(each, device=device).bfloat16().requires_grad_() for each in shapes]
    check_gradients(
        lambda a, b: functional.grouped_mm(a, b, offs=ends),
        lambda a, b: torch.einsum(formula, a, b, members),
        inputs,
        0.01,
    )


def test_an_expert_layer_compiles_whole(device: str) -> None:
    transformers = pytest.importorskip("transformers")
    config = transformers.MixtralConfig(hidden_size=32, intermediate_size=16, num_local_experts=4)
    config._experts_implementation = "grouped_mm"
    experts = transformers.models.mixtral.modeling_mixtral.MixtralExperts(config).to(device, torch.bfloat16)
    for each in experts.parameters():
        nn.init.normal_(each, std=0.2)
    chosen = torch.rand(21, 4, device=device).topk(2).indices
    inputs = [torch.rand(21, width, device=device).bfloat16().requires_grad_() for width in (32, 2)]

    def layer(x: Any, shares: Any, *_: Any) -> Any:
        return experts(x, chosen, shares)

    check_gradients(layer, layer, [*inputs, *experts.parameters()], 0.02)


LAYERS: dict[str, Callable[[Any], Any]] = {
    "uneven average": lambda x: functional.adaptive_avg_pool2d(x, (4, 11)),
    "adaptive maximum": lambda x: functional.adaptive_max_pool2d(x, (2, 1)),
    "replicated edges": lambda x: functional.pad(x, (2, 1, -1, 3), "replicate"),
    "weight norm": lambda x: torch._weight_norm(x, x[:1, :1, :1] + 2, 3),
    "bilinear": lambda x: functional.interpolate(x, scale_factor=1.5, mode="bilinear"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradient_compile_whole(device: str, name: str) -> None:
    check_gradients(LAYERS[name], LAYERS[name], [torch.randn(2, 3, 6, 7, device=device).requires_grad_()], 1e-5)


def test_a_histogram_has_eager_s_bins(device: str) -> None:
    x = torch.cat([torch.arange(-20, 100) / 10, torch.tensor([torch.nan, torch.inf])]).to(device)
    for values in [x, *[x[:-2].int()] * (device == "cuda")]:
        assert torch.equal(compiled(lambda x: x.histc(8, 0, 7))(values), values.histc(8, 0, 7))


def test_a_mask_of_attention_becomes_a_condition(device: str, folder: Path) -> None:
    def attend(x: Any, mask: Any) -> Any:
        return functional.scaled_dot_product_attention(x, x, x, mask)

    x = torch.randn(2, 2, 32, 16, device=device).bfloat16()
    mask = (torch.rand(32, 32, device=device) < 0.5).fill_diagonal_(True)
    assert_near(compiled(attend, dump=folder)(x, mask), attend(x, mask), 0.02)
    assert any(" where " in file.read_text() for file in folder.glob("*.hd"))


@pytest.mark.parametrize("oddity", ["mask of rows", "learned bias", "three dimensions", "strided groups"])
def test_attention_that_pytorch_writes_out_saves_no_weights(device: str, oddity: str) -> None:
    def attend(q: Any, k: Any, v: Any, bias: Any) -> Any:
        match oddity:
            case "mask of rows":
                return functional.scaled_dot_product_attention(q, k, v[..., :8], (bias > -1)[:, None].expand(72, 72))
            case "learned bias":
                return functional.scaled_dot_product_attention(q, k, v, bias[:, None] * bias, scale=0.3)
            case "three dimensions":
                return functional.scaled_dot_product_attention(q[0], k[1], v[0], is_causal=True)
        return functional.scaled_dot_product_attention(q[..., ::2], k[:, :2, :, ::2], v[:, :2], enable_gqa=True)

    inputs = [torch.randn(each, device=device).bfloat16().requires_grad_() for each in [*[(2, 4, 72, 16)] * 3, (72,)]]
    saved: list[Any] = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        got = compiled(attend)(*inputs)
    assert all(each.untyped_storage().nbytes() <= inputs[0].nbytes for each in saved)
    want, seed = attend(*(each.float() for each in inputs)), torch.randn_like(got)
    results = ((y, *torch.autograd.grad(y, inputs, seed.to(y), materialize_grads=True)) for y in (got, want))
    for own, theirs in zip(*results, strict=True):
        assert_near(own, theirs.to(own), 0.02)


def test_attention_with_padded_queries_serves_every_length(device: str, folder: Path) -> None:
    def attend(x: Any) -> Any:
        return functional.scaled_dot_product_attention(x, x.cos(), x, is_causal=True)

    ours = compiled(attend, dynamic=True, dump=folder)
    for length in (40, 21):
        x = torch.randn(2, length, 16, device=device).bfloat16().requires_grad_()
        results = ((y, *torch.autograd.grad(y.square().sum(), x)) for y in (ours(x).float(), attend(x.float())))
        for own, theirs in zip(*results, strict=True):
            assert_near(own, theirs, 0.02)
    assert len([*folder.glob("*.hd")]) == 2


def test_bernoulli_draws_at_its_rate(device: str) -> None:
    drawn = compiled(lambda x: torch.empty_like(x).bernoulli_(0.25))(torch.ones(4000, device=device))
    assert drawn.unique().tolist() == [0, 1] and drawn.mean().item() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("rate", [0, 0.5])
@pytest.mark.parametrize("variant", ["flash", "efficient", "cudnn"])
def test_each_fused_attention(device: str, variant: str, rate: float) -> None:
    """With the identity for values, the result is the weights, and so shows which were dropped."""
    operator = getattr(aten, f"_scaled_dot_product_{variant}_attention")
    more = () if variant == "flash" else (None, True)
    q, k = (torch.randn(2, 2, 16, 16, device=device).bfloat16().requires_grad_() for _ in range(2))
    v = torch.eye(16, device=device).bfloat16().repeat(2, 2, 1, 1).requires_grad_()
    got = compiled(lambda q, k, v: operator(q, k, v, *more, rate, True)[0])(q, k, v)
    weights = (q.float() @ k.float().mT / 4 + torch.full((16, 16), -torch.inf, device=device).triu(1)).softmax(-1)
    want = (weights * (got != 0) / (1 - rate) @ v.float()).bfloat16()
    assert ((got != 0).sum() / (weights != 0).sum()).item() == pytest.approx(1 - rate, abs=0.1)
    seed = torch.randn_like(want)
    for own, theirs in zip(*((y, *torch.autograd.grad(y, (q, k, v), seed)) for y in (got, want)), strict=True):
        assert_near(own, theirs, 0.03)


def test_meanings_are_pytorch_s(device: str) -> None:
    def work(n: Any, x: Any) -> Any:
        integers = (
            torch.div(n, 4, rounding_mode="trunc"),
            n.fmod(4),
            n % -4,
            n.to(torch.int8) * 100,
            n.int().to(torch.uint8),
        )
        return *integers, n / 2, n > 1.5, x.softmax(0), x.exp().long() + n.sort().indices, x.argmax()

    inputs = torch.tensor([-7, 300, 2**33 + 1], device=device), torch.full((3,), -torch.inf, device=device)
    torch.testing.assert_close(compiled(work)(*inputs), work(*inputs), equal_nan=True)


@pytest.mark.parametrize("place", [5, -6])
def test_an_index_out_of_range_is_an_error(folder: Path, place: int) -> None:
    x, places = torch.arange(5.0), torch.tensor([1, place])
    for function in (lambda x, i: x[i], lambda x, i: x.index_put([i], x[:2]), lambda x, i: x.gather(0, i)):
        with pytest.raises(RuntimeError, match="index out of range"):
            compiled(function)(x, places)


def test_the_rest_runs_in_eager(device: str, caplog: pytest.LogCaptureFixture) -> None:
    def work(x: Any) -> Any:
        return (
            torch.linalg.solve_triangular((x @ x.T).tril() + torch.eye(4, device=device), x, upper=False).T.lgamma() + 1
        )

    x = torch.rand(4, 4, device=device)
    with caplog.at_level(logging.WARNING, "heddle"):
        assert_near(torch.compile(work, backend="heddle")(x), work(x), 1e-3)
    (line,) = [each.message for each in caplog.records if each.name == "heddle"]
    assert "linalg_solve_triangular" in line and "lgamma" in line
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=r"cannot be compiled: aten.linalg_solve_triangular"):
        compiled(work)(x)
    with pytest.raises(RuntimeError, match="unknown option 'dumb'"):
        compiled(work, dumb=1)(x)


def test_the_gradient_of_a_shape_that_data_decides(device: str) -> None:
    x = torch.randn(6, 7, device=device, requires_grad=True)
    torch.compile(lambda x: x.masked_select(x > 0).square().sum(), backend="heddle", fullgraph=True)(x).backward()
    torch.testing.assert_close(x.grad, 2 * x.relu())


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_modes(device: str, mode: str) -> None:
    """Each replay has new inputs, and updates the norm's statistics."""
    model = nn.Sequential(nn.Linear(32, 64, bias=False), nn.BatchNorm1d(64), nn.GELU()).to(device)
    ours, twin = compiled(model, mode=mode, budget=0.5 * (mode == "max-autotune")), copy.deepcopy(model)
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for _ in range(4):
        check_step(ours, model, twin, torch.randn(16, 32, device=device), 1e-3)
    if device == "cuda":
        assert torch._inductor.cudagraph_trees.get_manager(0).roots
        assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


def test_a_graph_that_draws_in_eager_is_replayed(device: str) -> None:
    draw = torch.compile(lambda x: x * torch.rand(x.shape, device=device), backend="heddle", mode="reduce-overhead")
    x = torch.ones(1000, device=device)
    drawn = torch.stack([draw(x).clone() for _ in range(4)])
    assert len(drawn.unique(dim=0)) == 4 and drawn.mean().item() == pytest.approx(0.5, abs=0.03)
    if device == "cuda":
        assert torch._inductor.cudagraph_trees.get_manager(0).roots


WRITTEN_OUT: dict[str, Callable[..., Any]] = {
    "masked": lambda q, k, v, mask: (q @ k.mT / 4).masked_fill(mask, -torch.inf).softmax(-1) @ v,
    "capped": lambda q, k, v, _: torch.einsum("bij,bjd->bid", torch.einsum("bid,bjd->bij", q, k).tanh().softmax(-1), v),
    # The bias swallows the scores of a whole row, if they are rounded in one pass and not in the other.
    "biased": lambda q, k, v, mask: (q @ k.mT / 4 - 1e4 * mask.T.to(q) - 300).softmax(-1) @ v,
    "dropped": lambda q, k, v, _: aten.native_dropout((q @ k.mT / 4).softmax(-1), 1e-9, True)[0] @ v,
}


@pytest.mark.parametrize("name", WRITTEN_OUT)
def test_written_out_attention_saves_no_weights(device: str, name: str) -> None:
    inputs = [torch.randn(2, 72, 16, device=device).bfloat16().requires_grad_() for _ in range(3)]
    mask = torch.ones(72, 72, dtype=torch.bool, device=device).triu(1)
    saved: list[Any] = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        got = compiled(WRITTEN_OUT[name])(*inputs, mask)
    assert saved and all(each.numel() < 2 * mask.numel() for each in saved if each.is_floating_point())
    want = WRITTEN_OUT[name](*(each.float() for each in inputs), mask)
    seed = torch.randn_like(got)
    for own, theirs in zip(*((y, *torch.autograd.grad(y, inputs, seed.to(y))) for y in (got, want)), strict=True):
        assert_near(own, theirs.to(own), 0.02)


def test_a_row_with_no_weights_is_not_a_number(device: str) -> None:
    inputs = [torch.randn(2, 72, 16, device=device).bfloat16() for _ in range(3)]
    got = compiled(WRITTEN_OUT["masked"])(*inputs, torch.ones(72, 72, dtype=torch.bool, device=device).triu())
    assert got[:, 0].isnan().all() and not got[:, 1:].isnan().any()


def test_a_backward_pass_frees_what_was_saved_as_it_goes(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("heddle.backend._cuts._LEAST_BYTES", 0)
    model = nn.Sequential(*(each for _ in range(8) for each in (nn.Linear(16, 16), nn.GELU())))
    check_step(compiled(model, dump=folder), model, copy.deepcopy(model), torch.randn(40, 16), 1e-3)
    assert [len([*folder.glob(f"{stage}*")]) for stage in ("forward", "backward")] == [2, 3]


def test_a_dropout_of_nothing_saves_nothing_twice() -> None:
    x, w = (torch.randn(30, 30, requires_grad=True) for _ in range(2))
    saved: list[Any] = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled(lambda x, w: x.softmax(-1).clone() @ w)(x, w)
    assert len({each.data_ptr() for each in saved}) == 2
