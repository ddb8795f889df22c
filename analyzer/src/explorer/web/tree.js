// The dominator tree. It is drawn from the state alone: the open items, and the way to one more.

/** How many children each open item shows, by its key. The address has them as `h0 o12*300`. */
function openItems() {
  const items = state.get("open").split(" ").filter(Boolean);
  return new Map(items.map((item) => item.split("*")).map(([key, shown]) => [key, Number(shown) || PAGE_ROWS]));
}

/** The changes after which the item with this `key` shows so many children. @param {string} key @param {number} shown */
function toShown(key, shown) {
  const items = [...openItems().set(key, shown)].filter(([, shown]) => shown);
  return { open: items.map(([key, shown]) => (shown === PAGE_ROWS ? key : `${key}*${shown}`)).join(" ") };
}

/** The first children of `row`, and why there are fewer than were asked for. @param {Row} row @param {number} shown */
async function childrenOf(row, shown) {
  const length = Math.ceil(Math.min(shown, row.children ?? 0) / PAGE_ROWS);
  const pages = await Promise.allSettled(Array.from({ length }, (_, page) => ask(row.key ?? "", page * PAGE_ROWS)));
  const rows = pages.flatMap((page) => (page.status === "fulfilled" ? page.value.children.rows : []));
  const failure = pages.find((page) => page.status === "rejected")?.reason;
  const wantsMore = shown > PAGE_ROWS && rows.length < Math.min(shown, row.children ?? 0);
  return { rows, error: failure ?? (wantsMore ? NOT_CARRIED : undefined) };
}

/** The rows from a holder down to the thing with this `key`, if the tree has it. One without a key stands for many levels. @param {string} key */
async function wayTo(key) {
  const answer = key ? await lookUp(key) : undefined;
  return answer?.row.children === undefined ? [] : [...(answer.dominators ?? []), answer.row];
}

/**
 * The key of the item whose way is open. That is the selection, unless it was made in the tree, which then stays as it
 * was: `way` in the address has the earlier key, and the selection that it is kept for.
 */
function revealedKey() {
  const [kept, selection] = state.get("way").split(" ");
  return selection === state.get("select") ? kept : state.get("select");
}

/** Whether the tree has the thing with this `key`: a holder or an object. @param {string} key */
const isInTree = (key) => /^[hHoi]/.test(key);

/** What `changes` do to the tree. It closes for another dump, and stays for a selection that it does not have. @param {Changes} changes */
function treeAfter({ dump: number, select }) {
  if (number !== undefined && Number(number) !== wantedDump()) return { select: "", open: "", way: "" };
  return select !== undefined && !isInTree(select) && isInTree(revealedKey()) ? { way: `${revealedKey()} ${select}` } : {};
}

