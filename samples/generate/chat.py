"""Text in and text out. Further flags go to heddle-sample-generate.

python3 chat.py MODEL_FOLDER "The capital of France is" --new 20
"""

import argparse
import subprocess
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("text")
    parser.add_argument("--new", default="64")
    parser.add_argument("--program", default="heddle-sample-generate")
    given, flags = parser.parse_known_args()
    if not (file := given.folder / "tokenizer.json").is_file():
        parser.error(f"there is no {file}")

    tokenizer = Tokenizer.from_file(str(file))
    prompt = tokenizer.encode(given.text).ids
    command = [given.program, given.folder.resolve(), "--tokens", ",".join(map(str, prompt)), "--new", given.new]
    # A character may span tokens, and a token's spacing depends on the one before.
    decoder = DecodeStream(ids=prompt, skip_special_tokens=True)
    try:
        child = subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True)
    except FileNotFoundError:
        parser.error(f"{given.program} was not found; give its path with --program")
    for line in child.stdout or ():
        print(decoder.step(tokenizer, int(line.split()[1])) or "", end="", flush=True)
    print()
    return child.wait()


if __name__ == "__main__":
    sys.exit(main())
