"use strict";
// Names come from the binary. They reach the page only as text, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const MOST_ROWS = 200; // More would make typing in the search box slow.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function number(value) {
  return value === null ? "–" : value.toLocaleString("en-US");
}

function showNavigation() {
  for (const section of document.querySelectorAll("section")) {
    const title = section.querySelector("h2").textContent;
    document.querySelector("nav").append(element("a", { href: `#${section.id}` }, title));
  }
}

function drawFunction(address) {
  byId("drawn").value = address;
  byId("drawing").replaceChildren(byId(`graph-${address}`).content.cloneNode(true));
}

function functionRow([name, address, ...values]) {
  const link = element("a", { href: "#blocks", onclick: () => drawFunction(address) }, name);
  return element(
    "tr",
    {},
    element("td", { className: "name" }, byId(`graph-${address}`) ? link : name),
    element("td", {}, element("code", {}, address)),
    ...values.map((value) => element("td", {}, number(value))),
  );
}

function remainderRow(label, sums) {
  const cells = sums.map((sum) => element("td", {}, number(sum)));
  return element("tr", { className: "rest" }, element("td", { className: "left", colSpan: 2 }, label), ...cells);
}

function showFunctions({ measures, rows, restCount, rest }) {
  const table = document.querySelector("#functions table");
  let sortedBy = 0;

  function update() {
    const wanted = byId("search").value.trim().toLowerCase();
    const found = rows.filter((row) => row[0].toLowerCase().includes(wanted) || row[1] === wanted);
    found.sort((a, b) => (b[2 + sortedBy] ?? -1) - (a[2 + sortedBy] ?? -1));
    const hidden = found.slice(MOST_ROWS);
    table.tBodies[0].replaceChildren(...found.slice(0, MOST_ROWS).map(functionRow));
    if (hidden.length) {
      const sums = measures.map((_, n) => hidden.reduce((sum, row) => sum + row[2 + n], 0));
      table.tBodies[0].append(remainderRow(`${number(hidden.length)} more; search to narrow them`, sums));
    }
    byId("matches").textContent = `${number(found.length)} of ${number(rows.length)}`;
    headings.forEach((heading, n) => (heading.ariaSort = n === sortedBy ? "descending" : null));
  }

  const headings = measures.map((measure, n) => {
    const onclick = () => {
      sortedBy = n;
      update();
    };
    return element("th", {}, element("button", { onclick, title: `Sort by ${measure}` }, measure));
  });
  const fixed = [element("th", { className: "left" }, "function"), element("th", {}, "address")];
  table.tHead.append(element("tr", {}, ...fixed, ...headings));
  if (restCount) {
    const label = `${number(restCount)} colder or smaller functions are not in this page; postlink sql has all`;
    table.tFoot.append(remainderRow(label, rest));
  }
  byId("search").oninput = update;
  update();
}

function showHeatMap({ addresses, samples, functions, names }) {
  const width = addresses.length > 1024 ? 128 : addresses.length > 256 ? 64 : 32;
  const inRows = (cell) =>
    Array.from({ length: Math.ceil(addresses.length / width) }, (_, row) =>
      Array.from({ length: width }, (_, n) => (row * width + n < addresses.length ? cell(row * width + n) : null)),
    );
  // Plotly reads a few tags in its labels.
  const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const label = (n) => `${escaped(names[functions[n]] ?? "(no symbol)")}<br>${addresses[n]}: ${number(samples[n])} samples`;
  // Heat spans many powers of ten, so the scale is logarithmic, with 0 for no sample at all.
  const heat = (count) => (count ? 1 + Math.log10(count) : 0);
  const hottest = heat(Math.max(...samples));
  const powers = Array.from({ length: Math.floor(hottest) }, (_, n) => 10 ** n);
  const z = inRows((n) => heat(samples[n]));
  const labelled = z.map((_, row) => row).filter((row) => row % Math.ceil(z.length / 8) === 0);
  const trace = {
    type: "heatmap", z, text: inRows(label), hoverinfo: "text", hoverongaps: false,
    xgap: 1, ygap: 1, zmin: 0, zmax: hottest,
    colorscale: [[0, "#e9edf2"], [0.99 / hottest, "#e9edf2"], [0.995 / hottest, "#ffe9a8"], [(1 + 0.995 / hottest) / 2, "#f58b3c"], [1, "#a3160f"]],
    colorbar: { title: { text: "samples" }, thickness: 10, outlinewidth: 0, tickvals: powers.map(heat), ticktext: powers.map(number) },
  };
  const layout = {
    height: Math.max(150, Math.min(24 * z.length, 330)), margin: { l: 10, r: 10, t: 6, b: 6 },
    xaxis: { visible: false },
    yaxis: {
      autorange: "reversed", automargin: true, showgrid: false, zeroline: false, ticks: "",
      tickvals: labelled, ticktext: labelled.map((row) => `${addresses[row * width]} `), tickfont: { family: "monospace" },
    },
  };
  Plotly.newPlot("heat-map", [trace], layout, { displayModeBar: false, responsive: true });
  byId("heat-map").on("plotly_click", ({ points: [{ x, y }] }) => {
    const name = names[functions[y * width + x]];
    if (name && byId("search")) {
      byId("search").value = name.replace(/…$/, "");
      byId("search").oninput();
      byId("functions").scrollIntoView();
    }
  });
}

showNavigation();
if (data.functions) showFunctions(data.functions);
if (byId("drawn")) {
  byId("drawn").onchange = (event) => drawFunction(event.target.value);
  drawFunction(byId("drawn").value);
}
if (data.heatMap) showHeatMap(data.heatMap);
