// What Emscripten's runtime and the host provide to heapstats.js.

type Hook = ((address: number, size: number) => void) | null;

interface Heapstats {
  onMalloc?: Hook;
  onFree?: Hook;
  onDump?: (bytes: Uint8Array) => void;
  dumpOnFailure?: boolean;
  lastDump?: Uint8Array;
  dump?: () => Uint8Array;
}

declare module "fs" {
  function existsSync(path: string): boolean;
  function openSync(path: string, flags: string, mode: number): number;
  function writeSync(file: number, bytes: Uint8Array): number;
  function closeSync(file: number): void;
  function renameSync(from: string, to: string): void;
  function unlinkSync(path: string): void;
}

type Files = typeof import("fs");

interface ErrorConstructor {
  stackTraceLimit?: number;
}

declare const Module: { heapstats?: Heapstats; _heapstats_state(index: number): number };
declare const wasmMemory: WebAssembly.Memory;
declare const wasmBinaryFile: string;
declare let abort: (what: unknown) => never;
declare const require: (name: "fs") => Files;
declare const process: {
  pid: number;
  versions?: { node?: string };
  env: Record<string, string | undefined>;
  getBuiltinModule?: (name: "fs") => Files;
};
