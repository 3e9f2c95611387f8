// Talking to the server. Any failure becomes an Error whose message is for the user.

/** What the server says of the archive. */
export const about = {};

export async function ask(route, { query = {}, body, signal } = {}) {
  const isJson = body && !(body instanceof FormData);
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []]
      .flat()
      .filter((value) => value !== "")
      .map((value) => [name, value]),
  );
  const response = await fetch(`api/${route}?${new URLSearchParams(pairs)}`, {
    method: body ? "POST" : "GET",
    headers: isJson ? { "Content-Type": "application/json" } : {},
    body: isJson ? JSON.stringify(body) : body,
    signal,
  }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server does not answer. Is `medkin serve` still running?");
  });
  if (response.status >= 500) throw new Error("The server failed. Its terminal says why.");
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function json(route, options = {}) {
  const values = await (await ask(route, options)).json();
  options.signal?.throwIfAborted();
  return values;
}

/** The promise that `held` has for this key, or else a new one. A failure is not kept, and nor are the oldest. */
export function memo(held, key, make, most = Infinity) {
  if (!held.has(key)) {
    const made = make();
    held.set(key, made);
    made.catch(() => held.delete(key));
    if (held.size > most) held.delete(held.keys().next().value);
  }
  return held.get(key);
}
