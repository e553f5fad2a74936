#!/usr/bin/env bash
# Runs one audit as a Slurm job array, waits for it, and merges the shards into FOLDER/report.json.
# The exit code is the one that a single `bnaudit run` would give.
#
#   SBATCH_PARTITION=gpu SBATCH_GPUS=1 scripts/slurm-array.sh 8 audit --suite full --cudnn venv
#
# Slurm's own SBATCH_* variables choose the partition, GPUs and time. BNAUDIT names the binary and
# CPUS the cores of each task (8). FOLDER and the current folder must be shared with the nodes.
set -euo pipefail

bnaudit=${BNAUDIT:-bnaudit}

if [[ ${1:-} == --task ]]; then
    shards=$2 folder=$3
    shift 3
    # A task that Slurm preempted and started again goes on from its journal.
    if ((${SLURM_RESTART_COUNT:-0} > 0)) && [[ " $* " != *" --resume "* ]]; then
        set -- "$@" --resume
    fi
    exec "$bnaudit" run "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards" \
        --out "$folder/shard-$SLURM_ARRAY_TASK_ID.json"
fi

if (($# < 2)) || [[ ! $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 SHARDS FOLDER [flags of bnaudit run]" >&2
    exit 2
fi
shards=$1 folder=$2
shift 2
if [[ " $* " == *" --out"[\ =]* ]]; then
    echo "error: every task would write the same --out. Convert $folder/report.json with \`bnaudit report\`" >&2
    exit 2
fi

# A bad flag or config fails here, before it waits in the queue. --resume needs an --out.
"$bnaudit" run "$@" --list --out "$folder/report.json" >/dev/null

mkdir -p "$folder"
reports=()
for ((i = 1; i <= shards; i++)); do
    reports+=("$folder/shard-$i.json")
done
# A report of an earlier audit must not stand in for a task that dies.
rm -f "${reports[@]}" "$folder"/report.{json,md,xml}

# A task with findings exits 1, so the merged report decides and not sbatch.
sbatch --wait --requeue --job-name bnaudit --array "1-$shards" --cpus-per-task "${CPUS:-8}" \
    --output "$folder/shard-%a.log" --open-mode append \
    "${BASH_SOURCE[0]}" --task "$shards" "$folder" "$@" || true

for report in "${reports[@]}"; do
    if [[ ! -f $report ]]; then
        echo "error: $report was not written. See ${report%.json}.log" >&2
        exit 3
    fi
done
exec "$bnaudit" report "${reports[@]}" --judge \
    --out "$folder/report.json" --out "$folder/report.md" --out "$folder/report.xml"
