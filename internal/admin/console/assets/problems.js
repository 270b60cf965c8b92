// What is wrong with an application, and the remedy.

import {h} from './dom.js';
import * as f from './format.js';
import {notice, withCommands} from './notices.js';
import * as p from './parts.js';

/** @type {Record<string, string>} */
const TITLES = {
  MISSING_SOURCE_TOPICS: 'A source topic is missing',
  INCORRECTLY_PARTITIONED_TOPICS: 'Partition counts do not match',
  MISSING_INTERNAL_TOPICS: 'Internal topics are missing',
  STREAMS_INVALID_TOPOLOGY: 'The topology is invalid',
  SHUTDOWN_APPLICATION: 'An instance asked all to shut down',
  REFUSED_BUILD: 'A build was refused',
  UNFINISHED_ACTION: 'A command has not finished',
  MISSING_CLIENT_TAGS: 'An instance lacks its tags',
};

/** @param {string[]} topics */
const create = topics => h('code', 'millrace topic create ' + topics.slice(0, 5).map(topic => f.shellWord(topic, 'TOPIC')).join(' '));

/**
 * @param {Api.Application} app
 * @returns {{title: string, cause: string, text: Child}[]}
 */
export function problems({problems = [], missingOutputs, unwritable}) {
  const all = problems.map(({kind, detail, topics = [], nearMatches}) => ({
    title: TITLES[kind] ?? f.words(kind),
    cause: detail,
    text: /** @type {Child} */ ([
      h('p', withCommands(detail)),
      Object.entries(nearMatches ?? {}).map(([topic, near]) => h('p', 'For ', h('code', topic), ', did you mean ', p.links('topics', near), '?')),
      kind === 'MISSING_SOURCE_TOPICS' && topics.length > 0 && h('p', 'If the name is right: ', create(topics)),
    ]),
  }));
  if (missingOutputs) all.push({
    title: 'An output topic does not exist',
    cause: String(missingOutputs),
    text: h('p', `It writes to ${missingOutputs.join(', ')}, which it cannot do unless the broker creates topics on first use: `, create(missingOutputs)),
  });
  if (unwritable) all.push({
    title: 'It cannot write to some of its topics',
    cause: String(unwritable),
    text: h('p', 'Partitions of ', p.links('topics', unwritable), ' cannot commit writes. See ', h('code', 'millrace cluster status'), '.'),
  });
  return all;
}

/** @param {Api.Application} app */
export const tooSmall = ({advice, instances}) => Boolean(advice && instances && (advice.fallingBehind || advice.hotTask || (advice.instances ?? 0) > instances.length));

/** @param {Api.Application} app */
export function notices(app) {
  const {advice, refusal, unmetSettings} = app;
  return [
    problems(app).map(({title, cause, text}) => notice({tone: 'bad', title, cause}, text)),
    refusal && notice({tone: 'busy', title: `A changed topology was refused at ${f.clock(refusal.at)}`}, h('p', withCommands(refusal.message))),
    unmetSettings && notice({tone: 'busy', title: 'Topics lack settings that the topology asks for'},
      h('ul', unmetSettings.map(s => h('li', `${s.topic}: ${s.name} is ${s.value}, not ${s.wanted}`))),
      h('p', h('code', `millrace streams set ${f.shellWord(app.id, 'APP')} --topic-settings --execute`), ' sets them.')),
    advice && tooSmall(app) && notice({tone: advice.fallingBehind ? 'bad' : 'busy', title: 'Size'}, h('p', advice.summary)),
  ];
}
