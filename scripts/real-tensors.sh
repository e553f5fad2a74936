#!/usr/bin/env bash
# The walk-through of docs/your-model.md: audits the batchnorm layers of one R(2+1)D-18 training
# step on their real tensors. Needs a GPU, torchvision, and 5 GB in $TMPDIR.
#
# Usage: scripts/real-tensors.sh BNAUDIT OUTDIR
set -euo pipefail

if [ $# -ne 2 ]; then
    echo "usage: $0 BNAUDIT OUTDIR" >&2
    exit 2
fi
mkdir -p "$2"
bnaudit=$(realpath "$(command -v "$1")")
out=$(realpath "$2")
models=$(realpath "$(dirname "$0")/models.py")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Findings are what this is for, so exit 1 is no failure.
audit() {
    echo "\$ bnaudit $1"
    eval "\"\$bnaudit\" $1" || [ $? -eq 1 ]
}

{
    python3 "$models" record r2plus1d --folder tensors --ops batchnorm
    audit "check tensors/*.safetensors"
    audit "run --config tensors/bundles.toml --modes 'cudnn/*' --out real-tensors.json.gz"
    cp real-tensors.json.gz "$out"
    python3 - "$out/real-tensors.json.gz" <<'PYTHON'
import collections, gzip, json, sys

ran, flagged = collections.defaultdict(set), collections.defaultdict(set)
for result in json.load(gzip.open(sys.argv[1]))["results"]:
    if not result["control"] and result["outputs"]:
        layer = result["case"].split("bundle=")[1]
        ran[result["mode"]].add(layer)
        if result["verdict"] != "ok":
            flagged[result["mode"]].add(layer)
for mode in sorted(ran):
    print(f"{mode}: flagged in {len(flagged[mode])} of {len(ran[mode])} layers")
PYTHON
} 2>&1 | sed "s|$(pwd -P)/||g" | tee "$out/real-tensors.txt"
