// Reads the node's JSON.

// The node gives up on a read after 20 s.
const TIMEOUT_MS = 25000;

/** A read that failed. Its status is 0 if the node did not answer. */
export class Failure extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @template T
 * @param {AbortSignal} signal
 * @param {string} path
 * @param {string[][]} [query]
 * @returns {Promise<T>}
 */
export async function get(signal, path, query) {
  // The origin leaves out any password in the page's address, which fetch refuses.
  const url = new URL(`api/v1/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, {signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)])}).catch(() => null);
  if (!response) throw new Failure('the node does not answer', 0);
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Failure(body?.error ?? `the node's answer is unreadable (status ${response.status})`, response.status);
}

/**
 * Turns a failure into a result, and lets a bug through.
 * @param {unknown} error
 */
export function failure(error) {
  if (error instanceof Failure) return error;
  throw error;
}
