// The present rate of a topic, from this tab's own samples of its end offsets.

const WINDOW_MS = 10000, GAP_MS = 60000;
/** @type {Map<string, {at: number, end: number}[]>} */
const topics = new Map();
let sampledAt = 0;

/** Marks the arrival of fresh data. */
export function beginSample() {
  sampledAt = performance.now();
  for (const [topic, samples] of topics) if (sampledAt - samples[samples.length - 1].at > GAP_MS) topics.delete(topic);
}

/**
 * Returns the records a second that reach a topic, or -1.
 * @param {string} topic
 * @param {number} end the sum of its end offsets
 */
export function rate(topic, end) {
  if (end < 0) return -1;
  let samples = topics.get(topic) ?? [];
  const last = samples.at(-1);
  if (last?.at !== sampledAt) {
    // A topic that has shrunk is a new one.
    samples = last && end < last.end ? [] : samples.filter(s => s === last || sampledAt - s.at <= WINDOW_MS);
    topics.set(topic, samples = [...samples, {at: sampledAt, end}]);
  }
  return samples.length < 2 ? -1 : (end - samples[0].end) * 1000 / (sampledAt - samples[0].at);
}

/**
 * Leaves out repartition topics, whose records have been counted once.
 * @param {Api.Reader} group
 */
export function inputRate({inputs, withheld}) {
  const rates = (inputs ?? []).filter(input => !input.repartition).map(input => rate(input.topic, input.end));
  return withheld || rates.length === 0 || rates.some(r => r < 0) ? -1 : rates.reduce((a, b) => a + b);
}
