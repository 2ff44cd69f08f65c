#!/usr/bin/env bash
# Usage: recipes/benchmarks/quality.sh MSRVTT_DIR LITE_DIR WORK_DIR [OPTION...]
#
# Train the best recipe on msrvtt-lite, and show what each of its steps adds. Leaves WORK_DIR/best.pt
# and, in best.options, the onmt_translate options for it. Run it again to resume.
#   Stage 1  lists and shards    2  the model    3  more models, for an ensemble    4  the table
#
#   --models N          how many models the ensemble has (1, which is none)
#   --setting FILE      a file that changes the settings below
#   --gpus N, --stage N, --stop-stage N
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
source "$here/../stages.sh"

models=1 setting=''
cross_entropy=(-rnn_size 256 -train_steps 2500)
self_critical=(-train_steps 2000)
best_search=(-beam_size 5)
consensus=(-consensus 64)

parse_options 3 "$@"
annotations=${arguments[0]} features=${arguments[1]}/features work=${arguments[2]}
[[ -z $setting ]] || load_setting "$setting"
count_gpus

# train_model SEED: cross-entropy, then self-critical training. Only last steps are validated,
# since on so few validation videos the best step by CIDEr is mostly the luckiest.
train_model() {
  train "$work" "$work/cross-entropy-$1" 128 -seed "$1" \
    -encoder_type clip4cap -decoder_type clip4cap "${cross_entropy[@]}"
  train "$work" "$work/self-critical-$1" 320 -seed "$1" \
    -scst -train_from "$work/cross-entropy-$1/model.pt" -valid_steps 0 \
    -save_checkpoint_steps 100 "${self_critical[@]}"
}

# add_row NAME CHECKPOINT... [OPTION...]: caption both splits, for a row of the table.
add_row() {
  rows+=("$1")
  for split in val test; do
    caption "$work/lists/$split.videos" "$features" "$work/$split/$1.txt" "${@:2}"
  done
}

if begin_stage 1 "lists and shards"; then
  clip4cap prepare msrvtt "$annotations" -o "$work/lists" --features "$features" --skip-missing
  preprocess "$work/lists" "$features" "$work" -tgt_words_min_frequency 4
fi

if begin_stage 2 "the model"; then
  train_model 1
  clip4cap export "$work/self-critical-1/model.pt" -o "$work/best.pt" --fp32
  save_output "$work/best.options" echo "${best_search[@]}"
  log "$work/best.pt is ready after $SECONDS s"
fi

if begin_stage 3 "more models, for an ensemble"; then
  for seed in $(seq 2 "$models"); do train_model "$seed"; done
fi

if begin_stage 4 "the table"; then
  rows=() members=()
  for seed in $(seq "$models"); do members+=("$work/self-critical-$seed/model.pt"); done
  add_row cross-entropy "$work/cross-entropy-1/model.pt" -length_penalty none
  add_row length-penalty "$work/cross-entropy-1/model.pt"
  add_row consensus "$work/cross-entropy-1/model.pt" "${consensus[@]}"
  add_row self-critical "$work/best.pt" "${best_search[@]}"
  add_row in-float32 "$work/best.pt" "${best_search[@]}" -fp32
  ((models == 1)) || add_row ensemble "${members[@]}" "${best_search[@]}"
  python "$here/quality_table.py" "$work" "${rows[@]}"
fi
