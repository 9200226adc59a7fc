"""Options and fixtures of the back end's tests. By default they take a spread of PyTorch's operators. For more:

pytest tests/backend/test_operators.py --every-operator --samples 5
"""

from collections.abc import Iterator

import pytest

import heddle


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--every-operator", action="store_true", help="take all of op_db, and not a spread")
    parser.addoption("--samples", type=int, default=2, help="the most samples of each operator")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    passed = [each for each in terminalreporter.stats.get("passed", []) if each.user_properties]
    eager = [each for each in passed if dict(each.user_properties)["fallbacks"]]
    if passed:
        terminalreporter.line(f"{len(passed) - len(eager)} operators compile whole, and {len(eager)} in part")
    for each in eager if terminalreporter.verbosity > 0 else ():
        terminalreporter.line(f"{each.head_line}: {dict(each.user_properties)['fallbacks'][0]}")


@pytest.fixture(params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest, folder: object) -> Iterator[str]:
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not (heddle.has_gpu() and torch.cuda.is_available()):
        pytest.skip("there is no GPU")
    torch.manual_seed(0)
    yield str(request.param)
    torch.compiler.reset()
