#!/bin/bash
# Runs a falchion-profiler sweep as a Slurm job array, one shard to a task, and joins the results.
#
#   job=$(sbatch --parsable --array=1-8 --gpus=1 sweep.sbatch FOLDER --m=16:4096:16 --A=bf16)
#   sbatch --dependency=afterany:$job sweep.sbatch FOLDER
#
# The first writes FOLDER/shard-I-of-N.json. A task that is requeued or submitted again resumes its file.
# The second is no array, so it merges those into FOLDER/results.json and FOLDER/results.<kind>.csv.
# FALCHION_PROFILER names the command if it is not on the PATH.
#
#SBATCH --job-name=falchion-sweep
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

profiler=${FALCHION_PROFILER:-falchion-profiler}
folder=${1:?give a folder for the results, then the flags of the sweep}
shift

fail() {
  echo "error: $*" >&2
  exit 1
}

run_shard() {
  local first=${SLURM_ARRAY_TASK_MIN:?} last=${SLURM_ARRAY_TASK_MAX:?} count=${SLURM_ARRAY_TASK_COUNT:?}
  ((last - first + 1 == count)) || fail "give --array one unbroken range, such as 1-8"
  local shard=$((SLURM_ARRAY_TASK_ID - first + 1))
  mkdir -p "$folder"
  exec "$profiler" --verbose=false "$@" --shard="$shard/$count" --json-output="$folder/shard-$shard-of-$count.json" --resume
}

merge_shards() {
  shopt -s nullglob
  local files=("$folder"/shard-*-of-*.json) flags=()
  ((${#files[@]} > 0)) || fail "$folder holds no shards; submit the sweep with --array first"
  local count=${files[0]##*-of-}
  count=${count%.json}
  for ((shard = 1; shard <= count; shard++)); do
    [[ -f $folder/shard-$shard-of-$count.json ]] || fail "shard $shard of $count has no file in $folder; submit the array again"
    flags+=(--merge="$folder/shard-$shard-of-$count.json")
  done
  ((${#files[@]} == count)) || fail "$folder holds shards of arrays of different sizes; give each sweep its own folder"
  exec "$profiler" "${flags[@]}" --output="$folder/results" --json-output="$folder/results.json"
}

if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
  run_shard "$@"
else
  merge_shards
fi
