# shellcheck shell=bash
# Sourced by the other scripts. All that they build or install lives in one folder, outside the
# checkout.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/shardmill
venv=$cache/venv

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}
# The same settings as maturin's, so that cargo and maturin share what they compile.
export PYO3_PYTHON=$venv/bin/python PYO3_BUILD_EXTENSION_MODULE=1
# Without bytecode, each of the tests' many processes would take seconds to import torch.
unset PYTHONDONTWRITEBYTECODE
export UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS:-1}
export PATH=$venv/bin:$PATH:$cache/minio/bin:$cache/azurite/node_modules/.bin:$cache/actionlint/bin:$cache/rclone/bin

has() { command -v "$1" >/dev/null; }

# Cargo's profile. A script that measures, or that builds for a user, sets it to release.
profile=quick

# One set of features for every command, so that dependencies compile once for each profile.
cargo_all() {
    cargo "$1" --manifest-path "$root/Cargo.toml" --profile "$profile" --workspace --locked "${@:2}"
}

install_uv() {
    [ -x "$venv/bin/uv" ] && return
    python3 -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet uv
}

install_requirements() {
    install_uv
    uv pip install --quiet --python "$venv/bin/python" -r "$root/requirements-dev.txt"
}

install_servers() {
    if ! has minio && has micromamba; then
        micromamba create --quiet --yes --prefix "$cache/minio" -c conda-forge minio-server
    fi
    if ! has rclone && has micromamba; then
        micromamba create --quiet --yes --prefix "$cache/rclone" -c conda-forge rclone
    fi
    if ! has azurite-blob && has npm; then
        npm install --silent --no-audit --no-fund --prefix "$cache/azurite" azurite@3.35
    fi
}

# The tests read these from a folder, since they talk to loopback only.
install_tokenizers() {
    (cd "$root" && HF_HUB_DISABLE_TELEMETRY=1 "$venv/bin/python" -m tests.support.models)
}

# Only its reader is tested, which needs none of its other dependencies.
install_megatron() {
    [ -d "$cache/megatron/megatron" ] ||
        uv pip install --quiet --python "$venv/bin/python" --target "$cache/megatron" --no-deps \
            'megatron-core==0.16.1'
}

install_actionlint() {
    if ! has actionlint && has micromamba; then
        micromamba create --quiet --yes --prefix "$cache/actionlint" -c conda-forge actionlint
    fi
}

install_wheel() {
    rm -rf "$cache/wheel"
    (cd "$root" && maturin build --profile "$profile" --locked -i "$venv/bin/python" \
        --out "$cache/wheel")
    uv pip install --quiet --python "$venv/bin/python" --reinstall --no-deps "$cache"/wheel/*.whl
}
