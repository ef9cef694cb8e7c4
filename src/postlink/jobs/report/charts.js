// The flame graph and the map of the code, each with a `mark(entry)` that points a function out;
// and a function's annotated lines and control flow.

const FRAME_PIXELS = 20;
const LETTER_PIXELS = 7;
const NARROWEST_FRAME = 0.002; // Of the width. Zooming shows the rest.

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Where a name has no room, its arguments go first, and then its namespaces and its class.
function fitted(name, room) {
  if (room < 3) return "";
  let bare = name;
  for (let before; name.length > room && bare !== before; ) {
    before = bare;
    bare = bare.replace(/(?<!^|operator)((::)?<[^<>]*>|\([^()]*\))( const\b)?/g, "");
  }
  const scopes = bare.split("::");
  while (scopes.length > 1 && scopes.join("::").length > room) scopes.shift();
  return scopes.join("::");
}

function drawFlameGraph({ name, parent, total }) {
  const ROOT = name.length;
  const callees = Array.from({ length: ROOT + 1 }, () => []);
  parent.forEach((caller, node) => callees[caller ?? ROOT].push(node));
  const samples = [...total, callees[ROOT].reduce((sum, node) => sum + total[node], 0)];
  callees.forEach((nodes) => nodes.sort((a, b) => samples[b] - samples[a]));
  const [graph, caption] = [element("div", { className: "flame" }), element("p", { className: "caption" })];
  const resetTabStop = oneTabStop(graph);
  const figures = (node) => `${number(samples[node])} samples, ${percent((100 * samples[node]) / samples[ROOT])}`;
  let marked;

  function frame(node, depth, left, width) {
    const room = (width * (graph.clientWidth || Math.min(innerWidth, 1200) - 40)) / LETTER_PIXELS;
    const made = button(node === ROOT ? "all" : fitted(names.short[name[node]], room), () => zoom(node, true));
    made.title = `${figures(node)}\n${node === ROOT ? "all" : wholeName(name[node])}`;
    made.classList.toggle("marked", node !== ROOT && name[node] === marked);
    made.dataset.node = node;
    made.style.cssText = `top:${depth * FRAME_PIXELS}px;left:${100 * left}%;width:${100 * width}%;--hue:${8 + (((name[node] ?? 0) * 17) % 42)}`;
    return made;
  }

  function zoom(chosen, takesFocus) {
    const callers = [];
    for (let node = chosen; node !== ROOT; ) callers.unshift((node = parent[node] ?? ROOT));
    const frames = callers.map((node, depth) => frame(node, depth, 0, 1));
    const waiting = [[chosen, callers.length, 0]];
    for (let [node, depth, left] of waiting) {
      frames.push(frame(node, depth, left, samples[node] / samples[chosen]));
      for (const callee of callees[node]) {
        const width = samples[callee] / samples[chosen];
        if (width >= NARROWEST_FRAME) waiting.push([callee, depth + 1, left]);
        left += width;
      }
    }
    graph.style.height = `${(waiting.at(-1)[1] + 1) * FRAME_PIXELS}px`;
    graph.replaceChildren(...frames);
    caption.replaceChildren(chosen === ROOT ? "all" : nameOf(name[chosen]), `: ${figures(chosen)}`);
    resetTabStop();
    if (takesFocus) frames[callers.length].focus();
  }

  function mark(entry) {
    marked = entry;
    const widest = name.reduce((best, each, node) => (each === entry && !(samples[best] >= samples[node]) ? node : best), -1);
    zoom(samples[widest] / samples[ROOT] < 10 * NARROWEST_FRAME ? widest : ROOT);
    graph.scrollTop = graph.querySelector(".marked").offsetTop - graph.clientHeight / 2;
  }

  zoom(ROOT);
  return Object.assign(element("div", { id: "flame" }, caption, graph), { mark });
}

function drawCodeMap({ address, name, samples }) {
  const chart = svgElement("svg", { class: "map", role: "group", "aria-label": "The code in address order" });
  const resetTabStop = oneTabStop(chart);
  const hottest = Math.max(...samples);
  const isNarrow = matchMedia("(max-width: 760px)");
  let marked;

  function drawCell(count, n, columns) {
    const entry = name[n];
    const label = `${address[n]}: ${number(count)} samples\n${entry === null ? "(no symbol)" : names.short[entry]}`;
    const box = { x: n % columns, y: Math.floor(n / columns), width: 0.9, height: 0.9 };
    const made = svgElement("rect", box, svgElement("title", {}, label));
    // Heat spans many powers of ten, so the scale is logarithmic.
    if (count) made.style.fill = `color-mix(in oklab, var(--hottest) ${(100 * Math.log(count)) / Math.log(hottest + 1)}%, var(--warm))`;
    made.classList.toggle("marked", entry === marked);
    return entry === null ? made : svgElement("a", { href: linkTo(entry) }, made);
  }

  function mark(entry) {
    marked = entry;
    const columns = isNarrow.matches ? 48 : samples.length > 1024 ? 160 : 64;
    chart.setAttribute("viewBox", `0 0 ${columns} ${Math.ceil(samples.length / columns)}`);
    chart.replaceChildren(...samples.map((count, n) => drawCell(count, n, columns)));
    resetTabStop();
  }

  isNarrow.onchange = () => mark(marked);
  mark();
  const scale = element("p", { className: "hint" }, "1 ", element("span", { className: "scale" }), ` ${number(hottest)} samples, from ${address[0]} on`);
  return Object.assign(element("div", { id: "map" }, chart, scale), { mark });
}

function drawSource({ rows, samples }) {
  const titles = ["samples", "executions", "line", "source"];
  const lines = rows.map((cells) => {
    const made = element("tr", { className: cells[0] || cells[1] || cells[2] ? "" : "remark" }, ...cells.map((text) => element("td", {}, text)));
    made.style.setProperty("--share", `${(50 * cells[0].replaceAll(",", "")) / (samples || 1)}%`);
    return made;
  });
  const head = element("thead", {}, element("tr", {}, ...titles.map((title) => element("th", {}, title))));
  return element("div", { className: "source", tabIndex: 0 }, element("table", {}, head, element("tbody", {}, ...lines)));
}

function drawControlFlow({ svg }) {
  // The drawing's writer has escaped every name.
  const drawing = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
  return element("div", { className: "drawing", tabIndex: 0 }, drawing);
}
