// The data, the state, and the making of elements. Names only ever become text nodes.

/** @type {Data} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** The whole view is kept in the address, so that a link, a reload and Back all restore it. */
const state = {
  /** @param {string} name */
  get: (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? "",
  /** @param {Changes} changes An empty value removes its name. */
  link(changes) {
    const all = Object.entries({ ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...treeAfter(changes), ...changes });
    return `#${new URLSearchParams(all.filter(([, value]) => value))}`;
  },
  /** Changes the address, but not the page. @param {Changes} changes @param {boolean} [replace] Leaves no step in the history. */
  note(changes, replace) {
    const address = state.link(changes);
    history[replace || address === state.link({}) ? "replaceState" : "pushState"](null, "", address);
  },
  /** @param {Changes} changes @param {boolean} [replace] */
  set(changes, replace) {
    state.note(changes, replace);
    return draw();
  },
};

/** The changes that lead to another tab. The search, the selection, the open tree and each table's order stay. @param {string} tab */
const toTab = (tab) => ({ tab, zoom: "", map: "" });

/** The changes that a click on `row` makes, if it leads anywhere. @param {Partial<Row>} row @returns {Changes | undefined} */
function targetOf({ key, dump: number, frames, latest }) {
  const inDump = typeof number === "number" && { dump: String(number) };
  if (key) return { ...inDump, select: key };
  if (inDump) return { ...toTab("flame"), ...inDump, select: "" };
  if (!frames) return undefined;
  const map = JSON.stringify(frames);
  return latest && data.service ? { ...toTab("processes"), map } : { ...toTab("flame"), map, ...(latest && { dump: String(data.last) }) };
}

/** Whether `row` stands for the selection. @param {Partial<Row>} row */
const isSelected = ({ key, dump: number }) => Boolean(key) && key === state.get("select") && (number ?? dumpNumber) === dumpNumber;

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
    if (event.ctrlKey || event.metaKey || event.shiftKey) return undefined;
    event.preventDefault();
    return state.set(changes);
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
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** What has gone wrong, and a button if another try may help. @param {unknown} error */
const apology = (error) =>
  box("hint", messageOf(error), error instanceof Failure && make("button", { className: "retry", onclick: () => draw() }, "Try again"));

/** @param {number} rest @param {() => unknown} onclick */
const moreButton = (rest, onclick) => make("button", { className: "more", onclick }, `${count(rest)} more`);

/** A path is told from its neighbours by its end, so it is wrapped and never cut. @param {string} text */
const wrapping = (text) => (text.includes(" → ") ? "path" : "");

/** The key under which an object is held, and its value. @param {Row} row */
const valueText = ({ under, value }) => [under && `[${under}]`, value].filter(Boolean).join(" ");

/** The parts of a row's name, between which a line may break. @param {Row} row */
function rowName(row) {
  const { step, name, id, note } = row;
  const parts = Object.entries({ step, name, id, note, value: valueText(row) }).filter(([, text]) => text);
  return parts.flatMap(([style, text]) => [span(style, text), make("wbr", {})]);
}

/** A line of a list: the row's name, which selects it, and its size. @param {Row} row */
function listLine(row) {
  const title = [row.step, row.name, row.id, row.note, valueText(row)].filter(Boolean).join(" ");
  const name = row.key ? link({ select: row.key }, ...rowName(row)) : make("span", {}, ...rowName(row));
  Object.assign(name, { title, className: wrapping(row.name) });
  return box("detail", name, span("mark", row.mark), span("size", row.retained !== undefined && bytes(row.retained)));
}

/**
 * Appends the lines of a list to `parent`, and a button that fetches the next.
 * @param {HTMLElement} parent @param {List} list @param {(from: number) => Promise<List | undefined>} next
 */
function appendPaged(parent, list, next, from = 0) {
  parent.append(...list.rows.map(listLine));
  const shown = from + list.rows.length;
  if (shown >= list.total) return;
  const complaint = box("hint");
  const more = moreButton(list.total - shown, async () => {
    if (more.ariaBusy) return;
    more.ariaBusy = "true";
    try {
      const rest = await next(shown);
      complaint.remove();
      if (rest) appendPaged(parent, rest, next, shown);
      (more.nextElementSibling?.querySelector("a") ?? more.previousElementSibling?.querySelector("a"))?.focus();
      more.remove();
    } catch (error) {
      // The button stays, for another try.
      parent.append(Object.assign(complaint, { textContent: messageOf(error) }));
      more.ariaBusy = null;
    }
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
