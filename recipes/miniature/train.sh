#!/bin/sh
# Trains the whole miniature, or resumes it: sh recipes/miniature/train.sh PHOTOS FOLDER
set -eu
recipes=$(cd "$(dirname "$0")" && pwd)

train() {
    name=$1
    shift
    python -m damvsr.cli train "$recipes/$name.toml" training "$name" --svd svd --device cpu "$@"
}

python "$recipes/base.py" "$1" "$2"
cd "$2"
hf download timm/resnet18.a1_in1k model.safetensors --local-dir resnet18
train controlnet
train entangled
train backward --controlnet controlnet
train decoder --controlnet controlnet --backward backward
