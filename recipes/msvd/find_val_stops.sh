#!/usr/bin/env bash
# Usage: recipes/msvd/find_val_stops.sh WORK_DIR/MODEL [OPTION...]
#
# Finds the best step for each metric on the validation videos, with the tutorial's patience.
# The options are those of "clip4cap stops".
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../stages.sh"

parse_options 1 "${@:1:1}"
find_stops "$1/lists" "$1/features" "$1/model" --patience 10 --max-length 20 "${@:2}"
