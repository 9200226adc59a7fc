"""Generated programs. A failure names its seed; `--seeds 7-7` runs that one again."""

import re
from collections.abc import Callable

import numpy as np
from generator import generate
from tool import Tool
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
    match random.choice(["default schedule", "any schedule", "views"], p=[0.3, 0.45, 0.25]):
        case "default schedule":
            tool.verify(device, sizes, *flags)
        case "any schedule":
            # Launches depend on the SMs and their rates, which only a cap makes alike with and without the emulator.
            card = ["--max-sms", "3"] if device == "emulator" else []
            schedule = str(random.choice(tool.configs(sizes, *flags, *card)))
            tool.verify(device, sizes, *flags, *card, "--config", schedule)
        case "views":
            caller = Caller(tool, device, arch=arch)
            caller.check(sizes, caller.layouts, {}, random)
