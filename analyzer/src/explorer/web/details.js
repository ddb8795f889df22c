// The panel about the selected holder, type or object.

/** @param {Row} row */
function detailLine(row) {
  const name = row.key ? link({ select: row.key }, ...rowName(row)) : make("span", {}, ...rowName(row));
  return box("detail", name, span("size", row.retained !== undefined && bytes(row.retained)));
}

/** @param {string} key @returns {Promise<Child[]>} */
async function details(key) {
  const answer = await ask(key);
  const { row, path } = answer;
  const isObject = Boolean(path);

  /** @param {string} title @param {"children" | "retainers" | "references"} field */
  function section(title, field) {
    const list = answer[field];
    if (!list?.total) return undefined;
    const element = make("section", { className: field }, make("h3", {}, title, span("size", count(list.total))));
    appendPaged(element, list, detailLine, async (from) => (await ask(key, from))[field]);
    return element;
  }

  /** @param {string} title @param {number | undefined} value @param {(value: number) => string} format */
  const figure = (title, value, format) => value !== undefined && box("", make("b", {}, format(value)), title);
  return [
    make("h2", {}, row.name, span("id", row.id)),
    box(
      "figures",
      figure("retained", row.retained, bytes),
      figure("of the heap", row.retained, (size) => percent(size, data.bytes)),
      figure("shallow", row.shallow, bytes),
      figure("objects", row.count, count),
    ),
    row.count === undefined && state.get("tab") !== "tree" && link({ tab: "tree", search: "" }, "Show in the dominator tree"),
    path && make("section", { className: "path" }, make("h3", {}, "Dominated by"), ...path.map(detailLine)),
    section(isObject ? "Retainers" : "Shared by", "retainers"),
    section("References", "references"),
    isObject ? undefined : section("Largest objects", "children"),
  ];
}
