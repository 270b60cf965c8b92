// Shows a record's key, value and headers: as text, laid-out JSON or hex.

import {param, setParams} from './address.js';
import {h} from './dom.js';
import * as f from './format.js';
import * as p from './parts.js';
import {hexDump, layOutJSON} from './payload.js';

/** @param {Api.TopicRecord} record */
export const transaction = ({transaction}) => transaction &&
  (transaction === 'pending' ? p.badge('outcome pending', 'busy') : p.badge(transaction, transaction === 'aborted' ? 'bad' : 'good'));

/** @type {(data: Api.Bytes | null, show: (data: Api.Bytes) => Child) => Child} */
const unlessBlank = (data, show) => !data ? p.muted('null') : data.size === 0 ? p.muted('empty') : show(data);

/** @param {Api.Bytes | null} data */
export const glimpse = data => unlessBlank(data, ({text, hex, truncated, size}) => [
  h('pre.content', hex && p.muted('0x'), hex ?? text), truncated && p.muted(`${f.bytes(size)} in all `),
]);

/** @type {(title: string, data: Api.Bytes | null, redraw: () => void) => Child} */
function field(title, data, redraw) {
  const key = title.toLowerCase(), json = data?.text && layOutJSON(data.text);
  const forms = [json && 'JSON', data?.text && 'Text', data?.size && 'Hex'].filter(form => typeof form === 'string' && form !== '');
  const chosen = forms.find(form => form === param(key)) ?? forms[0];
  return h('div.field', {key, class: key},
    h('div.chips', h('strong', title), data && p.muted(f.bytes(data.size), data.truncated && ', of which the first MiB is shown'),
      forms.map(form => p.button(form, () => { setParams({[key]: String(form)}); redraw(); }, {class: 'accent', 'aria-pressed': String(form === chosen), 'data-form': form}))),
    unlessBlank(data, bytes => h('pre', {class: chosen === 'Hex' && 'hex'}, chosen === 'Hex' ? hexDump(bytes) : chosen === 'JSON' ? json : bytes.text)));
}

/** @type {(record: Api.TopicRecord, redraw: () => void) => Child} */
export function whole(record, redraw) {
  const {headers = [], headerCount = 0} = record;
  return [
    h('h3', `Partition ${record.partition}, offset ${f.count(record.offset)} `, p.muted(record.time, ' '), transaction(record)),
    field('Key', record.key, redraw),
    field('Value', record.value, redraw),
    headerCount > 0 && h('div.field.headers', h('div.chips', h('strong', 'Headers'), p.muted(headers.length < headerCount && `the first ${f.count(headers.length)} of `, f.count(headerCount))),
      h('dl', headers.map(({key, value}) => [h('dt.name', key), h('dd', unlessBlank(value, ({text, hex}) => h('pre', hex && p.muted('0x'), hex ?? text)))]))),
  ];
}
