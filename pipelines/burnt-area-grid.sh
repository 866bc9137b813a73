#!/usr/bin/env bash
# Three architectures at four window sizes, and their comparison.
# Usage: burnt-area-grid.sh OUT [further arguments of `dossel run`]
set -euo pipefail
out=${1:?give a folder for the results}
shift
pipeline=$(dirname "$0")/burnt-area.yaml
runs=()

for model in autoencoder unet resunet; do
  for window in 64 128 256 512; do
    run=$out/$model-$window
    # Each run starts with links to the first one's cubes, so they are built once.
    if [ ${#runs[@]} -gt 0 ] && [ ! -e "$run/cubes" ]; then
      mkdir -p "$run"
      cp -Rl "${runs[0]}/cubes" "$run/"
    fi
    dossel run "$pipeline" --out "$run" \
      --set model.name=$model --set train.window=$window \
      --set train.batch=$((2048 / window)) --set train.overlap=$((window / 8)) "$@"
    runs+=("$run")
  done
done
dossel compare "${runs[@]}" --out "$out/comparison"
