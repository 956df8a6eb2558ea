#!/usr/bin/env bash
# Trains the four bundled models into runs/, from the folder that gather_photos.py filled.
# The default recipes read their soft_footage from photos/soft. A stopped run resumes.
set -euo pipefail
photos=${1:-photos} recipes=$(dirname "$0")/..

stage() {
  local start=${2:+runs/$2/model.safetensors}
  damvsr train "$recipes/$1.toml" "$footage" "runs/${1#*/}" ${start:+--start-from "$start"}
}

footage=$photos/sharp
stage bundled/default_base
stage bundled/default_sharpen default_base
stage bundled/default_finish default_sharpen

footage=$photos
stage compact_x4
stage compact_x2 compact_x4
for scale in x4 x2; do
  stage compact_${scale}_finish compact_$scale
  stage bundled/faithful_$scale compact_${scale}_finish
done
