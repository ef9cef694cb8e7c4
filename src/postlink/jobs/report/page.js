// The sections, and the view of one function. Only the address bar says which function is open,
// so Back, Forward and a mailed link all show the same.

const dialog = document.querySelector("dialog");
const CHART_TITLES = { flame: "Show in the flame graph", map: "Show in the code map" };

async function readReport() {
  const packed = Uint8Array.from(atob(document.getElementById("data").textContent), (byte) => byte.charCodeAt(0));
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// There may be thousands, so each is drawn when it is opened.
function folded(title, isOpen, draw) {
  const box = element("details", { open: isOpen }, element("summary", {}, title));
  const fill = () => box.open && box.children.length === 1 && box.append(...draw());
  box.ontoggle = fill;
  fill();
  return box;
}

function drawPart(part) {
  if (part.type === "heading") return element("h3", {}, part.text);
  if (part.type === "text") return paragraph(part.text, part.tone);
  if (part.type === "flame") return drawFlameGraph(part);
  if (part.type === "map") return drawCodeMap(part);
  return "folded" in part ? folded(part.title, !part.folded, () => [drawListing(part)]) : drawListing(part);
}

function drawSections({ sections, notes }) {
  const main = document.querySelector("main");
  main.replaceChildren();
  if (notes.length) {
    const title = `${number(notes.length)} ${notes.length > 1 ? "warnings" : "warning"}`;
    const box = folded(title, notes.length <= 3, () => notes.map((note) => paragraph(note, "warning")));
    main.append(Object.assign(box, { id: "warnings" }));
  }
  for (const { id, title, parts, cards } of sections) {
    main.append(element("section", { id }, element("h2", {}, title), ...parts.map(drawPart)));
    document.querySelector("nav").append(element("a", { href: `#${id}` }, title));
    for (const [figure, label] of cards) {
      document.querySelector(".cards").append(element("a", { className: "card", href: `#${id}` }, element("b", {}, figure), label));
    }
  }
  oneTabStop(document.querySelector(".cards"))();
}

// What a part has to say of one function, or nothing.
function drawPartFor(part, entry) {
  if ("of" in part) return part.of === entry && (part.type === "drawing" ? drawControlFlow(part) : drawSource(part));
  if (part.type !== "listing") return null;
  const linked = part.columns.filter((column) => column.kind === "name" && !column.unlinked);
  const rows = linked.length ? allRows(part).filter((row) => linked.some((column) => column.values[row] === entry)) : [];
  if (!rows.length) return null;
  if (part.ordered) return drawListing(part);
  const isItself = (column) => column.kind === "name" && rows.every((row) => column.values[row] === entry);
  return drawListing(part, rows, part.columns.filter((column) => part.id === "calls" || !isItself(column)));
}

function chartLink(part, entry) {
  if (!(part.type in CHART_TITLES) || !part.name.includes(entry)) return null;
  return element("a", { href: `#${part.type}`, onclick: () => document.getElementById(part.type).mark(entry) }, CHART_TITLES[part.type]);
}

function drawFunction({ sections, details }, entry) {
  const parts = sections.flatMap((section) => section.parts.map((part) => [part, section]));
  const isSummary = ([part]) => part.id === "hot" || part.id === "functions";
  const inOrder = [...parts.filter(isSummary), ...details.map((part) => [part]), ...parts.filter((each) => !isSummary(each))];
  const views = inOrder.flatMap(([part, section]) => {
    const view = drawPartFor(part, entry);
    if (!view) return [];
    const title = element("h3", {}, section ? element("a", { href: `#${section.id}` }, part.title) : part.title);
    return [title, part.hint && paragraph(part.hint, "hint"), view];
  });
  const spellings = [names.whole[entry], names.linkage[entry]].filter(Boolean);
  return element(
    "article",
    {},
    Object.assign(button("Close", () => dialog.close()), { id: "close" }),
    element("h2", { id: "function-name" }, names.short[entry]),
    spellings.length > 0 && element("p", { id: "whole-name", className: "hint" }, spellings.join("\n\n")),
    element("nav", {}, element("code", {}, names.key[entry]), ...parts.map(([part]) => chartLink(part, entry))),
    ...views,
  );
}

function followAddressBar(report) {
  const key = new URLSearchParams(location.hash.slice(1)).get("function");
  const entry = key === null ? -1 : names.key.indexOf(key);
  if (entry >= 0) {
    dialog.replaceChildren(drawFunction(report, entry));
    dialog.dataset.function = key;
    if (!dialog.open) dialog.showModal();
    document.getElementById("close").focus();
    dialog.scrollTop = 0;
  } else if (dialog.open) {
    dialog.close();
    // Closing gives the focus back to the link that was clicked, wherever that is.
    document.getElementById(location.hash.slice(1))?.scrollIntoView();
  }
}

function switchTheme() {
  const root = document.documentElement;
  root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
}

document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
document.getElementById("theme").onclick = switchTheme;
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
dialog.onclose = () => {
  if (!dialog.open && location.hash.startsWith("#function=")) location.hash = "/"; // No place to scroll to.
};
readReport().then((report) => {
  names = report.names;
  drawSections(report);
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
  addEventListener("hashchange", () => followAddressBar(report));
  followAddressBar(report);
});
