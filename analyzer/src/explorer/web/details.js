// The panel about the selection: an object, a holder, a type, a path, a field or an allocation site.

/** What the panel calls the size and the objects of a selection, by the first letter of its key. @type {Record<string, string[]>} */
const WORDS = {
  o: ["retained", "Dominates"],
  h: ["retained", "Largest objects"],
  t: ["retained", "Largest objects"],
  b: ["here and below", "Objects at this path"],
  w: ["in all", "Objects, with the part of each"],
  f: ["held", "Largest objects"],
  s: ["made, by estimate", "Sampled objects"],
};
/** A list that is beside the point of a panel shows only so many rows at first. */
const FEW_ROWS = 5;

/** @param {string} key @returns {Promise<Child[]>} */
async function details(key) {
  const answer = await ask(key);
  const { row, facts, home, dominators } = answer;
  const [sizeTitle, objectsTitle] = WORDS[row.key?.[0] ?? "o"];

  /** @param {string} title @param {ListName} name */
  function list(title, name, firstRows = PAGE_ROWS) {
    const whole = answer[name];
    if (!whole?.total) return undefined;
    const element = section(name, make("span", {}, title, span("size", count(whole.total))));
    /** @param {number} from */
    const next = async (from) => (from < whole.rows.length ? { ...whole, rows: whole.rows.slice(from) } : (await ask(key, from))[name]);
    appendPaged(element, { ...whole, rows: whole.rows.slice(0, firstRows) }, next);
    return element;
  }

  /** @param {string} title @param {number | null | undefined} value @param {(value: number) => string} format */
  const figure = (title, value, format) => typeof value === "number" && box("", make("b", {}, format(value)), title);
  /** @param {Changes} changes @param {string} text */
  const action = (changes, text) => Object.assign(link(changes, text), { className: "action" });
  const isDrawn = row.key !== "b0" && dump.picture.some((branch) => branch[5] === row.key);
  const file = data.files[dumpNumber];
  const source = data.files.length > 1 && link(toTab("flame"), file.name, file.pid > 0 && span("note", `process ${file.pid}`));
  /** @type {[string, Child][]} */
  const entries = [
    ["Value", span("value", row.value)],
    ["Key", span("value", row.under)],
    ...(facts ?? []),
    ["Path", home && Object.assign(link({ select: home.key ?? "" }, home.name), { className: "name" })],
    ["Dump", source],
  ];
  return [
    make("h2", {}, row.type ? link({ select: row.type }, row.name) : row.name, span("id", row.id), span("note", row.note)),
    box(
      "figures",
      figure(sizeTitle, row.retained, bytes),
      figure("of the heap", row.retained, (size) => percent(size, dump.bytes)),
      figure("reachable", row.reachable, bytes),
      figure("shallow", row.shallow, bytes),
      figure("objects", row.count, count),
      figure("samples", row.samples, count),
    ),
    make("dl", {}, ...entries.filter(([, text]) => text).flatMap(([title, text]) => [make("dt", {}, title), make("dd", {}, text)])),
    row.children !== undefined && action({ ...toTab("tree"), way: "" }, "Show in the dominator tree"),
    isDrawn && action(toBranch(row.key ?? ""), "Show in the flamegraph"),
    list("Fields", "fields", 4 * FEW_ROWS),
    list("Made in", "sites", FEW_ROWS),
    list("Held at", "paths", FEW_ROWS),
    list("Shared by", "sharers", 2 * FEW_ROWS),
    list("Retainers", "retainers", 2 * FEW_ROWS),
    dominators && section("dominators", "Dominated by", ...dominators.map(listLine)),
    list("References", "references", 2 * FEW_ROWS),
    list(objectsTitle, "children"),
    Boolean(row.id) && dump.advice !== null && box("hint", dump.advice),
  ];
}
