// What can be wrong with topics and groups, and how badly.

import {words} from './format.js';
import {badge} from './parts.js';

/** @type {Ailment[]} */
export const OF_PARTITIONS = [
  {name: 'offline', label: 'offline', rank: 4, tone: 'bad'},
  {name: 'unavailable', label: 'leader not serving', rank: 3, tone: 'bad'},
  {name: 'under-min-isr', label: 'below the minimum in sync', rank: 2, tone: 'bad'},
  {name: 'under-replicated', label: 'under-replicated', rank: 1, tone: 'busy'},
];

/** @type {Ailment[]} */
export const OF_GROUPS = [
  {name: 'problem', label: 'has a problem', rank: 5, tone: 'bad'},
  {name: 'unreadable', label: 'input unavailable', rank: 4, tone: 'bad'},
  {name: 'offsets', label: 'commit out of range', rank: 3, tone: 'bad'},
  {name: 'behind', label: 'falling behind', rank: 2, tone: 'busy'},
  {name: 'stopped', label: 'stopped with lag', rank: 1, tone: 'busy'},
];

/** @param {Api.Ailments} of */
export function ofTopic(of) {
  const counts = [of.offline, of.unavailable, of.underMinIsr, of.underReplicated - of.underMinIsr];
  const all = OF_PARTITIONS.map((ailment, i) => ({...ailment, count: counts[i]}));
  if (of.minIsrUnknown) all[3].label += ' or worse';
  return all.filter(ailment => ailment.count > 0);
}

/** @param {Api.Partition} partition */
export const ofPartition = partition => OF_PARTITIONS.filter(ailment => ailment.name === partition.health);

/** @param {Api.Reader & Partial<Api.Application>} group */
export function ofGroup(group) {
  const positions = (group.inputs ?? []).flatMap(input => input.partitions);
  const has = [
    group.problems || group.missingOutputs || group.unwritable || words(group.state) === 'Not ready',
    positions.some(at => at.end < 0),
    positions.some(at => at.committed >= 0 && at.end >= 0 && at.note),
    group.advice?.fallingBehind,
    group.state === 'Empty' && group.knownLag > 0,
  ];
  return OF_GROUPS.filter((_, i) => has[i]);
}

/** @param {Ailment[]} ailments */
export const rank = ailments => ailments[0]?.rank ?? 0;

/** @param {Ailment[]} ailments */
export const badges = ailments => ailments.map(a => badge(a.count ? `${a.count} ${a.label}` : a.label, a.tone));
