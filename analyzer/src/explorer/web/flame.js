// A flamegraph that hangs from its top. Only frames wide enough to see are elements.

const FRAME_HEIGHT = 24;
/** The style of each kind of branch. The last is the half of a diff that has what was freed. */
const KINDS = ["holder", "step", "type", "leak", "holder"];
const FREED = 4;

/** The changes that zoom the heap's flamegraph to the branch with this `key`, and select it. @param {string} key */
const toBranch = (key) => ({ ...toTab("flame"), zoom: key, select: key });

/** A click zooms to a frame, and selects its objects. @param {Branch[]} branches @param {FlameOptions} options */
function flamegraph(branches, { zoomName = "zoom", wholeName = "the heap", isDiff = false, leadsTo } = {}) {
  /** @type {number[][]} */
  const children = branches.map(() => []);
  branches.forEach(([, , parent], id) => id && children[parent].push(id));
  children.forEach((ids) => ids.sort((a, b) => branches[b][3] - branches[a][3]));
  /** @param {number} id @returns {number[]} */
  const ancestry = (id) => (id ? [...ancestry(branches[id][2]), id] : [0]);
  /** The address has the frame as its number, as its key, or as a list of the names from the top down to it. */
  const wanted = state.get(zoomName);
  /** @param {Branch} branch @param {number} id */
  const isWanted = (branch, id) => [String(id), branch[5] || "-"].includes(wanted) || wanted === JSON.stringify(namesOf(id));
  const namesOf = (/** @type {number} */ id) => (wanted.startsWith("[") ? ancestry(id).slice(1).map((above) => branches[above][0]) : undefined);
  const zoom = wanted ? Math.max(branches.findIndex(isWanted), 0) : 0;
  const [whole, isSearch, matches] = [branches[0][3], Boolean(searchText()), searchTest()];
  const share = (/** @type {number} */ size) => `${bytes(size)} (${percent(size, whole)} of ${wholeName})`;
  const [graph, status] = [box("flame"), box("status")];
  /** @type {Map<number, HTMLElement>} */
  const frames = new Map();
  let levels = 0;

  /** @param {number} id */
  function describe(id) {
    const [name, , , size, objects, , warning] = branches[id];
    const facts = `${share(size)}${objects ? `, ${count(objects)} here` : ""}`;
    status.replaceChildren(span("facts", facts), span("name", name), span("note", warning));
  }

  /** @param {number} id @param {number} depth @param {number} left @param {number} width */
  function place(id, depth, left, width) {
    const [name, kind, , size, , key, warning, number] = branches[id];
    const exit = leadsTo?.(ancestry(id).map((above) => branches[above][0]));
    const styles = [
      id ? KINDS[kind] : "step",
      isDiff && id && (branches[ancestry(id)[1]][1] === FREED ? "freed" : "grew"),
      isSearch && (id && matches(name) ? "found" : "dim"),
      warning && "inferred",
      exit && "exit",
      ((id && isSelected({ key, dump: number })) || (id === zoom && wanted.startsWith("["))) && "selected",
    ];
    const frame = box(`frame ${styles.filter(Boolean).join(" ")}`, width > 0.015 && name, width > 0.12 && span("size", bytes(size)));
    Object.assign(frame, { tabIndex: id === zoom ? 0 : -1, role: "button", title: `${name}\n${bytes(size)} ${warning}`.trim() });
    Object.assign(frame.style, { top: `${depth * FRAME_HEIGHT}px`, left: `${100 * left}%`, width: `${100 * width}%` });
    frame.onclick = exit ?? (() => state.set({ [zoomName]: id ? String(id) : "", ...(key && (id ? targetOf({ key, dump: number }) : { select: "" })) }));
    frame.onfocus = frame.onmouseenter = () => describe(id);
    frame.onkeydown = (event) => move(event, id);
    frames.set(id, graph.appendChild(placed(`${zoomName} ${id}`, frame)));
    levels = Math.max(levels, depth + 1);
  }

  /** @param {number} id @param {number} depth @param {number} left */
  function placeBelow(id, depth, left) {
    for (const child of children[id]) {
      const width = branches[child][3] / (branches[zoom][3] || 1);
      if (width < 0.001) break;
      place(child, depth, left, width);
      placeBelow(child, depth + 1, left);
      left += width;
    }
  }

  /** @param {KeyboardEvent} event @param {number} id */
  function move(event, id) {
    const [parent, siblings] = [branches[id][2], id ? children[branches[id][2]] : []];
    /** @type {Record<string, number | undefined>} */
    const targets = {
      ArrowUp: parent,
      ArrowDown: children[id].find((child) => frames.has(child)),
      ArrowLeft: siblings[siblings.indexOf(id) - 1],
      ArrowRight: siblings[siblings.indexOf(id) + 1],
    };
    if (event.key === "Enter") frames.get(id)?.click();
    if (!(event.key in targets)) return;
    event.preventDefault();
    frames.get(targets[event.key] ?? id)?.focus();
  }

  ancestry(zoom).forEach((id, depth) => place(id, depth, 0, 1));
  placeBelow(zoom, ancestry(zoom).length, 0);
  graph.style.height = `${levels * FRAME_HEIGHT}px`;
  describe(zoom);
  if (isSearch) {
    /** @param {number} id @returns {number} */
    const matched = (id) =>
      id && matches(branches[id][0]) ? branches[id][3] : children[id].reduce((sum, child) => sum + matched(child), 0);
    status.replaceChildren(span("facts", share(matched(0))), "match the search");
  }
  return box("", status, graph);
}
