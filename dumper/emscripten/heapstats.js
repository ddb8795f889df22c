// Module.heapstats: hooks, totals and dumps. It is a --pre-js, so it sees the runtime's variables. All that it keeps is
// on JavaScript's side. docs/emscripten.md specifies the dump. Quoted names survive --closure.
/* global Module, wasmMemory, wasmBinaryFile, abort:writable, process, require */
/* exported heapstatsRuntime */

var heapstatsRuntime = (function () {
  const PAGE = 4096;
  const MAGIC = "\x89HEAPWASM\r\n\x1a";
  const VERSION = 1;
  // A browser refuses arrays of 2 GiB, and the dump comes when memory is short.
  const LARGEST_PLAIN_COPY = 1 << 30;
  // In the table of sizes: the size follows, in four entries.
  const LARGE = 255;

  /** @type {Heapstats} */
  const api = (Module["heapstats"] = Module["heapstats"] || {});
  const totals = { liveBytes: 0, liveBlocks: 0, peakBytes: 0, allocatedBytes: 0, allocations: 0, frees: 0, failures: 0 };
  /** One byte for each 8 of memory, in pieces: 0, or 1 more than the size of the block that starts there.
   * @type {Uint8Array[]} */
  const sizes = [];
  let inHook = false;
  let dumpsWritten = 0;

  /** @param {number} index */
  function entry(index) {
    const piece = sizes[index >>> 16];
    return piece ? piece[index & 0xffff] : 0;
  }

  /** @param {number} index @param {number} value */
  function setEntry(index, value) {
    (sizes[index >>> 16] || (sizes[index >>> 16] = new Uint8Array(1 << 16)))[index & 0xffff] = value;
  }

  /** -1 if no block starts there. @param {number} index */
  function sizeAt(index) {
    if (entry(index) < LARGE) return entry(index) - 1;
    return (entry(index + 1) | (entry(index + 2) << 8) | (entry(index + 3) << 16) | (entry(index + 4) << 24)) >>> 0;
  }

  /** -1 removes the block. @param {number} index @param {number} size */
  function setSize(index, size) {
    const isLarge = size >= LARGE - 1;
    if (isLarge || entry(index) === LARGE) {
      for (let byte = 0; byte < 4; byte++) setEntry(index + 1 + byte, isLarge ? size >>> (8 * byte) : 0);
    }
    setEntry(index, isLarge ? LARGE : size + 1);
  }

  /** @param {(address: number, size: number) => void} visit */
  function eachBlock(visit) {
    for (let index = 0; index < sizes.length << 16; index++) {
      if (!sizes[index >>> 16]) index |= 0xffff;
      if (entry(index) === 0) continue;
      visit(index * 8, sizeAt(index));
      if (entry(index) === LARGE) index += 4;
    }
  }

  /** A hook may call into the module, and may throw; malloc must come to no harm.
   * @param {"onMalloc" | "onFree"} name @param {number} address @param {number} size */
  function callHook(name, address, size) {
    const hook = api[name];
    if (!hook || inHook) return;
    inHook = true;
    try {
      hook(address, size);
    } catch (error) {
      api[name] = null;
      console.error("heapstats: " + name + " threw, and is removed:", error);
    }
    inHook = false;
  }

  /** @param {number} address @param {number} size */
  function allocated(address, size) {
    if (address === 0) {
      if (size > 0) ranOut();
      return;
    }
    setSize(address >>> 3, size);
    totals.liveBlocks++;
    totals.allocations++;
    totals.allocatedBytes += size;
    totals.liveBytes += size;
    totals.peakBytes = Math.max(totals.peakBytes, totals.liveBytes);
    callHook("onMalloc", address, size);
  }

  /** @param {number} address */
  function freed(address) {
    const size = sizeAt(address >>> 3);
    if (size < 0) return;
    setSize(address >>> 3, -1);
    totals.liveBlocks--;
    totals.frees++;
    totals.liveBytes -= size;
    callHook("onFree", address, size);
  }

  /** The failed request, the stack's end, pointer and start, and the heap's start. */
  function state() {
    try {
      return [0, 1, 2, 3, 4].map((index) => Module["_heapstats_state"](index) >>> 0);
      // eslint-disable-next-line no-unused-vars -- older linkers' parsers need the name
    } catch (afterExit) {
      return [0, 0, 0, 0, 0];
    }
  }

  /** The offsets in the module of the calls in progress. */
  function calls() {
    const limit = Error["stackTraceLimit"];
    Error["stackTraceLimit"] = 10000;
    const frames = String(new Error().stack).match(/wasm-function\[\d+\]:0x[0-9a-f]+/g) || [];
    Error["stackTraceLimit"] = limit;
    return frames.map((frame) => Number(frame.split(":")[1]));
  }

  /** Whether a page lies in one block, or in none, and has no word that points near the start of one.
   * @param {Uint32Array} words @param {number} page */
  function saysNothing(words, page) {
    for (let index = (page * PAGE) / 8; index < ((page + 1) * PAGE) / 8 + 2; index++) if (entry(index)) return false;
    for (let at = (page * PAGE) / 4; at < ((page + 1) * PAGE) / 4; at++) {
      const index = words[at] >>> 3;
      if (words[at] > 16 && words[at] % 4 === 0 && (entry(index) || entry(index - 1) || entry(index - 2))) return false;
    }
    return true;
  }

  /** The first page and the length of each run to copy, which are at most `room` pages; and how many more there are.
   * @param {ArrayBufferLike} memory @param {number} heapStart @param {number} room */
  function choosePages(memory, heapStart, room) {
    const words = new Uint32Array(memory);
    /** @type {number[]} */
    const runs = [];
    let count = 0;
    for (let page = 0; page < memory.byteLength / PAGE; page++) {
      const isDropped = memory.byteLength > LARGEST_PLAIN_COPY && page * PAGE > heapStart && saysNothing(words, page);
      if (isDropped || ++count > room) continue;
      if (runs[runs.length - 2] + runs[runs.length - 1] === page) runs[runs.length - 1]++;
      else runs.push(page, 1);
    }
    return { runs, kept: Math.min(count, room), lost: Math.max(count - room, 0) };
  }

  function inNode() {
    return typeof process === "object" && Boolean(process["versions"] && process["versions"]["node"]);
  }

  /** @param {number} room in pages */
  function dumpWithin(room) {
    // The buffer is a new one after each growth.
    const memory = wasmMemory.buffer;
    const [failed, ...layout] = state();
    const { runs, kept, lost } = choosePages(memory, layout[3], room);
    const name = /^data:/.test(wasmBinaryFile) ? "" : String(wasmBinaryFile || "");
    // Each thread has a table of its own, and none of them is right.
    const isShared = !(memory instanceof ArrayBuffer);
    const now = Date.now();
    const head = [VERSION, inNode() ? process["pid"] : 0, now % 2 ** 32, Math.floor(now / 2 ** 32), failed, lost, ...layout];
    for (const list of [name.split("").map((unit) => unit.charCodeAt(0)), calls()]) head.push(list.length, ...list);
    const blocks = isShared ? 0 : totals.liveBlocks;
    const bytes = new Uint8Array(MAGIC.length + 4 * (head.length + 3 + 2 * blocks + runs.length) + kept * PAGE);
    const view = new DataView(bytes.buffer);
    let at = 0;
    while (at < MAGIC.length) bytes[at] = MAGIC.charCodeAt(at++);
    /** @param {number} number */
    const put = (number) => view.setUint32((at += 4) - 4, number, true);
    head.concat(blocks).forEach(put);
    if (!isShared) eachBlock((address, size) => [address, size].forEach(put));
    [memory.byteLength / PAGE, runs.length / 2].concat(runs).forEach(put);
    for (let run = 0; run < runs.length; at += runs[run + 1] * PAGE, run += 2) {
      bytes.set(new Uint8Array(memory, runs[run] * PAGE, runs[run + 1] * PAGE), at);
    }
    return bytes;
  }

  function dump() {
    for (let room = wasmMemory.buffer.byteLength / PAGE; ; room = Math.floor(room * 0.75)) {
      try {
        return dumpWithin(room);
      } catch (error) {
        if (!(error instanceof RangeError) || room === 0) throw error;
      }
    }
  }

  /** A dump appears whole or not at all, and replaces nothing. @param {Uint8Array} bytes */
  function save(bytes) {
    const files = process["getBuiltinModule"] ? process["getBuiltinModule"]("fs") : require("fs");
    const folder = process["env"]["HEAPSTATS_DIR"] || ".";
    const temporary = folder + "/.heapstats." + process["pid"] + ".tmp";
    let path;
    do path = folder + "/heap.dump." + process["pid"] + "." + ++dumpsWritten;
    while (files["existsSync"](path));
    const file = files["openSync"](temporary, "wx", 0o600);
    try {
      for (let at = 0; at < bytes.length; ) at += files["writeSync"](file, bytes.subarray(at, at + (1 << 30)));
      files["renameSync"](temporary, path);
    } finally {
      files["closeSync"](file);
      if (files["existsSync"](temporary)) files["unlinkSync"](temporary);
    }
    return path;
  }

  function ranOut() {
    totals.failures++;
    if (api["dumpOnFailure"] === false) return;
    api["dumpOnFailure"] = false;
    try {
      const bytes = dump();
      if (api["onDump"]) api["onDump"](bytes);
      else if (inNode()) console.error("heapstats: out of memory; wrote " + save(bytes));
      else {
        api["lastDump"] = bytes;
        console.error("heapstats: out of memory; the dump is in Module.heapstats.lastDump");
      }
    } catch (error) {
      console.error("heapstats: no dump:", error);
    }
  }

  // Not Module.onAbort, which is the user's.
  const runtimesAbort = abort;
  abort = function (what) {
    if (/OOM|Cannot enlarge memory/.test(String(what))) ranOut();
    return runtimesAbort(what);
  };

  api["dump"] = dump;
  /** @type {[string, () => number][]} */
  const counters = [
    ["liveBytes", () => totals.liveBytes],
    ["liveBlocks", () => totals.liveBlocks],
    ["peakBytes", () => totals.peakBytes],
    ["allocatedBytes", () => totals.allocatedBytes],
    ["allocations", () => totals.allocations],
    ["frees", () => totals.frees],
    ["failures", () => totals.failures],
  ];
  counters.forEach(([name, get]) => Object.defineProperty(api, name, { get, enumerable: true, configurable: true }));
  return { allocated, freed };
})();
