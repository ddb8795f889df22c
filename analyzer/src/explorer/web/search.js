// One search over types, fields, roots and ids. Tables and pictures apply it to their own names too.

const FOUND_ROWS = 4;
/** A regular expression may take so many milliseconds for all names. */
const PATTERN_TIME = 1000;
/** A pattern may take any time, and only a worker can be stopped. */
const MATCHER = `onmessage = ({ data: [pattern, names] }) => { postMessage(null); postMessage(names.filter((name) => pattern.test(name))); }`;

/** `Vec<server::net::Session>` as `Vec<Session>`. @param {string} name */
const withoutModules = (name) => name.replace(/\b(?:[A-Za-z_]\w*::|[a-z][a-z0-9_]*\.)+(?=[A-Za-z_])/g, "");

const searchText = () => state.get("search").trim();

/** The search that has been prepared: its dump and text, and the names that its pattern matches unless that took too long. */
let search = { of: "", matched: Promise.resolve(/** @type {Set<string> | undefined} */ (new Set())), stop: () => {} };
/** @type {Set<string> | undefined} */
let matchedNames = new Set();
/** @type {WeakMap<Dump, string[]>} */
const namesByDump = new WeakMap();

/** Every name in the tables and the pictures, with and without its modules. */
function allNames() {
  const { service, diff } = data;
  const lists = [dump.types, dump.fields, dump.roots, dump.sites, dump.waste, dump.pins, dump.untouched, service?.processes];
  const pictures = [dump.picture, dump.resident, dump.stacks, service?.picture, service?.resident, diff?.picture];
  const rows = () => [...lists, diff?.paths, diff?.roots, diff?.types, diff?.resident, diff?.sites].flatMap((list) => list?.rows ?? []);
  const own = () => [...rows().flatMap((row) => [row.name, row.note ?? ""]), ...pictures.flatMap((all) => all?.map(([name]) => name) ?? [])];
  if (!namesByDump.has(dump)) namesByDump.set(dump, [...new Set(own().flatMap((name) => [name, withoutModules(name)]))]);
  return namesByDump.get(dump) ?? [];
}

/** The regular expression that `text` is meant as. It is none if some name has that very text, as `char*` or `[keys]`. @param {string} text */
function patternOf(text) {
  const [lower, isElements] = [text.toLowerCase(), /^\[[^\]\\^-]*\]$/.test(text)];
  if (isElements || !/[\\^$.*+?|([{]/.test(text) || allNames().some((name) => name.toLowerCase().includes(lower))) return undefined;
  try {
    return new RegExp(text, "i");
  } catch {
    // Half typed.
    return undefined;
  }
}

/** Starts to match `pattern` against all names. @param {RegExp} pattern */
function matchInWorker(pattern) {
  const url = URL.createObjectURL(new Blob([MATCHER], { type: "text/javascript" }));
  const worker = new Worker(url);
  let stop = () => {};
  /** @type {Promise<Set<string> | undefined>} */
  const matched = new Promise((resolve) => {
    stop = worker.onerror = () => resolve(undefined);
    worker.onmessage = ({ data: names }) => (names ? resolve(new Set(names)) : setTimeout(stop, PATTERN_TIME));
  });
  worker.postMessage([pattern, allNames()]);
  matched.then(() => worker.terminate()).then(() => URL.revokeObjectURL(url));
  return { matched, stop };
}

/** Works out what the search matches, which `searchTest` then knows. */
async function prepareSearch() {
  const of = `${dumpNumber} ${searchText()}`;
  if (search.of !== of) {
    search.stop();
    const pattern = patternOf(searchText());
    search = { of, ...(pattern ? matchInWorker(pattern) : { matched: Promise.resolve(new Set()), stop: () => {} }) };
  }
  const own = search;
  const names = await own.matched;
  if (own === search) matchedNames = names;
}

/** The search as a test of a name, with or without its modules. It matches as plain text, or as a regular expression. */
function searchTest() {
  const lower = searchText().toLowerCase();
  const matches = (/** @type {string} */ name) => name.toLowerCase().includes(lower) || Boolean(matchedNames?.has(name));
  return (/** @type {string} */ name) => matches(name) || matches(withoutModules(name));
}

/** How exactly `row` is what was searched for: 0 by its whole name, 1 by its short one, 2 but for case, 3 not. @param {Row} row */
function inexactness({ name, id }, text = searchText()) {
  const short = withoutModules(name).replace(/^\./, "");
  return [Boolean(id) || name === text, short === text, [name, short].some((it) => it.toLowerCase() === text.toLowerCase()), true].indexOf(true);
}

/** Everything that matches the search, by its kind. The link that Enter follows has the class `best`. */
async function searchResults() {
  const [text, matches, key] = [searchText(), searchTest(), keyOfId(searchText())];
  /** @type {Child} */
  let failure;
  const object = key ? await lookUp(key).catch((error) => void (failure = apology(error))) : undefined;
  /** @param {List} list */
  function matching(list) {
    const found = list.rows.filter((row) => matches(row.name) || matches(row.note ?? ""));
    const ranked = found.map((row) => ({ row, rank: inexactness(row, text) }));
    return ranked.sort((one, other) => one.rank - other.rank).map(({ row }) => row);
  }
  const groups = {
    Object: object ? [object.row] : [],
    Types: matching(dump.types),
    Fields: matching(dump.fields),
    Roots: matching(dump.roots),
    "Allocation sites": matching(dump.sites),
  };
  const columns = Object.entries(groups).filter(([, rows]) => rows.length);
  const best = columns.toSorted(([, one], [, other]) => inexactness(one[0]) - inexactness(other[0]))[0]?.[1];

  /** @param {[string, Row[]]} group */
  function column([title, rows]) {
    const element = section("", make("span", {}, title, span("size", rows.length > 1 && count(rows.length))));
    const part = (/** @type {number} */ from, /** @type {number} */ length) => ({ rows: rows.slice(from, from + length), total: rows.length });
    appendPaged(element, part(0, FOUND_ROWS), async (from) => part(from, PAGE_ROWS));
    if (rows === best) element.querySelector("a")?.classList.add("best");
    return element;
  }

  if (columns.length || failure) return box("results cards", failure, ...columns.map(column));
  if (!matchedNames) return box("results hint", `The regular expression “${text}” takes too long. Avoid a repetition inside another.`);
  const isPartial = (key && !isServed) || [dump.types, dump.fields, dump.roots].some((list) => list.rows.length < list.total);
  return box("results hint", `No type, field, root or id matches “${text}”.`, isPartial && " This page has only the largest.");
}
