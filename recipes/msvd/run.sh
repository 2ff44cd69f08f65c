#!/usr/bin/env bash
# Usage: recipes/msvd/run.sh CAPTION_DIR VIDEO_DIR WORK_DIR [OPTION...]
#
# The two models of OpenNMT-py's vid2text tutorial, and the CLIP4Caption model, on MSVD.
# Run it again to resume.
#   Stage 1  extraction    2  lists and training    3  early stops    4  test scores
#
#   --models "NAME..."  any of recurrent, transformer and clip4caption (the default is all)
#   --setting NAME      tutorial (the default), small, or a file like tutorial.conf
#   --univl FILE        start the CLIP4Caption model from UniVL's checkpoint
#   --backbone NAME     another CLIP, for the CLIP4Caption model
#   --resnet NAME       another timm model, for the tutorial's models
#   --gpus N, --stage N, --stop-stage N
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
source "$here/../stages.sh"

models="recurrent transformer clip4caption" setting=tutorial univl='' backbone='' resnet=''
parse_options 3 "$@"
captions=${arguments[0]} videos=${arguments[1]} work=${arguments[2]}
# shellcheck source=tutorial.conf
source "$here/tutorial.conf"
load_setting "$setting"
count_gpus
resnet=${resnet:-$default_resnet}

# Set each stage's options for one model.
choose() {
  local tutorial=(-optim adam -learning_rate .0001)
  case $1 in
    recurrent)
      extraction=(--backbone "$resnet" --fps 2 --max-frames 0)
      preprocessing=()
      training=(
        "${tutorial[@]}" -train_steps 10000 -valid_steps 500 -save_checkpoint_steps 500
        -encoder_type brnn
      )
      ;;
    transformer)
      extraction=(--backbone "$resnet" --fps 5 --max-frames 0)
      preprocessing=(-tgt_seq_length 20)
      training=(
        "${tutorial[@]}" -train_steps 8000 -valid_steps 400 -save_checkpoint_steps 400
        -encoder_type transformer -decoder_type transformer -layers 4 -rnn_size 512
        -word_vec_size 512 -transformer_ff 2048 -heads 8 -position_encoding -dropout 0.3
        -param_init 0 -param_init_glorot -share_decoder_embeddings -report_every 400
      )
      ;;
    clip4caption)
      extraction=(${backbone:+--backbone "$backbone"})
      preprocessing=(${univl:+-wordpiece google-bert/bert-base-uncased})
      training=(-encoder_type clip4cap -decoder_type clip4cap ${univl:+-init_univl "$univl"})
      ;;
    *) fail "there is no model $1; choose from recurrent, transformer and clip4caption" ;;
  esac
}

for model in $models; do choose "$model"; done
((stop_stage < 3)) || check_metrics "$metrics"
for model in $models; do
  choose "$model"
  folder=$work/$model
  if begin_stage 1 "$model: extraction"; then
    clip4cap extract "$videos" -o "$folder/features" "${extraction[@]}"
  fi
  if begin_stage 2 "$model: training"; then
    clip4cap prepare msvd "$captions" -o "$folder/lists" --features "$folder/features" "${listing[@]}"
    preprocess "$folder/lists" "$folder/features" "$folder" "${preprocessing[@]}"
    train "$folder" "$folder/model" "$batch_size" -seed 7000 "${training[@]}" "${changes[@]}"
  fi
  if begin_stage 3 "$model: early stops"; then
    "$here/find_val_stops.sh" "$folder" --metrics "$metrics"
  fi
  if begin_stage 4 "$model: test scores"; then
    "$here/test_early_stops.sh" "$folder" --metrics "$metrics"
  fi
done