async function dominatorTree() {
  const [open, matches] = [openItems(), searchText() ? searchTest() : () => false];
  const [way, toSelection] = await Promise.all([revealedKey(), state.get("select")].map(wayTo));
  const selected = toSelection.at(-1)?.key;
  /** What follows the item with this `key` on the way. @param {string} key */
  const onward = (key) => (!key || way.some((row) => row.key === key) ? way.slice(way.findIndex((row) => row.key === key) + 1) : []);

  /** @param {HTMLElement} element @param {number} depth */
  function indented(element, depth) {
    // Deep levels get less room, so that their names stay in sight.
    element.style.setProperty("--indent", String(Math.min(depth, 10) + Math.min(Math.max(depth - 10, 0), 60) / 5));
    return element;
  }

  /** @param {Row} row @param {number} depth @param {string} place @param {string} parentPlace */
  function line(row, depth, place, parentPlace) {
    const key = row.key ?? "";
    const isOpen = Boolean(row.children) && (open.has(key) || onward(key).length > 0);
    const opening = row.children && !isOpen ? toShown.bind(null, key, PAGE_ROWS) : () => ({});
    const closing = () => ({ ...toShown(key, 0), ...(onward(key).length > 0 && { way: `${key} ${state.get("select")}` }) });
    const arrow = box("arrow");
    const retained = meter(bytes(row.retained ?? 0), (row.retained ?? 0) / dump.bytes);
    const styles = `line ${key === selected ? "selected" : ""} ${matches(row.name) || (row.step && matches(row.step)) ? "found" : ""}`;
    const shallow = box("number extra", row.shallow !== undefined && bytes(row.shallow));
    const element = box(styles, retained, shallow, box("label", arrow, ...rowName(row)));
    Object.assign(element, { role: "treeitem", tabIndex: -1, ariaLevel: depth + 1, ariaSelected: key === selected });
    element.ariaExpanded = row.children ? String(isOpen) : null;
    arrow.onclick = (event) => {
      if (!row.children) return;
      event.stopPropagation();
      state.set(isOpen ? closing() : opening(), true);
    };
    element.onclick = () => state.set({ select: key, way: `${revealedKey()} ${key}`, ...opening() });
    element.onkeydown = (event) => {
      /** @type {Record<string, () => unknown>} */
      const actions = {
        ArrowRight: () => (isOpen ? /** @type {HTMLElement | null} */ (element.nextElementSibling)?.focus() : arrow.click()),
        ArrowLeft: () => (isOpen ? arrow.click() : elementAt(parentPlace)?.focus()),
        Enter: () => element.click(),
      };
      if (!(event.key in actions) || (event.key === "ArrowRight" && !row.children)) return;
      event.preventDefault();
      actions[event.key]();
    };
    return placed(place, indented(element, depth));
  }

  /** The line of `row`, and those below it. @type {(row: Row, depth: number, place: string, parentPlace: string) => Promise<HTMLElement[]>} */
  async function item(row, depth, place, parentPlace) {
    const [key, own] = [row.key ?? "", line(row, depth, place, parentPlace)];
    if (own.ariaExpanded !== "true") return [own];
    const shown = open.get(key) ?? 0;
    const showMore = () => state.set(toShown(key, shown + PAGE_ROWS), true);
    return [own, ...(await level({ key, place, total: row.children ?? 0, showMore, ...(await childrenOf(row, shown)) }, depth + 1))];
  }

  /** The lines of the first children of an item, and of the one on the way. @param {Level} children @param {number} depth */
  async function level({ key, place, rows, total, error, showMore }, depth) {
    const parts = rows.map((row, index) => item(row, depth, `tree ${key} ${index}`, place));
    const [first, second] = onward(key);
    const isApart = first?.key !== undefined && !rows.some((row) => row.key === first.key);
    const rest = total - rows.length - Number(isApart);
    const more = error ? apology(error) : rest > 0 && placed(`tree ${key} ${rows.length}`, moreButton(rest, showMore));
    const ending = more ? [indented(more, depth)] : [];
    const gap = first && !first.key ? [indented(box("hint", first.name), depth)] : [];
    const far = gap.length ? second : isApart && first;
    const apart = [gap, far ? item(far, depth, `tree ${key} far`, place) : []];
    const lines = await Promise.all(rows.length ? [...parts, ending, ...apart] : [...apart, ending]);
    return lines.flat();
  }

  const shown = shownRows("tree", PAGE_ROWS);
  const showMore = () => state.set({ "rows.tree": String(shown + PAGE_ROWS) }, true);
  const error = shown >= dump.roots.rows.length && dump.roots.total > dump.roots.rows.length ? NOT_CARRIED : undefined;
  const lines = await level({ key: "", place: "", rows: dump.roots.rows.slice(0, shown), total: dump.roots.total, error, showMore }, 0);
  const head = box("head", box("number", "Retained"), box("number extra", "Shallow"), box("label", "Holder"));
  const tree = make("div", { className: "tree", role: "tree", onkeydown: (event) => moveFocus(event, tree) }, head);
  lines.forEach((element) => tree.append(element));
  (tree.querySelector(".selected") ?? tree.querySelector(".line"))?.setAttribute("tabindex", "0");
  return tree;
}
