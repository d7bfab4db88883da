// Requests to the server. The token comes in the link's fragment, which no browser sends anywhere.

const fragment = new URLSearchParams(location.hash.slice(1));
if (fragment.has("token")) {
  sessionStorage.setItem("token", fragment.get("token"));
  fragment.delete("token"); // a shared screen must not show it
  history.replaceState(null, "", `#${fragment}`);
}

const NO_ANSWER =
  "The server did not answer, so it is unknown whether this was done. The page shows which once it is connected.";

const PROXY_CAUSES = {
  413: "a proxy takes no file of this size",
  502: "a proxy cannot reach the server",
  504: "a proxy gave up waiting",
};

// A browser has six connections to a server for all its windows, and requests that wait for a fit can take them all.
// It keeps six others for requests without cookies. Those serve the urgent requests: the state, and the run's orders.
let urgentCredentials = "omit";

export class Refusal extends Error {
  /** It is `unanswered` if the server's own answer did not come, so that a write may have been done. */
  constructor(message, status, unanswered = false, facts = {}) {
    super(message);
    this.status = status;
    this.unanswered = unanswered;
    this.facts = facts; // what else the answer holds
  }
}

/** With a `body`, which is an object or a file, it is a POST. Throws a `Refusal` with the server's message. */
export async function request(path, body, { urgent = false, signal } = {}) {
  const isFile = body instanceof Blob;
  const headers = {
    Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}`,
    "Controlbo-Operator": encodeURIComponent(document.getElementById("operator").value.replace(/\p{Surrogate}/gu, "")),
    "Content-Type": isFile ? "application/octet-stream" : "application/json",
  };
  const credentials = urgent ? urgentCredentials : "same-origin";
  // Without "no-store", a request may wait for another window's answer to the same address.
  const options = { headers, signal, credentials, cache: "no-store", redirect: "manual" };
  if (body) Object.assign(options, { method: "POST", body: isFile ? body : JSON.stringify(body) });
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Refusal(body ? NO_ANSWER : "The server did not answer.", undefined, true);
  });
  if (response.ok) return response;
  if (credentials === "omit" && !body && response.status < 500) {
    urgentCredentials = "same-origin"; // a proxy may want its cookie, or a client certificate
    return request(path, body, { urgent, signal });
  }
  const { detail, ...facts } = await response.json().catch(() => ({}));
  if (detail) throw new Refusal(detail, response.status, false, facts);
  const unanswered = response.status >= 500; // a proxy gave up, or the server's work broke off
  const cause = PROXY_CAUSES[response.status];
  const message = `The request ended with status ${response.status}${cause ? `: ${cause}` : ""}.`;
  throw new Refusal(body && unanswered ? `${message} ${NO_ANSWER}` : message, response.status, unanswered);
}

export const warningsOf = (response) => JSON.parse(response.headers.get("Controlbo-Warnings") ?? "[]");

export async function get(path) {
  return (await request(path)).json();
}

/** Leaves out what is empty. */
export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));

export async function save(response) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = response.headers.get("Content-Disposition").split('"')[1];
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Runs `work` once at a time. A call that comes meanwhile runs it once more, so the last answer is never stale. */
export function latest(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work(() => again);
      }
    } finally {
      running = false;
    }
  };
}
