// Requests to the monitor. The token, if it needs one, lives as long as the tab.

export class NeedsToken extends Error {}

export async function request(path, { method = "GET", query = {}, body } = {}) {
  const token = sessionStorage.getItem("token");
  const given = Object.entries(query).filter(([, value]) => value !== "");
  const response = await fetch(`${path}?${new URLSearchParams(given)}`, {
    method,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: body && JSON.stringify(body),
  });
  if (response.status === 401) throw new NeedsToken();
  if (!response.ok && path !== "healthz") throw new Error((await response.json()).detail);
  return response;
}

export const json = async (path, options) => (await request(path, options)).json();

// EventSource cannot send a token, so the stream is read by hand.
export async function listen(changed) {
  for (;;) {
    try {
      const reader = (await request("stream")).body.getReader();
      while (!(await reader.read()).done) changed();
    } catch {
      changed(); // the refresh shows what is wrong
    }
    await new Promise((resume) => setTimeout(resume, 2000));
  }
}
