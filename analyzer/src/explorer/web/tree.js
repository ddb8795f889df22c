// The dominator tree. An item's children are fetched when it is first opened.

/** Kept while other tabs show, with whatever is open in it. */
const tree = {
  element: make("div", { className: "tree", role: "tree" }),
  /** @type {Map<string, {line: HTMLElement, open: (wanted: boolean) => Promise<void>}>} */
  items: new Map(),
  /** @type {string | undefined} */
  search: undefined,
};

/** @param {Row} row @param {number} depth @param {HTMLElement} [parentLine] */
function treeItem(row, depth, parentLine) {
  const key = row.key ?? "";
  const arrow = box("arrow");
  const label = box("label", arrow, ...rowName(row));
  const retained = meter(bytes(row.retained ?? 0), (row.retained ?? 0) / data.bytes);
  const line = box("line", retained, box("number", row.shallow !== undefined && bytes(row.shallow)), label);
  const group = make("div", { role: "group", hidden: true });
  Object.assign(line, { role: "treeitem", tabIndex: -1, ariaExpanded: row.opens ? "false" : null });
  label.style.paddingLeft = `${Math.min(depth, 40) * 16}px`;
  /** @type {Promise<void> | undefined} */
  let loaded;

  /** @param {boolean} wanted */
  async function open(wanted) {
    if (!row.opens) return;
    [group.hidden, line.ariaExpanded] = [!wanted, String(wanted)];
    const next = async (/** @type {number} */ from) => (await ask(key, from)).children;
    loaded ??= next(0).then(
      (list) => appendPaged(group, list, (child) => treeItem(child, depth + 1, line), next),
      (error) => group.append(apology(error)),
    );
    await loaded;
  }

  /** @param {number} offset */
  function step(offset) {
    const visible = [...tree.element.querySelectorAll(".line, .more")].filter((other) => other.checkVisibility());
    /** @type {HTMLElement | undefined} */ (visible[visible.indexOf(line) + offset])?.focus();
  }

  arrow.onclick = (event) => {
    event.stopPropagation();
    open(Boolean(group.hidden));
  };
  line.onclick = () => {
    state.set({ select: key });
    open(true);
  };
  line.onkeydown = (event) => {
    /** @type {Record<string, () => unknown>} */
    const actions = {
      ArrowDown: () => step(1),
      ArrowUp: () => step(-1),
      ArrowRight: () => (group.hidden ? open(true) : step(1)),
      ArrowLeft: () => (group.hidden ? parentLine?.focus() : open(false)),
      Enter: () => line.click(),
    };
    if (!(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  };
  tree.items.set(key, { line, open });
  return box("", line, group);
}

/** Opens the way to the selection. */
async function revealSelection() {
  const key = state.get("select");
  if (key && !tree.items.get(key)?.line.checkVisibility()) {
    const { path = [] } = await ask(key).catch(() => ({ path: [] }));
    for (const above of path) await tree.items.get(above.key ?? "")?.open(true);
  }
  for (const [other, { line }] of tree.items) line.ariaSelected = String(other === key);
  tree.items.get(key)?.line.scrollIntoView({ block: "nearest" });
}

function dominatorTree() {
  if (tree.search !== state.get("search")) {
    tree.search = state.get("search");
    tree.items.clear();
    tree.element.replaceChildren(box("head", box("number", "Retained"), box("number", "Shallow"), box("label", "Holder")));
    const matches = searchTest();
    const rows = data.roots.rows.filter((row) => matches(row.name));
    const part = (/** @type {number} */ from) => ({ rows: rows.slice(from, from + 100), total: rows.length });
    appendPaged(tree.element, part(0), (row) => treeItem(row, 0), async (from) => part(from));
    tree.element.querySelector(".line")?.setAttribute("tabindex", "0");
  }
  queueMicrotask(revealSelection);
  return tree.element;
}
