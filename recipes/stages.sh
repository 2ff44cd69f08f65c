# shellcheck shell=bash
# The stages that recipes share. Each can be run again: it resumes, or finds nothing to do.

stage=1       # the first stage to run
stop_stage=99 # the last
gpus=auto     # how many to train on; auto is one if there is any that works

log() { printf '\n== %s\n' "$*" >&2; }

fail() {
  echo "$(basename "$0"): error: $*" >&2
  exit 1
}

# Print the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# parse_options N "$@": "--some-name VALUE" sets the existing variable some_name, and exactly N
# other arguments go into the array "arguments".
parse_options() {
  local n_wanted=$1 name
  shift
  arguments=()
  while (($#)); do
    case $1 in
      -h | --help) usage && exit ;;
      --*)
        name=${1#--} && name=${name//-/_}
        [[ $name =~ ^[a-z_]+$ && -v $name && $# -ge 2 ]] || fail "$1 is unknown, or needs a value"
        printf -v "$name" %s "$2"
        shift
        ;;
      *) arguments+=("$1") ;;
    esac
    shift
  done
  ((${#arguments[@]} == n_wanted)) || { usage >&2 && exit 2; }
}

# load_setting NAME: read NAME.conf from beside the running script, or the file NAME.
load_setting() {
  local file
  file=$(dirname "$0")/$1.conf
  [[ -f $file ]] || file=$1
  [[ -f $file ]] || fail "there is no setting $1"
  # shellcheck source=/dev/null
  source "$file"
}

count_gpus() {
  [[ $gpus == auto ]] || return 0
  gpus=0
  if command -v nvidia-smi > /dev/null; then
    gpus=$(python -c 'from onmt_clip4cap.compute.devices import choose_device
print(int(choose_device().type == "cuda"))')
  fi
}

# on_all_gpus COMMAND...: run a clip4cap command with a process for each GPU.
on_all_gpus() {
  if ((gpus > 1)); then torchrun --standalone --nproc-per-node "$gpus" --no-python "$@"; else "$@"; fi
}

# check_metrics NAMES: fail now, and not after hours, if a metric lacks Java or its jars.
check_metrics() {
  clip4cap score <(echo '{"1": "a dog", "2": "a cat"}') --refs <(echo '{"1": "a dog", "2": "a cat"}') \
    --metrics "$1" > /dev/null
}

# check_disk WORK_DIR GB: fail unless the folder, with what it holds already, has this much room.
check_disk() {
  local free used
  mkdir -p "$1"
  free=$(df -Pk "$1" | awk 'NR == 2 { print $4 }') used=$(du -sk "$1" | cut -f 1)
  (((free + used) / 1000000 >= $2)) || fail "this needs about $2 GB of disk, and $1 has room for" \
    "$(((free + used) / 1000000)); choose another folder, or lower disk_gb in a --setting file"
}

# begin_stage N TITLE: succeeds if the stage is wanted.
begin_stage() { ((stage <= $1 && $1 <= stop_stage)) && log "Stage $1: $2"; }

# save_output FILE COMMAND...: FILE appears only if COMMAND succeeds.
save_output() {
  local output
  output=$("${@:2}")
  python -c 'import sys, onmt_clip4cap.storage.writing as files
files.write_text(sys.argv[1], sys.stdin.read())' "$1" <<< "$output"
}

# preprocess LISTS FEATURES MODEL_DIR [OPTION...]: uses validation lists if LISTS has them.
preprocess() {
  local lists=$1 features=$2 folder=$3 validation=()
  shift 3
  [[ ! -e $lists/val.src ]] || validation=(-valid_src "$lists/val.src" -valid_tgt "$lists/val.tgt")
  onmt_preprocess -data_type vec -src_dir "$features" -save_data "$folder/data" -overwrite \
    -train_src "$lists/train.src" -train_tgt "$lists/train.tgt" "${validation[@]}" "$@"
}

# train DATA_DIR MODEL_DIR BATCH_SIZE [OPTION...]: the batch is shared among the GPUs. Leaves
# MODEL_DIR/model.pt, the best checkpoint if there was validation on captions and else the last.
train() {
  local data=$1/data folder=$2 batch_size=$3 chosen devices=()
  shift 3
  # shellcheck disable=SC2207
  ((gpus == 0)) || devices=(-world_size "$gpus" -gpu_ranks $(seq 0 $((gpus - 1))))
  chosen=$(onmt_train -model_type vec -data "$data" -save_model "$folder/model" \
    -log_file "$folder/log" -batch_size $((batch_size / (gpus ? gpus : 1))) "$@" "${devices[@]}")
  ln -sfn "$(basename "$chosen")" "$folder/model.pt"
}

# caption LIST FEATURES OUTPUT CHECKPOINT...
caption() {
  onmt_translate -data_type vec -src "$1" -src_dir "$2" -output "$3" -gpu $((gpus ? 0 : -1)) \
    -model "${@:4}"
}

# find_stops LISTS FEATURES MODEL_DIR [OPTION...]: tables and a plot go to MODEL_DIR/model_stops.
find_stops() {
  clip4cap stops "$3"/model_step_*.pt --features "$2" \
    --videos "$1/val.videos" --refs "$1/val.refs.json" "${@:4}"
}

# test_stops LISTS FEATURES MODEL_DIR [OPTION...]: the same, and scores the choices on the test split.
test_stops() {
  find_stops "$@" --test-videos "$1/test.videos" --test-refs "$1/test.refs.json"
}
