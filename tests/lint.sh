#!/usr/bin/env bash
# Run ruff, mypy and shellcheck from the active environment. tests/run.sh calls this.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD

ruff check .
ruff format --check --quiet .
find .ci recipes tests -type f \( -name '*.sh' -o -name '*.conf' -o -name run \) \
  -exec shellcheck --external-sources --source-path=SCRIPTDIR {} +

# mypy must see extractors/ where it is installed, inside the package.
tree=$(mktemp -d)
trap 'rm -r "$tree"' EXIT
cp -R onmt_clip4cap recipes "$tree"
cp -R extractors "$tree/onmt_clip4cap"
cd "$tree"
mypy --config-file "$root/setup.cfg" --cache-dir "$root/.mypy_cache" --explicit-package-bases .
