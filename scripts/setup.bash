# Set-up that scripts/run and scripts/test share. It is sourced, and every step is idempotent.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PATH="$root/.venv/bin:$PATH"

has_command() { command -v "$1" >/dev/null; }
exit_with_error() { echo "$*" >&2; exit 1; }
run_as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

make_virtual_environment() {
    [ -x "$root/.venv/bin/pip" ] && return
    for python in python3 python3.13 python3.12 python3.11; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$python" -m venv --clear "$root/.venv"
            return
        fi
    done
    exit_with_error "Seckill needs Python 3.11 or later on PATH."
}

# install_python_packages REQUIREMENTS_FILE
install_python_packages() {
    make_virtual_environment
    local stamp="$root/.venv/installed-$1" checksum
    checksum=$(cat "$root/$1" "$root/pyproject.toml" | cksum)
    [ "$(cat "$stamp" 2>/dev/null)" = "$checksum" ] && return
    echo "Installing the Python packages of $1 into .venv; this takes a minute or two." >&2
    pip install --quiet --disable-pip-version-check --requirement "$root/$1" --editable "$root"
    echo "$checksum" >"$stamp"
}

install_debian_packages() {
    echo "Installing with apt-get: $*" >&2
    run_as_root apt-get update -qq
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

install_redis() {
    has_command redis-server || has_command valkey-server && return
    echo "There is no redis-server or valkey-server on PATH, so the package manager will install one." >&2
    if has_command apt-get; then install_debian_packages redis-server
    elif has_command brew; then brew install redis
    elif has_command dnf; then run_as_root dnf install -y valkey
    elif has_command pacman; then run_as_root pacman -S --noconfirm valkey
    elif has_command zypper; then run_as_root zypper install -y valkey
    elif has_command apk; then run_as_root apk add redis
    else exit_with_error "Found no package manager. Install Redis 7+ or Valkey, and run this again."
    fi
}

# The servers that the `full` tests start: from Debian, or from conda-forge if Debian lacks them.
install_every_server() {
    local missing=() package conda program
    has_command apt-get || exit_with_error "--all installs its servers with apt-get, which this machine lacks."
    for package in chromium curl fonts-noto-cjk gettext git nginx openssl postgresql wrk zookeeper; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} = 0 ] || install_debian_packages "${missing[@]}"

    local from_conda=(consul docker-compose valkey-server)
    if [ ! -d "$root/.tools" ]; then
        conda=$(command -v micromamba || command -v mamba || command -v conda) ||
            exit_with_error "--all needs micromamba, mamba or conda, to install from conda-forge: ${from_conda[*]}"
        echo "Installing from conda-forge into .tools: ${from_conda[*]}" >&2
        "$conda" create --quiet --yes --prefix "$root/.tools" --override-channels --channel conda-forge \
            "${from_conda[@]}" >/dev/null || { rm -rf "$root/.tools"; exit_with_error "The conda-forge install failed."; }
    fi
    for program in "${from_conda[@]}"; do ln -sf "$root/.tools/bin/$program" "$root/.venv/bin/"; done
}
