// Where answers come from: the server, or the page itself.

/** The rows of each list in one of the server's answers. */
const PAGE_ROWS = 100;
const NOT_CARRIED = "This page carries only the largest objects. `heapstats view` on the dump has them all.";
const isServed = Boolean(data.schema);

/** A request that has failed for a reason that may pass. Any other error says that there is no such thing. */
class Failure extends Error {}

/** The dump that is being explored, and its number. */
let dump = data.dumps[data.last];
let dumpNumber = data.last;
/** Its answers so far, by route. @type {Map<string, Answer>} */
const answered = new Map();

/** @param {string} route @param {RequestInit} [options] */
async function request(route, options, number = dumpNumber) {
  /** @param {unknown} error @returns {never} */
  function unanswered(error) {
    if (options?.signal?.aborted) throw error;
    throw new Failure("`heapstats view` does not answer. If it has stopped, start it again, and open its new link.");
  }
  const response = await fetch(`${route}?dump=${number}`, options).catch(unanswered);
  if (!response.ok) throw new Failure(await response.text());
  const answer = await response.json().catch(unanswered);
  if (answer.error) throw new (answer.missing ? Error : Failure)(answer.error);
  return answer;
}

/** The number of the dump that the state names. */
const wantedDump = () => (state.get("dump") ? Number(state.get("dump")) : data.last);

/** Makes the dump that the state names the one that is explored. */
async function turnToDump() {
  const number = wantedDump();
  if (!data.dumps[number] && !isServed) throw new Error("This page carries only the largest processes. `heapstats view` has them all.");
  data.dumps[number] ??= await request("contents", {}, number);
  if (number === dumpNumber || number !== wantedDump()) return;
  [dump, dumpNumber] = [data.dumps[number], number];
  answered.clear();
}

/** The key of the object whose id is written as `text`: `0x1f40`, `@8000` or `8000`. @param {string} text */
const keyOfId = (text) => (/^(0x[0-9a-f]+|@?\d+)$/i.test(text) ? `i${BigInt(text.replace("@", ""))}` : undefined);

/** @param {string} key @param {number} from The first row of each list. @returns {Promise<Answer>} */
async function ask(key, from = 0) {
  const { answers } = dump;
  if (answers) {
    const answer = Object.hasOwn(answers, key) ? answers[key] : Object.values(answers).find(({ row }) => keyOfId(row.id ?? "") === key);
    if (from || !answer) throw new Error(NOT_CARRIED);
    return answer;
  }
  const [route, number] = [`about/${encodeURIComponent(key)}/${from}`, dumpNumber];
  const answer = answered.get(route) ?? (await request(route));
  if (number === dumpNumber) answered.set(route, answer);
  return answer;
}

/** Like `ask`, but without an error if the dump has no such thing. @param {string} key */
const lookUp = (key) => ask(key).catch((error) => (error instanceof Failure ? Promise.reject(error) : undefined));
