"""PyTorch's own samples of its operators give what they give in eager."""

import zlib
from typing import Any

import pytest

torch = pytest.importorskip("torch")
op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db
pytestmark = pytest.mark.filterwarnings("ignore")

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "i64": torch.int64}
# Their values are not defined, or are other random numbers.
UNEQUAL = ("empty", "new_empty", "nn.functional.dropout", "nn.functional.scaled_dot", "nn.functional.multi_head")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    cases = {f"{op.full_name}-{type}": (op, TYPES[type]) for op in op_db for type in TYPES}
    takes_all = metafunc.config.getoption("every_operator")
    chosen = [name for name in cases if takes_all or zlib.crc32(name.encode()) % 16 == 0]
    metafunc.parametrize(("op", "dtype"), [cases[name] for name in chosen], ids=chosen)


def outcome(function: Any, sample: Any, widens: bool = False) -> Any:
    def copy(each: Any) -> Any:
        is_narrow = widens and each.dtype == torch.bfloat16
        return each.float() if is_narrow else each.clone() if each.is_contiguous() and not each._is_view() else each

    torch.manual_seed(0)
    first, arguments, options = torch.utils._pytree.tree_map_only(
        torch.Tensor, copy, (sample.input, sample.args, sample.kwargs)
    )
    return function(first, *arguments, **options)


def compiled(op: Any, backend: str) -> Any:
    torch.compiler.reset()
    return torch.compile(lambda *given, **named: op.op(*given, **named), backend=backend, fullgraph=True)


def test_operator(
    request: pytest.FixtureRequest, caplog: pytest.LogCaptureFixture, device: str, op: Any, dtype: Any
) -> None:
    if dtype not in op.supported_dtypes(device):
        pytest.skip("it lacks this type")
    samples = [
        each
        for each in op.sample_inputs(device, dtype)
        if getattr(each.input, "layout", torch.strided) == torch.strided
    ]
    count = request.config.getoption("samples")
    for sample in samples[:: -max(len(samples) // count, 1)][:count]:
        try:
            want = outcome(op.op, sample)
            got = outcome(compiled(op, "heddle"), sample)
        except Exception:
            try:
                outcome(compiled(op, "aot_eager"), sample)
            except Exception:
                pytest.skip("PyTorch cannot trace it")
            raise
        if op.name.startswith(UNEQUAL):
            continue
        if op.name in ("topk", "kthvalue"):  # Eager may take any of equal values.
            got, want = got[0], want[0]
        tolerance = {torch.float32: 2e-4, torch.bfloat16: 0.03, torch.int64: 2e-4}[dtype]
        try:
            torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
        except AssertionError:
            # Eager rounds between its steps, and so may be the less exact.
            if dtype != torch.bfloat16:
                raise
            want = outcome(op.op, sample, widens=True)
            torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True, check_dtype=False)
    request.node.user_properties.append(
        ("fallbacks", [each.message for each in caplog.records if each.name == "heddle"])
    )
