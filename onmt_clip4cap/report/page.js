"use strict";
// Users' text only ever becomes text nodes and attribute values, never markup.

const VIDEOS_A_PAGE = 25;
const REFERENCES_IN_SIGHT = 3; // or as many as fit beside the captions
const SIGNIFICANT = 0.05;
const FEWEST_FOR_INTERVALS = 30; // with fewer videos, a bootstrap's intervals are too narrow

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { systems, videos, references, metrics } = data;
const hasIntervals = videos.length >= FEWEST_FOR_INTERVALS;
const tickBox = (properties) => element("input", { type: "checkbox", className: "paired", ...properties });
const allBox = tickBox({ title: "Show all captions" });
const boxes = systems.map(() => tickBox({ title: "Show captions" }));
let found = []; // the indices of the videos that match the search, in order
let page = 0;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const chosen = (id) => byId(id).selectedIndex;
const shownSystems = () => systems.filter((_, index) => boxes[index].checked);
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const plain = (value) => value.toFixed(1);
const signed = (value) => (value < 0 ? "−" : "+") + plain(Math.abs(value));
const pValue = (p) => (p < 0.001 ? "<0.001" : p.toFixed(3));
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

// The table of systems

// The chosen metric's [value, low, high, p] for one system minus another.
function difference(system, other) {
  const table = data.differences[chosen("metric")], [a, b] = [system, other].map((x) => systems.indexOf(x));
  if (a >= b) return table[a][b];
  const [value, low, high, p] = table[b][a];
  return [-value, -high, -low, p];
}

const overBaseline = (system) => difference(system, systems[chosen("baseline")]); // none for the baseline
const isTop = (system, metric) => systems.every((x) => x.intervals[metric][0] <= system.intervals[metric][0]);

function ranked(group) {
  const score = (system) => system.intervals[chosen("metric")][0];
  return [...group].sort((a, b) => score(b) - score(a));
}

const cell = (className, ...children) => element("td", { className }, ...children);
const small = (text) => element("small", {}, text);

function scoreCells(system, metric) {
  const [value, low, high] = system.intervals[metric].map(plain);
  return [cell(isTop(system, metric) ? "top" : "", value), cell("interval", small(`${low}–${high}`))];
}

function plotCell(system, metric) {
  const all = systems.flatMap((other) => other.intervals[metric]);
  const least = Math.min(...all), width = Math.max(...all) - least || 1;
  const [value, low, high] = system.intervals[metric].map((x) => 6 + (88 * (x - least)) / width);
  return element("td", { className: "interval plot", style: `--value: ${value}%; --low: ${low}%; --high: ${high}%` });
}

function differenceCells(system) {
  if (!overBaseline(system)) return [cell("paired", small("baseline")), cell("paired interval"), cell("paired")];
  const [value, low, high, p] = overBaseline(system);
  const className = p >= SIGNIFICANT ? "paired" : value > 0 ? "paired gain" : "paired loss";
  return [
    cell(className, signed(value)),
    cell("paired interval", small(`${signed(low)} to ${signed(high)}`)),
    cell(className, pValue(p)),
  ];
}

function lead() {
  const [best, next] = ranked(systems), [value, low, high, p] = difference(best, next);
  return `${best.name} against the next best, ${next.name}: ${signed(value)} ${byId("metric").value}`
    + (hasIntervals ? ` (${signed(low)} to ${signed(high)})` : "")
    + `, p ${p < 0.001 ? "< 0.001" : `= ${pValue(p)}`}, which is ${p < SIGNIFICANT ? "" : "not "}significant.`;
}

