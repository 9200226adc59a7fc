"""Runs a command if Heddle can use a GPU here, and else exits as a skipped test does."""

import os
import sys

import heddle

if not heddle.has_gpu():
    print("skipped: there is no GPU")
    sys.exit(77)
os.execv(sys.argv[1], sys.argv[1:])
