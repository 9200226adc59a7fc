"""The child of `supervisor`: python3 -m benchmarks.runner SETTINGS ROW..."""

import gc
import json
import os
import sys
import traceback

import torch

import heddle

from .catalogue import ROWS
from .contest import Problem, compete, describe_fault, follow
from .results import Result, Settings


def run(name: str, settings: Settings) -> Result:
    """A recipe gives either a problem to compete on, or a function that measures by itself."""
    torch.manual_seed(0)
    made = follow(ROWS[name].for_seed(settings.seed))
    result: Result = compete(name, made, settings) if isinstance(made, Problem) else made(name, settings)
    return result


def main() -> None:
    settings = Settings(**json.loads(sys.argv[1]))
    # Libraries print too, so the answers get the pipe to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if not torch.cuda.is_available():
        sys.exit("the benchmarks need a GPU, and PyTorch sees none")
    torch.set_grad_enabled(False)
    card = torch.cuda.get_device_properties(0)
    machine = {
        "card": f"{card.name}, {card.multi_processor_count} SMs",
        "Heddle": str(heddle.__version__),
        "PyTorch": str(torch.__version__),
        "CUDA": str(torch.version.cuda),
        "cuDNN": str(torch.backends.cudnn.version()),
    }
    print(json.dumps(machine), file=answers, flush=True)
    for name in sys.argv[2:]:
        try:
            result = run(name, settings)
        except Exception as fault:
            if not isinstance(fault, heddle.Error | ValueError):
                traceback.print_exc()
            result = Result(name=name, error=describe_fault(fault))
        if ROWS[name].draw:
            result["shape"] = ROWS[name].for_seed(settings.seed).shape()
        print(json.dumps(result), file=answers, flush=True)
        try:
            torch.cuda.synchronize()
            gc.collect()
            torch.cuda.empty_cache()
        except Exception:
            os._exit(0)  # The context is lost, and the supervisor starts a new process.


if __name__ == "__main__":
    main()
