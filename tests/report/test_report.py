import csv
import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from onmt_clip4cap.cli.main import main
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.bootstrap import Bootstrap
from onmt_clip4cap.metrics.scoring import Scorer
from onmt_clip4cap.report import results
from onmt_clip4cap.report.page import write_report
from onmt_clip4cap.report.strips import make_strips

REFERENCES = {
    "cat": ["a cat sleeps on a sofa", "the cat is asleep"],
    "dog": ["a dog runs in a park", "the dog is running"],
    "man": ["a man cooks some rice", "someone is in a kitchen"],
}
GOOD = {"cat": "a cat sleeps on a sofa", "dog": "a dog runs", "man": "a bird"}
POOR = {"cat": "a horse", "dog": "a dog runs in a park", "man": ""}
AWKWARD = [
    "<script>document.title = 'ran'</script>",
    "</script><img src=x>",
    "<!-- <script> --> &amp; $data ${script} \\u003c \"'",
    "一只猫在睡觉 القط نائم über 🐈",
]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the PATH; tests/run.sh installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Open a page, which must neither complain nor ask for any other file."""
    page, faults = browser.new_page(permissions=["clipboard-read"]), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda x: x.url.endswith("/page.html") or faults.append(x.url))

    def open_it(view=""):
        page.goto(Path("page.html").resolve().as_uri() + view)
        return page

    yield open_it
    page.close()
    assert not faults


def write_results(path, pairs):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps([{"image_id": v, "caption": c} for v, c in pairs]))
    return path


def report(*options, references=REFERENCES, **systems):
    write_results("refs.json", [(v, text) for v, texts in references.items() for text in texts])
    files = [write_results(f"{name}.json", each.items()) for name, each in systems.items()]
    main(["report", *files, "--refs", "refs.json", "-o", "page.html", *options])


def write_video(path, source):
    Path(path).parent.mkdir(exist_ok=True)
    subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, path], check=True)
    return Path(path)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def report_many(*options, n_videos=60):
    """Report on a poor system and two that differ by chance. Return their statistics."""
    chance, words = random.Random(0), [f"word{n}" for n in range(50)]
    truth = {f"v{n}": chance.choices(words, k=8) for n in range(n_videos)}
    systems = {
        name: {
            video: " ".join(x if chance.random() < share else "um" for x in caption)
            for video, caption in truth.items()
        }
        for name, share in [("poor", 0.4), ("good", 0.81), ("best", 0.8)]
    }
    references = {video: [" ".join(caption)] for video, caption in truth.items()}
    report(*options, references=references, **systems)
    scorer = Scorer(references)
    return Bootstrap({name: scorer.score(captions) for name, captions in systems.items()})


def copied_table(page):
    """Return the rows and cells that a spreadsheet gets from copying the table."""
    page.evaluate("getSelection().selectAllChildren(document.getElementById('systems'))")
    page.keyboard.press("Control+c")
    copied = page.evaluate("navigator.clipboard.readText()").replace("−", "-")
    return [line.split("\t") for line in copied.strip("\n").splitlines()]


def download(page, link):
    with page.expect_download() as started:
        page.get_by_role("link", name=link).click()
    return Path(started.value.path()).read_text("utf-8-sig").splitlines(keepends=True)


def test_table_copies_and_downloads_with_a_row_a_system_and_a_cell_a_figure(open_page):
    bootstrap = report_many()
    page = open_page()
    for metric, key, system, baseline in [
        ("CIDEr", "CIDEr", "good", "poor"),
        ("BLEU-4", "Bleu_4", "good", "best"),
    ]:
        page.select_option("#metric", label=metric)
        page.select_option("#baseline", label=baseline)
        value, low, high = (100 * x for x in bootstrap.interval(system, key))
        *gains, p = bootstrap.difference(system, baseline, key)
        gain, least, most = (100 * x for x in gains)

        heading, *rows = copied_table(page)
        (row,) = [row for row in rows if row[0] == system]
        assert len(rows) == 3 and len(row) == len(heading)
        assert row[heading.index(metric) :][:2] == [f"{value:.1f}", f"{low:.1f}–{high:.1f}"]
        printed_p = "<0.001" if p < 0.001 else f"{p:.3f}"
        assert row[-3:] == [f"{gain:+.1f}", f"{least:+.1f} to {most:+.1f}", printed_p]

        (row,) = [x for x in csv.DictReader(download(page, "CSV")) if x["system"] == system]
        columns = [metric + x + end for x in ("", " difference") for end in ("", " low", " high")]
        expected = pytest.approx([value, low, high, gain, least, most, p], abs=1e-4)
        assert [float(row[x]) for x in [*columns, "p"]] == expected and row["baseline"] == baseline

        (row,) = [x for x in download(page, "LaTeX") if x.startswith(f"{{{system}}}")]
        assert f"[{low:.1f}, {high:.1f}]" in row and f"${gain:+.1f}$" in row
        assert row.endswith(f"${printed_p}$ \\\\\n")


def test_too_few_videos_get_no_intervals(open_page):
    report(poor=POOR, good=GOOD)
    page = open_page()
    assert copied_table(page)[0][1:] == ["BLEU-4", "ROUGE-L", "CIDEr", "CIDEr over baseline", "p"]
    assert "1 empty caption" in copied_table(page)[2][0]
    assert " to " not in page.text_content("#lead")
    assert "low" not in download(page, "CSV")[0] and "[" not in "".join(download(page, "LaTeX"))


def test_names_stay_text_in_downloads(open_page):
    names = ['=1+1,"x"', " @SUM(A1)", "[a]_b & 5% \\input{c}\n\n#$~^<é"]
    report("--names", *names, a=GOOD, b=GOOD, c=GOOD)
    page = open_page()
    rows = list(csv.DictReader(download(page, "CSV")))
    assert [row["system"] for row in rows] == [f"'{names[0]}", f"'{names[1]}", names[2]]
    assert rows[1]["baseline"] == f"'{names[0]}"
    assert download(page, "LaTeX")[-3].startswith(
        r"{[a]\_b \& 5\% \textbackslash{}input\{c\} \#\$"
        r"\textasciitilde{}\textasciicircum{}\textless{}é} & "
    )


def test_the_best_system_is_tested_against_the_next_best(open_page):
    bootstrap = report_many()
    gain, low, high, p = bootstrap.difference("best", "good", "CIDEr")
    assert open_page().text_content("#lead").replace("−", "-") == (
        f"best against the next best, good: {100 * gain:+.1f} CIDEr "
        f"({100 * low:+.1f} to {100 * high:+.1f}), p = {p:.3f}, which is not significant."
    )


def test_going_back_a_reload_and_a_link_keep_the_view(open_page):
    def view():
        controls = "[...document.querySelectorAll('select, input')].map(x => [x.value, x.checked])"
        return page.inner_text("main"), page.evaluate(controls)

    report_many()
    page = open_page()
    opening = view()
    for control, value in [("metric", "BLEU-4"), ("baseline", "good"), ("order", "gain")]:
        page.select_option(f"#{control}", value)
    page.get_by_role("checkbox", name="poor").uncheck()
    page.fill("#search", "word*")
    page.keyboard.press("Enter")
    page.click("#next")
    chosen, link = view(), page.evaluate("location.hash")
    assert "Page 2 of 3" in chosen[0]
    page.goto("about:blank")
    page.go_back()
    assert view() == chosen
    page.reload()
    assert view() == chosen
    for address, expected in [("#baseline=gone&order=x&page=-3", opening), (link, chosen)]:
        page.evaluate(
            "x => new Promise(y => { addEventListener('hashchange', y); location = x })", address
        )
        assert view() == expected


@pytest.mark.parametrize("medium", ["print", "screen"])
def test_the_table_prints_whole_and_names_stay_in_a_narrow_window(open_page, medium):
    report_many("--names", *(f"transformer_with_a_very_long_name_{n}" * 2 for n in range(3)))
    page, width = open_page(), {"print": 680, "screen": 390}[medium]  # A4 less its margins
    page.emulate_media(media=medium)
    page.set_viewport_size({"width": width, "height": 800})
    if medium == "screen":
        page.evaluate("document.querySelector('.scrolls').scrollLeft = 9999")
    cells = page.locator("#systems tbody tr:first-child td")
    name, p = cells.first.bounding_box(), cells.last.bounding_box()
    assert 0 <= name["x"] < name["x"] + name["width"] <= p["x"] < p["x"] + p["width"] <= width
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_headers_tick_box_follows_the_rows_and_keys_keep_their_focus(open_page):
    report_many()
    page = open_page()
    every, poor = (page.get_by_role("checkbox", name=name) for name in ("System", "poor"))
    poor.uncheck()
    assert every.evaluate("box => [box.checked, box.indeterminate]") == [False, True]
    poor.check()
    assert every.evaluate("box => [box.checked, box.indeterminate]") == [True, False]
    every.focus()
    for n_ticked in (0, 4):
        page.keyboard.press("Space")
        assert page.locator("#systems :checked").count() == n_ticked
    page.focus("#next")
    for number in (2, 3, 3):
        page.keyboard.press("Enter")
        assert texts(page, "#position") == [f"Page {number} of 3"]
        assert 0 < page.locator("#next:focus").bounding_box()["y"] < page.viewport_size["height"]


def test_an_order_that_cannot_be_had_says_so(open_page):
    report(poor=POOR, good=GOOD)
    for view, reason in [
        ("order=loss&subject=poor", "poor is the baseline"),
        ("order=gain&hide=good", "poor is the baseline"),
        ("order=spread&hide=good", "Fewer than two systems"),
        ("hide=good&hide=poor", "No system is ticked"),
    ]:
        page = open_page(f"#{view}")
        page.reload()
        assert page.inner_text("#unsorted").startswith(reason)
        assert texts(page, "h3") == list(REFERENCES)
    page.select_option("#subject", "good")
    assert page.is_hidden("#unsorted")


def test_search_finds_whole_words_and_phrases_in_any_quotes(open_page):
    captions = {
        "a": "a Cat, and the man’s dog",
        "b": "education on vacation",
        "c": "cats and a dog runs to a café",
        "d": "runs dog 一只cat在睡觉 caf",
    }
    report(references={video: ["x y", "z"] for video in captions}, only=captions)
    page = open_page("#order=listed")
    for search, videos, marks in [
        ("cat", "ad", ["Cat", "cat"]),
        ("cat*", "acd", ["Cat", "cats", "cat"]),
        ("*cation", "b", ["education", "vacation"]),
        ("caf", "d", ["caf"]),
        ("cafe\u0301", "c", ["café"]),
        ("man's", "a", ["man’s"]),
        ("睡", "d", ["睡"]),
        ('"y z"', "", []),
        *((f"{x}dog runs{y}", "c", ["dog runs"]) for x, y in ['""', "“”", "„“", "«»", "‘’", '" ']),
    ]:
        page.fill("#search", search)
        assert (texts(page, "h3"), texts(page, "mark")) == (list(videos), marks), search


def test_videos_are_sorted_worst_first_and_can_be_searched(open_page):
    report(poor=POOR, good=GOOD)
    page = open_page()
    assert texts(page, "h3") == ["man", "cat", "dog"]
    score = 100 * Scorer(REFERENCES).score(GOOD).per_video["dog"]["CIDEr"]
    assert f"gooda dog runs{score:.1f}" in texts(page, "article tr")
    page.select_option("#subject", label="good")
    assert texts(page, "h3") == ["man", "dog", "cat"]
    for order, first in [("best", "cat"), ("loss", "dog"), ("gain", "cat"), ("spread", "cat")]:
        page.select_option("#order", order)
        assert texts(page, "h3")[0] == first
    for search, scope, expected in [
        ("KITCHEN bird", "all", ["man"]),
        ("kitchen", "captions", []),
        ('"dog is"', "references", ["dog"]),
        ("(.*", "all", []),
        ("horse", "all", ["cat"]),
    ]:
        page.fill("#search", search)
        page.select_option("#scope", scope)
        assert texts(page, "h3") == expected
    assert texts(page, "mark") == ["horse"]
    page.get_by_role("checkbox", name="poor").uncheck()
    assert texts(page, "h3") == []


def test_markup_and_any_script_stay_text(open_page):
    captions = {f"<b>é{n}": text for n, text in enumerate(AWKWARD)}
    references = {video: [text, "a dog"] for video, text in captions.items()}
    report("--names", AWKWARD[1], references=references, only=captions)
    page = open_page()
    page.select_option("#order", "listed")
    assert texts(page, "h3") == list(captions)
    assert texts(page, ".caption") == texts(page, "li:first-child") == AWKWARD
    assert set(texts(page, ".name")) == {AWKWARD[1]}
    assert page.title() == "Caption report" and not page.locator("img, b").count()
    page.fill("#search", "猫 ÜBER")
    assert texts(page, ".caption") == AWKWARD[-1:]


def test_frames_are_shown_in_order_and_a_bad_video_is_named(open_page, caplog):
    colours = "color=red:320x180:d=2[a];color=blue:320x180:d=2[b];[a][b]concat"
    write_video("videos/cat.mp4", colours)
    Path("videos/dog.mp4").write_text("not a video")
    with pytest.raises(SystemExit, match="without the frames of 1: dog"):
        report("--video-dir", "videos", good=GOOD)
    assert "lacks 1 of the 3 videos" in caplog.text and "dog.mp4: it is" in caplog.text
    page = open_page()
    assert len(texts(page, "h3")) == 3
    page.check("#pictured")
    assert texts(page, "h3") == ["cat"]
    height, first, last = page.locator("img").evaluate("""async (image) => {
        await image.decode();
        const quick = {willReadFrequently: true};
        const canvas = new OffscreenCanvas(image.naturalWidth, 99).getContext("2d", quick);
        canvas.drawImage(image, 0, 0);
        const at = (x) => [...canvas.getImageData(x, 45, 1, 1).data];
        return [image.naturalHeight, at(50), at(image.naturalWidth - 50)];
    }""")
    assert height == 90
    assert first + last == pytest.approx([255, 0, 0, 255, 0, 0, 255, 255], abs=20)


def test_only_msrvtt_finds_video1_under_the_id_1(open_page):
    for name in ("video1", "2"):
        write_video(f"videos/{name}.mp4", "color=red:d=1")
    captions = {"1": "a cat", "2": "a dog"}
    hypotheses = write_results("system.json", captions.items())
    for references, pictured in [("own.json", ["2"]), ("msrvtt_val.json", ["1", "2"])]:
        write_results(references, captions.items())
        write_report([hypotheses], references, "page.html", video_dir="videos")
        assert texts(open_page(), "article:has(img) h3") == pictured


def test_a_single_video_is_reported_without_cider(open_page):
    report(references={"cat": REFERENCES["cat"]}, only={"cat": "a cat"})
    assert texts(open_page(), "#metric option") == ["BLEU-4", "ROUGE-L"]


def test_strips_shrink_to_fit_the_page(caplog):
    files = {"a": write_video("a.mp4", "testsrc2=d=2,noise=alls=40:allf=t")}
    full = len(make_strips(files).pictures["a"])
    assert len(make_strips(files, full // 4).pictures["a"]) <= full // 4
    assert not make_strips(files, 50).pictures and "no room" in caplog.text


def test_a_large_report_draws_one_page_of_videos_at_a_time(open_page):
    chance = random.Random(0)
    words = [f"word{n}" for n in range(50)]

    def system():
        return {f"v{n}": " ".join(chance.choices(words, k=8)) for n in range(3000)}

    references = {video: [caption] for video, caption in system().items()}
    report(references=references, **{f"s{n}": system() for n in range(5)})
    page = open_page()
    first = texts(page, "h3")
    assert len(first) == 25 and texts(page, "#position") == ["Page 1 of 120"]
    page.click("#next")
    assert len(set(texts(page, "h3") + first)) == 50
    page.fill("#search", "v2999")
    assert texts(page, "h3") == ["v2999"] and texts(page, "#count") == ["1 of 3,000 videos"]


def test_files_of_one_name_are_told_apart_by_their_folders():
    refs = write_results("refs.json", [(video, each[0]) for video, each in REFERENCES.items()])
    files = [write_results(f"{run}/test.json", GOOD.items()) for run in ("a", "b")]
    assert list(results.name_systems(files, refs, None, None, False).captions) == [
        "a/test",
        "b/test",
    ]


def test_bad_input_is_refused_and_nothing_is_overwritten(monkeypatch):
    report(good=GOOD)
    before = Path("page.html").read_bytes()
    write_results("short.json", list(GOOD.items())[:2])
    Path("videos").mkdir()
    Path("videos/other.mp4").touch()
    for hypotheses, changes, message in [
        (["good.json", "short.json"], {}, "not in short.json: man"),
        (["short.json"], {}, "not a whole split"),
        (["good.json"] * 2, {}, "more than one system is good.json"),
        (["good.json"] * 101, {}, "1 to 100 systems"),
        (["good.json"], {"names": ["a", "b"]}, "1 files but 2 --names"),
        (["good.json"], {"output": "good.json"}, "is one of the inputs"),
        (["absent.json"], {"output": "x.tex"}, "x.tex is the name of a tex file"),
        (["good.json"], {"video_dir": "videos"}, "holds none of the scored videos"),
    ]:
        with pytest.raises(InputError, match=message):
            write_report(hypotheses, "refs.json", **{"output": "page.html"} | changes)
    monkeypatch.setattr(results, "MAX_CHARACTERS", 100)
    with pytest.raises(InputError, match="over 100 characters"):
        write_report(["good.json"], "refs.json", "page.html")
    assert Path("page.html").read_bytes() == before


def test_msvd_videos_are_found_under_their_youtube_names(shared, open_page):
    data = shared / "data"
    references = data / "msvd/clip4caption-pkl/raw-captions_mapped.pkl"
    systems = [data / "predictions/msvd/knight.json"]
    assert not write_report(systems, references, "page.html", video_dir=data / "msvd/videos")
    page = open_page()
    page.check("#pictured")
    assert page.locator("img").count() == 8
