// Requests to the monitor. The token, if it needs one, lives as long as the tab.

import { params } from "./address.js";

export class Refusal extends Error {
  constructor(status, detail) {
    super(Array.isArray(detail) ? detail.map((one) => `${one.loc.at(-1)}: ${one.msg}`).join("; ") : detail);
    this.status = status;
  }
}

export async function request(path, { method = "GET", query = {}, body } = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`${path}?${params(query)}`, {
    method,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: body && JSON.stringify(body),
  }).catch(() => Promise.reject(new Refusal(0, "the monitor does not answer")));
  if (response.ok) return response;
  const said = await response.clone().json().catch(() => ({})); // a proxy may answer with a page
  if (path === "healthz" && said.error) return response;
  throw new Refusal(response.status, said.detail ?? `the answer was ${response.status} ${response.statusText}`);
}

export const json = async (path, options) => (await request(path, options)).json();
