// What each tab shows, apart from the dominator tree and the query.

/** The rows of each card of the overview. */
const CARD_ROWS = 5;

/** `row` as a link that makes these `changes`, or else as plain text. @param {string} className @param {Row} row @param {Changes} [changes] */
const clickable = (className, row, changes) =>
  changes ? Object.assign(placed(`${className} ${row.name}`, link(changes, row.name)), { className }) : box(className, row.name);

/** The sentence of `row`, which makes these `changes`, and the lines of its evidence. @param {Row} row @param {Changes} [changes] */
function statement(row, changes = targetOf(row)) {
  const lines = (row.evidence ?? []).map((line) => clickable(line.key?.startsWith("i") ? "example" : "", line, targetOf(line)));
  return box("statement", clickable("finding", row, changes), lines.length > 0 && box("evidence", ...lines));
}

/** @param {Row[]} rows */
const findings = (rows) => box("findings", ...rows.map((row) => statement(row)));

/** @param {List} notes @param {string} kind */
function notesOf(notes, kind) {
  const rows = notes.rows.filter((note) => note.kind === kind);
  return rows.map((note) => box(kind === "Warning" ? "finding warning" : "hint", `${kind}: ${note.name}`));
}

/** The warnings and the findings, each of which leads to its objects in the flamegraph of its process. @param {Report} report */
function answerOf(report) {
  const finding = (/** @type {Row} */ row) => statement(row, row.zoom ? { ...toTab("flame"), zoom: row.zoom, ...targetOf(row) } : undefined);
  const rows = report.findings.length ? report.findings.map(finding) : [box("hint", "Nothing stands out.")];
  return box("findings", ...notesOf(report.notes, "Warning"), ...rows);
}

async function enterHeap() {
  await state.set({ zoom: "", ...(drawn.tab !== "processes" && { select: "b0" }) });
  elementAt("zoom 0")?.focus({ preventScroll: true });
  elementAt("zoom 0")?.closest("section")?.scrollIntoView({ block: "nearest" });
}

/** Where a frame of the resident map leads, by the names from its top down. @param {string[]} names */
function exitOfMap([, heading, kind]) {
  if (heading === "heap") return enterHeap;
  return ["free, but pinned", "free, and can be returned"].includes(kind) && dump.pins.total ? () => state.set(toTab("waste")) : undefined;
}

/** A name without its modules, and a path without its middle. @param {string} name */
function brief(name) {
  const items = name.split(" → ");
  if (items.length > 3) items.splice(1, items.length - 2, "…");
  return [withoutModules(items[0]), ...items.slice(1)].join(" → ");
}

/** The first rows of a tab's table. @param {string} title @param {string} tab @param {List} list @param {(row: Row) => Partial<Row>} remark */
function card(title, tab, list, remark) {
  const lines = list.rows.slice(0, CARD_ROWS).map((row) => listLine({ ...row, name: brief(row.name), ...remark(row) }));
  return list.total > 0 && section("", link(toTab(tab), title, span("size", count(list.total))), ...lines);
}

function overviewTab() {
  const cards = [
    card("Types", "types", dump.types, (row) => ({ note: `× ${count(row.count ?? 0)}`, mark: row.kind?.match(/(partly )?inferred/)?.[0] })),
    card("Roots", "roots", dump.roots, (row) => ({ note: row.origin })),
    card("Waste", "waste", dump.waste, (row) => ({ note: "", mark: row.kind })),
    card("What pins free memory", "waste", dump.pins, (row) => ({ note: `× ${count(row.count ?? 0)}` })),
    card("Made in", "sites", dump.sites, ({ name }) => ({ name })),
  ];
  return box(
    "",
    answerOf(dump),
    dump.resident && section("picture resident", "Resident memory", flamegraph(dump.resident, { zoomName: "map", wholeName: "resident memory", leadsTo: exitOfMap })),
    section("picture heap", "The heap, by what holds it", flamegraph(dump.picture)),
    box("cards", ...cards),
    ...notesOf(dump.notes, "Note"),
  );
}

/** @param {Service} service */
function processesTab(service) {
  const processes = table("processes", service.processes, [
    { field: "proportional", title: "PSS", format: bytes },
    { field: "resident", title: "Resident", format: bytes },
    { field: "retained", title: "Objects", format: bytes },
    { field: "name", title: "Process" },
    { field: "note", title: "What stands out" },
  ]);
  /** @type {FlameOptions} */
  const mapOptions = { zoomName: "map", wholeName: "resident memory", leadsTo: ([, heading]) => (heading === "heap" ? enterHeap : undefined) };
  return box(
    "",
    answerOf(service),
    processes,
    service.resident && section("picture resident", "Resident memory of all", flamegraph(service.resident, mapOptions)),
    section("picture heap", "Their heaps, by what holds them", flamegraph(service.picture, { wholeName: "their heaps" })),
    ...notesOf(service.notes, "Note"),
  );
}

const typesTab = () =>
  table("types", dump.types, [
    { field: "retained", title: "Retained", format: bytes },
    { field: "shallow", title: "Shallow", format: bytes },
    { field: "count", title: "Count", format: count },
    { field: "name", title: "Type" },
    { field: "origin", title: "Origin" },
    { field: "kind", title: "Certainty" },
  ]);

const rootsTab = () =>
  table("roots", dump.roots, [
    { field: "retained", title: "Retained", format: bytes },
    { field: "reachable", title: "Reachable", format: bytes },
    { field: "name", title: "Root" },
    { field: "note", title: "What it is" },
    { field: "location", title: "Where" },
    { field: "origin", title: "Origin" },
  ]);

