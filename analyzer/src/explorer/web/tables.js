// Tables that sort by any column, and show the rows that match the search.

const TABLE_ROWS = 300;

/** The first column sorts at first, and has the bars. @param {List} list @param {Column[]} columns */
function table(list, columns) {
  const [chosen, order] = state.get("sort").split(" ");
  const sorted = columns.find((column) => column.field === chosen) ?? columns[0];
  const direction = (order === "reversed" ? -1 : 1) * (sorted.format ? -1 : 1);
  const matches = searchTest();
  const rows = list.rows.filter((row) => matches(row.name) || matches(row.note ?? ""));
  rows.sort((a, b) => {
    const [first, second] = [a, b].map((row) => row[sorted.field] ?? (sorted.format ? -Infinity : ""));
    return direction * (Number(first > second) - Number(first < second));
  });
  const most = list.rows.reduce((most, row) => Math.max(most, Math.abs(Number(row[columns[0].field]))), 1);

  /** @param {Column} column */
  function heading(column) {
    const sort = column === sorted && order !== "reversed" ? `${column.field} reversed` : column.field;
    const ariaSort = column === sorted ? (direction < 0 ? "descending" : "ascending") : null;
    return make("th", { className: column.format ? "number" : "", ariaSort }, link({ sort }, column.title));
  }

  /** @param {Row} row @param {Column} column */
  function cell(row, { field, format }) {
    const value = row[field];
    const title = String(value ?? "");
    if (field === "name") return make("td", { className: "name", title }, row.key ? link({ select: row.key }, title) : title);
    if (!format) return make("td", { className: "note", title }, title);
    const text = typeof value === "number" ? format(value) : "";
    return make("td", { className: "number" }, field === columns[0].field ? meter(text, Number(value) / most) : text);
  }

  /** @param {Row} row */
  function line(row) {
    const className = row.key && row.key === state.get("select") ? "selected" : "";
    return make("tr", { className }, ...columns.map((column) => cell(row, column)));
  }

  const body = make("tbody", {});
  const part = (/** @type {number} */ from) => ({ rows: rows.slice(from, from + TABLE_ROWS), total: rows.length });
  appendPaged(body, part(0), line, async (from) => part(from));
  const missing = list.total - list.rows.length;
  return box(
    "",
    make("table", {}, make("thead", {}, make("tr", {}, ...columns.map(heading))), body),
    !rows.length && box("hint", "Nothing matches."),
    missing > 0 && box("hint", `${count(missing)} smaller rows are not in this page.`),
  );
}

const typesTable = () =>
  table(data.types, [
    { field: "retained", title: "Retained", format: bytes },
    { field: "shallow", title: "Shallow", format: bytes },
    { field: "count", title: "Count", format: count },
    { field: "name", title: "Type" },
    { field: "note", title: "Remarks" },
  ]);

const rootsTable = () =>
  table(data.roots, [
    { field: "retained", title: "Retained", format: bytes },
    { field: "reachable", title: "Reachable", format: bytes },
    { field: "name", title: "Root" },
    { field: "note", title: "What it is" },
    { field: "location", title: "Where" },
  ]);

/** @param {List} list @param {string} title */
const changesTable = (list, title) =>
  table(list, [
    { field: "change", title: "Change", format: signed(bytes) },
    { field: "old", title: "Old", format: bytes },
    { field: "new", title: "New", format: bytes },
    { field: "objects", title: "Objects", format: signed(count) },
    { field: "name", title },
  ]);
