#!/usr/bin/env bash
# Runs the GPU tests and remakes reports/. reports/README.md lists the steps.
#
#   scripts/gpu.sh build                    put the binary and its tests in target/gpu; needs Rust, but no GPU
#   scripts/gpu.sh                          one pass of the steps, from target/gpu; needs a GPU, but no Rust
#   scripts/gpu.sh STEP...                  only those steps, in turn
#   scripts/gpu.sh --out FOLDER [STEP...]   keep all results in FOLDER/STEP, and leave reports/ alone
#
# A step writes to a scratch folder, where check_reports.py checks its results. If they hold, the
# files that reports/ keeps are copied there.
#
# CUDNN_PATH is the cuDNN to audit (default: that of python3's PyTorch) and OLD_CUDNN the one that
# the gate starts from (default: the loader's). BIN replaces target/gpu, and LIMIT is the seconds
# that one command may take. RELEASED is a build of the last release, for the step speed_gate.
set -uo pipefail
shopt -s nullglob
# They run one at a time, since two timed audits stall each other.
PASS=(default engines incidents incidents_pytorch custom explore attention pytorch reruns picks
    counts capture real errata impact arms tests sanitizers)

unset results
if [ "${1:-}" = --out ]; then
    results=$(realpath -m "${2:?name a folder}")
    shift 2
fi
cd "$(dirname "$0")/.." || exit
BIN=$(realpath -m "${BIN:-target/gpu}")
export BNAUDIT_BIN=$BIN/bnaudit PYTHONUNBUFFERED=1
PATH=$BIN:$PATH

