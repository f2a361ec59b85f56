"use strict";

// Shows the data that `ferrule inspect` has put in the page. Names come from the model, so they reach the document
// only as text nodes: nothing here is parsed as markup.

const MOST_LINES_IN_A_BOX = 5;
const MOST_MATCHES_LISTED = 50;
const MOST_COSTLY_LISTED = 10;
const VENDOR_COLOURS = ["#12915f", "#8a3ffc", "#00929f", "#c2188f", "#8c6d1f"];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const isTimed = data.boxes.some((box) => box.ms !== null);
const colours = new Map([["native", "#4a6fa5"], ["unsupported", "#d61f2c"]]);

// Small parts

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  for (const child of children) made.append(child);
  return made;
}

const row = (label, value, tag = "div") => element(tag, "row", element("span", "", label), element("span", "", value));
const note = (text) => element("p", "note", text);
const nodeText = (node) => `${node.op} ${node.name}`;

// Nothing, if there are no children.
function section(heading, children) {
  const made = element("section", "", element("h2", "", heading));
  for (const child of children) made.append(child);
  return children.length > 0 ? made : "";
}

function amount(count, unit) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T", "P"][power]}${unit}`;
}

const timeText = (ms) => (ms < 1 ? `${Number((ms * 1000).toPrecision(3))} µs` : `${Number(ms.toPrecision(3))} ms`);
const costOf = (box) => (isTimed ? box.ms : box.flops) ?? 0;

function costText(box) {
  if (!costOf(box)) return "";
  return isTimed ? timeText(box.ms) : amount(box.flops, "FLOP");
}

function colourOf(backend) {
  if (!colours.has(backend)) colours.set(backend, VENDOR_COLOURS[(colours.size - 2) % VENDOR_COLOURS.length]);
  return colours.get(backend);
}

function linkTo(box, label = `${box.kind} ${box.nodes[0]?.name ?? box.lines[0] ?? ""}`) {
  const link = row(label, costText(box), "button");
  link.title = label;
  link.onclick = () => choose(box, true);
  return link;
}

// The graph

// The kernels in order, with a box for each input before its first reader and for each output after its last writer.
function makeBoxes() {
  const all = [];
  const portBox = (kind, ports, name) => {
    const lines = [name, ports.find((port) => port.name === name)?.type ?? ""];
    all.push({ kind, isPort: true, lines, nodes: [], reads: [] });
    return all.at(-1);
  };
  const inputs = new Map();
  const inputBox = (name) => inputs.get(name) ?? inputs.set(name, portBox("input", data.inputs, name)).get(name);
  const writers = new Map();
  for (const box of data.boxes) {
    box.nodes = box.nodes.map((place) => data.nodes[place]);
    box.lines = box.nodes.map(nodeText);
    if (box.lines.length > MOST_LINES_IN_A_BOX) {
      box.lines.splice(MOST_LINES_IN_A_BOX - 1, Infinity, `and ${box.nodes.length - MOST_LINES_IN_A_BOX + 1} more`);
    }
    box.reads = [...box.reads.map((place) => data.boxes[place]), ...box.inputs.map(inputBox)];
    for (const name of box.outputs) writers.set(name, [...(writers.get(name) ?? []), box]);
    all.push(box);
  }
  for (const [name, sources] of writers) portBox("output", data.outputs, name).reads = sources;
  return all;
}

const boxes = makeBoxes();
const layout = layOut(boxes);
const totalCost = boxes.reduce((total, box) => total + costOf(box), 0);
const highestCost = boxes.reduce((highest, box) => Math.max(highest, costOf(box)), 0) || 1;

function drawBox(box) {
  const lines = box.lines.map((line) => element("div", "", line));
  box.element = element("button", box.isPort ? "box port" : "box", row(box.kind, costText(box)), ...lines);
  const style = box.element.style;
  Object.assign(style, { left: `${box.x}px`, top: `${box.y}px`, width: `${box.width}px`, height: `${box.height}px` });
  style.setProperty("--backend", box.isPort ? "#9aa5b5" : colourOf(box.backend));
  style.setProperty("--heat", (costOf(box) / highestCost).toFixed(3));
  box.element.onclick = () => choose(box, false);
  byId("graph").append(box.element);
}