function showSystems() {
  const metric = chosen("metric");
  const title = (className, content) => element("th", { className }, content);
  const heading = element("tr", {},
    title("", element("label", {}, allBox, "System")),
    ...metrics.flatMap((name) => [title("", name), title("interval", "95%")]),
    title("interval plot", metrics[metric]),
    title("paired", `${metrics[metric]} over baseline`), title("paired interval", "95%"), title("paired", "p"));
  const rows = ranked(systems).map((system) => element("tr", {},
    cell("", element("label", {}, boxes[systems.indexOf(system)], system.name,
      small(system.nEmpty ? ` ${counted(system.nEmpty, "empty caption")}` : ""))),
    ...metrics.flatMap((_, column) => scoreCells(system, column)),
    plotCell(system, metric),
    ...differenceCells(system)));
  byId("systems").replaceChildren(element("thead", {}, heading), element("tbody", {}, ...rows));
  if (systems.length > 1) byId("lead").textContent = lead();
  // The byte order mark tells Excel that the file is UTF-8.
  for (const [id, text] of [["csv", `\uFEFF${csv()}`], ["latex", latex()]]) {
    byId(id).href = `data:text/plain;charset=utf-8,${encodeURIComponent(text.toWellFormed())}`;
  }
}

// The table as a file

function csv() {
  // A spreadsheet takes a cell that starts with one of these signs for a formula, even in quotes.
  const text = (value) => `"${value.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  const withBounds = ([value, ...bounds]) => (hasIntervals ? [value, ...bounds] : [value]);
  const titles = (name) => withBounds([name, `${name} low`, `${name} high`]).map(text);
  const rows = ranked(systems).map((system) => {
    const [value, low, high, p] = overBaseline(system) ?? [];
    const paired = [text(byId("baseline").value), ...withBounds([value, low, high]), p];
    return [text(system.name), ...system.intervals.flatMap(withBounds), ...(systems.length > 1 ? paired : [])];
  });
  const paired = ["baseline", ...titles(`${byId("metric").value} difference`), "p"];
  const heading = ["system", ...metrics.flatMap(titles), ...(systems.length > 1 ? paired : [])];
  return [heading, ...rows].map((row) => `${row.join(",")}\r\n`).join("");
}

function latex() {
  const words = { "\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar" };
  const escaped = (sign) => (words[sign] ? `\\text${words[sign]}{}` : `\\${sign}`);
  // The braces keep a leading [ or * from being read as part of the line break before it.
  const text = (value) => `{${value.replace(/[\\~^<>|#$%&_{}]/g, escaped).replace(/[\s\p{Cc}]+/gu, " ")}}`;
  const figure = (numbers, format, isBold) => {
    const [value, low, high] = numbers.map((x) => format(x).replace("−", "-"));
    return `$${isBold ? `\\mathbf{${value}}` : value}$${hasIntervals ? ` {\\scriptsize $[${low}, ${high}]$}` : ""}`;
  };
  const heading = ["System", ...metrics, `$\\Delta$ ${byId("metric").value}`, "$p$"];
  const rows = ranked(systems).map((system) => {
    const gain = overBaseline(system);
    return [
      text(system.name),
      ...system.intervals.map((numbers, metric) => figure(numbers, plain, isTop(system, metric))),
      ...(gain ? [figure(gain.slice(0, 3), signed), `$${pValue(gain[3])}$`] : ["baseline", ""]),
    ];
  });
  const nColumns = heading.length - (systems.length > 1 ? 0 : 2);
  const line = (cells) => `${cells.slice(0, nColumns).join(" & ")} \\\\`;
  return [
    `% Scores are x100${hasIntervals ? ", with 95% intervals" : ""}. ${data.signature}`,
    `\\begin{tabular}{l${"r".repeat(nColumns - 1)}}`,
    "\\hline", line(heading), "\\hline", ...rows.map(line), "\\hline", "\\end{tabular}\n",
  ].join("\n");
}

// Searching and sorting

// Scripts that put no spaces between words, or none before a word's particles, have no word edges.
const UNSPACED = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar"];
const LETTER = `[[\\p{L}\\p{M}\\p{N}]--[${UNSPACED.map((script) => `\\p{sc=${script}}`).join("")}]]`;
const EDGE = `(?<!${LETTER}(?=${LETTER}))`;

// A pattern for each whole word or "quoted phrase" of the search, in which * is any part of a word.
function searchPatterns() {
  const search = byId("search").value.normalize().replace(/[“”„«»「」]/g, '"').replace(/(?<!\S)‘(.*?)’(?!\S)/g, '"$1"');
  const terms = (search.match(/"[^"]*"?|[^\s"]+/g) ?? []).map((term) => term.replaceAll('"', "").trim());
  return terms.filter((term) => /[^*]/.test(term)).map((term) => EDGE + term
    .replace(/[\\^$.+?()[\]{}|]/g, "\\$&")
    .replace(/\*+/g, `${LETTER}*`)
    .replace(/['’]/g, "['’]")
    .replace(/\s+/g, "\\s+") + EDGE);
}

function searchedTexts(video, shown) {
  const parts = {
    ids: [videos[video]],
    captions: shown.map((system) => system.captions[video]),
    references: references[video],
  };
  return (parts[byId("scope").value] ?? Object.values(parts).flat()).join("\0").normalize();
}

// The chosen order's key for a video, and why that order cannot be had, if it cannot.
function sorting(shown) {
  const metric = chosen("metric"), baseline = systems[chosen("baseline")];
  const subjects = chosen("subject") ? [systems[chosen("subject") - 1]] : shown;
  const rivals = subjects.filter((system) => system !== baseline);
  const scores = (group, video) => group.map((system) => system.scores[metric][video]);
  const gain = (video) => mean(scores(rivals, video)) - baseline.scores[metric][video];
  const spread = (video) => Math.max(...scores(shown, video)) - Math.min(...scores(shown, video));
  const noSubject = !subjects.length && "No system is ticked";
  const noRival = noSubject || (!rivals.length && `${baseline.name} is the baseline and has no loss or gain`);
  return {
    worst: [(video) => mean(scores(subjects, video)), noSubject],
    best: [(video) => -mean(scores(subjects, video)), noSubject],
    loss: [gain, noRival],
    gain: [(video) => -gain(video), noRival],
    spread: [(video) => -spread(video), shown.length < 2 && "Fewer than two systems are ticked"],
    listed: [(video) => video],
  }[byId("order").value];
}

function findVideos() {
  const shown = shownSystems();
  allBox.checked = shown.length === systems.length;
  allBox.indeterminate = shown.length > 0 && !allBox.checked;
  byId("subject").disabled = ["spread", "listed"].includes(byId("order").value);
  const patterns = searchPatterns().map((pattern) => new RegExp(pattern, "iv"));
  const matches = (text) => patterns.every((pattern) => pattern.test(text));
  found = [...videos.keys()].filter((video) => data.strips[video] || !byId("pictured").checked);
  if (patterns.length) found = found.filter((video) => matches(searchedTexts(video, shown)));
  const [key, obstacle] = sorting(shown), keys = videos.map((_, video) => key(video));
  if (!obstacle) found.sort((a, b) => keys[a] - keys[b]);
  byId("unsorted").value = obstacle ? `${obstacle}, so the videos are as listed.` : "";
  byId("count").value = (found.length < videos.length ? `${found.length.toLocaleString("en")} of ` : "")
    + counted(videos.length, "video");
}

// The videos

function highlighted(text) {
  const patterns = searchPatterns();
  if (!patterns.length) return [text];
  const pieces = text.normalize().split(new RegExp(`(${patterns.join("|")})`, "iv"));
  return pieces.map((piece, index) => (index % 2 ? element("mark", {}, piece) : piece));
}

function referenceList(video, nInSight) {
  const items = references[video].map((text) => element("li", { dir: "auto" }, ...highlighted(text)));
  const hasMatch = (item) => Number(item.querySelector("mark") !== null);
  items.sort((a, b) => hasMatch(b) - hasMatch(a));
  const rest = items.splice(nInSight);
  const more = element("details", { hidden: !rest.length },
    element("summary", {}, counted(rest.length, "more reference")), element("ul", {}, ...rest));
  return [element("ul", { title: "References" }, ...items), more];
}

function captionRow(system, video, fullScore) {
  const score = system.scores[chosen("metric")][video], caption = system.captions[video];
  const title = metrics.map((name, m) => `${name} ${plain(system.scores[m][video])}`).join("\n");
  const style = `--share: ${(100 * score) / fullScore}%`;
  return element("tr", {},
    element("td", { className: "name" }, system.name),
    element("td", { className: "caption", dir: "auto" },
      ...(caption ? highlighted(caption) : [small("(empty)")])),
    element("td", { className: "score", title }, element("div", { style }, plain(score))));
}

function videoCard(video) {
  const shown = ranked(shownSystems());
  const fullScore = Math.max(100, ...shown.map((system) => system.scores[chosen("metric")][video]));
  const strip = data.strips[video];
  return element("article", {},
    element("div", {},
      element("h3", {}, ...highlighted(videos[video])),
      strip ? element("img", { src: strip, alt: `Frames of ${videos[video]}` }) : "",
      ...referenceList(video, Math.max(REFERENCES_IN_SIGHT, shown.length - (strip ? 4 : 0)))),
    element("table", {}, ...shown.map((system) => captionRow(system, video, fullScore))));
}

function showPage(number) {
  const nPages = Math.ceil(found.length / VIDEOS_A_PAGE);
  page = Math.max(Math.min(number, nPages - 1), 0);
  const onPage = found.slice(page * VIDEOS_A_PAGE, (page + 1) * VIDEOS_A_PAGE);
  byId("videos").replaceChildren(...onPage.map(videoCard));
  byId("position").value = nPages ? `Page ${page + 1} of ${nPages}` : "No video matches";
  // A button that is truly disabled loses the keyboard's focus.
  byId("previous").ariaDisabled = page === 0;
  byId("next").ariaDisabled = page + 1 >= nPages;
}

// The view, which the address holds after its #

function changeView(pageNumber) {
  showPage(pageNumber);
  const list = byId("finder").parentElement;
  if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
  const view = new URLSearchParams(new FormData(byId("view")));
  for (const [index, box] of boxes.entries()) if (!box.checked) view.append("hide", systems[index].name);
  view.set("page", page + 1);
  history.replaceState(null, "", `#${view}`);
}

function restoreView() {
  const view = new URLSearchParams(location.hash.slice(1));
  byId("view").reset();
  for (const select of document.querySelectorAll("select")) {
    const value = view.get(select.name);
    if ([...select.options].some((option) => option.value === value)) select.value = value;
  }
  byId("search").value = view.get("search");
  byId("pictured").checked = view.has("pictured") && !byId("pictured").parentElement.hidden;
  for (const [index, box] of boxes.entries()) box.checked = !view.getAll("hide").includes(systems[index].name);
  showSystems();
  findVideos();
  showPage(parseInt(view.get("page")) - 1 || 0);
}

function start() {
  const names = systems.map((system) => system.name);
  byId("metric").append(...metrics.map((name) => new Option(name, name, name === "CIDEr")));
  byId("baseline").append(...names.map((name) => new Option(name, name)));
  byId("subject").append(new Option("all ticked systems", ""), ...names.map((name) => new Option(name, name)));
  document.body.classList.toggle("alone", systems.length === 1);
  document.body.classList.toggle("few", !hasIntervals);
  byId("pictured").parentElement.hidden = data.strips.every(Boolean) || !data.strips.some(Boolean);
  const nReferences = references.reduce((sum, texts) => sum + texts.length, 0);
  byId("summary").textContent = [
    counted(systems.length, "system"), counted(videos.length, "video"), counted(nReferences, "reference"),
  ].join(" · ");
  byId("method").textContent = [
    hasIntervals
      ? `Scores are ×100, with 95% intervals from ${counted(data.nResamples, "resample")} of the videos.`
      : `Scores are ×100. Confidence intervals need ${FEWEST_FOR_INTERVALS} videos or more.`,
    systems.length > 1
      ? `Colour marks p < ${SIGNIFICANT} in a paired test, not corrected for the number of comparisons.`
      : "",
    data.signature,
  ].join(" ");

  byId("view").onsubmit = (event) => event.preventDefault();
  byId("view").oninput = ({ target }) => {
    if (target === allBox) for (const box of boxes) box.checked = allBox.checked;
    if (["metric", "baseline"].includes(target.name)) showSystems();
    findVideos();
    changeView(0);
  };
  for (const [button, step] of [[byId("previous"), -1], [byId("next"), 1]]) {
    button.onclick = () => button.ariaDisabled === "true" || changeView(page + step);
  }
  byId("note").textContent = data.note;
  if (data.figure) byId("note").after(element("img", { id: "figure", src: data.figure, alt: "The learning curves" }));
  window.onhashchange = restoreView;
  restoreView();
}

start();
