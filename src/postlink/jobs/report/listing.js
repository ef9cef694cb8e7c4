// A table that is searched and sorted whole, and shown a page at a time.

const PAGE_ROWS = 12;
const ORDERED_PAGE_ROWS = 200;
const isWords = (column) => ["name", "text", "choice", "place", "code"].includes(column.kind);
const allRows = (listing) => Array.from({ length: listing.rows }, (_, row) => row);

let searchable; // For each entry, all its names in lower case.

function textToSearch(column, row) {
  const value = column.values[row];
  if (value === null) return "";
  if (column.kind !== "name") return `${value} ${column.more?.[row] ?? ""}`.toLowerCase();
  searchable ??= names.short.map((short, n) =>
    [short, names.whole[n], names.linkage[n], names.key[n]].join(" ").toLowerCase(),
  );
  return searchable[value];
}

function matching(columns, rows, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const searched = columns.filter(isWords);
  return rows.filter((row) => words.every((word) => searched.some((column) => textToSearch(column, row).includes(word))));
}

// Of a thousand names with "lock" in them, `lock` itself is the one that was meant.
function exactFirst(columns, rows, query) {
  const named = columns.filter((column) => column.kind === "name");
  const isNamed = (name) => name?.startsWith(query) && /^($|[(<]| at | in )/.test(name.slice(query.length));
  const exact = new Set(rows.filter((row) => named.some((column) => isNamed(names.short[column.values[row]]))));
  return [...exact, ...rows.filter((row) => !exact.has(row))];
}

// Offers the values that a column has in `rows`, if there are several.
function menuOf(column, rows, onchange) {
  const values = column.kind === "choice" ? [...new Set(rows.map((row) => column.values[row]))] : [];
  if (values.length < 2) return [];
  const options = values.filter(Boolean).sort().map((value) => new Option(value, value));
  return [[column, element("select", { ariaLabel: column.title, onchange }, new Option(`Any ${column.title}`, ""), ...options)]];
}

// Numbers start with the largest, and words with the first. What is missing goes last.
function sortRows(rows, column, isReversed) {
  const keys = column.kind === "name" ? column.values.map((entry) => names.short[entry] ?? null) : column.values;
  const padded = (key) => (key.startsWith?.("0x") ? key.slice(2).padStart(16, "0") : key);
  const sortable = keys.map((key) => (key === null ? null : padded(key)));
  const sign = isWords(column) === isReversed ? -1 : 1;
  return rows.sort((first, second) => {
    const [a, b] = [sortable[first], sortable[second]];
    return a === null || b === null ? (a === null) - (b === null) : sign * ((a > b) - (a < b));
  });
}

function cellContent(kind, value, more) {
  if (value === null) return [];
  if (kind === "name") return [nameOf(value)];
  if (kind === "change") return [(value > 0 ? "+" : "") + number(value)];
  if (kind === "growth") return [(value > 0 ? "+" : "") + percent(value)];
  if (kind === "percent") return [percent(value), element("span", { className: "bar", style: `--share:${value}%` })];
  if (kind === "count" || kind === "number") return [number(value)];
  if (kind === "place") return [unfolding(value.replace(/^(.{12}).{3,}(.{9})$/, "$1…$2"), value)];
  if (value.length > LONG_TEXT) return [unfolding(`${value.slice(0, LONG_TEXT)}…`, value)];
  return [more ? element("span", { title: more }, value) : value];
}

function cell(column, value, more) {
  const made = element("td", { className: column.kind }, ...cellContent(column.kind, value, more));
  made.dataset.title = column.title;
  if (["text", "choice"].includes(column.kind) && value?.length <= 28) made.classList.add("brief");
  return made;
}

function sumRow(columns, rows) {
  const cells = columns.map((column) => {
    const adds = column.kind === "count" || column.kind === "change";
    return cell(column, adds ? rows.reduce((sum, row) => sum + column.values[row], 0) : null);
  });
  if (isWords(columns[0])) cells[0].append(`sum of ${number(rows.length)}`);
  return element("tr", {}, ...cells);
}

function drawListing(listing, rows = allRows(listing), columns = listing.columns) {
  const pageRows = listing.ordered ? ORDERED_PAGE_ROWS : PAGE_ROWS;
  let sortedBy = columns.find((column) => column.title === listing.sortedBy);
  let [isReversed, first, found] = [false, 0, rows];
  let isSortAsked = false;

  const sortBy = (column) => {
    isReversed = headings[columns.indexOf(column)].ariaSort !== null && !isReversed;
    [sortedBy, isSortAsked] = [column, true];
    select();
  };
  const headings = columns.map((column) => {
    const isFixed = listing.ordered || rows.length < 2;
    return element("th", { className: column.kind }, isFixed ? column.title : button(column.title, () => sortBy(column)));
  });
  const [body, foot, position] = [element("tbody"), element("tfoot"), element("span", { className: "position", role: "status" })];
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body, foot);
  const resetTabStop = oneTabStop(table);
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: `Search: ${listing.title}`, oninput: select });
  const menus = columns.flatMap((column) => menuOf(column, rows, select));
  const turn = (pages) => () => show(first + pages * pageRows);
  const [previous, next] = [button("Previous", turn(-1)), button("Next", turn(1))];

  function select() {
    const picked = menus.map(([column, menu]) => [column, menu.value]).filter(([, value]) => value);
    const query = search.value.trim();
    const sorted = matching(columns, rows, query).filter((row) => picked.every(([column, value]) => column.values[row] === value));
    if (sortedBy) sortRows(sorted, sortedBy, isReversed);
    found = query && !isSortAsked ? exactFirst(columns, sorted, query) : sorted;
    const isInOrder = found.every((row, n) => row === sorted[n]);
    const direction = sortedBy && isWords(sortedBy) === isReversed ? "descending" : "ascending";
    headings.forEach((heading, n) => (heading.ariaSort = isInOrder && columns[n] === sortedBy ? direction : null));
    const hasSums = found.length > 1 && columns.some((column) => column.kind === "count");
    foot.replaceChildren(...(hasSums ? [sumRow(columns, found)] : []));
    show(0);
  }

  function show(start) {
    first = start;
    const shown = found.slice(first, first + pageRows);
    const rowOf = (row) => element("tr", {}, ...columns.map((column) => cell(column, column.values[row], column.more?.[row])));
    body.replaceChildren(...shown.map(rowOf));
    position.textContent = found.length ? `${number(first + 1)} to ${number(first + shown.length)} of ${number(found.length)}` : "Nothing matches";
    previous.disabled = first === 0;
    next.disabled = first + pageRows >= found.length;
    resetTabStop();
  }

  select();
  const filters = listing.ordered ? [] : [search, ...menus.map(([, menu]) => menu)];
  const tools = rows.length > pageRows && element("div", { className: "tools" }, ...filters, position, previous, next);
  const box = element("div", { className: listing.ordered ? "listing ordered" : "listing" }, tools, element("div", { className: "rows" }, table));
  box.dataset.listing = listing.id;
  return box;
}
