// A flamegraph that hangs from its top. Only frames wide enough to see are elements.

const FRAME_HEIGHT = 24;
/** The style of each kind of branch. The last is the half of a diff that has what was freed. */
const KINDS = ["holder", "step", "type", "leak", "holder"];
const FREED = 4;

/** The branch at a path as suspects write it, without the types after steps. @param {string} path */
function branchAt(path) {
  const texts = [""];
  for (const [name, , parent] of data.picture.slice(1)) {
    const isNamed = KINDS[data.picture[parent][1]] !== "step";
    texts.push(isNamed ? (parent ? `${texts[parent]} → ${name}` : name) : texts[parent]);
  }
  return Math.max(0, texts.indexOf(path));
}

/** @param {Branch[]} branches @param {boolean} isDiff */
function flamegraph(branches, isDiff) {
  /** @type {number[][]} */
  const children = branches.map(() => []);
  branches.forEach(([, , parent], id) => id && children[parent].push(id));
  children.forEach((ids) => ids.sort((a, b) => branches[b][3] - branches[a][3]));
  /** @param {number} id @returns {number[]} */
  const ancestry = (id) => (id ? [...ancestry(branches[id][2]), id] : [0]);
  const zoom = branches[Number(state.get("zoom"))] ? Number(state.get("zoom")) : 0;
  const [whole, isSearch, matches] = [branches[0][3], Boolean(state.get("search")), searchTest()];
  const [graph, status] = [box("flame"), box("status")];
  /** @type {Map<number, HTMLElement>} */
  const frames = new Map();

  /** @param {number} id */
  function describe(id) {
    const [name, kind, , size, objects] = branches[id];
    const row = isDiff ? undefined : [data.roots, undefined, data.types, data.roots][kind]?.rows.find((row) => row.name === name);
    const facts = `${bytes(size)} (${percent(size, whole)})${objects ? `, ${count(objects)} here` : ""}`;
    status.replaceChildren(span("facts", facts), row?.key ? link({ select: row.key }, name) : span("name", name));
  }

  /** @param {number} id @param {number} depth @param {number} left @param {number} width */
  function place(id, depth, left, width) {
    const [name, kind, , size] = branches[id];
    const half = isDiff && id ? (branches[ancestry(id)[1]][1] === FREED ? "freed" : "grew") : "";
    const role = id ? KINDS[kind] : "step";
    const found = isSearch ? (id && matches(name) ? "found" : "dim") : "";
    const frame = box(`frame ${role} ${half} ${found}`, width > 0.015 && name, width > 0.12 && span("size", bytes(size)));
    Object.assign(frame, { tabIndex: id === zoom ? 0 : -1, role: "button", title: `${name}\n${bytes(size)}` });
    Object.assign(frame.style, { top: `${depth * FRAME_HEIGHT}px`, left: `${100 * left}%`, width: `${100 * width}%` });
    frame.onclick = () => state.set({ zoom: id ? String(id) : "" });
    frame.onfocus = frame.onmouseenter = () => describe(id);
    frame.onkeydown = (event) => move(event, id);
    frames.set(id, graph.appendChild(frame));
    graph.style.height = `${Math.max(parseInt(graph.style.height) || 0, (depth + 1) * FRAME_HEIGHT)}px`;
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
    const [parent, siblings] = [branches[id][2], children[branches[id][2]]];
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
  describe(zoom);
  if (isSearch) {
    /** @param {number} id @returns {number} */
    const matched = (id) =>
      id && matches(branches[id][0]) ? branches[id][3] : children[id].reduce((sum, child) => sum + matched(child), 0);
    status.replaceChildren(span("facts", `${bytes(matched(0))} (${percent(matched(0), whole)})`), "match the search");
  }
  return box("", status, graph);
}
