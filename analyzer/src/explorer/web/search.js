// One search over types, fields, roots and ids. Tables and pictures apply it to their own names too.

const FOUND_ROWS = 4;

/** `Vec<server::net::Session>` as `Vec<Session>`. @param {string} name */
const withoutModules = (name) => name.replace(/\b(?:[A-Za-z_]\w*::|[a-z][a-z0-9_]*\.)+(?=[A-Za-z_])/g, "");

const searchText = () => state.get("search").trim();

/** The search as a test of a name, with or without its modules. It matches as plain text, and as a regular expression. */
function searchTest() {
  const text = searchText();
  const lower = text.toLowerCase();
  let pattern = /(?!)/;
  try {
    // Without a range or an escape, brackets are a part of a name: `[values]`, `[u8; 4]`.
    if (!/\[[^\]\\^-]*\]/.test(text)) pattern = new RegExp(text, "i");
  } catch {
    // Half typed.
  }
  const matches = (/** @type {string} */ name) => name.toLowerCase().includes(lower) || pattern.test(name);
  return (/** @type {string} */ name) => matches(name) || matches(withoutModules(name));
}

/** Everything that matches the search, by its kind. */
async function searchResults() {
  const [matches, key] = [searchTest(), keyOfId(searchText())];
  const object = key ? await ask(key).catch(() => undefined) : undefined;
  /** @param {List} list */
  const matching = (list) => list.rows.filter((row) => matches(row.name) || matches(row.note ?? ""));
  const groups = {
    Object: object ? [object.row] : [],
    Types: matching(dump.types),
    Fields: matching(dump.fields),
    Roots: matching(dump.roots),
    "Allocation sites": matching(dump.sites),
  };

  /** @param {[string, Row[]]} group */
  function column([title, rows]) {
    const element = section("", make("span", {}, title, span("size", rows.length > 1 && count(rows.length))));
    const part = (/** @type {number} */ from, /** @type {number} */ length) => ({ rows: rows.slice(from, from + length), total: rows.length });
    appendPaged(element, part(0, FOUND_ROWS), async (from) => part(from, PAGE_ROWS));
    return element;
  }

  const columns = Object.entries(groups).filter(([, rows]) => rows.length);
  if (columns.length) return box("results cards", ...columns.map(column));
  const isPartial = (key && !isServed) || [dump.types, dump.fields, dump.roots].some((list) => list.rows.length < list.total);
  return box("results hint", `No type, field, root or id matches “${searchText()}”.`, isPartial && " This page has only the largest.");
}
