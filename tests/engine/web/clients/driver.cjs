// Lets a Python test work a chat client: one JSON command to a line on stdin, and one JSON reply to a line on stdout.
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");

// `client` has the commands, with `view()` for what a user would see, and `text()` for the text of it.
exports.drive = async function (client) {
  const warnings = [];
  console.warn = (...words) => warnings.push(words.join(" "));
  console.error = () => {};
  let working;
  for await (const line of createInterface({ input: process.stdin })) {
    const { command, until, ...options } = JSON.parse(line);
    if (command !== "wait") working = client[command](options);
    if (until !== undefined) while (!client.text().includes(until)) await sleep(5);
    else await working;
    process.stdout.write(JSON.stringify({ ...client.view(), warnings }) + "\n");
  }
  process.exit();
};
