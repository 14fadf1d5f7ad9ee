// Requests. A browser opens six connections to a server, so pictures get four, searches one and verdicts one.

const token = new URLSearchParams(location.search).get("token");
const PICTURES_AT_ONCE = 4;

export class Unreachable extends Error {
  message = "The server has stopped. What this page shows as judged is saved. " +
    "Run ctxdask review again, and open the address that it prints.";
}

export const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token })}`;

async function request(path, query, options) {
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Unreachable();
  });
  if (response.status === 403) throw new Unreachable();
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const get = (name, query) => request(`api/${name}`, query);
export const post = (name, query, body = {}) =>
  request(`api/${name}`, query, { method: "POST", body: JSON.stringify(body) });
export const upload = (label, file) => request("crop", { label }, { method: "POST", body: file });

/** A function that runs the tasks given to it one at a time, in order. */
function queue() {
  let last = Promise.resolve();
  return (task) => {
    const result = last.then(task);
    last = result.catch(() => {});
    return result;
  };
}

export const edits = queue();
export const searches = queue();

const waiting = [];
let loading = 0;

/** Load a picture into `image`, unless it has left the page by its turn. */
export function loadPicture(image, query, { first = false } = {}) {
  waiting[first ? "unshift" : "push"]([image, address("picture", query)]);
  queueMicrotask(loadNext);
}

function loadNext() {
  while (loading < PICTURES_AT_ONCE && waiting.length) {
    const [image, url] = waiting.shift();
    if (!image.isConnected) continue;
    loading++;
    const done = () => {
      loading--;
      loadNext();
    };
    image.addEventListener("load", done, { once: true });
    image.addEventListener("error", done, { once: true });
    image.src = url;
  }
}
