// AG-UI's own client, used as docs/guides/front-ends.md says.
const { HttpAgent } = require("@ag-ui/client");
const { drive } = require("./driver.cjs");

let agent, error, result, seen, isOffline;

const text = () => agent.messages.filter((m) => m.role === "assistant" && m.content).map((m) => m.content).join("|");

async function run(parameters) {
  error = result = null;
  const subscriber = {
    onRunErrorEvent: ({ event }) => void (error = `${event.code}: ${event.message}`),
    onMessagesChanged: () => void seen.add(text()),
  };
  try {
    result = (await agent.runAgent(parameters, subscriber)).result ?? null;
  } catch (thrown) {
    error = thrown.message;
  }
}

function entry({ id }, answer) {
  if (answer.decline) return { interruptId: id, status: "cancelled" };
  return { interruptId: id, status: "resolved", payload: "answer" in answer ? { answer: answer.answer } : answer };
}

const resume = (answers) => run({ resume: agent.pendingInterrupts.map((wait, i) => entry(wait, answers[i])) });

function calls() {
  const results = new Map(agent.messages.map((message) => [message.toolCallId, message]));
  return agent.messages.flatMap((message) => message.toolCalls ?? []).map(({ id, function: { name, arguments: input } }) => {
    const ended = results.get(id);
    return { id, name, input: JSON.parse(input), ending: ended?.metadata.status ?? null, output: ended?.content ?? null };
  });
}

drive({
  open({ url, id, headers }) {
    const send = (...request) => (isOffline ? Promise.reject(new TypeError("fetch failed")) : fetch(...request));
    agent = new HttpAgent({ url: `${url}/ag-ui`, threadId: id, headers, fetch: send });
    isOffline = false;
    seen = new Set();
    error = result = null;
  },
  network: ({ up }) => void (isOffline = !up),
  load: () => run(),
  say({ text, image, answers }) {
    const source = { type: "data", value: image, mimeType: "image/png" };
    const content = image ? [{ type: "text", text }, { type: "image", source }] : text;
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return answers ? resume(answers) : run();
  },
  answer: ({ answers }) => resume(answers),
  reconnect: () => run(),
  disconnect: async () => (agent.abortRun(), await agent.activeRunCompletionPromise),
  text,
  view: () => ({
    text: text(),
    seen: [...seen],
    said: agent.messages.filter((m) => m.role === "user").map((m) => m.content[0].text ?? m.content),
    calls: calls(),
    waits: agent.pendingInterrupts.map((wait) => ({ call: wait.toolCallId, text: wait.message, schema: wait.responseSchema.properties.answer })),
    status: result?.status ?? null,
    error,
    messages: agent.messages,
  }),
});
