// jest 27 and later. Adding a reporter would replace the default ones, so this listens to the
// events of jest's test runner instead.
'use strict';

const Module = require('module');
const { join } = require('path');
const { describe, guarded } = require('./run.cjs');

const OUTCOMES = { passed: 'passed', failed: 'failed' };

// Results are taken for each finished file, since until then jest may retry a failed test.
function recordFile(run, file, result) {
  for (const test of result.testResults) {
    const titles = [...test.ancestorTitles, test.title];
    const message = (test.failureMessages || []).join('\n');
    run.recordTest(file, titles, OUTCOMES[test.status] || 'skipped', message);
  }
  const error = result.testExecError;
  run.recordGroup(file, [], error && (error.message ? describe(error) : result.failureMessage));
}

function watchRunner(run, TestRunner) {
  const { runTests } = TestRunner.prototype;
  const listen = guarded((runner) => {
    const onResult = ([test, result]) => recordFile(run, test.path, result);
    const onError = ([test, error]) => run.recordGroup(test.path, [], describe(error));
    runner.on('test-file-success', guarded(onResult));
    runner.on('test-file-failure', guarded(onError));
    run.noteRunner();
  });
  TestRunner.prototype.runTests = function (tests, ...rest) {
    listen(this);
    const wanted = run.isProbe ? tests.filter((test) => run.wantsFile(test.path)) : tests;
    return runTests.call(this, wanted, ...rest);
  };
}

function narrowed(run, jestConfig) {
  async function readConfigs(...values) {
    const configs = await jestConfig.readConfigs(...values);
    const globalConfig = Object.freeze({
      ...configs.globalConfig,
      bail: 0,
      collectCoverage: false,
      coverageThreshold: undefined,
      maxWorkers: Math.min(configs.globalConfig.maxWorkers, run.files.size),
      passWithNoTests: true,
      testNamePattern: run.namePattern(),
    });
    return { ...configs, globalConfig };
  }
  return Object.create(jestConfig, { readConfigs: { value: readConfigs } });
}

module.exports = (run, program) => {
  if (run.isProbe && !run.wantsAnyFile()) run.exit();
  // With no test file, jest never loads its test runner.
  const { version } = require(join(program, '../../package.json'));
  if (parseInt(version, 10) >= 27) run.noteRunner();
  const load = Module._load;
  let isWatching = false;
  function loadAndWatch(request, ...rest) {
    const loaded = load.call(this, request, ...rest);
    if (run.isProbe && request === 'jest-config') return narrowed(run, loaded);
    if (!isWatching && /(^|\/)jest-runner(\/build\/index\.js)?$/.test(request)) {
      isWatching = true;
      guarded(watchRunner)(run, loaded.default || loaded);
      if (Module._load === loadAndWatch) Module._load = load;
    }
    return loaded;
  }
  Module._load = loadAndWatch;
};
