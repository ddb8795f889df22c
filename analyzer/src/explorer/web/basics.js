// The data, the state, and the making of elements. Names only ever become text nodes.

/** @type {Data} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** The view is kept in the address, so that a link restores it. */
const state = {
  /** @param {string} name */
  get: (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? "",
  /** @param {Record<string, string>} changes An empty value removes its name. */
  link(changes) {
    const all = Object.entries({ ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes });
    return `#${new URLSearchParams(all.filter(([, value]) => value))}`;
  },
  /** @param {Record<string, string>} changes @param {boolean} [replace] Leaves no step in the history. */
  set(changes, replace) {
    history[replace ? "replaceState" : "pushState"](null, "", state.link(changes));
    dispatchEvent(new Event("hashchange"));
  },
};

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
  return element;
}

/** @param {string} className @param {Child[]} children */
const box = (className, ...children) => make("div", { className }, ...children);

/** @param {string} className @param {Child} text */
const span = (className, text) => (text ? make("span", { className }, text) : "");

/** @param {Record<string, string>} changes @param {Child[]} children */
function link(changes, ...children) {
  const anchor = make("a", { href: state.link(changes) }, ...children);
  anchor.onclick = (event) => {
    anchor.href = state.link(changes);
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    state.set(changes);
  };
  return anchor;
}

/** @param {number} value */
const count = (value) => value.toLocaleString("en-US");

/** @param {number} value */
function bytes(value) {
  const power = Math.max(0, Math.min(5, Math.floor(Math.log(value * (1024 / 999.5)) / Math.log(1024))));
  const scaled = value / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 9.95 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {(value: number) => string} format @returns {(value: number) => string} */
const signed = (format) => (value) => ["−", "", "+"][Math.sign(value) + 1] + format(Math.abs(value));

/** @param {number} part @param {number} whole */
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

/** A size over a bar of its share. @param {string} text @param {number} share */
function meter(text, share) {
  const element = box(share < 0 ? "meter less" : "meter", text);
  element.style.setProperty("--share", `${Math.min(100, 100 * Math.abs(share))}%`);
  return element;
}

/** The search as a test. What is no regular expression, or is written like a type, matches as plain text too. */
function searchTest() {
  const query = state.get("search").toLowerCase();
  let pattern = /(?!)/;
  try {
    if (!query.includes("[")) pattern = new RegExp(query, "i");
  } catch {
    // Half typed.
  }
  return (/** @type {string} */ name) => name.toLowerCase().includes(query) || pattern.test(name);
}

const NOT_CARRIED = "This page carries only the largest objects. `heapstats view` on the dump has them all.";

/** @param {string} key @param {number} from @returns {Promise<Answer>} */
async function ask(key, from = 0) {
  if (data.answers) {
    if (from || !Object.hasOwn(data.answers, key)) throw new Error(NOT_CARRIED);
    return data.answers[key];
  }
  const response = await fetch(`about/${encodeURIComponent(key)}/${from}`).catch(() => {
    throw new Error("`heapstats view` has stopped. Start it again, and open its new link.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {unknown} error */
const apology = (error) => box("hint", error instanceof Error ? error.message : String(error));

/**
 * Appends a list's rows to `parent`, and a button that fetches the next.
 * @param {HTMLElement} parent @param {List} list @param {(row: Row) => HTMLElement} draw
 * @param {(from: number) => Promise<List | undefined>} next @param {number} from
 */
function appendPaged(parent, list, draw, next, from = 0) {
  parent.append(...list.rows.map(draw));
  const shown = from + list.rows.length;
  if (shown >= list.total) return;
  const more = make("button", { className: "more" }, `${count(list.total - shown)} more`);
  more.onclick = () => {
    more.remove();
    next(shown).then(
      (rest) => rest && appendPaged(parent, rest, draw, next, shown),
      (error) => parent.append(apology(error)),
    );
  };
  parent.append(more);
}

/** @param {Row} row */
const rowName = (row) => [span("step", row.step), span("name", row.name), span("id", row.id), span("note", row.note)];
