// Unsaved edits of a case, which stay in the browser. A corrected class belongs to one SLA.

const PREFIX = "unsaved ";

export function draftOf(base, id, sla) {
  const key = `${PREFIX}${JSON.stringify([base, id])}`;
  const delayKey = sla === "default" ? "delay" : `delay ${sla}`;
  const stored = () => JSON.parse(localStorage.getItem(key)) ?? {};
  function read() {
    const { [delayKey]: delay, note, barred } = stored();
    return Object.fromEntries(Object.entries({ delay, note, barred }).filter(([, edit]) => edit));
  }
  function write({ delay, note, barred }) {
    const text = JSON.stringify({ ...stored(), [delayKey]: delay, note, barred });
    if (text === "{}") localStorage.removeItem(key);
    else localStorage.setItem(key, text);
  }
  return { read, write };
}

export function forgetDrafts() {
  for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) localStorage.removeItem(key);
}
