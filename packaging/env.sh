# shellcheck shell=bash
# Source this to use the unpacked archive: `heddle`, `import heddle` and `python3 -m benchmarks`.
HEDDLE_HOME=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export PATH=$HEDDLE_HOME/bin:$PATH
export PYTHONPATH=$HEDDLE_HOME/lib/python3/dist-packages:$HEDDLE_HOME${PYTHONPATH:+:$PYTHONPATH}