function drawEdge(source, reader) {
  const path = document.createElementNS(byId("edges").namespaceURI, "path");
  path.setAttribute("d", layout.pathBetween(source, reader));
  byId("edges").append(path);
  source.readers.push(reader);
  source.edges.push(path);
  reader.edges.push(path);
}

function drawGraph() {
  Object.assign(byId("graph").style, { width: `${layout.width}px`, height: `${layout.height}px` });
  for (const box of boxes) {
    Object.assign(box, { readers: [], edges: [] });
    drawBox(box);
    for (const source of box.reads) drawEdge(source, box);
  }
}

// The whole graph squeezed to the height of the window: backends on the left, cost as bars, matches on the right.
function drawOverview() {
  const canvas = byId("overview");
  const viewport = byId("viewport");
  Object.assign(canvas, { width: canvas.clientWidth, height: canvas.clientHeight });
  const context = canvas.getContext("2d");
  const scale = canvas.height / viewport.scrollHeight;
  const fill = (colour, x, y, width, height) => {
    context.fillStyle = colour;
    context.fillRect(x, y * scale, width, Math.max(height * scale, 2));
  };
  for (const box of boxes) {
    if (!box.isPort) fill(colourOf(box.backend), 0, box.y, 5, box.height);
    fill("#ff9147", 6, box.y, (30 * costOf(box)) / highestCost, box.height);
    if (box.isMatch) fill("#f2c200", 37, box.y, 6, box.height);
  }
  fill("#1659d655", 0, viewport.scrollTop, canvas.width, viewport.clientHeight);
}

// The chosen box

let chosen = null;

function factsOf(box) {
  if (box.isPort) return box.lines.map((line) => element("p", "", line));
  const facts = [row("backend", box.backend)];
  const percent = (100 * costOf(box)) / (totalCost || 1);
  if (isTimed) facts.push(row("time", `${timeText(box.ms)}, ${percent.toFixed(1)}% of a run`));
  if (box.flops) facts.push(row("arithmetic", amount(box.flops, "FLOP")));
  if (box.flops && box.ms) facts.push(row("speed", amount((box.flops / box.ms) * 1000, "FLOP/s")));
  if (box.bytes) facts.push(row("data", amount(box.bytes, "B")));
  if (box.result) facts.push(row("result", box.result));
  return facts;
}

function scriptOf(box) {
  if (box.kernel) return [element("pre", "", data.scripts[box.kernel])];
  if (box.isPort || data.not_compiled) return [];
  return [note(box.result ? "It calls a library, and so has none." : "A compiled file keeps no scripts.")];
}

function showDetails(box) {
  const close = element("button", "close", "Close");
  close.onclick = () => choose(null, false);
  const describe = (node) => element("p", "", nodeText(node), node.reason ? note(node.reason) : "");
  byId("details").replaceChildren(
    close,
    element("h1", "", box.kind),
    ...factsOf(box),
    section("Nodes", box.nodes.map(describe)),
    section("Reads", box.reads.map((source) => linkTo(source))),
    section("Read by", box.readers.map((reader) => linkTo(reader))),
    section("Script", scriptOf(box)),
  );
}

function choose(box, bringIntoView) {
  for (const [each, isChosen] of [[chosen, false], [box, true]]) {
    for (const part of each ? [each.element, ...each.edges] : []) part.classList.toggle("chosen", isChosen);
  }
  chosen = box;
  byId("details").hidden = !box;
  if (!box) return;
  showDetails(box);
  box.element.scrollIntoView({ block: bringIntoView ? "center" : "nearest", inline: "nearest" });
}

// Searching

let matches = [];

