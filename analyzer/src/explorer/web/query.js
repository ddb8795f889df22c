// The tab for SQL. The address has the query that was run as `sql`, and what has been typed since as `draft`.

const EXAMPLE_QUERIES = {
  "Bytes by holder and type": "SELECT holder, type, count(*) AS objects, retained_size(id) AS bytes\nFROM objects GROUP BY holder, type ORDER BY bytes DESC",
  "Largest objects": "SELECT id, retained, type, path FROM objects ORDER BY retained DESC LIMIT 100",
  "Most used fields": "SELECT source_type, field, count(*) AS refs\nFROM refs GROUP BY source_type, field ORDER BY refs DESC",
};

/** So many results are kept, so that Back runs no query again. */
const KEPT_RESULTS = 20;

const query = {
  text: make("textarea", { ariaLabel: "SQL", rows: 4, spellcheck: false, placeholder: "SELECT * FROM types" }),
  run: make("button", { className: "primary" }, "Run"),
  cancel: make("button", { disabled: true }, "Cancel"),
  result: box("result"),
  element: box("query"),
  /** The dump and the text of the query whose result shows. */
  shown: "",
  running: new AbortController(),
  /** How each query has ended, by its dump and text. @type {Map<string, Child[]>} */
  results: new Map(),
};

/** @param {QueryResult} result */
function resultTable({ columns, rows }) {
  /** @param {QueryCell} value */
  function cell(value) {
    if (typeof value === "number") return make("td", { className: "number" }, value.toLocaleString("en-US", { maximumSignificantDigits: 16 }));
    const isId = value !== null && typeof value === "object";
    return make("td", { className: "value" }, isId ? link({ select: keyOfId(value.id) ?? "" }, value.id) : (value ?? ""));
  }
  const heading = (/** @type {string} */ name, /** @type {number} */ column) =>
    make("th", { className: rows.some((row) => typeof row[column] === "number") ? "number" : "" }, name);
  const body = make("tbody", {}, ...rows.map((row) => make("tr", {}, ...row.map(cell))));
  return make("table", {}, make("thead", {}, make("tr", {}, ...columns.map(heading))), body);
}

/** Hanging up on the server is what cancels a query. @param {string} sql */
async function runQuery(sql) {
  query.running.abort();
  const [running, start, name] = [(query.running = new AbortController()), performance.now(), query.shown];
  const known = sql ? query.results.get(name) : [];
  query.cancel.disabled = Boolean(known);
  query.result.replaceChildren(box("", ...(known ?? [box("hint", "Running…")])));
  if (known) return;
  const parts = await request("sql", { method: "POST", body: sql, signal: running.signal }).then(
    (/** @type {QueryResult} */ result) => {
      const rows = `${result.more ? "The first " : ""}${count(result.rows.length)} ${result.rows.length === 1 ? "row" : "rows"}`;
      const rest = result.more ? "; `heapstats query` prints them all" : "";
      return [box("hint", `${rows}, in ${count(Math.round(performance.now() - start))} ms${rest}.`), resultTable(result)];
    },
    (error) => [running.signal.aborted ? box("hint", "Cancelled.") : box("finding error", error.message)],
  );
  if (running !== query.running && name === query.shown) return;
  query.results.set(name, parts);
  if (query.results.size > KEPT_RESULTS) query.results.delete([...query.results.keys()][0]);
  if (running !== query.running) return;
  query.cancel.disabled = true;
  query.result.replaceChildren(...parts);
}

function buildQueryTab() {
  query.run.onclick = () => {
    const sql = query.text.value.trim();
    query.shown = "";
    query.results.delete(`${dumpNumber} ${sql}`);
    // The step that is left keeps its own query, and no copy of this one.
    state.note({ draft: "" }, true);
    state.set({ sql });
  };
  query.cancel.onclick = () => {
    query.running.abort();
    // As a draft it does not start again on a reload.
    query.shown = `${dumpNumber} `;
    state.note({ sql: "", draft: query.text.value }, true);
  };
  query.text.oninput = () => state.note({ draft: query.text.value || " " }, true);
  query.text.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) query.run.click();
  };
  const examples = Object.entries(EXAMPLE_QUERIES).map(([title, sql]) => link({ sql, draft: "" }, title));
  const tables = (data.schema ?? []).map((line) => line.split(": ")).flatMap(([name, rest]) => [make("dt", {}, name), make("dd", {}, rest)]);
  const actions = box("actions", query.run, query.cancel, span("note", "Ctrl-Enter runs. Try:"), ...examples);
  query.element.append(query.text, actions, query.result, section("schema", "Tables", make("dl", {}, ...tables)));
}

function queryTab() {
  if (!query.element.firstChild) buildQueryTab();
  const [wanted, text] = [`${dumpNumber} ${state.get("sql")}`, state.get("draft") || state.get("sql")];
  if (query.text.value.trim() !== text.trim()) query.text.value = text;
  if (query.shown !== wanted) {
    query.shown = wanted;
    runQuery(state.get("sql"));
  }
  return query.element;
}
