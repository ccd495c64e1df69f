// Asks for a token when the server wants one.

import { call, token } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { refresh } from "./live.js";
import { Mistyped } from "./parse.js";
import { blank } from "./parts.js";

/** A token replaces the one in use only once the server has let it make `request`. */
function askForToken(text, request) {
  const input = h("input", { name: "token", type: "password", autocomplete: "off" });
  async function submit(form) {
    const bearer = form.token.trim();
    if (!/^[ -~]+$/.test(bearer)) throw new Mistyped({ token: "A token is letters, digits and signs of ASCII." });
    await call({ ...request, bearer }).catch((error) => {
      if (error.status === 401) throw new Mistyped({ token: "That token is wrong." });
      if (error.status === 403) throw new Mistyped({ token: `That token is not enough: ${error.message}.` });
      if (error.code === "unreachable") throw error;
    });
    token.set(bearer);
    refresh();
  }
  const fields = (faults) => field("Token", input, faults, "It is kept in this tab until you close it.");
  return ask({ title: "Enter a token", text, fields, confirm: "Use token", submit });
}

/** Makes a change or its dry run, asking for another token if the one in use may not. */
export async function asOperator(request) {
  try {
    return await call(request);
  } catch (error) {
    if (!error.wantsToken) throw error;
    const text = `This needs a token that may make changes. ${token.get() ? "The one in use may not." : ""}`;
    if (!(await askForToken(text, { ...request, query: { dry_run: true } }))) throw error;
    return call(request);
  }
}

/** `path` is what the page may not read. */
export function lockedView(refusal, path) {
  const onclick = () => askForToken("A viewer's or client's token lets you look.", { method: "GET", path });
  return blank(token.get() ? "Your token does not open this page" : "This server needs a token",
    h("p", null, token.get()
      ? sentence(refusal.message)
      : "Use your own from ADPICK_TOKENS_FILE, or the value of ADPICK_CLIENT_TOKEN or ADPICK_ADMIN_TOKEN."),
    h("button.primary", { onclick }, "Enter a token"));
}
