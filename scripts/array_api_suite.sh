#!/usr/bin/env bash
# Run the Array API standard's own suite on tensorwright.array_api.
# Usage: scripts/array_api_suite.sh CHECKOUT [PYTEST-ARGUMENTS]
# CHECKOUT is a clone of data-apis/array-api-tests, with its submodule. The expected failures are
# those of its commit 0c5d449.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$("$root/scripts/environment.sh" arrays)
cd "$1"
shift
export ARRAY_API_TESTS_MODULE=tensorwright.array_api
exec "$python" -m pytest --rootdir . --config-file pytest.ini --numprocesses auto \
    --hypothesis-disable-deadline --hypothesis-derandomize \
    --xfails-file "$root/tests/array_api/standard-failures.txt" "${@:-array_api_tests}"
