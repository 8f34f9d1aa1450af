// BullMQ on Redis, speaking the `compare` protocol (see the README). Keeps finished jobs.
//
// Tuned: nothing beyond concurrency and `addBulk`; ioredis's auto-pipelining made no difference.
// Stop: `close()`, which has no time limit, then `cancelAllJobs()` once the grace is over. A
// cooperative job moves itself back to the waiting list. Jobs get three attempts.
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Queue, WaitingError, Worker } from 'bullmq';
import { Redis } from 'ioredis';

/** @typedef {import('bullmq').Processor<{ n: number }, void>} Handler */

const BULK = 1000;
const SLOTS = 50;
const FOREVER_MS = 600_000;
const UNSUPPORTED = 3;

const [command, url, ...args] = process.argv.slice(2);
/** @param {(string | number)[]} words */
const say = (...words) => writeSync(1, words.join(' ') + '\n');
const nowUs = () => Math.round((performance.timeOrigin + performance.now()) * 1000);
/** @param {number} since */
const secs = (since) => (performance.now() - since) / 1000;
const connect = () => new Redis(url, { maxRetriesPerRequest: null });

async function producer() {
  const connection = connect();
  const queue = new Queue('bench', { connection, defaultJobOptions: { attempts: 3 } });
  await queue.waitUntilReady();
  return queue;
}

/**
 * @param {number} concurrency
 * @param {Handler} handler
 */
function worker(concurrency, handler) {
  return new Worker('bench', handler, { connection: connect(), concurrency });
}

/**
 * @param {string} mode
 * @param {(started: number) => void} onStart
 * @returns {Handler}
 */
function handlerFor(mode, onStart = () => {}) {
  let started = 0;
  return async (job, token, signal) => {
    /** @param {string} name */
    const event = (name) => say(name, job.data.n, job.attemptsMade + 1, nowUs());
    event('start');
    onStart(++started);
    if (mode === 'cooperative') {
      await sleep(FOREVER_MS, null, { signal }).catch(async () => {
        event('cancelled');
        await job.moveToWait(token);
        throw new WaitingError();
      });
    } else if (mode === 'deaf') {
      await sleep(FOREVER_MS);
    } else if (mode === 'starve') {
      while (started < SLOTS) await sleep(5);
      await sleep(200);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, FOREVER_MS);
    }
    event('finish');
  };
}

/** @param {number} n */
async function trickle(n) {
  const queue = await producer();
  await sleep(1000);
  for (let i = 0; i < n; i++) {
    const began = nowUs();
    await queue.add('bench', { n: i });
    say('enqueued', i, 0, began);
    await sleep(10 + ((i * 8) % 21));
  }
}

const commands = {
  async setup() {},

  async unfinished() {
    /** @type {import('bullmq').JobType[]} */
    const states = ['waiting', 'active', 'delayed', 'prioritized', 'failed'];
    say('unfinished', await (await producer()).getJobCountByTypes(...states));
  },

  /**
   * @param {number} n
   * @param {number} cap
   */
  async fill(n, cap) {
    const queue = await producer();
    const began = performance.now();
    let done = 0;
    while (done < n && secs(began) < cap) {
      const length = Math.min(BULK, n - done);
      await queue.addBulk(Array.from({ length }, () => ({ name: 'bench', data: { n: done++ } })));
    }
    say('done', done, secs(began));
  },

  /**
   * @param {number} n
   * @param {number} callers
   * @param {number} cap
   */
  async enqueue(n, callers, cap) {
    const queue = await producer();
    const began = performance.now();
    let next = 0;
    const caller = async () => {
      while (next < n && secs(began) < cap) await queue.add('bench', { n: next++ });
    };
    await Promise.all(Array.from({ length: callers }, caller));
    say('done', next, secs(began));
  },

  /**
   * @param {number} n
   * @param {number} concurrency
   * @param {number} cap
   */
  async burn(n, concurrency, cap) {
    const began = performance.now();
    let done = 0;
    /** @type {Worker} */
    const running = await new Promise((resolve) => {
      setTimeout(() => resolve(started), cap * 1000);
      const started = worker(concurrency, async () => void (++done === n && resolve(started)));
    });
    say('stopping', secs(began));
    await running.close();
    say('done', done, secs(began));
  },

  trickle,

  /** @param {number} n */
  async latency(n) {
    /** @type {Promise<Worker>} */
    const allStarted = new Promise((resolve) => {
      const started = worker(SLOTS, handlerFor('noop', (count) => count === n && resolve(started)));
    });
    const [running] = await Promise.all([allStarted, trickle(n)]);
    await running.close();
  },

  /**
   * @param {string} mode
   * @param {number} graceMs
   */
  async work(mode, graceMs) {
    // Node has one thread, so a job cannot block its own without starving the rest.
    if (mode === 'block') process.exit(UNSUPPORTED);
    const running = worker(SLOTS, handlerFor(mode));
    await new Promise((resolve) => {
      process.on('SIGTERM', resolve);
      say('ready');
    });
    setTimeout(() => running.cancelAllJobs('stopping'), graceMs);
    await running.close();
  },
};

const values = args.map((arg) => (Number.isNaN(+arg) ? arg : +arg));
await Reflect.get(commands, command)(...values);
process.exit(0);
