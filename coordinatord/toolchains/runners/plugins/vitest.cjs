// vitest 3 and later. `--reporter` would replace the configured reporters, so this adds one to
// the running instance instead. Older versions do not export its class, and are left alone.
'use strict';

const { readdirSync } = require('fs');
const { join } = require('path');
const { pathToFileURL } = require('url');
const { describe, guarded } = require('./run.cjs');

const OUTCOMES = { pass: 'passed', fail: 'failed', skip: 'skipped', todo: 'skipped' };

function titlesOf(task) {
  return !task || task.filepath ? [] : [...titlesOf(task.suite), task.name];
}

function makeReporter(run, vitest) {
  const recorded = new WeakSet();

  function record(task) {
    const outcome = OUTCOMES[task.result ? task.result.state : task.mode];
    if (!outcome || recorded.has(task)) return;
    recorded.add(task);
    const file = task.filepath || task.file.filepath;
    const errors = (task.result?.errors || []).map(describe).join('\n');
    if (task.tasks) run.recordGroup(file, titlesOf(task), errors);
    else run.recordTest(file, titlesOf(task), outcome, errors);
  }

  function recordAll(task) {
    record(task);
    (task.tasks || []).forEach(recordAll);
  }

  const onEnd = guarded(() => vitest.state.getFiles().forEach(recordAll));
  return {
    onTaskUpdate: guarded((updates) => {
      for (const [id, result] of updates) {
        const task = vitest.state.idMap.get(id);
        if (!task || !OUTCOMES[result?.state]) continue;
        if (task.filepath) recordAll(task);
        // Other results can change until the file ends, as when a test is retried.
        else if (result.state === 'fail' && !task.retry && !task.fails) record(task);
      }
    }),
    onFinished: onEnd,
    onTestRunEnd: onEnd,
  };
}

function narrow(run, vitest) {
  const testNamePattern = new RegExp(run.namePattern());
  vitest.configOverride.testNamePattern = testNamePattern;
  for (const { config } of [vitest, ...vitest.projects]) {
    Object.assign(config, { testNamePattern, bail: 0, passWithNoTests: true });
    config.coverage.enabled = false;
  }
  const { runFiles } = vitest;
  vitest.runFiles = (files, ...rest) =>
    runFiles.call(vitest, files.filter((file) => run.wantsFile(file.moduleId)), ...rest);
}

function watch(run, Vitest) {
  const { start } = Vitest.prototype;
  const prepare = guarded((vitest) => {
    vitest.reporters.push(makeReporter(run, vitest));
    run.noteRunner();
    if (run.isProbe) narrow(run, vitest);
  });
  Vitest.prototype.start = function (...values) {
    prepare(this);
    return start.apply(this, values);
  };
}

module.exports = (run, program) => {
  if (run.isProbe && !run.wantsAnyFile()) run.exit();
  const chunks = join(program.replace(/(vitest\.mjs|dist\/cli\.js)$/, ''), 'dist/chunks');
  // vitest imports the same module, and then needs several more steps before it starts the tests.
  for (const name of readdirSync(chunks).filter((each) => each.startsWith('cli-api.'))) {
    setImmediate(() =>
      import(pathToFileURL(join(chunks, name)).href)
        .then((chunk) => watch(run, Object.values(chunk).find((each) => each?.name === 'Vitest')))
        .catch(() => {}),
    );
  }
};
