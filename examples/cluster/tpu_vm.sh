#!/bin/bash
# examples/cluster/tpu_vm.sh --flagfile=my.flags --output_dir=gs://BUCKET/run
#
# Run it on a single-host TPU VM. docs/cluster.md says how to install TensorFlow's TPU build.
# An output folder in a bucket outlives a preempted VM, so the same command resumes on the next.
set -euo pipefail

# TensorFlow reaches the TPU through the libtpu package.
export NEXT_PLUGGABLE_DEVICE_USE_C_API=true
TF_PLUGGABLE_DEVICE_LIBRARY_PATH=$(python -c 'import libtpu; print(libtpu.get_library_path())')
export TF_PLUGGABLE_DEVICE_LIBRARY_PATH

exec tfpipe evaluate --tpu=local "$@"
