"""Runs the FileCheck tests of the dialects and the passes. CTest passes the folders of the tools."""

import os

import lit.formats

config.name = "Heddle"
config.test_format = lit.formats.ShTest(execute_external=False)
config.suffixes = [".hd", ".mlir"]
# Every other folder is searched, and a file there that has no RUN line fails.
config.excludes = ["packaging", "programs", "stored"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params["scratch"]
config.environment["PATH"] = os.pathsep.join([lit_config.params["tools"], os.environ["PATH"]])
config.substitutions.append(("%samples", os.path.join(config.test_source_root, "..", "samples")))
