// Tables that sort by any column, and show the rows that match the search.

/** The first rows of a table that has a tab to itself, and of one among several. */
const TABLE_ROWS = 300;
const SHORT_TABLE_ROWS = 12;

/** The number of first rows that the long list called `name` shows. @param {string} name @param {number} least */
const shownRows = (name, least) => Math.max(least, Number(state.get(`rows.${name}`)) || 0);

/** The first column sorts at first, and has the bars. @param {string} name @param {List} list @param {Column[]} allColumns */
function table(name, list, allColumns, firstRows = TABLE_ROWS) {
  const columns = allColumns.filter(({ field }, index) => !index || list.rows.some((row) => (row[field] ?? "") !== ""));
  const [chosen, order] = state.get(`sort.${name}`).split(" ");
  const sorted = columns.find((column) => column.field === chosen) ?? columns[0];
  const direction = (order === "reversed" ? -1 : 1) * (sorted.format ? -1 : 1);
  const matches = searchTest();
  const rows = list.rows.filter((row) => matches(row.name) || matches(row.note ?? ""));
  rows.sort((a, b) => {
    const [first, second] = [a, b].map((row) => row[sorted.field] ?? (sorted.format ? -Infinity : ""));
    return direction * (Number(first > second) - Number(first < second));
  });
  const most = list.rows.reduce((most, row) => Math.max(most, Math.abs(Number(row[columns[0].field]))), 1);
  const shown = shownRows(name, firstRows);
  /** A narrow screen has the other columns in a line below the first and the name. @param {Column} column */
  const styleOf = (column) => (column.field === "name" ? "name" : `${column.format ? "number" : "note"} ${column === columns[0] ? "" : "extra"}`);

  /** @param {Column} column */
  function heading(column) {
    const sort = column === sorted && order !== "reversed" ? `${column.field} reversed` : column.field;
    const ariaSort = column === sorted ? (direction < 0 ? "descending" : "ascending") : null;
    const anchor = link({ [`sort.${name}`]: sort }, column.title);
    const follow = anchor.onclick?.bind(anchor);
    // A new order is read from its start.
    anchor.onclick = async (event) => {
      await follow?.(event);
      const top = page.content.querySelector(`.${name}:has(> table)`)?.getBoundingClientRect().top ?? 0;
      page.main.scrollTop += Math.min(top - page.main.getBoundingClientRect().top, 0);
    };
    return make("th", { className: styleOf(column), ariaSort }, placed(`${name} by ${column.field}`, anchor));
  }

  /** @param {Row} row @param {Column} column @param {string} place */
  function cell(row, column, place) {
    const [value, target] = [row[column.field], column.field === "name" && targetOf(row)];
    const text = column.format && typeof value === "number" ? column.format(value) : String(value ?? "");
    const content = column === columns[0] ? meter(text, Number(value) / most) : target ? placed(place, link(target, text)) : text;
    const element = make("td", { className: `${styleOf(column)} ${wrapping(text)}`, title: column.format ? "" : text }, content);
    element.dataset.title = column.title;
    return element;
  }

  /** @param {Row} row @param {number | string} index */
  const line = (row, index) =>
    make("tr", { className: isSelected(row) ? "selected" : "" }, ...columns.map((column) => cell(row, column, `${name} ${index}`)));

  const body = make("tbody", { onkeydown: (event) => moveFocus(event, body) });
  rows.slice(0, shown).forEach((row, index) => body.append(line(row, index)));
  if (rows.length > shown) {
    const more = moreButton(rows.length - shown, () => state.set({ [`rows.${name}`]: String(shown + TABLE_ROWS) }, true));
    body.append(make("tr", {}, make("td", { colSpan: 2 }, placed(`${name} ${shown}`, more))));
    const farSelection = rows.slice(shown).find(isSelected);
    if (farSelection) body.append(line(farSelection, "selected"));
  }
  const missing = list.total - list.rows.length;
  return box(
    name,
    make("table", { className: "list" }, make("thead", {}, make("tr", {}, ...columns.map(heading))), body),
    !rows.length && box("hint", searchText() ? "No row of this table matches." : "There are none."),
    missing > 0 && box("hint", `${count(missing)} smaller rows are not in this page.`),
  );
}
