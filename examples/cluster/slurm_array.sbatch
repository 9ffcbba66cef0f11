#!/bin/bash
# sbatch examples/cluster/slurm_array.sbatch --flagfile=my.flags
#
# Submit from a folder that all nodes share, with tfpipe on the PATH. Each job of the array scores
# one shard whenever it gets a node, and the last to end writes the results. Without GPUs, drop the
# --gpus line. To run some shards again, keep SHARDS and name them: sbatch --array=2,5 ...
#
#SBATCH --job-name=tfpipe
#SBATCH --array=0-7
#SBATCH --cpus-per-task=8
#SBATCH --gpus=1
#SBATCH --time=1:00:00
#SBATCH --requeue

SHARDS=8
exec tfpipe evaluate --shard="$SLURM_ARRAY_TASK_ID/$SHARDS" "$@"
