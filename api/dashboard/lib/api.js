// The only module that talks to the server. In a report, the answers come from the file itself.

const PATIENCE_MS = 30_000;
const embedded = document.getElementById("snapshot");
const snapshot = embedded && JSON.parse(embedded.textContent);
let clockOffset = 0;

export const isReport = Boolean(snapshot);

/** Now on the server's clock, in milliseconds. */
export const serverNow = () => Date.now() + clockOffset;

export class ApiError extends Error {
  /** The status is 0 if there was no answer. */
  constructor(status, problem) {
    super(problem?.detail ?? (status ? `The server answered with status ${status}.` : "The server does not answer."));
    this.status = status;
    const faults = problem?.errors?.length ? problem.errors : [{ field: "", message: this.message }];
    this.faults = [...new Map(faults.map((fault) => [`${fault.field}: ${fault.message}`, fault])).values()];
    this.isOutage = [0, 502, 503, 504].includes(status);
  }
}

export const token = {
  get value() {
    return localStorage.getItem("cnntune.token");
  },
  keep: (secret) => localStorage.setItem("cnntune.token", secret),
  forget: () => localStorage.removeItem("cnntune.token"),
};

const authorization = () => (token.value ? { Authorization: `Bearer ${token.value}` } : {});
const address = (path, query) => `v1/${path}${query ? `?${new URLSearchParams(query)}` : ""}`;

async function request(path, query, options = {}) {
  const headers = { ...authorization(), ...options.headers };
  const response = await fetch(address(path, query), { ...options, headers }).catch(noAnswer);
  if (!response.ok) throw new ApiError(response.status, await response.json().catch(() => null));
  return response;
}

function noAnswer() {
  throw new ApiError(0);
}

async function contentOf(response) {
  // The header counts whole seconds, so a small difference says nothing.
  const offset = Date.parse(response.headers.get("Date")) - Date.now();
  clockOffset = Math.abs(offset) > 3000 ? offset : 0;
  return (response.headers.get("Content-Type")?.includes("json") ? response.json() : response.text()).catch(noAnswer);
}

export async function get(path, query) {
  if (!snapshot) return contentOf(await request(path, query, { signal: AbortSignal.timeout(PATIENCE_MS) }));
  if (path in snapshot) return snapshot[path];
  throw new ApiError(404, { detail: "This report does not hold that." });
}

/** A string is sent as YAML, and anything else as JSON. */
export async function post(path, content, { query, headers, method = "POST" } = {}) {
  const isText = typeof content === "string";
  const body = isText ? content : JSON.stringify(content);
  const type = { "Content-Type": isText ? "application/yaml" : "application/json" };
  return contentOf(await request(path, query, { method, body, headers: { ...type, ...headers } }));
}

export const remove = (path) => request(path, null, { method: "DELETE" });

/** Shows one of a data set's samples in `image`. An <img> cannot send the token itself. */
export async function loadPicture(image, datasetId, index) {
  const path = `datasets/${datasetId}/samples/${index}/picture`;
  image.src = snapshot ? await get(path) : URL.createObjectURL(await (await request(path)).blob());
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
}

/** Shows in `image` the picture that a request answers with. With a `body`, it is a POST. */
export async function showAnswer(image, path, query, body) {
  const response = await request(path, query, body && { method: "POST", body });
  image.src = URL.createObjectURL(await response.blob());
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
}

export async function download(path, name, query) {
  const href = URL.createObjectURL(await (await request(path, query)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Unlike fetch, XMLHttpRequest tells how much has been sent. */
export function upload(path, query, body, { onProgress, signal } = {}) {
  return new Promise((resolve, reject) => {
    const sending = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    sending.open("POST", address(path, query));
    const headers = { ...authorization(), "Content-Type": "application/octet-stream" };
    for (const header of Object.entries(headers)) sending.setRequestHeader(...header);
    sending.upload.onprogress = (event) => onProgress?.(event.loaded);
    sending.onload = () =>
      sending.status < 300 ? resolve(sending.response) : reject(new ApiError(sending.status, sending.response));
    sending.onerror = () => {
      const detail = "The upload broke off. Check that the server runs, and that the data is within its size limit.";
      reject(new ApiError(0, { detail }));
    };
    sending.onabort = () => reject(new ApiError(0, { detail: "The upload was cancelled." }));
    if (signal) signal.onabort = () => sending.abort();
    sending.send(body);
  });
}