function search() {
  const wanted = byId("search").value.trim().toLowerCase();
  const has = (text) => wanted !== "" && text.toLowerCase().includes(wanted);
  const labels = new Map();
  for (const box of boxes) {
    const line = (box.isPort ? box.lines : box.nodes.map(nodeText)).find(has);
    box.isMatch = line !== undefined || has(box.kind) || has(box.backend ?? "");
    box.element.classList.toggle("match", box.isMatch);
    labels.set(box, line);
  }
  matches = boxes.filter((box) => box.isMatch);
  const inKernels = new Set(boxes.flatMap((box) => box.nodes));
  const folded = data.nodes.filter((node) => !inKernels.has(node) && has(nodeText(node)));
  const listed = matches.slice(0, MOST_MATCHES_LISTED).map((box) => linkTo(box, labels.get(box)));
  const foldedListed = folded.slice(0, MOST_MATCHES_LISTED).map((node) => note(nodeText(node)));
  byId("matches").replaceChildren(
    wanted && section(`${matches.length} found`, [...listed, note(matches.length ? "Enter goes to the next." : "")]),
    section(`${folded.length} in no kernel: folded or unused`, foldedListed),
  );
  drawOverview();
}

// The summary

function totals() {
  const weightBytes = data.weights.bytes || (data.weights.packed_bytes ?? 0);
  const rows = [row("nodes", data.nodes.length), row("weights", amount(weightBytes, "B"))];
  if (data.not_compiled) return rows;
  rows.push(row("kernels", data.boxes.length), row("arithmetic", amount(data.flops, "FLOP")));
  rows.push(row("planned memory", amount(data.planned_bytes, "B")), row("target", data.targets.join(", ")));
  return [...rows, isTimed ? row("time", timeText(totalCost)) : note(`Not timed: ${data.not_timed}`)];
}

function legend() {
  const counts = new Map();
  for (const { backend } of data.nodes) counts.set(backend, (counts.get(backend) ?? 0) + 1);
  const swatches = [...counts].map(([backend, count]) => {
    const swatch = element("div", "swatch", row(backend, `${count} nodes`));
    swatch.style.setProperty("--backend", colourOf(backend));
    return swatch;
  });
  if (totalCost === 0) return swatches;
  const most = costText({ ms: highestCost, flops: highestCost });
  return [...swatches, element("div", "heat-scale"), row(isTimed ? "time" : "arithmetic", `up to ${most}`)];
}

function showSummary() {
  document.title = `${data.title} - Ferrule`;
  byId("title").textContent = data.title;
  const ports = (all) => all.map((port) => element("p", "", `${port.name} `, element("span", "note", port.type)));
  const costly = boxes.filter(costOf).sort((a, b) => costOf(b) - costOf(a)).slice(0, MOST_COSTLY_LISTED);
  byId("summary").append(
    section("Unsupported", data.unsupported.map(({ what, names }) => row(what, names.length))),
    section("Not compiled", data.not_compiled && !data.unsupported.length ? [note(data.not_compiled)] : []),
    section("Model", totals()),
    section("Colours", legend()),
    section(isTimed ? "Slowest" : "Most arithmetic", costly.map((box) => linkTo(box))),
    section("Inputs", ports(data.inputs.filter((port) => port.required))),
    section("Outputs", ports(data.outputs)),
    section("Operators", Object.entries(data.operators).map(([op, count]) => row(op, count))),
  );
}

drawGraph();
showSummary();
drawOverview();
window.onresize = byId("viewport").onscroll = drawOverview;
byId("overview").onclick = (event) => {
  const viewport = byId("viewport");
  viewport.scrollTop = (event.offsetY / event.target.height) * viewport.scrollHeight - viewport.clientHeight / 2;
};
byId("search").oninput = search;
byId("search").onkeydown = (event) => {
  if (event.key === "Enter" && matches.length) choose(matches[(matches.indexOf(chosen) + 1) % matches.length], true);
};
