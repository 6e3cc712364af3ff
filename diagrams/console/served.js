// The console as a page of its own. Its address keeps the view, so Back and links work.
import { Lost } from "./connection.js";
import { mountConsole } from "./console.js";

const READ_TIMEOUT_MS = 30_000;

async function ask(request, isAction) {
  let response, reply;
  try {
    response = await fetch("console", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(request),
      signal: isAction ? null : AbortSignal.timeout(READ_TIMEOUT_MS),
    });
    if (response.ok) reply = await response.json();
  } catch {
    throw new Lost();
  }
  if ([401, 403].includes(response.status)) throw new Lost("The server no longer lets you in. Sign in again, or open the address that it printed.");
  if (response.status >= 500) throw new Lost();
  return reply ?? { error: `The server refused this, with status ${response.status}.` };
}

const address = {
  read: () => Object.fromEntries(new URLSearchParams(location.hash.slice(1))),
  href: (view) => `#${new URLSearchParams(view)}`,
  write: (view) => history.pushState(null, "", address.href(view)),
};

const page = mountConsole(document.getElementById("console"), {
  ask,
  address,
  silence: "The server does not answer. What you see may be out of date. Trying again…",
  onTitle: (title) => (document.title = title),
});
addEventListener("popstate", page.readAddress);
