#!/usr/bin/env bash
# Usage: recipes/starter/run.sh MSRVTT_DIR VIDEOS_OR_FEATURES WORK_DIR [OPTION...]
#
# Build the starter model, WORK_DIR/starter.pt. The second folder has some or all of MSR-VTT's
# videos, or their ViT-B-16-SigLIP2/webli features. Run it again to resume. It needs
# "pip install wordfreq", and WordNet 3.0 (on Debian: apt-get install wordnet-base).
#   Stage 1  lists    2  features    3  text embeddings    4  examples
#         5  cross-entropy    6  self-critical training    7  the export
#
#   --msvd DIR          MSVD's captions, as "clip4cap prepare msvd" takes them, to learn from too
#   --samples DIR       videos on which to measure compression; needed with features
#   --stills 1          the features were made from JPEG files, not from videos
#   --wordnet DIR       where WordNet's files are (/usr/share/wordnet)
#   --setting FILE      a file that changes the settings below
#   --gpus N, --stage N, --stop-stage N
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
source "$here/../stages.sh"

msvd='' samples='' stills=0 wordnet=/usr/share/wordnet setting=''
cross_entropy=(-rnn_size 256 -transformer_ff 640 -feature_dropout 0.5 -learning_rate 0.0015
  -train_steps 6000)
# More of this gains no CIDEr, and puts things in settings that they are not in.
self_critical=(-learning_rate 0.00015 -train_steps 700)
# The shares of real videos, of those imagined from their captions, and of single things.
cross_entropy_shares='38 52 10' self_critical_shares='45 45 10'

parse_options 3 "$@"
annotations=${arguments[0]} source=${arguments[1]} work=${arguments[2]}
examples=$work/examples corpora=(real imagined things)
[[ -z $setting ]] || load_setting "$setting"
features=$source
[[ -e $source/manifest.json ]] || features=$work/features samples=${samples:-$source}
[[ -d $samples ]] || fail "with features, name a folder of any videos with --samples"
[[ -e $wordnet/data.noun ]] || fail "$wordnet does not hold WordNet; install it, or give --wordnet"
python -c 'import wordfreq' 2> /dev/null || fail "run \"pip install wordfreq\" first"
count_gpus

# train_on SHARES MODEL_DIR BATCH_SIZE [OPTION...]
train_on() {
  local shares ids=() weights=() n
  read -ra shares <<< "$1"
  for n in 0 1 2; do
    [[ ! -s $examples/${corpora[n]}.src ]] || ids+=("${corpora[n]}") weights+=("${shares[n]}")
  done
  train "$work" "${@:2}" -seed 1 -data_ids "${ids[@]}" -data_weights "${weights[@]}" \
    -valid_steps 0 -save_checkpoint_steps 500 -keep_checkpoint 1 -report_every 250
}

if begin_stage 1 "lists"; then
  clip4cap prepare msrvtt "$annotations" -o "$work/lists/msrvtt"
  [[ -z $msvd ]] || clip4cap prepare msvd "$msvd" -o "$work/lists/msvd"
fi

if begin_stage 2 "features" && [[ $features != "$source" ]]; then
  on_all_gpus clip4cap extract "$source" -o "$features" --backbone ViT-B-16-SigLIP2/webli --frames 8
fi

if begin_stage 3 "text embeddings" && [[ ! -e $work/measured.pt ]]; then
  python "$here/measure.py" "$work" "$features" "$wordnet" "$samples"
fi

if begin_stage 4 "examples" && [[ ! -e $work/data.vocab.pt ]]; then
  python "$here/examples.py" "$work" "$features" "$wordnet" "$stills"
  ids=() names=()
  for corpus in "${corpora[@]}"; do
    [[ ! -s $examples/$corpus.src ]] || ids+=("$corpus") names+=("$examples/$corpus")
  done
  onmt_preprocess -data_type vec -src_dir "$examples/features" -save_data "$work/data" -overwrite \
    -train_ids "${ids[@]}" -train_src "${names[@]/%/.src}" -train_tgt "${names[@]/%/.tgt}" \
    -valid_src "$examples/val.src" -valid_tgt "$examples/val.tgt" \
    -tgt_vocab "$examples/vocabulary.txt" -tgt_seq_length 24
fi

if begin_stage 5 "cross-entropy"; then
  train_on "$cross_entropy_shares" "$work/cross-entropy" 128 -lexicon "$examples/lexicon.npz" \
    -encoder_type clip4cap -decoder_type clip4cap "${cross_entropy[@]}"
fi

if begin_stage 6 "self-critical training"; then
  train_on "$self_critical_shares" "$work/self-critical" 200 \
    -scst -train_from "$work/cross-entropy/model.pt" "${self_critical[@]}"
fi

if begin_stage 7 "the export"; then
  python "$here/finish.py" "$work" "$features" "$wordnet"
  log "$work/starter.pt is ready"
fi
