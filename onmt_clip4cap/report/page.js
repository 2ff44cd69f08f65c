"use strict";
// Users' text only ever becomes text nodes and attribute values, never markup.

const VIDEOS_A_PAGE = 25;
const REFERENCES_IN_SIGHT = 3; // or as many as fit beside the captions
const SIGNIFICANT = 0.05;
const FEW_VIDEOS = 30;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { systems, videos, references, metrics } = data;
const hidden = new Set(); // systems whose captions are left out
let found = []; // the indices of the videos that match the search, in order
let page = 0;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const chosen = (id) => Number(byId(id).value);
const shownSystems = () => systems.filter((system) => !hidden.has(system));
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const plain = (value) => value.toFixed(1);
const signed = (value) => (value < 0 ? "−" : "+") + plain(Math.abs(value));
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / (values.length || 1);

// The table of systems

function difference(metric, system, baseline) {
  if (system > baseline) return data.differences[metric][system][baseline];
  const [value, low, high, p] = data.differences[metric][baseline][system];
  return [-value, -high, -low, p];
}

function scoreCell(system, metric) {
  const [value, low, high] = system.intervals[metric];
  const isTop = systems.every((other) => other.intervals[metric][0] <= value);
  return element("td", {},
    element("span", { className: isTop ? "top" : "" }, plain(value)), " ",
    element("small", {}, `${plain(low)}–${plain(high)}`));
}

function plotCell(system, metric) {
  const all = systems.flatMap((other) => other.intervals[metric]);
  const least = Math.min(...all), width = Math.max(...all) - least || 1;
  const [value, low, high] = system.intervals[metric].map((x) => (100 * (x - least)) / width);
  return element("td", { className: "plot" }, element("div", { className: "track" },
    element("div", { className: "range", style: `left: ${low}%; width: ${high - low}%` }),
    element("div", { className: "point", style: `left: ${value}%` })));
}

function differenceCells(index, metric) {
  const cell = (...children) => element("td", { className: "paired" }, ...children);
  if (index === chosen("baseline")) return [cell(element("small", {}, "baseline")), cell()];
  const [value, low, high, p] = difference(metric, index, chosen("baseline"));
  const className = p >= SIGNIFICANT ? "" : value > 0 ? "gain" : "loss";
  return [
    cell(element("span", { className }, signed(value)), " ",
      element("small", {}, `${signed(low)} to ${signed(high)}`)),
    cell(element("span", { className }, p < 0.001 ? "<0.001" : p.toFixed(3))),
  ];
}

function toggle(name, group) {
  const box = element("input", {
    type: "checkbox",
    className: "paired",
    title: "Show captions",
    checked: group.every((system) => !hidden.has(system)),
    onchange() {
      for (const system of group) box.checked ? hidden.delete(system) : hidden.add(system);
      if (group.length > 1) showSystems();
      findVideos();
    },
  });
  return element("label", {}, box, name);
}

function showSystems() {
  const metric = chosen("metric");
  const heading = element("tr", {},
    element("th", {}, toggle("System", systems)),
    ...metrics.map((name) => element("th", {}, name)),
    element("th", { className: "plot" }, `${metrics[metric]}, 95% interval`),
    element("th", { className: "paired" }, `${metrics[metric]} over the baseline`),
    element("th", { className: "paired" }, "p"));
  const rows = rankedSystems().map((system) => element("tr", {},
    element("td", {}, toggle(system.name, [system]),
      element("small", {}, system.nEmpty ? ` ${counted(system.nEmpty, "empty caption")}` : "")),
    ...metrics.map((_, column) => scoreCell(system, column)),
    plotCell(system, metric),
    ...differenceCells(systems.indexOf(system), metric)));
  byId("systems").replaceChildren(element("thead", {}, heading), element("tbody", {}, ...rows));
}

function rankedSystems() {
  const score = (system) => system.intervals[chosen("metric")][0];
  return [...systems].sort((a, b) => score(b) - score(a));
}

// Searching and sorting

// The search's words, each found anywhere and in any case; "a phrase" stays together.
function searchPatterns() {
  const terms = byId("search").value.normalize().match(/"[^"]+"|[^\s"]+/g) ?? [];
  return terms.map((term) => term.replaceAll('"', "").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
}

