#!/usr/bin/env bash
# Print the interpreter of a Python version such as 3.12, or exit with status 3.
for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
    if "$candidate" -c "" 2>/dev/null; then
        command -v "$candidate"
        exit
    fi
done
echo "Python $1 is not installed." >&2
exit 3
