// The data, the state, and the making of elements. Names only ever become text nodes.

/** @type {Data} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** The whole view is kept in the address, so that a link, a reload and Back all restore it. */
const state = {
  /** @param {string} name */
  get: (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? "",
  /** @param {Changes} changes An empty value removes its name. */
  link(changes) {
    const all = Object.entries({ ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes });
    return `#${new URLSearchParams(all.filter(([, value]) => value))}`;
  },
  /** @param {Changes} changes @param {boolean} [replace] Leaves no step in the history. */
  set(changes, replace) {
    const address = state.link(changes);
    history[replace || address === state.link({}) ? "replaceState" : "pushState"](null, "", address);
    return draw();
  },
};

/** The changes that lead to another tab. The search, the selection and the open tree stay. @param {string} tab */
const toTab = (tab) => ({ tab, zoom: "", map: "", sort: "", rows: "" });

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

/** @param {string} className @param {Child} title @param {Child[]} children */
const section = (className, title, ...children) => make("section", { className }, make("h3", {}, title), ...children);

/**
 * Names the place of `element`. Whatever is drawn in that place next takes over the keyboard's focus.
 * @template {HTMLElement} Element @param {string} place @param {Element} element
 */
function placed(place, element) {
  element.dataset.place = place;
  return element;
}

/** What each link changes, from which its address is made again whenever the state has changed. @type {WeakMap<Element, Changes>} */
const linkChanges = new WeakMap();

/** @param {Changes} changes @param {Child[]} children */
function link(changes, ...children) {
  const anchor = make("a", { href: state.link(changes) }, ...children);
  linkChanges.set(anchor, changes);
  anchor.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    state.set(changes);
  };
  return anchor;
}

/** @param {number} value */
const count = (value) => value.toLocaleString("en-US");

/** By the number of decimals. A tie goes to the even digit, as in the terminal. */
const ROUNDINGS = [0, 1].map(
  (digits) => new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven" }),
);

/** @param {number} value */
function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let power = 0;
  while (value / 1024 ** power >= 999.5 && power < units.length - 1) power += 1;
  const scaled = value / 1024 ** power;
  return `${ROUNDINGS[Number(power > 0 && scaled < 9.95)].format(scaled)} ${units[power]}`;
}

/** @param {(value: number) => string} format @returns {(value: number) => string} */
const signed = (format) => (value) => ["−", "", "+"][Math.sign(value) + 1] + format(Math.abs(value));

/** As in the terminal, it is never 0% or 100% unless it is exactly that. @param {number} part @param {number} whole */
function percent(part, whole) {
  const share = Math.round((100 * part) / (whole || 1));
  if (share === 0 && part > 0) return "<1%";
  return share === 100 && part < whole ? "99%" : `${share}%`;
}

/** A size over a bar of its share. @param {string} text @param {number} share */
function meter(text, share) {
  const element = box(share < 0 ? "meter less" : "meter", text);
  element.style.setProperty("--share", `${Math.min(100, 100 * Math.abs(share))}%`);
  return element;
}

/** @param {unknown} error */
const apology = (error) => box("hint", error instanceof Error ? error.message : String(error));

/** @param {number} rest @param {() => unknown} onclick */
const moreButton = (rest, onclick) => make("button", { className: "more", onclick }, `${count(rest)} more`);

/** The parts of a row's name, between which a line may break. @param {Row} row */
function rowName({ step, name, id, note }) {
  const parts = Object.entries({ step, name, id, note }).filter(([, text]) => text);
  return parts.flatMap(([style, text]) => [span(style, text), make("wbr", {})]);
}

/** A line of a list: the row's name, which selects it, and its size. @param {Row} row */
function listLine(row) {
  const title = [row.step, row.name, row.id, row.note].filter(Boolean).join(" ");
  const name = row.key ? link({ select: row.key }, ...rowName(row)) : make("span", {}, ...rowName(row));
  return box("detail", Object.assign(name, { title }), span("mark", row.mark), span("size", row.retained !== undefined && bytes(row.retained)));
}

/**
 * Appends the lines of a list to `parent`, and a button that fetches the next.
 * @param {HTMLElement} parent @param {List} list @param {(from: number) => Promise<List | undefined>} next
 */
function appendPaged(parent, list, next, from = 0) {
  parent.append(...list.rows.map(listLine));
  const shown = from + list.rows.length;
  if (shown >= list.total) return;
  const more = moreButton(list.total - shown, async () => {
    more.onclick = null;
    await next(shown).then(
      (rest) => rest && appendPaged(parent, rest, next, shown),
      (error) => parent.append(apology(error)),
    );
    const before = more.previousElementSibling;
    (more.nextElementSibling?.querySelector("a") ?? before?.querySelector("a"))?.focus();
    more.remove();
  });
  parent.append(more);
}

/** Moves the focus with the up and down keys, among the places in `container`. @param {KeyboardEvent} event @param {Element} container */
function moveFocus(event, container) {
  const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!offset) return;
  event.preventDefault();
  const places = /** @type {HTMLElement[]} */ ([...container.querySelectorAll("[data-place]")]);
  places[places.findIndex((place) => place === event.target) + offset]?.focus();
}
