# Sourced by the other scripts: the working directory, a temporary directory and shared steps.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PIP_ROOT_USER_ACTION=ignore
# Bytecode is written on first import instead of at installation, which skips unused modules.
unset PYTHONDONTWRITEBYTECODE

# An environment with PyTorch takes 6 GB, so each script removes its own before the next starts.
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory" build/comfyui/venv-*' EXIT
environment=$temporary_directory/environment
export PATH=$environment/bin:$PATH
export PYTEST_DEBUG_TEMPROOT=$temporary_directory

install_packages() { "$environment/bin/python" -m pip install --quiet --no-compile "$@"; }

# Arguments are further requirements, which pip resolves together with ComfyUI's.
install_comfyui_requirements() {
  local requirements_path
  requirements_path=$(python tests/comfyui_source.py)
  install_packages -r "$requirements_path" "$@"
}

# ComfyUI-Manager runs pip once per line, so pip never resolves the lines together.
install_line_by_line() {
  local requirement
  grep -v '^#' requirements.txt | while read -r requirement; do
    install_packages --no-warn-conflicts "$requirement"
  done
  python -m pip check
}

# ComfyUI starts, and runs the default model, a spandrel model and SVD.
test_host() {
  install_packages hypothesis playwright pytest websocket-client
  python -m pytest -q tests/nodes/test_keyframe_nodes.py \
    -k "each_template and (upscale_video or upscale_any_model or restore_synthetic)"
}
