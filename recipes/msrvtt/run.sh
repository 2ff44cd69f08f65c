#!/usr/bin/env bash
# Usage: recipes/msrvtt/run.sh ANNOTATION_DIR VIDEO_DIR WORK_DIR [OPTION...]
#
# The CLIP4Caption paper on MSR-VTT. Run it again to resume. It takes about 70 GB of disk.
#   Stage 1  lists        3  matching for features    5  captioner and early stops (Table 3)
#         2  Tables 1, 2  4  extraction               6  the ensemble's models    7  vote (Table 4)
#
#   --setting NAME      paper (the default), lite, small, or a file like paper.conf
#   --univl FILE        UniVL's checkpoint, which the paper's setting needs
#   --test-videos DIR   videos from outside MSR-VTT for the ensemble to caption. Only then can
#                       models that have seen MSR-VTT's test videos take part.
#   --test-refs FILE    their references, if you have them
#   --backbone NAME     another CLIP
#   --gpus N, --stage N, --stop-stage N
#
# With the lite setting, VIDEO_DIR holds ready features of any part of MSR-VTT.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
source "$here/../stages.sh"

setting=paper univl='' test_videos='' test_refs='' backbone=''
parse_options 3 "$@"
annotations=${arguments[0]} videos=${arguments[1]} work=${arguments[2]}
# shellcheck source=paper.conf
source "$here/paper.conf"
load_setting "$setting"
count_gpus

if ((needs_univl && stop_stage >= 5)) && [[ ! -f $univl ]]; then
  fail "this setting starts from UniVL: give its univl.pretrained.bin with --univl"
fi
[[ -z $test_refs || -n $test_videos ]] || fail "--test-refs needs --test-videos"
[[ -z $test_videos ]] || ((!has_features)) || fail "--test-videos needs MSR-VTT's videos"
((stop_stage < 5)) || check_metrics "$metrics,$vote_metrics"
check_disk "$work" "$disk_gb"
feature_sets=(6k) splits=(6k)
[[ -z $test_videos ]] || feature_sets=(6k 9k) splits=(6k 9k 10k)

features_of() { if ((has_features)); then echo "$videos"; else echo "$work/features/$1"; fi; }

# match SPLIT SAMPLING FRAMES: tune CLIP into $work/matching/SPLIT-SAMPLING-FRAMES.
match() {
  local lists=$work/lists/$1 validation=()
  [[ ! -e $lists/val.refs.json ]] || validation=(--val-captions "$lists/val.refs.json")
  on_all_gpus clip4cap vtm train --videos "$videos" --captions "$lists/train.refs.json" \
    "${validation[@]}" -o "$work/matching/$1-$2-$3" --sampling "$2" --frames "$3" \
    --cache "$work/matching/frames" ${backbone:+--backbone "$backbone"} "${matching[@]}"
}

prepare_data() {
  preprocess "$work/lists/$2" "$(features_of "$1")" "$work/data/$1-$2" "${vocabulary[@]}"
}

# train_member FEATURES SPLIT ENCODER_LAYERS DECODER_LAYERS [OPTION...]
train_member() {
  local lists=$work/lists/$2 steps validation=(-valid_steps 0 -allow_tuned_videos)
  steps=$((($(wc -l < "$lists/train.src") + batch_size - 1) / batch_size))
  # All other models, or their features, have seen the validation videos.
  [[ $1-$2 != 6k-6k ]] || validation=(-valid_steps "$steps" -valid_refs "$lists/val.refs.json")
  train "$work/data/$1-$2" "$work/models/$1-$2-$3-$4" "$batch_size" \
    -encoder_type clip4cap -decoder_type clip4cap -enc_layers "$3" -dec_layers "$4" \
    -train_steps $((epochs * steps)) -save_checkpoint_steps "$steps" -seed "$3$4" \
    ${univl:+-init_univl "$univl"} "${validation[@]}" "${captioner[@]}" "${@:5}"
}

# The layers, such as 1-3, of the models that validation keeps, best first.
kept_layers() {
  local scores=() e d
  for e in "${encoder_layers[@]}"; do
    for d in "${decoder_layers[@]}"; do scores+=("$work/models/6k-6k-$e-$d/val.json"); done
  done
  python "$here/ensemble.py" shortlist --min-ratio "$min_ratio" "${scores[@]}" \
    | sed 's/^6k-6k-//'
}

