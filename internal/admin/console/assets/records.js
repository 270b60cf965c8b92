// Browses a topic's records.

import {param, setParams} from './address.js';
import {Failure, failure} from './api.js';
import {find, h} from './dom.js';
import * as f from './format.js';
import {warnings} from './notices.js';
import * as p from './parts.js';
import {glimpse, transaction, whole} from './record.js';
import {PLACE, Seeker} from './seeker.js';
import {table} from './table.js';

// Compaction changes the records, though not the offsets.
const REREAD_MS = 10000;

/** @param {Api.TopicRecord} r */
const idOf = r => `${r.partition}-${r.offset}`;

export class Records {
  /** @type {Api.Records | Failure} */
  #page = {items: []};
  /** @type {{id: string, answer: Api.Records | Failure} | null} */
  #opened = null;
  #read = {state: '', at: 0, forward: false};

  /** @param {Visit} visit */
  constructor(visit) {
    this.visit = visit;
    this.seeker = new Seeker(place => this.#go(place));
  }

  /** @param {Record<string, string | number>} place */
  #go(place) {
    setParams({...Object.fromEntries(PLACE.map(key => [key, ''])), ...place});
    this.seeker.fill();
    this.visit.reload();
  }

  /**
   * Describing a topic and reading it are separate rights, so a failure stays in this part of the page.
   * @param {string[][]} query
   * @returns {Promise<Api.Records | Failure>}
   */
  #get(query) {
    return /** @type {Promise<Api.Records>} */ (this.visit.get(`topics/${encodeURIComponent(this.visit.name)}/records`, query)).catch(failure);
  }

  /** @param {Api.Topic} topic */
  async load(topic) {
    const query = PLACE.filter(param).map(key => [key, param(key)]), id = param('record');
    const state = JSON.stringify([query, topic.id, topic.partitions.map(part => [part.start, part.end, part.leader])]);
    const failed = this.#page instanceof Failure ? this.#page.status !== 403 : this.#page.warnings;
    if (state !== this.#read.state || failed || Date.now() - this.#read.at > REREAD_MS) {
      const forward = Boolean(param('from') || param('since'));
      [this.#page, this.#read] = [await this.#get(query), {state, at: Date.now(), forward}];
    }
    const pending = this.#opened && !(this.#opened.answer instanceof Failure) && this.#opened.answer.items[0]?.transaction === 'pending';
    if (id && (id !== this.#opened?.id || pending)) {
      const [partition, from = ''] = id.split('-');
      const first = id !== this.#opened?.id;
      this.#opened = {id, answer: await this.#get([['partition', partition], ['from', from], ['whole', '']])};
      if (first) setTimeout(() => find('.record')?.focus());
    }
  }

  /** Closes the open record, and reports whether there was one. */
  close() {
    const id = param('record');
    if (!id) return false;
    setParams({record: ''});
    this.#opened = null;
    this.visit.redraw();
    (find(`[data-record="${CSS.escape(id)}"]`) ?? find('main')).focus();
    return true;
  }

  /** @param {Api.Topic} topic */
  view(topic) {
    const page = this.#page, denied = page instanceof Failure && page.status === 403;
    this.seeker.partition.max = String(topic.partitions.length - 1);
    return p.section('Records', this.#read.forward ? 'The oldest first' : 'The newest first',
      denied ? p.notAllowed(f.sentence(page.message)) : [
        this.seeker.element,
        this.#record(),
        page instanceof Failure ? p.empty('They cannot be shown', f.sentence(page.message)) : [
          warnings(page.warnings, 'Some partitions could not be read'),
          page.items.length > 0 ? h('div.card.records', this.#table(page.items), this.#pager(topic, page.items)) :
            p.empty(page.warnings ? 'No records could be read' : PLACE.some(param) || page.notes ? 'No records there' : 'The topic is empty'),
          page.notes?.map(note => h('p.hint', f.sentence(note))),
        ],
      ]);
  }

  #record() {
    if (!this.#opened || this.#opened.id !== param('record')) return null;
    const {id, answer} = this.#opened, record = answer instanceof Failure ? undefined : answer.items.find(r => idOf(r) === id);
    const cause = answer instanceof Failure ? answer.message : answer.warnings?.[0] ?? 'there is no record at that offset';
    return h('div.card.record', {key: id, tabindex: -1}, p.button('Close', () => this.close(), {class: 'close'}),
      record ? whole(record, this.visit.redraw) : h('p', f.sentence(cause)));
  }

  /** @param {Api.TopicRecord[]} records */
  #table(records) {
    const open = (/** @type {Api.TopicRecord} */ r) => {
      setParams({record: idOf(r)});
      this.visit.reload();
    };
    return table(records, [
      {title: 'Time', kind: 'tight', cell: r => p.time(r.time)},
      {title: 'Partition', kind: 'number', cell: r => r.partition},
      {title: 'Offset', kind: 'number', cell: r => p.button(f.count(r.offset), () => open(r), {class: 'link', title: 'Open the record', 'data-record': idOf(r)})},
      {title: 'Key', cell: r => glimpse(r.key)},
      {title: 'Value', kind: 'wide', cell: r => [r.transaction !== 'committed' && transaction(r), glimpse(r.value), r.headerCount ? p.muted(f.plural(r.headerCount, 'header')) : null]},
    ], {row: r => ({key: idOf(r), class: r.transaction})});
  }

  /**
   * Only within one partition is there a next and a previous record.
   * @param {Api.Topic} topic
   * @param {Api.TopicRecord[]} records
   */
  #pager(topic, records) {
    if (topic.partitions.length > 1 && !param('partition')) return h('div.pager', p.muted('Choose a partition to page through it.'));
    const {partition, start, end} = topic.partitions[records[0].partition], offsets = records.map(r => r.offset);
    const before = Math.min(...offsets), from = Math.max(...offsets) + 1;
    const newest = from >= end || !this.#read.forward && !param('before');
    return h('div.pager', p.muted(`The partition spans offsets ${f.count(start)} to ${f.count(end - 1)}.`),
      p.button('Older', () => before <= start || this.#go({partition, before}), {'aria-disabled': before <= start, 'data-turn': 'Older'}),
      p.button('Newer', () => newest || this.#go({partition, from}), {'aria-disabled': newest, 'data-turn': 'Newer'}));
  }
}
