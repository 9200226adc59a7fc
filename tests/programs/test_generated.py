"""Generated programs. A failure names its seed; `--seeds 7-7` runs that one again."""

import re
from collections.abc import Callable

import numpy as np
from generator import generate
from tool import Tool, ToolError
from views import Caller


def test_generated_program(tool_for: Callable[[str], Tool], device: str, seed: int) -> None:
    source, sizes = generate(seed)
    print(source)
    tool, random = tool_for(source), np.random.default_rng(seed)
    arch = str(random.choice(["sm_90a", "sm_80"], p=[0.8, 0.2]))
    # Only the emulator runs every architecture's code.
    if arch == "sm_80" and device == "emulator":
        arch = ["sm_80", "sm_89", "sm_100", "sm_120"][seed % 4]
    flags = ["--arch", arch, *re.findall(r"--in-place=\S+", source)]
    match random.choice(["default schedule", "any schedule", "views", "NaN"], p=[0.2, 0.4, 0.2, 0.2]):
        case "default schedule":
            tool.verify(device, sizes, *flags)
        case "any schedule":
            # Launches depend on the SMs and their rates, which only a cap makes alike with and without the emulator.
            card = ["--max-sms", "3"] if device == "emulator" else []
            schedule = str(random.choice(tool.configs(sizes, *flags, *card)))
            tool.verify(device, sizes, *flags, *card, "--config", schedule)
        case "NaN":
            # It must spoil only the results that count it.
            inputs = {}
            for name in re.findall(r"(X\d+): (?:f64|f32|bf16|f16)", source):
                inputs[name] = values = random.normal(size=tool.shape_of(name, sizes))
                values.reshape(-1)[random.integers(2 * values.size + 1) :][:1] = np.nan
            try:
                tool.verify(device, sizes, *flags, inputs=inputs)
            except ToolError as error:
                if "not verified" not in str(error) or "WRONG" in str(error):
                    raise
        case "views":
            caller = Caller(tool, device, arch=arch)
            caller.check(sizes, caller.layouts, {}, random)
