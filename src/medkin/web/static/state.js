// All that the page shows follows from the URL's fragment, which the browser never sends to a server.

const TEXTS = [
  "view",
  "id",
  "upload",
  "slice",
  "box",
  "others",
  "each",
  "k",
  "page",
  "compare",
  "colour",
  "channel",
  "window",
];
const LISTS = ["like", "unlike", "where"];
const NO_QUERY = { id: "", upload: "", slice: "", box: "", k: "", compare: "", like: [], unlike: [] };

export function state() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([
    ...TEXTS.map((name) => [name, given.get(name) ?? ""]),
    ...LISTS.map((name) => [name, given.getAll(name)]),
  ]);
}

export function href(changes) {
  const pairs = Object.entries({ ...state(), ...changes }).flatMap(([name, values]) =>
    [values]
      .flat()
      .filter((value) => value !== "")
      .map((value) => [name, value]),
  );
  return `#${new URLSearchParams(pairs)}`;
}

/** A step that Back undoes. */
export function go(changes) {
  history.pushState(null, "", href(changes));
  refresh();
}

/** A change that is already on the screen, and too small for a step. */
export const remember = (changes) => history.replaceState(null, "", href(changes));
export const refresh = () => dispatchEvent(new Event("popstate"));

/** A named window suits the next picture too, and one in numbers does not. */
export const namedWindow = () => (state().window.includes(",") ? "" : state().window);
export const searchFrom = (query) => ({ ...NO_QUERY, view: "search", window: namedWindow(), ...query });

/** Marks an item "like" or "unlike", or takes that mark back. */
export function toggled(kind, id) {
  const now = state();
  const without = { like: now.like.filter((own) => own !== id), unlike: now.unlike.filter((own) => own !== id) };
  return now[kind].includes(id) ? without : { ...without, [kind]: [...without[kind], id] };
}

/** A whole number from a URL that anyone may have typed. */
export const whole = (given, usual) => (/^\d{1,9}$/.test(given) ? Number(given) : usual);
