// Requests to the server. The token comes in the link's fragment, which no browser sends anywhere.

const fragment = new URLSearchParams(location.hash.slice(1));
if (fragment.has("token")) {
  sessionStorage.setItem("token", fragment.get("token"));
  fragment.delete("token"); // a shared screen must not show it
  history.replaceState(null, "", `#${fragment}`);
}

const NO_ANSWER =
  "The server did not answer, so this may or may not have been done. The page shows which once it is connected.";

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** With a `body`, which is an object or a file, it is a POST. Throws a `Refusal` with the server's message. */
export async function request(path, body, signal) {
  const isFile = body instanceof Blob;
  const headers = {
    Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}`,
    "Controlbo-Operator": encodeURIComponent(document.getElementById("operator").value.replace(/\p{Surrogate}/gu, "")),
    "Content-Type": isFile ? "application/octet-stream" : "application/json",
  };
  const options = body ? { method: "POST", body: isFile ? body : JSON.stringify(body) } : {};
  const response = await fetch(`api/${path}`, { headers, signal, ...options }).catch(() => {
    throw new Refusal(body ? NO_ANSWER : "The server did not answer.");
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  throw new Refusal(said.detail ?? `The server answered with status ${response.status}.`, response.status);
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
