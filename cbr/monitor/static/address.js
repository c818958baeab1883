// All that chooses a view stands in its address: #screen/id?query.

// A list repeats its name, and a value that is empty is left out.
export function params(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return new URLSearchParams(given.flatMap(([name, value]) => [value].flat().map((one) => [name, one])));
}

const LISTS = ["where", "show", "staff"];

export function address() {
  const [, screen, id, text] = location.hash.match(/^#?([^/?]*)\/?([^?]*)\??(.*)/);
  const found = new URLSearchParams(text);
  const query = Object.fromEntries([...found].map(([name, value]) => [name, LISTS.includes(name) ? found.getAll(name) : value]));
  // Unlike decodeURIComponent, this bears an address that was cut short.
  return { screen, id: new URLSearchParams(`id=${id.replace(/[+&]/g, encodeURIComponent)}`).get("id"), query };
}

export const href = (path, query = {}) => `#${path}?${params(query)}`.replace(/\?$/, "");
export const caseHref = (id, sla) => href(`case/${encodeURIComponent(id)}`, { sla: sla === "default" ? "" : sla });

// Another choice begins at the first page. What is typed replaces its entry in the history.
export function choose(changes, { typed = false } = {}) {
  const next = href(location.hash.slice(1).split("?")[0], { ...address().query, offset: "", ...changes });
  if (typed) location.replace(next);
  else location.hash = next;
}
