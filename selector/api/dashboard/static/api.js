// Calls to the server, and the token that goes with them. The token lasts as long as the tab.

const TIMEOUT_MS = 20_000;
const TOKEN = "adpick-token";

export class Refusal extends Error {
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code });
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

export const get = (path) => call("GET", path);

/** With a `revision`, a change is made only if the experiment is still at it. */
export async function call(method, path, body, revision) {
  const headers = {};
  if (token.get()) headers.authorization = `Bearer ${token.get()}`;
  if (body) headers["content-type"] = "application/json";
  if (revision != null) headers["if-match"] = `"${revision}"`;
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  let reply, content;
  try {
    reply = await fetch(`v1/${path}`, { method, headers, signal, body: JSON.stringify(body) });
    content = await reply.json();
  } catch {
    throw unreachable();
  }
  if (reply.ok) return content;
  throw content.error?.message ? new Refusal(reply.status, content.error) : unreachable();
}

const unreachable = () =>
  new Refusal(0, { code: "unreachable", message: "The server does not answer." });