if begin_stage 1 "lists"; then
  if ((has_features)); then
    clip4cap prepare msrvtt "$annotations" -o "$work/lists/6k" --features "$videos" --skip-missing
  else
    for split in 6k 9k 10k; do
      clip4cap prepare msrvtt "$annotations" -o "$work/lists/$split" --split "$split"
    done
  fi
fi

if ((!has_features)) && begin_stage 2 "retrieval on 1k-A, by frame sampling (Tables 1 and 2)"; then
  for run in "${matching_runs[@]}"; do
    match 9k "${run%-*}" "${run#*-}"
    echo "Sampling and frames: $run"
    save_output "$work/matching/9k-$run.txt" clip4cap vtm eval --videos "$videos" \
      --captions "$annotations/MSRVTT_JSFUSION_test.csv" --vtm "$work/matching/9k-$run/best.pt"
    cat "$work/matching/9k-$run.txt"
  done
fi

if ((!has_features)) && begin_stage 3 "matching models for the features"; then
  for set in "${feature_sets[@]}"; do match "$set" tsn 3; done
fi

if ((!has_features)) && begin_stage 4 "extraction"; then
  for set in "${feature_sets[@]}"; do
    weights=$work/matching/$set-tsn-3/best.pt
    on_all_gpus clip4cap extract "$videos" -o "$(features_of "$set")" --vtm "$weights"
    [[ -z $test_videos ]] \
      || on_all_gpus clip4cap extract "$test_videos" -o "$work/test/$set" --vtm "$weights"
  done
fi

if begin_stage 5 "the captioner and its early stops (Table 3)"; then
  prepare_data 6k 6k
  train_member 6k 6k 1 3
  test_stops "$work/lists/6k" "$(features_of 6k)" "$work/models/6k-6k-1-3" --metrics "$metrics"
fi

if begin_stage 6 "the ensemble's models"; then
  lists=$work/lists/6k
  for e in "${encoder_layers[@]}"; do
    for d in "${decoder_layers[@]}"; do
      folder=$work/models/6k-6k-$e-$d
      [[ $e-$d == 1-3 ]] || train_member 6k 6k "$e" "$d" -keep_checkpoint 1
      [[ ! $folder/val.json -nt $folder/model.pt ]] || continue
      caption "$lists/val.videos" "$(features_of 6k)" "$folder/val.txt" "$folder/model.pt"
      save_output "$folder/val.json" \
        clip4cap score "$folder/val.txt" --videos "$lists/val.videos" --refs "$lists/val.refs.json" --json
    done
  done
  # A model that cannot be validated is kept or dropped with its 6k twin, so only kept ones train.
  kept=$(kept_layers)
  for set in "${feature_sets[@]}"; do
    for split in "${splits[@]}"; do
      [[ $set-$split != 6k-6k ]] || continue
      prepare_data "$set" "$split"
      for layers in $kept; do
        train_member "$set" "$split" "${layers%-*}" "${layers#*-}" -keep_checkpoint 1
      done
    done
  done
fi

if begin_stage 7 "the vote (Table 4)"; then
  results=$work/ensemble/${test_videos:+outside-}test
  mkdir -p "$results"
  list=$work/lists/6k/test.videos references=$work/lists/6k/test.refs.json
  if [[ -n $test_videos ]]; then
    list=$results/test.videos references=$test_refs
    save_output "$list" python "$here/ensemble.py" list "$test_videos"
  fi
  test_features() { if [[ -n $test_videos ]]; then echo "$work/test/$1"; else features_of "$1"; fi; }

  kept=$(kept_layers) hypotheses=() twins=()
  for layers in $kept; do
    twins+=("$work/models/6k-6k-$layers/model.pt")
    for set in "${feature_sets[@]}"; do
      for split in "${splits[@]}"; do
        name=$set-$split-$layers
        hypotheses+=("$results/$name.txt")
        caption "$list" "$(test_features "$set")" "$results/$name.txt" "$work/models/$name/model.pt"
      done
    done
  done
  caption "$list" "$(test_features 6k)" "$results/averaged.txt" "${twins[@]}"
  clip4cap vote "${hypotheses[@]}" --videos "$list" --metrics "$vote_metrics" -o "$results/voted.json"
  if [[ -n $references ]]; then
    python "$here/ensemble.py" report "${hypotheses[@]}" --videos "$list" \
      --refs "$references" --averaged "$results/averaged.txt" --metrics "$metrics" \
      --vote-metrics "$vote_metrics" -o "$results"
  fi
  log "The ensemble's captions are in $results/voted.json"
fi
