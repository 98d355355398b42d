#!/usr/bin/env bash
# Print the interpreter of a Python version such as 3.12, or exit with status 3.
# One that the machine lacks comes from conda-forge, if micromamba is at hand.
own=$(cd "$(dirname "$0")/.." && pwd)/.venv-python$1
for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python "$own/bin/python"; do
    if "$candidate" -c "" 2>/dev/null; then
        command -v "$candidate"
        exit
    fi
done
if micromamba create --yes --quiet --prefix "$own" --channel conda-forge "python=$1" >&2; then
    echo "$own/bin/python"
    exit
fi
echo "Python $1 is not installed." >&2
exit 3
