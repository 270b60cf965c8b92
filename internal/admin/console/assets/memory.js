// What is open and where a graph stands, by page, for as long as the tab lives.

import {address} from './address.js';

/**
 * @param {string} key
 * @returns {unknown}
 */
export const recall = key => JSON.parse(sessionStorage.getItem(`${address().path} ${key}`) ?? 'null');

/**
 * @param {string} key
 * @param {unknown} value
 */
export const remember = (key, value) => sessionStorage.setItem(`${address().path} ${key}`, JSON.stringify(value));