build() {
    mkdir -p "$BIN"
    cargo build --release && cp target/release/bnaudit "$BIN" || return
    for test in $(grep -l 'fn gpu_' tests/*.rs | xargs -n 1 basename -s .rs); do
        built=$(cargo test --release --no-run --test "$test" 2>&1 | grep -o "target/release/deps/$test-[0-9a-f]*") &&
            cp "$built" "$BIN/test-$test" || return
    done
}

limited() { timeout -k 15 "${LIMIT:-900}" "$@"; }

without_paths() {
    sed -u "s|$OLD_CUDNN|\$OLD_CUDNN|g; s|$CUDNN_PATH|\$CUDNN_PATH|g; s|$out/||g; s|$BIN/||g; s|$PWD/||g
        s|$(command -v python3)|python3|g"
}

# audit NAME ARGUMENTS...: keeps the command and its summary in NAME.txt. Findings are no failure.
audit() {
    local name=$1
    shift
    {
        echo "\$ bnaudit $*"
        limited bnaudit "$@"
    } | without_paths >"$out/$name.txt"
    [ $? -le 1 ]
}

suite() { audit "$1" run --suite "$@" --out "$out/$1.json.gz"; }
config() { audit "$1" run --config "configs/$1.toml" --out "$out/$1.json.gz"; }

# unlisted NAME ARGUMENTS...: a run of which only NAME.json.gz is wanted.
unlisted() {
    limited bnaudit run "${@:2}" --out "$out/$1.json.gz" >"$out/$1.log"
    [ $? -le 1 ]
}

# reruns NAME RUNS ARGUMENTS...: more runs after NAME.json.gz, and a diff of each against the others.
reruns() {
    local runs=$2 status=0 run old new slower
    cp "$out/$1.json.gz" "$out/1.json.gz" || return
    for run in $(seq 2 "$runs"); do
        unlisted "$run" "${@:3}" || return
        echo "run $run: $(grep ^Audited "$out/$run.log")"
    done
    for old in $(seq "$runs"); do
        for new in $(seq "$runs" | grep -vx "$old"); do
            bnaudit diff --verbose "$out/$old.json.gz" "$out/$new.json.gz" >"$out/diff.log" ||
                { status=1 && head -n 60 "$out/diff.log"; }
            slower=$(grep -o '^Markedly slower: .*' "$out/diff.log")
            echo "run $old against run $new: $(tail -n 1 "$out/diff.log") ${slower:-Nothing is markedly slower}."
        done
    done
    return $status
}

empty_caches() {
    export XDG_CACHE_HOME=$scratch/$step/cache CUDA_CACHE_PATH=$scratch/$step/cuda
    export TORCHINDUCTOR_CACHE_DIR=$scratch/$step/inductor TRITON_CACHE_DIR=$scratch/$step/triton
}

step_default() {
    empty_caches
    suite default && unlisted warm --suite default --jobs 3 && unlisted scoped --suite default --scope default
}
step_engines() { config engines; }
step_custom() { config custom-speed && config custom; }
step_explore() {
    audit persistent explore --case op=batchnorm,shape=32x64x56x56,pass=backward --repros "$out/repros" \
        --out "$out/persistent.json" --out "$out/persistent.svg"
}
step_attention() {
    audit attention explore --python python3 --modes torch/eager,torch/sdpa-flash --out "$out/attention.json" \
        --case op=attention,shape=1x2x128x64,pass=backward,dtype=bf16
}
step_reruns() {
    config ci && bnaudit report --judge "$out/ci.json.gz" >/dev/null &&
        reruns ci 5 --config configs/ci.toml >"$out/reruns.txt"
}
step_pytorch() {
    empty_caches
    suite pytorch --python python3 && reruns pytorch 2 --suite pytorch --python python3 >"$out/pytorch-reruns.txt"
}
check_capture() { limited python3 scripts/check_capture.py "$BNAUDIT_BIN" "$1" | without_paths >"$out/$step.txt"; }
step_counts() { check_capture counts; }
step_capture() { check_capture audits; }
step_impact() {
    local run name scale seeds
    # At small gradients the loss differs much from seed to seed, so that run has more of them.
    for run in "impact-ordinary 1 5" "impact-small 3e-4 10" "impact-tiny 1e-6 5"; do
        read -r name scale seeds <<<"$run"
        OMP_NUM_THREADS=1 audit "$name" impact --metric accuracy.+ --ops batchnorm --try cudnn/spatial,cudnn/persistent \
            --seeds "$seeds" --jobs 15 --out "$out/$name.json" --out "$out/$name.svg" \
            -- python3 examples/impact/train.py --loss-scale "$scale" || return
    done
}
step_arms() {
    limited python3 -m pytest -q -p no:cacheprovider --disable-warnings --tb=line python/tests/test_impact.py |
        without_paths >"$out/impact-arms.txt"
}
step_picks() {
    unlisted resnet50 --suite resnet50 --python python3 --scope default &&
        python3 scripts/compare_picks.py "$out/resnet50.json.gz" >"$out/picks.txt"
}
step_incidents() { suite incidents; }
step_incidents_pytorch() { suite incidents-pytorch --python python3; }
step_real() { limited scripts/real-tensors.sh "$BNAUDIT_BIN" "$out" >/dev/null; }
step_errata() {
    {
        echo "\$ python3 scripts/check_errata.py bnaudit errata"
        limited python3 scripts/check_errata.py "$BNAUDIT_BIN" "$out/errata"
    } | without_paths >"$out/errata.txt"
}
step_sanitizers() {
    for tool in memcheck racecheck; do
        set -- --target-processes all --error-exitcode 9 --tool $tool bnaudit run --config configs/custom-exact.toml --jobs 1
        echo "\$ compute-sanitizer $*"
        limited compute-sanitizer "$@" || return
    done >"$out/sanitizers.txt"
}
step_tests() {
    local tests=("$BIN"/test-*) status=0
    [ ${#tests[@]} -gt 0 ] || return
    for test in "${tests[@]}"; do
        limited "$test" --ignored gpu_ --test-threads 3 || status=1
    done >"$out/tests.txt"
    return $status
}

# The steps from here on are no part of a pass. `gate` and `full` can cost the GPU a reset: see docs/modes.md.
step_gate() { audit gate gate --old "$OLD_CUDNN" --new "$CUDNN_PATH" --python python3 --out "$out/gate.json.gz"; }
step_full() { suite full; }
step_models() {
    local name
    for name in resnet50 resnext101 r2plus1d; do
        unlisted $name --suite $name || return
    done
    for name in gpt2 vit convnext; do
        unlisted $name --suite $name --python python3 --modes 'torch/*,!torch/compile' || return
    done
}
benchmark() {
    python3 benches/speed.py --cudnn "$CUDNN_PATH" --other-cudnn "$OLD_CUDNN" --out "$out/$1.md" \
        ${RELEASED:+--released "$RELEASED"} --rows "${@:2}"
}
step_speed() { benchmark speed cpu resnet50 scaling search steps bundles memory; }
step_speed_gate() { benchmark speed-gate engines llm inception; }

store() {
    local kept=("$out"/*.{txt,md,svg} "$out"/{default,gate}.json.g[z] "$out"/repro[s])
    [ ! -d "$out/repros" ] || rm -rf reports/repros
    [ ${#kept[@]} -eq 0 ] || cp -r "${kept[@]}" reports
}

# Without one, PyTorch jobs and tests would pass on the CPU.
has_gpu() {
    timeout -k 5 60 python3 -c 'import ctypes, sys; sys.exit(ctypes.CDLL("libcuda.so.1").cuInit(0))' ||
        { echo "no GPU answers" && false; }
}

# In a shell of its own, so that its variables reach no other step.
run_step() (
    step=$1 start=$SECONDS
    out=${results:-$scratch/results}/$step
    mkdir -p "$out"
    if "step_$step" && has_gpu && python3 scripts/check_reports.py "$out" "$step" && { [ -v results ] || store; }; then
        echo "$step: done in $((SECONDS - start)) s"
    else
        touch "$scratch/failed"
        tail -n 40 "$out"/*.{txt,log} /dev/null
        echo "$step: FAILED in $((SECONDS - start)) s. Its results are in $out"
    fi
    rm -rf "${scratch:?}/$step"
)

if [ "${1:-}" = build ]; then
    build
    exit
fi
for step in "$@"; do
    declare -F "step_$step" >/dev/null || { echo "no step is called $step: see reports/README.md" >&2 && exit 2; }
done
[ -x "$BNAUDIT_BIN" ] || { echo "$BNAUDIT_BIN is missing: run scripts/gpu.sh build" >&2 && exit 2; }
export CUDNN_PATH=${CUDNN_PATH:-$(python3 -c 'import nvidia.cudnn as c; print(*c.__path__)')}
export OLD_CUDNN=${OLD_CUDNN:-$(ldconfig -p | awk '/libcudnn\.so\./ { print $NF; exit }')}
: "${CUDNN_PATH:?set it to a cuDNN}" "${OLD_CUDNN:?set it to the cuDNN before the upgrade}"
scratch=$(mktemp -d)
trap '[ -e "$scratch/failed" ] || rm -rf "$scratch"' EXIT
for step in "${@:-${PASS[@]}}"; do
    run_step "$step"
    [ ! -e "$scratch/failed" ] || has_gpu || exit
done
[ ! -e "$scratch/failed" ]
