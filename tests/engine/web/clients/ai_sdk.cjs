// The AI SDK's own chat, which `useChat` wraps, used as docs/guides/front-ends.md says. The argument is its major version.
const version = process.argv[2];
const ai = require(version === "6" ? "ai6" : "ai");
const { drive } = require("./driver.cjs");

let chat, api, auth, seen, requests, isOffline, resuming;

class Chat extends ai.AbstractChat {}

class State {
  status = "ready";
  messages = [];
  snapshot = structuredClone.bind(globalThis);
  pushMessage = (message) => this.replaceMessage(this.messages.length, message);
  popMessage = () => this.messages.pop();
  replaceMessage(index, message) {
    this.messages[index] = structuredClone(message);
    seen.add(text());
  }
}

const parts = (role = "assistant") => chat.messages.filter((m) => m.role === role).flatMap((m) => m.parts);
const texts = (role) => parts(role).filter((part) => part.type === "text").map((part) => part.text);
const text = () => texts().join("|");
const isQuestion = (part) => part.type === "tool-stateward_question";
const waits = () => parts().filter((p) => p.state === "approval-requested" || (isQuestion(p) && p.state === "input-available"));
const ENDINGS = { "output-available": "ok", "output-error": "error", "output-denied": "rejected" };

const hasAnswers = ({ messages }) =>
  messages.flatMap((message) => message.parts).some((part) =>
    part.state === "approval-responded" || (part.state?.startsWith("output") && !part.providerExecuted));

const SDK_RULES = (chat) =>
  ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) || ai.lastAssistantMessageIsCompleteWithToolCalls(chat);

function give(part, { answer, decline, ...approval }) {
  if (!isQuestion(part)) return chat.addToolApprovalResponse({ id: part.approval.id, ...approval });
  const output = decline ? { state: "output-error", errorText: "Not now." } : { output: answer };
  return chat.addToolOutput({ tool: "stateward_question", toolCallId: part.toolCallId, ...output });
}

async function settled() {
  do await new Promise((resolve) => setTimeout(resolve, 20));
  while (resuming || chat.status === "submitted" || chat.status === "streaming");
}

async function resumeIfMore({ message }) {
  if (!message.metadata?.more) return;
  resuming++;
  await chat.resumeStream();
  resuming--;
}

drive({
  open({ url, id, headers, sdk_rules, never_resumes }) {
    [isOffline, resuming] = [false, 0];
    [api, auth, seen, requests] = [`${url}/ai-sdk`, headers, new Set(), 0];
    const transport = new ai.DefaultChatTransport({
      api,
      headers: version === "7" ? { ...headers, "X-AI-SDK-Version": "7" } : headers,
      fetch: (...request) => (requests++, isOffline ? Promise.reject(new TypeError("fetch failed")) : fetch(...request)),
    });
    const sendAutomaticallyWhen = sdk_rules ? SDK_RULES : hasAnswers;
    const onFinish = never_resumes ? undefined : resumeIfMore;
    chat = new Chat({ id, transport, state: new State(), sendAutomaticallyWhen, onFinish });
  },
  network: ({ up }) => void (isOffline = !up),
  async load() {
    const messages = await (await fetch(`${api}/${chat.id}`, { headers: auth })).json();
    chat.messages = messages.length ? await ai.validateUIMessages({ messages }) : [];
    await chat.resumeStream();
  },
  async say({ text, image }) {
    const files = image && [{ type: "file", mediaType: "image/png", url: `data:image/png;base64,${image}` }];
    await chat.sendMessage({ text, files });
    await settled();
  },
  async answer({ answers }) {
    for (const [i, part] of waits().slice(0, answers.length).entries()) await give(part, answers[i]);
    await settled();
  },
  submit: async () => (await chat.sendMessage(), await settled()),
  reconnect: () => chat.resumeStream(),
  regenerate: () => chat.regenerate(),
  edit: ({ text }) => chat.sendMessage({ text, messageId: chat.messages[0].id }),
  disconnect: async () => (await chat.stop(), await settled()),
  text,
  view: () => ({
    text: text(),
    seen: [...seen],
    said: texts("user"),
    calls: parts().filter((part) => ai.isToolUIPart(part) && !isQuestion(part)).map((part) => ({
      id: part.toolCallId,
      name: ai.getToolName(part),
      input: part.input,
      ending: ENDINGS[part.state] ?? null,
      output: part.output ?? part.errorText ?? null,
    })),
    waits: waits().map((p) => (isQuestion(p) ? { call: p.input.toolCallId, text: p.input.text, schema: p.input.schema } : { call: p.toolCallId })),
    status: chat.lastMessage?.metadata?.status ?? null,
    error: chat.error?.message ?? null,
    messages: chat.messages,
    requests,
  }),
});
