// Calls to the server, and the token that goes with them. The token lasts as long as the tab.

const TIMEOUT_MS = 20_000;
const TOKEN = "adpick-token";

export class Refusal extends Error {
  /** `fields` has what is wrong with each field of the body, by its path. */
  constructor(status, { code, message, fields }) {
    super(message);
    Object.assign(this, { status, code, fields });
  }

  get wantsToken() {
    return this.status === 401 || this.status === 403;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

export const experimentPath = (name) => `experiments/${encodeURIComponent(name)}`;

/** A query string of the parameters that have a value. An array repeats its name. */
export function queryOf(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  return String(new URLSearchParams(pairs.filter(([, value]) => value)));
}

export const get = (path, query) => call({ method: "GET", path, query });

/** With a `revision`, a change is made only if the experiment is still at it. */
export async function call({ method = "POST", path, query = {}, body, revision, bearer = token.get() }) {
  const headers = {};
  if (bearer) headers.authorization = `Bearer ${bearer}`;
  if (body) headers["content-type"] = "application/json";
  if (revision != null) headers["if-match"] = `"${revision}"`;
  const url = [`v1/${path}`, queryOf(query)].filter(Boolean).join("?");
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  let reply, content;
  try {
    reply = await fetch(url, { method, headers, signal, cache: "no-store", body: JSON.stringify(body) });
    content = await reply.json();
  } catch {
    throw unreachable();
  }
  if (reply.ok) return content;
  throw content.error?.message ? new Refusal(reply.status, content.error) : unreachable();
}

export const unreachable = () =>
  new Refusal(0, { code: "unreachable", message: "The server does not answer." });
