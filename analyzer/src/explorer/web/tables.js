// Tables that sort by any column, and show the rows that match the search.

const TABLE_ROWS = 300;

/** The number of first rows that a long list shows. @param {number} least */
const shownRows = (least) => Math.max(least, Number(state.get("rows")) || 0);

/** The changes that a click on `row` makes, if it leads anywhere. @param {Row} row @returns {Changes | undefined} */
function targetOf({ key, dump: number }) {
  if (typeof number === "number") return { ...toTab("flame"), dump: String(number), select: "", open: "", way: "" };
  return key ? { select: key } : undefined;
}

/** The first column sorts at first, and has the bars. @param {string} name @param {List} list @param {Column[]} allColumns */
function table(name, list, allColumns) {
  const columns = allColumns.filter(({ field }, index) => !index || list.rows.some((row) => (row[field] ?? "") !== ""));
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
  const [shown, selected] = [shownRows(TABLE_ROWS), state.get("select")];
  /** A narrow screen has room only for the first column and the name. @param {Column} column */
  const styleOf = (column) => (column.field === "name" ? "name" : `${column.format ? "number" : "note"} ${column === columns[0] ? "" : "extra"}`);

  /** @param {Column} column */
  function heading(column) {
    const sort = column === sorted && order !== "reversed" ? `${column.field} reversed` : column.field;
    const ariaSort = column === sorted ? (direction < 0 ? "descending" : "ascending") : null;
    return make("th", { className: styleOf(column), ariaSort }, placed(`${name} by ${column.field}`, link({ sort }, column.title)));
  }

  /** @param {Row} row @param {Column} column @param {string} place */
  function cell(row, column, place) {
    const [value, className, target] = [row[column.field], styleOf(column), targetOf(row)];
    const title = String(value ?? "");
    if (column.field === "name") return make("td", { className, title }, target ? placed(place, link(target, title)) : title);
    if (!column.format) return make("td", { className, title }, title);
    const text = typeof value === "number" ? column.format(value) : "";
    return make("td", { className }, column === columns[0] ? meter(text, Number(value) / most) : text);
  }

  /** @param {Row} row @param {number | string} index */
  function line(row, index) {
    const className = row.key && row.key === selected ? "selected" : "";
    return make("tr", { className }, ...columns.map((column) => cell(row, column, `${name} ${index}`)));
  }

  const body = make("tbody", { onkeydown: (event) => moveFocus(event, body) });
  rows.slice(0, shown).forEach((row, index) => body.append(line(row, index)));
  if (rows.length > shown) {
    const more = moreButton(rows.length - shown, () => state.set({ rows: String(shown + TABLE_ROWS) }, true));
    body.append(make("tr", {}, make("td", { colSpan: 2 }, placed(`${name} ${shown}`, more))));
    const farSelection = rows.slice(shown).find((row) => row.key && row.key === selected);
    if (farSelection) body.append(line(farSelection, "selected"));
  }
  const missing = list.total - list.rows.length;
  return box(
    name,
    make("table", {}, make("thead", {}, make("tr", {}, ...columns.map(heading))), body),
    !rows.length && box("hint", searchText() ? "No row of this table matches." : "There are none."),
    missing > 0 && box("hint", `${count(missing)} smaller rows are not in this page.`),
  );
}
