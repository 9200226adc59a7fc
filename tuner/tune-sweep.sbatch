#!/bin/bash
# Tunes a sweep of sizes on many GPUs, one share of it in each task of a Slurm job array:
#
#   job=$(sbatch --parsable --array=0-7 tune-sweep.sbatch linear.hd -D M=1,16,256,4096 -D N=4096 -D K=4096)
#   for shard in heddle-shards-$job/*.sqlite; do heddle cache import "$shard"; done    # afterwards
#
# The arguments go to `heddle tune`. Each task has a cache file of its own, so none waits for a lock
# on a shared file system, and one that is requeued resumes. The array must have no holes.
#
#SBATCH --job-name=heddle-tune
#SBATCH --gpus=1
#SBATCH --cpus-per-task=16
#SBATCH --time=00:30:00

set -euo pipefail

job=${SLURM_ARRAY_JOB_ID:?submit this with sbatch --array=0-N}
shard=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))
if ((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1 != SLURM_ARRAY_TASK_COUNT)); then
  echo "the array must be one range without a step, such as --array=0-7" >&2
  exit 2
fi

exec heddle tune "$@" --shard "$shard/$SLURM_ARRAY_TASK_COUNT" --cache "heddle-shards-$job/$shard.sqlite"
