// Requests to the monitor. If it has a token, the browser adds the cookie from signing in.

import { params } from "./address.js";

export class Refusal extends Error {
  constructor(status, detail) {
    super(Array.isArray(detail) ? detail.map((one) => `${one.loc.at(-1)}: ${one.msg}`).join("; ") : detail);
    this.status = status;
  }
}

export async function request(path, { method = "GET", query = {}, body, signal } = {}) {
  const response = await fetch(`${path}?${params(query)}`, {
    method,
    signal,
    headers: { "X-CBR-Dashboard": "true" }, // which shows that no other site sent the request
    body: body && JSON.stringify(body),
  }).catch(() => Promise.reject(new Refusal(0, "the monitor does not answer")));
  if (response.ok) return response;
  const said = await response.clone().json().catch(() => ({})); // a proxy may answer with a page
  if (path === "healthz" && said.error) return response;
  throw new Refusal(response.status, said.detail ?? `the answer was ${response.status} ${response.statusText}`);
}

export const json = async (path, options) => (await request(path, options)).json();