function searchedTexts(video, shown) {
  const parts = {
    ids: [videos[video]],
    captions: shown.map((system) => system.captions[video]),
    references: references[video],
  };
  return (parts[byId("scope").value] ?? Object.values(parts).flat()).join("\n").normalize();
}

function sortKey(shown) {
  const metric = chosen("metric"), baseline = systems[chosen("baseline")];
  const subjects = chosen("subject") < 0 ? shown : [systems[chosen("subject")]];
  const rivals = subjects.filter((system) => system !== baseline);
  const scores = (group, video) => group.map((system) => system.scores[metric][video]);
  const gain = (video) => mean(scores(rivals, video).map((x) => x - baseline.scores[metric][video]));
  return {
    worst: (video) => mean(scores(subjects, video)),
    best: (video) => -mean(scores(subjects, video)),
    loss: gain,
    gain: (video) => -gain(video),
    spread: (video) => Math.min(...scores(shown, video)) - Math.max(...scores(shown, video)),
    listed: (video) => video,
  }[byId("order").value];
}

function findVideos() {
  const shown = shownSystems();
  const patterns = searchPatterns().map((pattern) => new RegExp(pattern, "iu"));
  const matches = (text) => patterns.every((pattern) => pattern.test(text));
  found = [...videos.keys()].filter((video) => data.strips[video] || !byId("pictured").checked);
  if (patterns.length) found = found.filter((video) => matches(searchedTexts(video, shown)));
  const key = sortKey(shown), keys = videos.map((_, video) => key(video));
  found.sort((a, b) => keys[a] - keys[b]);
  byId("count").value = (found.length < videos.length ? `${found.length.toLocaleString("en")} of ` : "")
    + counted(videos.length, "video");
  showPage(0);
}

// The videos

function highlighted(text) {
  const patterns = searchPatterns();
  if (!patterns.length) return [text];
  const pieces = text.normalize().split(new RegExp(`(${patterns.join("|")})`, "iu"));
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
      ...(caption ? highlighted(caption) : [element("small", {}, "(empty)")])),
    element("td", { className: "score", title }, element("div", { style }, plain(score))));
}

function videoCard(video) {
  const shown = rankedSystems().filter((system) => !hidden.has(system));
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
  page = number;
  const onPage = found.slice(page * VIDEOS_A_PAGE, (page + 1) * VIDEOS_A_PAGE);
  byId("videos").replaceChildren(...onPage.map(videoCard));
  byId("position").textContent = nPages ? `Page ${page + 1} of ${nPages}` : "No video matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = page + 1 >= nPages;
  const list = byId("finder").parentElement;
  if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
}

function start() {
  const options = (names) => names.map((name, index) => new Option(name, index));
  const names = systems.map((system) => system.name);
  byId("metric").append(...options(metrics));
  byId("metric").value = Math.max(metrics.indexOf("CIDEr"), 0);
  byId("baseline").append(...options(names));
  byId("subject").append(new Option("all ticked systems", -1), ...options(names));
  document.body.classList.toggle("alone", systems.length === 1);
  byId("pictured").parentElement.hidden = data.strips.every(Boolean) || !data.strips.some(Boolean);
  const nReferences = references.reduce((sum, texts) => sum + texts.length, 0);
  byId("summary").textContent = [
    counted(systems.length, "system"), counted(videos.length, "video"), counted(nReferences, "reference"),
  ].join(" · ");
  byId("method").textContent = [
    `Scores are ×100, with 95% intervals from ${counted(data.nResamples, "resample")} of the videos.`,
    videos.length < FEW_VIDEOS ? "With so few videos, the intervals are too narrow." : "",
    systems.length > 1
      ? `Colour marks p < ${SIGNIFICANT} in a paired test, not corrected for the number of comparisons.`
      : "",
    data.signature,
  ].join(" ");

  for (const id of ["metric", "baseline"]) byId(id).addEventListener("input", showSystems);
  for (const id of ["metric", "baseline", "search", "scope", "order", "subject", "pictured"]) {
    byId(id).addEventListener("input", findVideos);
  }
  byId("previous").onclick = () => showPage(page - 1);
  byId("next").onclick = () => showPage(page + 1);
  showSystems();
  findVideos();
}

start();
