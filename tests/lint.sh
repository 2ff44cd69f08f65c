#!/usr/bin/env bash
# Run ruff, shellcheck, mypy and import-linter from the active environment. tests/run.sh calls this.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD

ruff check .
ruff format --check --quiet .
find .ci recipes tests -type f \( -name '*.sh' -o -name '*.conf' -o -name run \) \
  -exec shellcheck --external-sources --source-path=SCRIPTDIR {} +

# The last two must see extractors/ where it is installed, inside the package.
tree=$(mktemp -d)
trap 'rm -r "$tree"' EXIT
cp -R onmt_clip4cap recipes "$tree"
cp -R extractors "$tree/onmt_clip4cap"
cd "$tree"
mypy --config-file "$root/setup.cfg" --cache-dir "$root/.mypy_cache" --explicit-package-bases .
# The start-up hook has already imported the installed package, which would hide this copy.
python -c 'import sys; del sys.modules["onmt_clip4cap"]
from importlinter.cli import lint_imports_command as lint; lint()' \
  "$root/pyproject.toml" --no-cache | sed -n '/^Analyzed/,$p'
