"""Time each command beside the tool that it replaces, check that they agree, and print the ratios.

Each part is a script in this folder, with more options of its own.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory


def parts(args: argparse.Namespace, work: str) -> dict[str, list[object]]:
    msrvtt, device = args.msrvtt, ["--device", args.device]
    videos, references = msrvtt / "videos", msrvtt / "test_videodatainfo.json"
    return {
        "extraction": [videos, "--captions", msrvtt / "MSRVTT_JSFUSION_test.csv", *device],
        "matching_step": [videos, references, *device],
        "search": [],
        "captioner": [msrvtt, work, *device],
        "scoring": [*sorted(args.predictions.glob("*.json")), "--refs", references],
        "stops": [msrvtt, work],
        "growth": [msrvtt, work],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("msrvtt", type=Path, help="MSR-VTT's annotations, with a folder 'videos'")
    parser.add_argument("predictions", type=Path, help="a folder of COCO results on its test split")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", metavar="PART", help="such as captioner or scoring")
    args = parser.parse_args()
    failed = []
    with TemporaryDirectory() as work:
        scripts = parts(args, work)
        if not set(args.only or ()) <= scripts.keys():
            parser.error(f"the parts are {', '.join(scripts)}")
        for name in args.only or scripts:
            print(f"\n== {name}", flush=True)
            command = [sys.executable, Path(__file__).with_name(f"{name}.py"), *scripts[name]]
            if subprocess.run(list(map(str, command)), check=False).returncode:
                failed.append(name)
    if failed:
        sys.exit(f"these parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
