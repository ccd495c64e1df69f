// Asks for a token when the server wants one.

import { call, token } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { redraw, refresh } from "./live.js";
import { blank } from "./parts.js";

function askForToken(text) {
  const input = h("input", {
    name: "token", type: "password", required: true, autocomplete: "off", pattern: "[ -~]+",
  });
  return ask({
    title: "Enter a token",
    text,
    fields: field("Token", input, "It is kept in this tab until you close it."),
    confirm: "Use token",
    submit: (form) => {
      token.set(form.token.trim());
      refresh();
    },
  });
}

/** Makes a change, asking for the admin token as often as it is refused. */
export async function asAdmin(...request) {
  for (;;) {
    try {
      return await call(...request);
    } catch (error) {
      if (!error.wantsToken) throw error;
      const refused = token.get() ? "The token you gave does not allow changes. " : "";
      if (!(await askForToken(`${refused}This needs the admin token.`))) throw error;
    } finally {
      refresh();
    }
  }
}

export function lockedView() {
  const onclick = () => askForToken("The client token lets you look. The admin token also allows changes.");
  return blank(token.get() ? "That token was refused" : "This server needs a token",
    h("p", null, "Use the value of ADPICK_CLIENT_TOKEN or ADPICK_ADMIN_TOKEN."),
    h("button.primary", { onclick }, "Enter a token"));
}

export function forgetButton() {
  const onclick = () => {
    token.forget();
    redraw();
    refresh();
  };
  return token.get() ? h("button.quiet", { onclick }, "Forget token") : null;
}
