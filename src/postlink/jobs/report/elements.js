// What all views share. Names and source lines reach the page only as text, never as markup.

const LONG_TEXT = 160;
let names; // The catalog: key, short, whole and linkage, each by entry.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

const button = (label, onclick) => element("button", { type: "button", onclick }, label);
const number = (value) => value.toLocaleString("en-US");
const percent = (value) => `${value.toFixed(1)}%`;
const wholeName = (entry) => names.whole[entry] ?? names.short[entry];
const linkTo = (entry) => `#function=${encodeURIComponent(names.key[entry])}`;

function paragraph(text, tone) {
  const pieces = text.split("`").map((piece, n) => (n % 2 ? element("code", {}, piece) : piece));
  return element("p", { className: tone }, ...pieces);
}

const breakable = (name) => name.split(/(?<=::)/).flatMap((piece) => [piece, element("wbr")]);

// A text that a click exchanges for a longer one.
function unfolding(short, whole) {
  if (!whole || whole === short) return short;
  const onclick = () => made.replaceChildren(...breakable(made.textContent === short ? whole : short));
  const made = element("button", { type: "button", className: "unfolds", title: whole, onclick }, ...breakable(short));
  return made;
}

function nameOf(entry) {
  if (names.key[entry] === null) return unfolding(names.short[entry], names.whole[entry]);
  return element("a", { href: linkTo(entry), title: wholeName(entry) }, ...breakable(names.short[entry]));
}

// Makes all links and buttons in `box` one stop for Tab; the arrow keys move among them.
// Call what it returns after changing the content.
function oneTabStop(box) {
  const items = () => [...box.querySelectorAll("a[href], button")];
  const choose = (chosen) => items().forEach((item) => (item.tabIndex = item === chosen ? 0 : -1));
  box.addEventListener("focusin", (event) => items().includes(event.target) && choose(event.target));
  box.addEventListener("keydown", (event) => {
    const all = items();
    const from = event.target.getBoundingClientRect();
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    let next = all[all.indexOf(event.target) + step];
    if (event.key === "ArrowUp" || event.key === "ArrowDown") {
      const distance = (to) => 1000 * Math.round(step * (to.top - from.top)) + Math.abs(to.left - from.left);
      const beyond = all.map((item) => [item, item.getBoundingClientRect()]).filter(([, to]) => step * (to.top - from.top) > 2);
      next = beyond.sort((a, b) => distance(a[1]) - distance(b[1]))[0]?.[0];
    }
    next?.focus();
    event.preventDefault();
  });
  return () => choose(items()[0]);
}