/** The table that has the largest row comes first. */
function wasteTab() {
  /** @type {["pins" | "waste" | "untouched", string, string, string][]} */
  const all = [
    ["waste", "Waste by field", "Saving", "Kind"],
    ["pins", "What pins free memory", "Pinned", "Allocator"],
    ["untouched", "Allocated, but not resident", "Untouched", ""],
  ];
  // What is not resident costs nothing, however much it is.
  const weight = (/** @type {(typeof all)[0]} */ [name]) => (name === "untouched" ? 0 : (dump[name].rows[0]?.retained ?? 0));
  const present = all.filter(([name]) => dump[name].total > 0).sort((one, other) => weight(other) - weight(one));
  const parts = present.map(([name, title, size, kind]) => {
    /** @type {Column[]} */
    const columns = [
      { field: "retained", title: size, format: bytes },
      { field: "count", title: "Objects", format: count },
      { field: "name", title: "Path" },
      { field: "note", title: "Type" },
      { field: "kind", title: kind },
    ];
    return section("", title, table(name, dump[name], columns, present.length > 1 ? SHORT_TABLE_ROWS : TABLE_ROWS));
  });
  return box("", ...parts, !parts.length && box("hint", "No waste was found, and nothing pins free memory."));
}

/** @param {Branch[]} stacks */
function sitesTab(stacks) {
  const sites = table("sites", dump.sites, [
    { field: "retained", title: "About", format: bytes },
    { field: "samples", title: "Samples", format: count },
    { field: "name", title: "Made in" },
    { field: "location", title: "Held at" },
  ]);
  return box("", sites, section("picture", "The heap, by the stack that allocated it", flamegraph(stacks)));
}

/** @param {Diff} diff */
function diffTab(diff) {
  /** @param {string} name @param {List} list @param {string} title */
  function changes(name, list, title) {
    /** @type {Column[]} */
    const columns = [
      { field: "change", title: "Change", format: signed(bytes) },
      { field: "old", title: "Old", format: bytes },
      { field: "new", title: "New", format: bytes },
      { field: "objects", title: "Objects", format: signed(count) },
      { field: "samples", title: "Samples", format: count },
      { field: "name", title },
    ];
    return table(name, list, columns, 2 * SHORT_TABLE_ROWS);
  }
  const lists = { Path: diff.paths, Root: diff.roots, Type: diff.types };
  const [title, list] = Object.entries(lists).find(([title]) => title === state.get("by")) ?? ["Path", diff.paths];
  /** @param {string} by */
  const choice = (by) => Object.assign(placed(`by ${by}`, link({ by }, `By ${by.toLowerCase()}`)), { ariaCurrent: String(by === title) });
  const inHeap = () => [
    flamegraph(diff.picture, { isDiff: true, wholeName: "all changes" }),
    make("nav", {}, ...Object.keys(lists).map(choice)),
    changes("changes", list, title),
  ];
  const hasChanged = Object.values(lists).some(({ total }) => total > 0);
  const parts = [
    section("", "The heap", ...(hasChanged ? inHeap() : [box("hint", "It has not changed.")])),
    diff.resident.total > 0 && section("", "Resident memory", changes("parts", diff.resident, "Kind")),
  ];
  return box(
    "",
    box("hint", diff.headline),
    findings(diff.sentences),
    ...notesOf(diff.notes, "Note"),
    ...(diff.sentences[0]?.frames || !hasChanged ? parts.reverse() : parts),
    diff.sites.total > 0 && section("", "More made in", changes("makers", diff.sites, "Site")),
  );
}

/** @param {Timeline} timeline */
function timelineTab({ headline, sentences, chart, bands }) {
  const svg = new DOMParser().parseFromString(chart, "image/svg+xml").documentElement;
  // Each of these groups has a band, and its line of the legend.
  /** @type {NodeListOf<HTMLElement>} */ (svg.querySelectorAll("g > g")).forEach((group, index) => {
    const target = targetOf(bands[index]);
    if (!target) return;
    const attributes = { class: isSelected(bands[index]) ? "band selected" : "band", role: "link", tabindex: "0", "data-place": `band ${index}` };
    Object.entries(attributes).forEach(([name, value]) => group.setAttribute(name, value));
    group.addEventListener("click", () => state.set(target));
    group.addEventListener("keydown", (event) => event.key === "Enter" && state.set(target));
  });
  return box("timeline", box("hint", headline), findings(sentences), svg);
}

/** The tabs that there are for the dump that is being explored. @returns {Tab[]} */
function availableTabs() {
  const [{ service, diff, timeline }, { stacks }] = [data, dump];
  return [
    service && { id: "processes", title: "Processes", isOfAll: true, draw: () => processesTab(service) },
    { id: "flame", title: "Overview", draw: overviewTab },
    { id: "tree", title: "Dominators", draw: dominatorTree },
    { id: "types", title: "Types", draw: typesTab },
    { id: "roots", title: "Roots", draw: rootsTab },
    { id: "waste", title: "Waste", draw: wasteTab },
    stacks && { id: "sites", title: "Sites", draw: () => sitesTab(stacks) },
    diff && { id: "diff", title: "Diff", isOfAll: true, draw: () => diffTab(diff) },
    timeline && { id: "timeline", title: "Timeline", isOfAll: true, draw: () => timelineTab(timeline) },
    data.schema && { id: "query", title: "Query", draw: queryTab },
  ].filter((tab) => tab !== undefined && tab !== null);
}
