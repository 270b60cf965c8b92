// Names for an application's instances and threads, whose own ids are UUIDs.

/** @param {{process: string, endpoint?: string}} instance */
export const instanceName = instance => instance.endpoint ?? instance.process.replace(/^([\da-f]{8})-[\da-f-]{27}$/, '$1');

/** @param {{clientId: string}} thread */
export const threadNumber = thread => thread.clientId.match(/StreamThread-(\d+)/)?.[1];

/**
 * Names members, those that have left too.
 * @param {Api.Application} app
 */
export function namer(app) {
  const threads = new Map(app.rebalances?.flatMap(r => Object.entries(r.threads ?? {})));
  for (const instance of app.instances ?? []) for (const {id, clientId} of instance.members) threads.set(id, {...instance, clientId});
  return (/** @type {string} */ id) => {
    const thread = threads.get(id), number = thread && threadNumber(thread);
    return thread ? instanceName(thread) + (number ? ` thread ${number}` : '') : `member ${id.slice(0, 8)}`;
  };
}
